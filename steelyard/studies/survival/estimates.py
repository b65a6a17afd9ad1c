"""The product-limit estimate and the log-rank test, on noisy counts.

A row that is censored part of the way through an interval counts as at risk for that part of it.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from steelyard.core.arrays import Float64
from steelyard.studies.results.intervals import Interval
from steelyard.studies.results.measured import Measured
from steelyard.studies.survival.findings import Curve, LogRank, Survivors

_CLEAR = 4
"""A number at risk under this many standard errors is too unsure to divide by."""
_WIDEST = 0.6


@dataclass(frozen=True, eq=False)
class LifeTable:
    events: Measured
    """In each interval."""
    at_risk: Measured
    """In each interval, and last those that are left at the horizon."""
    rows: Measured

    @classmethod
    def of(cls, counts: Float64, variance: float) -> "LifeTable":
        """`counts` has the events by interval, and then the censorings by edge."""
        (cells,) = Measured.independent((counts, variance))
        intervals = len(counts) // 2
        events, censored = cells[:intervals], cells[intervals:]
        later = (events + censored[1:])[::-1].cumsum()[::-1]
        at_risk = Measured.stack([*(later[k] for k in range(intervals)), censored[-1]])
        return cls(events, at_risk, cells.sum())

    @property
    def clear(self) -> int:
        """How many intervals, from the first, have enough at risk."""
        enough = (self.at_risk.value > _CLEAR * self.at_risk.stderr + 0.5)[:-1]
        return int(np.argmin(np.append(enough, False)))

    def curve(self, times: Float64, design_effect: float) -> Curve:
        from scipy.optimize import isotonic_regression

        at_risk, points = self.at_risk[: self.clear], [Interval()] * len(times)
        if self.clear:
            passing = 1 - self.events[: self.clear] / at_risk
            survival = Measured(np.maximum(passing.value, 1e-9), passing.loadings).cumprod()
            falling = np.clip(isotonic_regression(survival.value, increasing=False).x, 0, 1)
            variances = design_effect * _greenwood(falling, at_risk.value)
            for at, (value, variance) in enumerate(zip(falling.tolist(), variances, strict=True)):
                if not (point := survival[at].interval(0, 1, _WIDEST, sampling=variance)):
                    break
                points[at] = point.moved_to(value)
        followed = [self._followed_past(at) for at in range(len(times))]
        curve = [
            Survivors(**dict(point), time=time, at_risk=count)
            for point, time, count in zip(points, times.tolist(), followed, strict=True)
        ]
        value, low, high = (
            _halved(times, own) for own in zip(*(p.numbers for p in points), strict=True)
        )
        return Curve(
            rows=_count(self.rows),
            events=self.events.sum().interval(0) if self.clear else Interval(),
            curve=curve,
            median=Interval(value=value, low=low, high=high) if value else Interval(),
            median_reached=value is not None,
        )

    def _followed_past(self, at: int) -> Interval:
        """Censorings near the time were shared between the intervals on either side of it."""
        after = self.at_risk[at + 1]
        return _count((self.at_risk[at] - self.events[at] + after) / 2)


def log_rank(tables: Mapping[str, LifeTable], design_effect: float) -> LogRank | None:
    """Observed less expected events, over the variance that sampling and noise give them."""
    from scipy.special import chdtrc

    tables = {name: own for name, own in tables.items() if own.clear}
    if len(tables) < 2:
        return None
    count = sorted(own.clear for own in tables.values())[-2]
    events = Measured.apart([own.events[:count] for own in tables.values()])
    at_risk = Measured.apart([own.at_risk[:count] for own in tables.values()])
    shares, total = at_risk / at_risk.sum(), at_risk.value.sum(axis=0)
    excess = (events - shares * events.sum()).sum(axis=1)[:-1]
    deaths, parts = events.value.sum(axis=0), np.clip(shares.value, 0, 1)
    weights = deaths * (1 - np.clip(deaths / total, 0, 1))
    if weights.sum() <= 0:
        weights = np.zeros(count)
    sampling = (np.diag(parts @ weights) - (parts * weights) @ parts.T)[:-1, :-1]
    covariance = excess.covariance + design_effect * sampling
    statistic = max(0.0, float(excess.value @ np.linalg.pinv(covariance) @ excess.value))
    degrees = len(tables) - 1
    chance = float(chdtrc(degrees, statistic))
    return LogRank(chi_square=statistic, degrees=degrees, p_value=chance, groups=list(tables))


def _greenwood(survival: Float64, at_risk: Float64) -> Float64:
    """With one more event spread over the curve, so that a time with none has an error too."""
    before = np.maximum(np.r_[1, survival[:-1]], 1e-9)
    hazards = np.clip(
        1 - survival / before + 1 / (len(at_risk) * at_risk), 0, 1 - 0.5 / (at_risk + 1)
    )
    floor = np.maximum(survival, before * (1 - hazards))
    return np.asarray(floor**2 * np.cumsum(hazards / (at_risk * (1 - hazards))))


def _count(count: Measured) -> Interval:
    return count.interval(0) if count.value > _CLEAR * count.stderr else Interval()


def _halved(times: Float64, survival: tuple[float, ...]) -> float | None:
    """When a curve first falls to a half."""
    times, curve = np.r_[0, times], np.r_[1, survival]
    for at in np.flatnonzero(curve <= 0.5)[:1]:
        return float(np.interp(0.5, curve[[at, at - 1]], times[[at, at - 1]]))
    return None
