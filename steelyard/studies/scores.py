"""How good a model is on public rows, beside what a constant guess gets there.

Intervals are 95% ones for the sampling of those rows. With several classes, AUROC and AUPRC are
means over each class against the rest.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any, Self

import numpy as np

from steelyard.core.arrays import Float64, Indices

_Z = 1.96


@dataclass(frozen=True)
class Score:
    value: float
    low: float
    high: float

    @classmethod
    def around(cls, value: float, stderr: float, least: float, most: float) -> Self:
        return cls(value, max(least, value - _Z * stderr), min(most, value + _Z * stderr))

    @classmethod
    def of_share(cls, share: float, count: int) -> Self:
        """With Wilson's interval, which holds near 0 and 1 too."""
        pull = _Z**2 / count
        reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
        return cls(share, *((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1)))

    @classmethod
    def mean(cls, scores: Sequence["Score"]) -> Self:
        return cls(*np.mean([astuple(score) for score in scores], axis=0).tolist())


@dataclass(frozen=True)
class Scores:
    scores: Mapping[str, Score]
    guess: Mapping[str, float]
    """The same scores for the best constant prediction: the classes' shares, or the mean."""

    @classmethod
    def mean(cls, runs: Sequence["Scores"]) -> Self:
        """Of models that were scored on the same rows."""
        scores = {name: Score.mean([run.scores[name] for run in runs]) for name in runs[0].scores}
        return cls(scores, runs[0].guess)

    @property
    def values(self) -> dict[str, float]:
        return {name: score.value for name, score in self.scores.items()}

    @property
    def accuracy(self) -> float:
        """What reports hold under that name: R^2 where the label is a number."""
        return (self.scores.get("accuracy") or self.scores["r_squared"]).value

    def warnings(self, start: "Scores | None") -> Iterator[str]:
        """Each way in which the model is no better than a guess, or than it was at the start."""
        name = next(iter(self.scores))
        lead = self.scores[name]
        if lead.low <= self.guess[name]:
            yield "The model is not clearly better than a constant guess."
            return
        if start and lead.value <= start.scores[name].value:
            yield "The model is no better than its starting point."
        if "log_loss" in self.scores and self.scores["log_loss"].value >= self.guess["log_loss"]:
            yield "Its probabilities are no better than a constant guess. Use them only to rank."

    def as_result(self, start: "Scores | None") -> dict[str, Any]:
        """As `result` in a report."""
        return {
            "scores": {name: asdict(score) for name, score in self.scores.items()},
            "guess": dict(self.guess),
            "start": start and start.values,
            "warnings": list(self.warnings(start)),
        }


def class_scores(outputs: Float64, targets: Float64) -> Scores | None:
    """From one logit a class along the second axis, or a single logit for two classes.

    None where the outputs do not fit the labels. A negative label marks a position to ignore.
    """
    if outputs.size == targets.size:
        logits = np.stack([np.zeros(outputs.size), outputs.ravel()])
    elif outputs.shape[:1] + outputs.shape[2:] == targets.shape:
        logits = np.moveaxis(outputs, 1, 0).reshape(outputs.shape[1], -1)
    else:
        return None
    counted = targets.ravel() >= 0
    logits, labels = logits[:, counted], targets.ravel()[counted]
    if not len(labels) or not np.isin(labels, range(len(logits))).all():
        return None
    return _class_scores(logits, labels.astype(np.intp))


def _class_scores(logits: Float64, labels: Indices) -> Scores:
    count, shares = len(labels), np.bincount(labels, minlength=len(logits)) / len(labels)
    log_chances = logits - logits.max(0)
    log_chances -= np.log(np.exp(log_chances).sum(0))
    scores, guess = {}, {}
    two = len(logits) == 2
    if kinds := [k for k in ([1] if two else range(len(logits))) if 0 < shares[k] < 1]:
        # Near 0 and 1, chances tie where logits do not.
        ranks = [logits[1] - logits[0]] if two else log_chances[kinds]
        areas = [_areas(rank, labels == k) for rank, k in zip(ranks, kinds, strict=True)]
        scores["auroc"], scores["auprc"] = map(Score.mean, zip(*areas, strict=True))
        guess = {"auroc": 0.5, "auprc": shares[kinds].mean()}
    losses = -log_chances[labels, np.arange(count)]
    scores["log_loss"] = _mean(losses, math.inf)
    guess["log_loss"] = -np.log(shares[labels]).mean()
    scores["accuracy"] = Score.of_share(float(np.mean(logits.argmax(0) == labels)), count)
    guess["accuracy"] = shares.max()
    if two:
        scores["mean_risk"], guess["mean_risk"] = _mean(np.exp(log_chances[1]), 1), shares[1]
    return Scores(scores, {name: float(value) for name, value in guess.items()})


def _mean(values: Float64, most: float) -> Score:
    return Score.around(float(values.mean()), float(values.std()) / len(values) ** 0.5, 0, most)


def _areas(ranks: Float64, is_positive: Any) -> tuple[Score, Score]:
    """Under the ROC curve, and under precision against recall. Rows that tie count together."""
    _, levels = np.unique(-ranks, return_inverse=True)
    positives, negatives = (np.bincount(levels, side) for side in (is_positive, ~is_positive))
    hits, false_alarms = positives.cumsum(), negatives.cumsum()
    all_hits, all_false = hits[-1], false_alarms[-1]
    # The share of the other class that each level outranks. Their spread gives DeLong's error.
    beaten = 1 - (false_alarms - negatives / 2) / all_false
    beating = (hits - positives / 2) / all_hits
    auroc = float(positives @ beaten / all_hits)
    variance = positives @ (beaten - auroc) ** 2 / all_hits**2
    variance += negatives @ (beating - auroc) ** 2 / all_false**2
    auprc = min(1, float(positives @ (hits / (hits + false_alarms)) / all_hits))
    return Score.around(auroc, math.sqrt(variance), 0, 1), Score.of_share(auprc, int(all_hits))


def quantity_scores(outputs: Float64, targets: Float64) -> Scores | None:
    """R^2 is 1 for a perfect fit, 0 for one that is no better than the mean, and less for worse."""
    if outputs.size != targets.size:
        return None
    errors = ((outputs.reshape(targets.shape) - targets) ** 2).ravel()
    spreads = ((targets - targets.mean(0)) ** 2).ravel()
    if not spreads.sum() > 0:
        return None
    left = float(errors.sum() / spreads.sum())
    stderr = float((errors - left * spreads).std() / spreads.mean()) / len(errors) ** 0.5
    return Scores({"r_squared": Score.around(1 - left, stderr, -math.inf, 1)}, {"r_squared": 0.0})
