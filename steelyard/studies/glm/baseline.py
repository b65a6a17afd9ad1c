"""The baseline hazard: constant on short pieces of time, and smooth from piece to piece.

Times are shares of the horizon. Cox's risk sets would tie rows together, and this does not.
"""

import numpy as np

from steelyard.core.arrays import Float64, Indices

PIECES, PERIODS, MOST_SHAPES = 48, 8, 4
EDGES = np.linspace(0, 1, PIECES + 1) ** 2
"""Closer near zero, where a hazard changes fastest."""
_EACH = PIECES // PERIODS
_EVEN_SHARE = 0.1


def piece_of(times: Float64) -> Indices:
    return np.clip(np.searchsorted(EDGES, times) - 1, 0, PIECES - 1)


def period_of(times: Float64) -> Indices:
    return piece_of(times) // _EACH


def integral(by_piece: Float64, times: Float64) -> Float64:
    """Of each column of `by_piece`, from zero to each time."""
    whole, pieces = by_piece * np.diff(EDGES)[:, None], piece_of(times)
    before = whole.cumsum(axis=0) - whole
    within = (times - EDGES[pieces])[:, None]
    return np.asarray(before.take(pieces, 0) + by_piece.take(pieces, 0) * within)


def event_shares(events: Float64) -> Float64:
    """The share of events before each of `EDGES`, from noisy counts by period. It always rises."""
    counts = np.maximum(events, 1e-9)
    shares = (1 - _EVEN_SHARE) * counts / counts.sum() + _EVEN_SHARE / PERIODS
    return np.asarray(np.interp(EDGES, EDGES[::_EACH], np.append(0, shares.cumsum())))


def shapes(shares: Float64, count: int) -> Float64:
    """Polynomials in the share of events so far, by piece. The log hazard is a mix of them."""
    centred = shares[:-1] + shares[1:] - 1
    values = np.polynomial.chebyshev.chebvander(centred, count)[:, 1:]
    return np.asarray(values - np.diff(shares) @ values)
