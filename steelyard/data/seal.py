"""A silo's table as its operator sealed it: every cell as text, and each row's seat.

The guarantee is about these rows. What the reader guessed is kept with them, and used again.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from steelyard.config.own_terms import OwnTerms
from steelyard.config.task import UTF8, DateOrder, Mark
from steelyard.core.arrays import Indices
from steelyard.core.errors import StorageError
from steelyard.core.files import PRIVATE, replacing
from steelyard.data.records import Fitted, quoted
from steelyard.data.slots import Placing
from steelyard.data.tables.sheet import Sheet
from steelyard.data.tables.table import Table
from steelyard.data.tables.table_format import TableFormat
from steelyard.data.words import meant

_METADATA = b"steelyard"


class Reading(Fitted):
    """How the source was read."""

    names: tuple[str, ...]
    delimiter: str
    mark: Mark
    declared_mark: Mark | None
    """By a study or its public rows. Without one, `mark` follows from the delimiter."""
    encoding: str
    header: tuple[str, ...] | None
    date_order: DateOrder | None = None
    own: OwnTerms = OwnTerms()
    """The silo's own names have been replaced by the federation's."""

    @classmethod
    def of(cls, table: Table, form: TableFormat) -> Self:
        return cls(
            names=tuple(table.sheet.names),
            delimiter=table.sheet.delimiter,
            mark=table.mark,
            declared_mark=table.declared_mark,
            encoding=form.encoding,
            header=form.header,
            date_order=table.date_order,
            own=form.own,
        )

    def __str__(self) -> str:
        names = ", ".join(map(quoted, self.names[:30]))
        if not self.delimiter:
            return f"typed cells, under the header {names}"
        return (
            f"{self.encoding.removesuffix('-sig')}, {self.delimiter!r} between cells, "
            f"{self.mark!r} for decimals, under the header {names}"
        )

    def applied_to(self, form: TableFormat) -> TableFormat:
        """What a study does not say itself, it takes from here."""
        return replace(
            form,
            encoding=self.encoding if form.encoding == UTF8 else form.encoding,
            header=form.header or self.header,
            decimal=form.decimal or self.declared_mark,
            date_order=form.date_order or self.date_order,
        )


class Label(Fitted):
    """What a seal says of itself."""

    format: int = 1
    id: str
    source_hash: str
    placing: Placing
    only_for: str | None
    """The hash of the study whose usable rows alone have seats. With none, all rows have."""
    reading: Reading

    @classmethod
    def load(cls, path: Path) -> Self:
        """It reads no row."""
        with _reading(path), pa.memory_map(str(path)) as file:
            return cls.model_validate_json(pa.ipc.open_file(file).schema.metadata[_METADATA])


@dataclass(frozen=True, eq=False)
class Seal:
    label: Label
    sheet: Sheet
    seats: Indices
    """Of each row of the sheet."""

    @classmethod
    def of(cls, label: Label, table: Table, seats: Indices) -> Self:
        columns = [cells.take(table.inputs) for cells in table.sheet.columns]
        return cls(label, _sheet(label, columns, table.sheet.lines[table.inputs]), seats)

    @classmethod
    def load(cls, path: Path) -> Self:
        with _reading(path):
            stored = pa.ipc.open_file(pa.py_buffer(path.read_bytes())).read_all()
            stored.validate(full=True)
            label = Label.model_validate_json(stored.schema.metadata[_METADATA])
        seats, lines, *columns = stored.columns
        return cls(label, _sheet(label, columns, np.asarray(lines)), np.asarray(seats))

    @classmethod
    def made_up(cls, label: Label, cells: Mapping[str, Sequence[str]], count: int) -> Self:
        """With the same header. Columns that `cells` does not fill hold numbers, all different."""
        numbers = pa.array(np.random.default_rng(0).random(count).round(6)).cast(pa.string())
        names = label.reading.names
        given = {
            at: np.resize(own, count) for name, own in cells.items() for at in meant(name, names)
        }
        columns = [pa.chunked_array([given.get(at, numbers)]) for at in range(len(names))]
        return cls(label, _sheet(label, columns, np.arange(count)), np.arange(count))

    def has_rows_of(self, table: Table) -> bool:
        columns = [cells.take(table.inputs) for cells in table.sheet.columns]
        return (self.sheet.names, self.sheet.columns) == (table.sheet.names, columns)

    def save(self, path: Path) -> None:
        columns = [self.seats, self.sheet.lines, *self.sheet.columns]
        names = ["seat", "line", *map(str, range(len(self.sheet.columns)))]
        stored = pa.table(columns, names, metadata={_METADATA: self.label.model_dump_json()})
        with replacing(path, PRIVATE) as file, pa.ipc.new_file(file, stored.schema) as writer:
            writer.write_table(stored)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, pa.ArrowException, ValidationError, KeyError, TypeError) as error:
        raise StorageError(
            f"{path}: this is damaged, or of a later release. Delete it, and seal the data "
            "again with `steelyard ledger consent`."
        ) from error


def _sheet(label: Label, columns: list[pa.ChunkedArray], lines: Indices) -> Sheet:
    reading = label.reading
    return Sheet(list(reading.names), columns, lines, reading.delimiter)
