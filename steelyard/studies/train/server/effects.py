"""An additive model, column by column."""

from collections.abc import Sequence

import numpy as np

from steelyard.core.arrays import Float32
from steelyard.data.features.labels import Classes, Quantity
from steelyard.data.features.preprocessing import Preprocessing
from steelyard.data.tables.columns import ABSENT, FIRST_WORD, Surveyed
from steelyard.studies.release import Sum
from steelyard.studies.scoring.findings import ColumnEffect
from steelyard.studies.train.design import Design
from steelyard.studies.train.survey.columns import ColumnSurvey

_MOST_OUTPUTS, _MOST_CATEGORIES = 10, 30


def column_effects(
    design: Design, sums: Sequence[Sum], fitted: Preprocessing, model: Float32
) -> dict[str, ColumnEffect] | None:
    survey, found = next(iter(design.stages), None), fitted.learned and fitted.learned.columns
    if not (isinstance(survey, ColumnSurvey) and found):
        return None
    names, weights = _outputs(fitted, model)
    marginals, effects, start, curves = survey.marginals(sums), {}, 0, {}
    for curve in found.curves:
        own, start = weights[:, start : start + len(curve.values)], start + len(curve.values)
        curves[curve.column] = own @ curve.apply(marginals[curve.column].points)
    for at, column in enumerate(survey.columns[: found.columns]):
        points, shares, _ = marginals[at]
        lines = curves.get(at, np.empty((len(names), 0)))
        own_codes = {n: i for n, i in enumerate(found.indicators) if i.column == at and i.gain}
        lifts = weights[:, start:][:, list(own_codes)] * [i.gain for i in own_codes.values()]
        masses = np.r_[shares, [i.share for i in own_codes.values()]]
        values = np.hstack([lines, lifts])
        values -= (values @ masses / max(1, masses.sum()))[:, None]
        labels = [_label(column, own.code) for own in own_codes.values()][:_MOST_CATEGORIES]
        effects[column.name] = ColumnEffect(
            importance=float(np.sqrt(np.mean(values**2 @ masses))),
            at=points.tolist(),
            curves=dict(zip(names, values[:, : len(points)].tolist(), strict=True)),
            categories={
                name: dict(zip(labels, row, strict=False))
                for name, row in zip(names, values[:, len(points) :].tolist(), strict=True)
            },
        )
    return dict(sorted(effects.items(), key=lambda named: -named[1].importance))


def _outputs(fitted: Preprocessing, model: Float32) -> tuple[list[str], np.ndarray]:
    """Their names, and the weights that give log-odds, or the label in its own unit."""
    labels = fitted.labels
    weights = model[: labels.outputs * fitted.width].reshape(labels.outputs, -1).astype(np.float64)
    if not isinstance(labels, Classes):
        deviation = labels.scale.deviation if isinstance(labels, Quantity) and labels.scale else 1
        return ["label"], weights * deviation
    if labels.outputs == 2:
        return [labels.names[1]], np.diff(weights, axis=0)
    return list(labels.names[:_MOST_OUTPUTS]), (weights - weights.mean(axis=0))[:_MOST_OUTPUTS]


def _label(column: Surveyed, code: int) -> str:
    if code == ABSENT:
        return "(missing)"
    return (
        column.categories[code - FIRST_WORD] if column.categories else f"hash {code - FIRST_WORD}"
    )
