"""A model's terms: their names, their values in a row, and the way back to the columns' units."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from steelyard.config.analyses import GlmTask
from steelyard.core.arrays import Float64
from steelyard.core.errors import InputError

INTERCEPT = "intercept"
MOST_TERMS = 100
_FARTHEST = 1e4
"""Half ranges from the middle. It only keeps a number with no declared range finite."""

Ranges = Mapping[str, tuple[float, float]]


def scaled(values: Float64, found: tuple[float, float], is_declared: bool) -> Float64:
    """The range becomes -1 to 1. Only a declared one clips, as a found one lacks the tails."""
    (low, high), limit = found, 1 if is_declared else _FARTHEST
    return np.clip((2 * values - low - high) / (high - low), -limit, limit)


class Design:
    """Each column has factors: 1, and then its number, or a flag for each later category.

    A term is a product of one factor of every column. The intercept is the first.
    """

    def __init__(self, task: GlmTask) -> None:
        # By name, since a file's order does not bind the members.
        self.columns = {name: task.columns[name] for name in sorted(task.columns)}
        effects: list[tuple[str, ...]] = [(), *((name,) for name in self.columns), *task.pairs]
        count = sum(np.prod([len(self._labels(name)) for name in own]) for own in effects)
        if count > MOST_TERMS:
            raise InputError(
                f"task.columns: the model would have {count:,.0f} terms, and may have "
                f"{MOST_TERMS}. List fewer columns, categories or `interactions`."
            )
        self.terms = [
            dict(zip(own, factors, strict=True))
            for own in effects
            for factors in product(*(range(1, len(self._labels(name)) + 1) for name in own))
        ]
        """For each, the factor of each column that is in it."""
        self.names = [
            ":".join(self._labels(name)[factor - 1] for name, factor in term.items()) or INTERCEPT
            for term in self.terms
        ]
        for name in {name for name in self.names if self.names.count(name) > 1}:
            raise InputError(f"task.columns: two terms would be called `{name}`. Rename a column.")
        self._factors = [[term.get(name, 0) for term in self.terms] for name in self.columns]

    def __len__(self) -> int:
        return len(self.terms)

    def factors(self, values: Float64, ranges: Ranges) -> list[Float64]:
        """Of each column, with numbers scaled. `values` starts with the columns, in their order."""
        found = []
        for (name, column), own in zip(self.columns.items(), values.T, strict=False):
            if column.categories:
                factors = (own[:, None] == np.arange(len(column.categories))).astype(np.float64)
            else:
                factors = np.repeat(scaled(own, ranges[name], bool(column.range))[:, None], 2, 1)
            factors[:, 0] = 1
            found.append(factors)
        return found

    def matrix(self, factors: Sequence[Float64]) -> Float64:
        """A row's value of each term."""
        by_name = dict(zip(self.columns, factors, strict=True))
        matrix = np.ones((len(factors[0]), len(self)), order="F")
        for at, term in enumerate(self.terms):
            for name, factor in term.items():
                matrix[:, at] *= by_name[name][:, factor]
        return matrix

    def products(self, by_column: Sequence[Float64]) -> Float64:
        """A matrix over pairs of terms, from one over pairs of factors for each column."""
        picked = [own[np.ix_(at, at)] for own, at in zip(by_column, self._factors, strict=True)]
        return np.asarray(np.prod(picked, axis=0))

    def to_units(self, ranges: Ranges) -> Float64:
        """Times the coefficients of scaled terms, it gives those in the columns' own units."""
        by_column = []
        for name, column in self.columns.items():
            if column.categories:
                by_column.append(np.eye(len(column.categories)))
            else:
                low, high = ranges[name]
                by_column.append(np.array([[high - low, -low - high], [0, 2]]) / (high - low))
        return self.products(by_column)

    def _labels(self, name: str) -> list[str]:
        categories = self.columns[name].categories
        return [f"{name}={category}" for category in categories[1:]] if categories else [name]
