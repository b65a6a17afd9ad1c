"""The plan's findings in words: what limits this federation, and what would help."""

import json
import math
from collections.abc import Iterator

from steelyard.config.topology import Topology
from steelyard.core.accounting import epsilon_for
from steelyard.planning.forecast import planned_rounds
from steelyard.planning.variants import NEGLIGIBLE, Merge, Variants

HOPELESS = 0.25
"""The signal to noise of a whole run under which a model learns little."""
WORKABLE = 0.6
"""The one at which a two-class head comes within about five points of its noiseless accuracy."""
_LEAST_USEFUL_PARAMETERS = 10
_GREATEST_USEFUL_MU = 7


def signal_to_noise(variance: float, parameters: int, rounds: int = 1) -> float:
    """The longest that the mean update can be, over the length of its noise, across `rounds`."""
    return math.sqrt(rounds / (variance * parameters))


def size_warning(topology: Topology, parameters: int) -> str | None:
    """Why this model is too large to learn at this budget, and the cures. None if it is not."""
    return too_large(Variants(topology), parameters)


def too_large(variants: Variants, parameters: int) -> str | None:
    ratio = signal_to_noise(variants.variance, parameters, planned_rounds(variants.topology))
    if ratio >= HOPELESS:
        return None
    cures = "".join(f"\n- {cure}" for cure in _cures(variants, parameters, WORKABLE / ratio))
    return (
        f"The model is too large to learn at this budget: with {parameters:,} trainable "
        f"parameters, the noise of the whole run is at least {1 / ratio:,.0f} times its signal. "
        f"To learn, cut the noise about {WORKABLE / ratio:,.1f} times. What would help:{cures}"
    )


def advise(variants: Variants) -> Iterator[str]:
    topology = variants.topology
    privacy = topology.federation.privacy
    if variants.best_weights:
        weights, factor = variants.best_weights
        yield (
            f"`weights: {weights}` would cut the noise variance {factor:,.1f} times, and asks for "
            f"no more trust. It gives every {'row' if weights == 'rows' else 'silo'} the same say."
        )
    if variants.achieved_saving < NEGLIGIBLE:
        yield f"Allocation by region gains nothing here: {_why_no_saving(topology)}."
    elif privacy.allocation == "uniform":
        yield (
            f"`allocation: optimal` would remove {_percent(variants.achieved_saving)} of the "
            "noise variance, and asks for no more trust."
        )
    if poorest := _lowest_budget(topology):
        yield poorest
    if alone := sum(pool.silos <= privacy.colluders + 1 for pool in variants.pools):
        yield (
            f"In {alone:,} of {len(topology.groups):,} pools a silo has no peer to rely on beyond "
            f"`colluders: {privacy.colluders}`, so it adds all the noise that it needs itself."
        )
    for merge in filter(None, [variants.best_pair, variants.one_pool]):
        yield _merging(merge, topology)
    if privacy.channel and (privacy.channel.whole_floor or privacy.channel.alpha):
        yield "This noise is what the budget needs. The channel's floor and alpha can add to it."


def _lowest_budget(topology: Topology) -> str | None:
    """Names a silo whose own small budget sets its pool's noise."""
    for pool in topology.kinds:
        needs = pool.sensitivities / pool.budgets
        richest = pool.sensitivities.max() / pool.budgets.max()
        if (factor := float(needs.max() / richest) ** 2) > 2:
            return (
                f"The budget of `{pool.silos[needs.argmax()]}` sets the noise of its whole pool. "
                f"With equal budgets there, the variance would be {factor:,.1f} times less."
            )
    return None


def _percent(share: float) -> str:
    return "over 99%" if share > 0.99 else f"{share:.0%}"


def _why_no_saving(topology: Topology) -> str:
    if len(topology.groups) == 1:
        return "all silos are in one pool"
    if all(len(pool.silos) == 1 for pool in topology.kinds):
        return "the federation is flat, with every silo alone in its pool"
    return "the pools are equal, or nearly, so each needs the same noise"


def _merging(merge: Merge, topology: Topology) -> str:
    if merge.pools == "federation":
        what = "One pool of all silos, `pools: federation`,"
    else:
        setting = json.dumps(merge.pools, ensure_ascii=False)
        what = f"The best merge of two pools, {' and '.join(merge.merged)} (`pools: {setting}`),"
    privacy = topology.federation.privacy
    further = "a further " if privacy.allocation == "uniform" else ""
    return (
        f"{what} would remove {further}{_percent(merge.saving)} of the noise variance. "
        f"Each of those {merge.silos:,} silos must then trust that at most {privacy.colluders} of "
        f"the other {merge.silos - 1:,} side with the servers, in other regions too."
    )


def _cures(variants: Variants, parameters: int, factor: float) -> Iterator[str]:
    """Ways to cut the noise, as a length, by `factor` or by part of it."""
    privacy = variants.topology.federation.privacy
    if privacy.hides_whole_silos:
        yield (
            "`unit: record` cuts it by about the rows that a silo holds, and hides any one row "
            "in place of a whole silo"
        )
    if (fewer := int(parameters / factor**2)) >= _LEAST_USEFUL_PARAMETERS:
        yield f"about {fewer:,} trainable parameters: set `task.components`, or freeze layers"
    else:
        yield "fewer trainable parameters cut it by the root of their ratio: set `task.components`"
    if privacy.allocation == "uniform" and variants.achieved_saving >= NEGLIGIBLE:
        yield f"`allocation: optimal` cuts it {(1 - variants.achieved_saving) ** -0.5:.1f} times"
    if variants.best_weights:
        weights, saved = variants.best_weights
        yield f"`weights: {weights}` cuts it {saved**0.5:.1f} times"
    if merge := variants.one_pool:
        yield (
            f"`pools: federation` cuts it {(1 - merge.saving) ** -0.5:.1f} times, and asks silos "
            "to rely on a larger pool"
        )
    holding = "silos" if privacy.hides_whole_silos else privacy.count_key
    yield f"about {factor:,.1f} times as many {holding} in the same pools"
    if (mu := factor * max(pool.mu for pool in variants.pools)) < _GREATEST_USEFUL_MU:
        yield f"a budget of about epsilon {epsilon_for(mu, privacy.delta):.2g}"
