"""Each column's bins, and which of them a row falls in. They come from the study file alone."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from steelyard.config import Federation
from steelyard.config.task import Column, HistogramTask
from steelyard.core.arrays import Indices
from steelyard.core.digest import digest
from steelyard.core.errors import InputError
from steelyard.data import words
from steelyard.data.dataset import NO_DATA, Dataset
from steelyard.data.records import Array, Examples, Records, log, quoted
from steelyard.data.scaling import Scale
from steelyard.data.tables.table_format import TableFormat

if TYPE_CHECKING:
    from steelyard.data.tables.table import Table

MISSING = "missing"
"""The last bin of each column. A category that is not listed falls in it too."""


@dataclass(frozen=True)
class Bins:
    name: str
    column: Column
    count: int
    """Of a number."""

    @cached_property
    def labels(self) -> list[str]:
        if self.column.range is None:
            return [*(self.column.categories or ()), MISSING]
        edges = np.linspace(*self.column.range, self.count + 1)
        return [*(f"{low:.6g} to {high:.6g}" for low, high in pairwise(edges)), MISSING]

    def of(self, table: "Table") -> Indices:
        found = self._of_numbers(table) if self.column.range else self._of_categories(table)
        return np.where(found < 0, len(self.labels) - 1, found)

    def _of_numbers(self, table: "Table") -> Indices:
        """A bin holds its lower edge, and the last one its upper edge too."""
        low, high = self.column.range or (0, 1)
        scale = Scale.of_range(low, high)
        table.refuse_doubtful_numbers({self.name: scale})
        values = table.numbers(self.name, scale)
        known = ~np.isnan(values)
        place = f"{table.source}, column {quoted(self.name)}"
        scale.check(scale.apply(values[known]), place, "task.columns")
        inner = np.linspace(low, high, self.count + 1)[1:-1]
        return np.where(known, np.searchsorted(inner, values, "right"), -1)

    def _of_categories(self, table: "Table") -> Indices:
        values, which = table.distinct(self.name)
        keys = {words.key_of(word): at for at, word in enumerate(self.labels[:-1])}
        if len(keys) < len(self.labels) - 1:
            raise InputError(f"task.columns.{self.name}: a category is listed twice. Keep one.")
        found = words.look_up(values, keys)[which]
        if len(unknown := np.flatnonzero(found == words.UNKNOWN)):
            problem = (
                f"{table.source}, {table.place(unknown[0])}: {quoted(values[which[unknown[0]]])} "
                f"in column {quoted(self.name)} is none of its `categories` ({len(unknown):,} of "
                f"{len(table):,} rows)"
            )
            if len(unknown) > 20 and not (found >= 0).any():
                raise InputError(f"{problem}. Correct it, or list it.")
            log.warning("%s: counted as missing.", problem)
        return found


class BinnedData(Dataset):
    """A row becomes the number of its bin in each column."""

    def __init__(self, federation: Federation, folder: Path, task: HistogramTask) -> None:
        super().__init__(federation, folder, task)
        # By name, since a file's order does not bind the members.
        self.columns = [Bins(name, task.columns[name], task.bins) for name in sorted(task.columns)]
        ends = accumulate((len(bins.labels) for bins in self.columns), initial=0)
        self.spans = [slice(start, end) for start, end in pairwise(ends)]

    @cached_property
    def meaning(self) -> bytes:
        return digest(
            "bins", *(word for bins in self.columns for word in (bins.name, *bins.labels))
        )

    @property
    def table_format(self) -> TableFormat:
        names, task = [bins.name for bins in self.columns], self.task
        wanted = frozenset(filter(None, [*names, self.federation.unit.id_column]))
        return TableFormat(names[0], wanted, task.encoding, task.header, task.decimal)

    def read(self, path: Path) -> Records:
        return self.table_format.read(path)

    def usable(self, records: Records) -> tuple[Examples, Array]:
        found = [bins.of(cast("Table", records)).astype(np.int16) for bins in self.columns]
        examples = Examples(np.column_stack(found), np.zeros(len(records), np.int64))
        return examples, np.arange(len(records))

    @cached_property
    def to_share(self) -> tuple[Records, Array]:
        if self.task.data is None:
            raise InputError(NO_DATA)
        records = self.read(self.folder / self.task.data)
        return records, np.zeros(len(records), np.int64)

    @cached_property
    def shared_features(self) -> tuple[Array, Array]:
        records, _ = self.to_share
        return self.usable(records)[0].inputs, np.ones(len(records), bool)
