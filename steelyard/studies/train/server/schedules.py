"""Each round's radius, reference and noise, from the federation file and earlier releases alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Float64, Floats, Indices
from steelyard.core.clipping import Terms
from steelyard.core.pool import Pool
from steelyard.core.silo import MAX_RADIUS
from steelyard.planning.channel_limits import GREATEST_NOISE, ChannelLimits
from steelyard.planning.pacing import even_allowances
from steelyard.studies.release import Estimate, Release
from steelyard.studies.train.server.disagreement import free_disagreement, paid_disagreement
from steelyard.studies.train.server.merging import Merged, merge
from steelyard.studies.train.server.radius import SpreadBelief, radius_share, signal_share


class ConstantSchedule:
    """One radius throughout. The reference serves only to measure disagreement."""

    def __init__(self, topology: Topology) -> None:
        self.clipping = topology.federation.clipping
        self._rounds = topology.federation.rounds
        self.radius = topology.federation.training.clip
        self.spread = 2 * self.radius
        self._reference: Float32 | None = None
        self._reference_norm = 0.0

    def terms(self, pool: Pool) -> Terms:
        # Silos need the reference only when they pay to measure their distance from it.
        return Terms(self.radius, self._reference if self.clipping.share else None, self.spread)

    def allowances(self, pool: Pool, roster: Indices, spent: Float64, rounds_done: int) -> Float64:
        return even_allowances(pool, spent, self._rounds - rounds_done)[roster]

    def noise(self, pool: Pool, roster: Indices, allocated: float, known: Estimate | None) -> float:
        return allocated

    def disagreement(self, release: Release) -> Estimate | None:
        terms = Terms(self.radius, self._reference, self.spread)
        if self.clipping.fill:
            return free_disagreement(release, terms, self._reference_norm)
        return paid_disagreement(release, self.clipping, terms) if self.clipping.share else None

    def follow(self, releases: Sequence[Release], merged: Merged, found: Estimate | None) -> float:
        """Take in a round's releases. Returns the share of their update that the server applies."""
        if found is not None:
            # The true mean lies within the radius. What sticks out is noise.
            self._reference = merged.update * (self.radius / max(merged.norm, self.radius))
            self._reference_norm = min(merged.norm, self.radius)
        return 1.0

    def begin(self, rounds_done: int) -> None:
        pass

    def state(self) -> dict[str, Floats]:
        if self._reference is None:
            return {}
        return {"reference": self._reference, "reference_norm": np.array([self._reference_norm])}

    def restore(self, state: Mapping[str, Floats]) -> None:
        if "reference" in state:
            self._reference = state["reference"].astype(np.float32, copy=False)
            self._reference_norm = float(state["reference_norm"][0])


class ChannelSchedule:
    """Silos send their distance from a reference, within a radius that follows that distance."""

    def __init__(self, topology: Topology) -> None:
        self.clipping = topology.federation.clipping
        self._limits = ChannelLimits(topology)
        self._settings = self._limits.settings
        self.radius = self._wanted_radius = self._limits.first_radius
        self._belief = SpreadBelief(self.radius)
        self._references: dict[str, Float32 | None] = {}
        own = self._settings.reference == "pool"
        self._reference_key = {
            pool.name: f"reference.{pool.name}" if own else "reference" for pool in topology.pools
        }

    @property
    def spread(self) -> float:
        return self._belief.spread

    def terms(self, pool: Pool) -> Terms:
        return Terms(self.radius, self._references.get(self._reference_key[pool.name]), self.spread)

    def allowances(self, pool: Pool, roster: Indices, spent: Float64, rounds_done: int) -> Float64:
        return self._limits.allowances(pool, roster, spent, rounds_done)

    def noise(self, pool: Pool, roster: Indices, allocated: float, known: Estimate | None) -> float:
        # Until something is released, the radius is the only public guess at the distance.
        distance = self.radius if known is None else max(0.0, known.value) ** 0.5
        ruled = self._settings.variance(distance) ** 0.5 / self.radius
        return max(allocated, min(ruled, GREATEST_NOISE * float(pool.sensitivities[roster].max())))

    def disagreement(self, release: Release) -> Estimate | None:
        if not self.clipping.share:
            return None
        return paid_disagreement(release, self.clipping, self.terms(release.pool))

    def follow(self, releases: Sequence[Release], merged: Merged, found: Estimate | None) -> float:
        """Take in a round's releases. Returns the share of their update that the server applies."""
        if self._settings.reference == "global":
            self._references["reference"] = _shrunk(merged)
        else:
            for release in releases:
                mean = merge([release], [self.terms(release.pool)], self.clipping)
                self._references[self._reference_key[release.pool.name]] = _shrunk(mean)
        # Calibrated rows are scaled to the radius, so one that followed them would shrink for ever.
        if found is None or self._settings.radius == "fixed" or not self.clipping.centred:
            return 1.0
        belief = self._belief.updated(found.scaled(self.spread**-2))
        spread = min(max(belief.spread, self._limits.least_radius), MAX_RADIUS)
        self._belief = SpreadBelief(spread, belief.doubt)
        self._wanted_radius = self._radius_for(spread, merged)
        # A radius that proves too large let in noise to match, which later rounds could not undo.
        # So all that is not surely signal is shortened as the radius is.
        return 1 - (1 - _signal_share(merged)) * max(0.0, 1 - self._wanted_radius / self.radius)

    def begin(self, rounds_done: int) -> None:
        self.radius = self._limits.confine(self._wanted_radius, rounds_done)

    def state(self) -> dict[str, Floats]:
        numbers = np.array([self._wanted_radius, self._belief.spread, self._belief.doubt])
        references = {key: m for key, m in self._references.items() if m is not None}
        return {"channel": numbers, **references}

    def restore(self, state: Mapping[str, Floats]) -> None:
        radius, spread, doubt = state["channel"].tolist()
        if self.clipping.centred:
            self._wanted_radius = radius
        self._belief = SpreadBelief(spread, doubt)
        keys = state.keys() & self._reference_key.values()
        self._references = {key: state[key].astype(np.float32, copy=False) for key in keys}

    def _radius_for(self, spread: float, merged: Merged) -> float:
        # Under this radius the rule sets the noise, so clipping harder would only lose signal.
        ruled = self._settings.variance(spread) ** 0.5 / self._limits.budget_noise
        noise_norm = merged.sigma * len(merged.update) ** 0.5 / max(self.radius, ruled)
        return max(spread * radius_share(noise_norm), min(spread, ruled))


def _signal_share(mean: Merged) -> float:
    return signal_share(mean.norm, mean.sigma, len(mean.update))


def _shrunk(mean: Merged) -> Float32 | None:
    share = _signal_share(mean)
    return mean.update * share if share else None
