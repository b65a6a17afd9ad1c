"""Rows as a reader finds them, and as a model takes them."""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from steelyard.arrays import Float64
from steelyard.errors import InputError

if TYPE_CHECKING:
    from steelyard.learning.tasks.scaling import Scale

Array: TypeAlias = NDArray[Any]

EMPTY_SEAT = -(2**62)
"""The whole-number target of a seat that holds no row. Otherwise it is NaN."""

log = logging.getLogger("steelyard.data")

_forgiving = ContextVar("forgiving", default=False)


@dataclass(frozen=True, eq=False)
class Records:
    """Rows before any preprocessing. The first axis of `inputs` counts them."""

    source: Path
    inputs: Array
    labels: Array | None

    unusable: ClassVar[str] = "holds NaN or infinity"
    """Why a row of this kind may have no features."""

    def __len__(self) -> int:
        return len(self.inputs)

    def take(self, rows: Array) -> Self:
        labels = None if self.labels is None else self.labels[rows]
        return replace(self, inputs=self.inputs[rows], labels=labels)

    def place(self, row: int) -> str:
        """Where the owner of the file finds this row."""
        return f"row {row + 1}"

    def seats(self) -> tuple[Array, int]:
        """Each row's position in its source, as it was read, and how many positions there are."""
        return np.arange(len(self)), len(self)

    def locations(self) -> tuple[str, Array]:
        """A heading, and what names each row in a table of predictions."""
        return "row", np.arange(1, len(self) + 1)

    def column(self, name: str) -> list[str]:
        raise InputError(f"{self.source}: only a table has a column such as {quoted(name)}.")

    def given_labels(self) -> Array:
        if self.labels is None:
            raise InputError(f"{self.source}: these rows have no labels. Add them.")
        return self.labels

    def numeric_labels(self, scale: "Scale | None" = None) -> Float64:
        labels = self.given_labels()
        if labels.dtype.kind not in "biuf":
            raise InputError(f"{self.source}: `objective: regression` needs numbers as labels.")
        return labels.astype(np.float64)


@dataclass(frozen=True)
class Parts:
    """What one path holds: some kinds of data set bring their own public and test rows."""

    train: Records
    public: Records | None = None
    test: Records | None = None


@dataclass(frozen=True, eq=False)
class Examples:
    """Rows after preprocessing."""

    inputs: Array
    targets: Array

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def count(self) -> int:
        """Of the seats that hold a row."""
        targets = self.targets
        empty = np.isnan(targets) if targets.dtype.kind == "f" else targets == EMPTY_SEAT
        return int(np.count_nonzero(~empty.all(axis=tuple(range(1, empty.ndim)))))

    def take(self, rows: Array) -> "Examples":
        return Examples(self.inputs[rows], self.targets[rows])

    def seated(self, seats: Array, count: int) -> "Examples":
        """These rows at these positions among `count`, of which the others are empty."""
        if len(seats) == count:
            return self
        spread = []
        for values in self.inputs, self.targets:
            empty = np.nan if values.dtype.kind == "f" else EMPTY_SEAT
            spread.append(np.full((count, *values.shape[1:]), empty, values.dtype))
            spread[-1][seats] = values
        return Examples(*spread)


class Fitted(BaseModel):
    """A public value that is stored with the model."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Reader(Fitted):
    """One kind of data. Only `fit` may learn from rows, and it is given public rows only."""

    @abstractmethod
    def read(self, path: Path) -> Records:
        """A silo's rows, or rows to predict, which need no labels."""

    def read_rows_apart(self, path: Path) -> Records:
        """A silo's rows under `unit: record`, where no row may change how another is read."""
        return self.read(path)

    def read_public(self, path: Path) -> Parts:
        """Public rows, or a testbed's whole data set."""
        return Parts(self.read(path))

    def fit(self, public: Records | None) -> Self:
        return self

    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of one row's features, once fitted."""

    def features(self, records: Records, to_learn: bool = False) -> Array:
        """Each row's features, from that row alone. Those of an unusable row are NaN.

        Rows `to_learn` from are refused if they do not fit the public scales. Rows to predict may
        well be unusual.
        """
        return records.inputs


@contextmanager
def forgiving() -> Iterator[None]:
    """For a silo that starts under `unit: record`: staying away would tell about one row."""
    token = _forgiving.set(True)
    try:
        yield
    finally:
        _forgiving.reset(token)


def refuse(message: str) -> None:
    """Stop for something that rows hold. While `forgiving`, this only logs it."""
    if not _forgiving.get():
        raise InputError(message)
    log.error("%s", message)


def tolerate(bad: int, total: int, problem: str, effect: str, cure: str) -> None:
    """A few bad rows affect only themselves. Many mean that the file is being misread."""
    if bad > max(2, total // 10):
        refuse(f"{problem} ({bad:,} of {total:,} rows). {cure}")
    elif bad:
        log.warning("%s (%s of %s rows): %s. %s", problem, f"{bad:,}", f"{total:,}", effect, cure)


def quoted(text: object) -> str:
    """A piece of a user's file, short and safe to print in a message."""
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text)[:60])
    return f"`{shown}`"


def finite_rows(inputs: Array) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(inputs).all(axis=tuple(range(1, inputs.ndim))))
