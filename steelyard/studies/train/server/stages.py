"""The survey and the private scores, around the rounds of training. It needs no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from steelyard.core.arrays import Float32, Float64, Floats, Indices
from steelyard.core.clipping import Terms
from steelyard.core.pool import Pool
from steelyard.data.features.learned import Learned
from steelyard.studies.coordinator import Coordinator, Outcome
from steelyard.studies.release import Release, Sum
from steelyard.studies.scoring.findings import Scores
from steelyard.studies.train.design import Design
from steelyard.studies.train.server.coordinator import TrainingCoordinator

_REFINEMENTS = 4
_ALL = "all"


class StagedCoordinator(Coordinator):
    def __init__(self, design: Design, training: TrainingCoordinator) -> None:
        super().__init__(design.topology, training.layout, design.rounds)
        self.design, self.training = design, training
        self.sums: list[Sum] = []
        """Of the survey."""
        self.tally = _Tally(design) if design.scorecard else None

    @property
    def is_surveying(self) -> bool:
        """It stays so after a survey that failed, which ends the study."""
        return len(self.sums) < len(self.design.survey)

    @property
    def costs(self) -> list[float]:
        return self.design.costs[self._skipped :]

    @property
    def _skipped(self) -> int:
        """Steps of the survey that were never asked. Their sums are zero."""
        return sum(not own.values.any() for own in self.sums)

    @property
    def length(self) -> int:
        return (
            self.design.survey[len(self.sums)].length if self.is_surveying else self.design.length
        )

    @cached_property
    def found(self) -> Float32:
        return self.design.found(self.sums)

    @cached_property
    def learned(self) -> Learned:
        return self.design.learned(self.found)

    @cached_property
    def inputs(self) -> Float32:
        design, step, server = self.design, len(self.sums), self.training.server
        if design.is_plain:
            return server.model
        parts: list[Floats] = [self.found]
        if self.is_surveying:
            stage, done = design.places[step]
            parts += [design.stages[stage].inputs_after(self.sums[-done:])] if done else []
        else:
            card = design.scorecard
            edges = self.tally.inputs if self.tally else card.first_inputs if card else None
            parts[:0] = [server.model] if edges is None else [server.model, server.result, edges]
        return np.concatenate(parts, dtype=np.float32)

    def terms(self, pool: Pool) -> Terms:
        if self.is_surveying:
            return Terms(1)
        terms, scores = self.training.terms(pool), self.design.length - self.design.parameters
        if terms.reference is None or not scores:
            return terms
        return replace(terms, reference=np.pad(terms.reference, (0, scores)))

    def noise(self, pool: Pool, roster: Indices, spent: Float64) -> float:
        if self.is_surveying:
            return super().noise(pool, roster, spent)
        return self.training.noise(pool, roster, spent)

    def advance(self, releases: Sequence[Release]) -> Outcome:
        if self.is_surveying:
            outcome = self._survey(releases)
        else:
            if self.tally and releases:
                self.tally.add(releases, self.training.rounds_done)
            outcome = self.training.advance([self._gradients(release) for release in releases])
        self.rounds_done += 1
        vars(self).pop("inputs", None)
        return outcome

    def private_scores(self) -> Scores | None:
        """On the held-out rows, once the rounds that count have begun."""
        return self.tally.scores() if self.tally else None

    def state(self) -> dict[str, Floats]:
        state = self.training.state() | (self.tally.state() if self.tally else {})
        return state | {f"survey.{step}": own.packed() for step, own in enumerate(self.sums)}

    def restore(self, state: Mapping[str, Floats]) -> None:
        self.training.restore(state)
        keys = (f"survey.{step}" for step in range(len(self.design.survey)))
        self.sums = [Sum.unpacked([_ALL], state[key]) for key in keys if key in state]
        if self.training.rounds_done and self.is_surveying:
            # A run from before features were centred. With no count, they stay as they are.
            self.sums = [Sum({_ALL: (np.zeros(self.design.survey[0].length), 0.0)})]
        self.rounds = min(self.rounds, len(self.costs))
        self.rounds_done = len(self.sums) - self._skipped + self.training.rounds_done
        if self.is_surveying and self.rounds <= len(self.design.survey):
            self.rounds_done = self.rounds
        # A run from before there were held-out slots has trained on all of them.
        if self.tally and not self.tally.restore(state):
            self.tally = None
        self._forget()

    def _survey(self, releases: Sequence[Release]) -> Outcome:
        design, step = self.design, len(self.sums)
        own, (stage, done) = design.survey[step], design.places[step]
        found = Sum.of(releases, own.radius, slice(own.length))
        if not releases or (not done and design.stages[stage].has_failed(found)):
            self.rounds = self.rounds_done + 1
        else:
            self.sums.append(Sum({_ALL: (found.values, found.variance)}))
        self._forget()
        return Outcome(1)

    def _gradients(self, release: Release) -> Release:
        """As if every slot had been trained on."""
        design = self.design
        if not design.holdout:
            return release
        total = np.delete(release.total, slice(design.parameters, design.length))
        trained = 1 - design.holdout
        return replace(release, total=total / trained, sigma=release.sigma / trained)

    def _forget(self) -> None:
        for name in "inputs", "found", "learned":
            vars(self).pop(name, None)


class _Tally:
    """The mean of the held-out slots' sums since the scorecard's bins were last set."""

    def __init__(self, design: Design) -> None:
        if design.scorecard is None:
            raise ValueError("nothing is held out")
        self._design, self._card = design, design.scorecard
        self._settled = design.rounds - len(design.survey) - design.scoring_rounds
        """How many rounds pass before the bins stay."""
        self.inputs, self._counts = self._card.first_inputs.astype(np.float32), False
        self._total, self._variance, self._rounds = np.zeros(self._card.length), 0.0, 0

    def add(self, releases: Sequence[Release], rounds_done: int) -> None:
        design = self._design
        seats = design.topology.federation.unit.seats
        found = Sum.of(releases, seats, slice(design.parameters, design.length))
        self._total, self._variance = self._total + found.values, self._variance + found.variance
        self._rounds, self._counts = self._rounds + 1, rounds_done >= self._settled
        left = self._settled - rounds_done - 1
        if left >= 0 and not left % max(1, self._settled // _REFINEMENTS):
            self.inputs = self._card.refined(*self._mean()).astype(np.float32)
            self._total, self._variance, self._rounds = np.zeros(self._card.length), 0.0, 0

    def scores(self) -> Scores | None:
        return self._card.scores(*self._mean()) if self._counts else None

    def state(self) -> dict[str, Floats]:
        numbers = np.r_[self._variance, self._rounds, self._counts, self._total]
        return {"scorecard": numbers, "scorecard.inputs": self.inputs}

    def restore(self, state: Mapping[str, Floats]) -> bool:
        if "scorecard" not in state:
            return False
        variance, rounds, counts = state["scorecard"][:3].tolist()
        self._variance, self._rounds, self._counts = variance, int(rounds), bool(counts)
        self._total = state["scorecard"][3:].astype(np.float64)
        self.inputs = state["scorecard.inputs"].astype(np.float32)
        return True

    def _mean(self) -> tuple[Float64, Float64, float]:
        inputs = self.inputs.astype(np.float64)
        return inputs, self._total / self._rounds, self._variance / self._rounds**2
