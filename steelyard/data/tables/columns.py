"""How each column of a table becomes features."""

import re
from typing import TYPE_CHECKING, Literal

import numpy as np

from steelyard.config.task import Column, ColumnKind
from steelyard.core.arrays import Float32
from steelyard.core.errors import InputError
from steelyard.data import words
from steelyard.data.records import Fitted, log, quoted
from steelyard.data.scaling import Scale

if TYPE_CHECKING:
    from steelyard.data.tables.table import Table

MOST_CATEGORIES = 50
"""Taken from public rows. Each one costs parameters, and every parameter gets noise."""

_DATE = re.compile(r"\d{1,4}([-./ ])(\d{1,2}|[a-z]{3,9})\1\d{1,4}\b")


class Number(Fitted):
    kind: Literal["number"] = "number"
    name: str
    scale: Scale
    marks_missing: bool = False
    """Whether a second feature is 1 where the cell is missing."""

    @property
    def width(self) -> int:
        return 1 + self.marks_missing

    def fill(self, table: "Table", out: Float32, to_learn: bool) -> None:
        values = table.numbers(self.name, self.scale)
        out[:, 0] = self.scale.apply(values)
        if to_learn:
            place = f"{table.source}, column {quoted(self.name)}"
            self.scale.check(out[~np.isnan(values), 0], place, "task.columns")
        if self.marks_missing:
            out[:, 1] = np.isnan(values)


class Category(Fitted):
    """One feature for each category. All are 0 for a missing or unknown value."""

    kind: Literal["category"] = "category"
    name: str
    categories: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.categories)

    def fill(self, table: "Table", out: Float32, to_learn: bool) -> None:
        values, which = table.distinct(self.name)
        found = words.look_up(values, {key: n for n, key in enumerate(self.categories)})[which]
        known, unknown = np.flatnonzero(found >= 0), np.flatnonzero(found == words.UNKNOWN)
        out[known, found[known]] = 1
        if not len(unknown):
            return
        problem = (
            f"{table.source}, {table.place(unknown[0])}: {quoted(values[which[unknown[0]]])} in "
            f"column {quoted(self.name)} is none of {', '.join(map(quoted, self.categories[:8]))}"
            f"{', ...' if self.width > 8 else ''} ({len(unknown):,} of {len(table):,} rows)"
        )
        cure = "Correct it, or list the column's `categories` in `task.columns`."
        # Rare categories are to be expected, but a column of nothing else is coded another way.
        if len(unknown) > 20 and not len(known):
            raise InputError(f"{problem}. {cure}")
        log.warning("%s: read as missing. %s", problem, cure)


class Text(Fitted):
    kind: Literal["text"] = "text"
    name: str


def guess_kind(public: "Table", name: str) -> ColumnKind | None:
    """None for a column with nothing to learn from, such as one of names, dates or no values."""
    from steelyard.data.tables.numbers import read_numbers

    sample = public.cells(name)[:5_000]
    values = read_numbers(sample, public.mark)
    present = int((~np.isnan(values)).sum())
    if present and np.isfinite(values).sum() >= 0.9 * present:
        return "number"
    counts = words.tally(np.array(sample.to_pylist(), object))
    if all(map(_DATE.match, counts)):
        return None
    common = sorted((count for count in counts.values() if count > 1), reverse=True)
    wordy = np.mean([len(key.split()) for key in counts]) >= 4
    most = present / 3 if wordy else max(10, present / 3)
    if sum(common[:MOST_CATEGORIES]) >= present / 2 and len(counts) <= most:
        return "category"
    return "text" if wordy and present >= len(sample) / 2 else None


def fit_column(name: str, given: Column, public: "Table | None") -> Number | Category | Text:
    if given.range:
        return Number(name=name, scale=Scale.of_range(*given.range))
    if given.categories:
        return Category(
            name=name, categories=tuple(dict.fromkeys(map(words.key_of, given.categories)))
        )
    kind = given.kind or (guess_kind(public, name) if public else None)
    if kind == "text":
        return Text(name=name)
    if public and kind == "number":
        values = public.numbers(name)
        if not (missing := np.isnan(values)).all():
            return Number(name=name, scale=Scale.of_values(values), marks_missing=missing.any())
    if public and kind == "category":
        values, which = public.distinct(name)
        if counts := words.tally(values[which]):
            common = sorted(counts, key=counts.__getitem__, reverse=True)[:MOST_CATEGORIES]
            return Category(name=name, categories=tuple(words.in_order(common)))
    raise InputError(
        f"task.columns.{name}: no public rows show what this column holds, and a silo's rows may "
        "not. Give it `{range: [low, high]}` or `{categories: [a, b]}`, or name public rows in "
        "`task.public`."
    )
