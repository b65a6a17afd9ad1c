"""Each term's estimate in its columns' own units, and whether the data can carry it."""

import math

import numpy as np
from scipy.special import stdtr, stdtrit

from steelyard.core.arrays import Float64
from steelyard.studies.glm.design import Design, Ranges
from steelyard.studies.glm.findings import Coefficient, Flag, exponential
from steelyard.studies.glm.margins import Margins
from steelyard.studies.glm.newton import Fit
from steelyard.studies.results.intervals import Interval

_LEAST_SUPPORT = 3
"""Standard deviations of the noise, by which a term's information must stand clear of zero."""
_FEWEST_UNITS, _FEW_UNITS = 10, 30
"""In a category: for any estimate, and for one with no flag."""
_RARE_SHARE = 0.05
_MOST_INFLATION = 20
"""Of a term's variance, over what it would be if the columns were independent."""
_FEWEST_DEGREES = 4


def in_units(
    design: Design, fit: Fit, ranges: Ranges, label_range: tuple[float, float]
) -> tuple[Float64, Float64]:
    """The coefficients, and the matrix by which they follow from the fit's own."""
    contrasts = np.pad(design.to_units(ranges), ((0, 0), (0, fit.shapes.shape[1])))
    offsets = np.zeros(len(design))
    if fit.outcome.family == "linear":
        low, high = label_range
        contrasts, offsets[0] = contrasts * (high - low) / 2, (low + high) / 2
    return offsets + contrasts @ fit.pooled.coefficients, contrasts


def coefficients(
    design: Design, fit: Fit, ranges: Ranges, label_range: tuple[float, float]
) -> dict[str, Coefficient]:
    values, contrasts = in_units(design, fit, ranges, label_range)
    margins, found = fit.start.margins, {}
    errors, inflations = fit.pooled.errors(contrasts), _inflations(fit, contrasts)
    for at, (name, term) in enumerate(zip(design.names, design.terms, strict=True)):
        units, flag = _fewest_units(term, margins), None
        is_carried = errors.support[at] >= _LEAST_SUPPORT and (
            units + 2 * margins.stderr >= _FEWEST_UNITS
        )
        if units + 2 * margins.stderr < _FEW_UNITS:
            flag = "rare"
        elif not is_carried and units < _RARE_SHARE * margins.units:
            flag = "rare"
        elif term and inflations[at] > _MOST_INFLATION:
            flag = "collinear"
        if not is_carried:
            found[name] = Coefficient(flag=flag or "unsupported")
            continue
        stderr = math.sqrt(errors.sampling[at] + errors.noise[at])
        degrees = max(min(errors.degrees[at], units + 2 * margins.stderr), _FEWEST_DEGREES)
        value, half = float(values[at]), stderr * float(stdtrit(degrees, 0.975))
        interval = Interval.of(value, value - half, value + half)
        found[name] = Coefficient(
            **dict(interval),
            stderr=stderr,
            p_value=2 * float(stdtr(degrees, -abs(value) / stderr)),
            privacy_share=1 - math.sqrt(errors.sampling[at]) / stderr,
            ratio=None if fit.outcome.family == "linear" else exponential(interval),
            flag=flag,
            spread=_spread(term, margins, ranges),
        )
    return found


def _fewest_units(term: dict[str, int], margins: Margins) -> float:
    """In the smallest of the cells that the term compares, if its columns are independent."""
    shares = [
        max(margins.counts[name][[0, factor]].min(), 0) / margins.units
        for name, factor in term.items()
        if name in margins.counts
    ]
    return float(margins.units * math.prod(shares))


def _inflations(fit: Fit, contrasts: Float64) -> Float64:
    pooled, terms = fit.pooled, len(fit.basis)
    own, plain = contrasts @ pooled.basis, contrasts[:, :terms]
    intercept = np.linalg.inv(pooled.basis)[0]
    weight = max(intercept @ pooled.information @ intercept, 1e-9)
    apart = np.vecdot(plain @ np.linalg.inv(fit.start.moments), plain) / weight
    return np.asarray(np.vecdot(own @ pooled.inverse, own) / apart)


def _spread(term: dict[str, int], margins: Margins, ranges: Ranges) -> float:
    spread = 1.0
    for name in term.keys() & margins.numbers.keys():
        own, (low, high) = margins.numbers[name], ranges[name]
        if (low, high) != (0, 1):  # which is mostly a flag
            spread *= math.sqrt(max(own.variance, own.stderr)) * (high - low) / 2
    return float(f"{spread:.1g}")
