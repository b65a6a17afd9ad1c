"""The rows of a table, by column name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steelyard.config.fields import suggest
from steelyard.config.task import DateOrder, Mark
from steelyard.core.arrays import Float64, Indices
from steelyard.core.errors import InputError
from steelyard.data.records import (
    Array,
    Bounds,
    Records,
    log,
    quoted,
    refuse,
    tolerate,
    warn_of_rows,
)
from steelyard.data.tables import numbers
from steelyard.data.tables.sheet import Sheet
from steelyard.data.words import name_key


@dataclass(frozen=True, eq=False)
class Table(Records):
    """`inputs` holds positions in the sheet, so that taking rows copies no cells."""

    sheet: Sheet
    label: str
    declared_mark: Mark | None
    date_order: DateOrder | None = None

    @classmethod
    def of(cls, path: Path, sheet: Sheet, label: str, declared_mark: Mark | None) -> "Table":
        """Without blank rows, and without the repeated headers of files that were joined."""
        rows = np.flatnonzero(~_blank(sheet.columns))
        table = cls(path, rows, None, sheet, label, declared_mark)
        if not table.has(label):
            return table
        values, which = table.distinct(label)
        is_name = np.array([name_key(value) == name_key(label) for value in values], bool)
        repeats = is_name[which]
        for name, cells in zip(sheet.names, sheet.columns, strict=True):
            if repeats.any():
                suspects = cells.take(rows[repeats]).to_pylist()
                repeats[repeats] = [name_key(cell) == name_key(name) for cell in suspects]
        if repeats.any():
            log.info("%s: %s row(s) repeat the header: left out.", path, repeats.sum())
        return cls(path, rows[~repeats], values[which[~repeats]], sheet, label, declared_mark)

    @property
    def mark(self) -> Mark:
        if not self.sheet.delimiter:
            return "."
        return self.declared_mark or ("," if self.sheet.delimiter == ";" else ".")

    def place(self, row: int) -> str:
        return f"{self.sheet.step} {self.sheet.lines[self.inputs[row]]}"

    def locations(self) -> tuple[str, Array]:
        return self.sheet.step, self.sheet.lines[self.inputs]

    def has(self, name: str) -> bool:
        return name_key(name) in self.sheet.positions

    def position(self, name: str) -> int:
        positions = self.sheet.matches(name)
        if len(positions) > 1:
            raise InputError(f"{self.source}: two columns are called {quoted(name)}. Rename one.")
        if not positions:
            names = [quoted(found)[1:-1] for found in self.sheet.names if found]
            raise InputError(
                f"{self.source}: there is no column {quoted(name)}. {suggest(name, names)} "
                "If the file has no header row, list its columns in `task.header`."
            )
        return positions[0]

    def refuse_one_for_two(self, names: Iterable[str]) -> None:
        """`t` and `T` may be two columns, but then the table must have both."""
        taken: dict[int, str] = {}
        for name in names:
            if (position := self.position(name)) in taken:
                raise InputError(
                    f"{self.source}: {quoted(taken[position])} and {quoted(name)} are one column "
                    "here, which is then listed twice. Remove one, or add the other to the table."
                )
            taken[position] = name

    def cells(self, name: str) -> pa.ChunkedArray:
        column = self.sheet.columns[self.position(name)]
        return column if len(self) == len(column) else column.take(self.inputs)

    def column(self, name: str) -> list[str]:
        return list(self.cells(name).to_pylist())

    def distinct(self, name: str) -> tuple[Array, Indices]:
        """The column's different cells, and which of them each row has."""
        encoded = self.cells(name).combine_chunks().dictionary_encode()
        return np.array(encoded.dictionary.to_pylist(), object), np.asarray(encoded.indices)

    def numbers(self, name: str, scale: Bounds | None = None) -> Float64:
        """NaN where a cell is missing or holds no number. `scale` is the column's public one."""
        cells = self.cells(name)
        values = numbers.read_numbers(cells, self.mark)
        if len(odd := np.flatnonzero(np.isinf(values))):
            encoded = cells.take(odd).combine_chunks().dictionary_encode()
            limits = [numbers.read_limit(own, self.mark) for own in encoded.dictionary.to_pylist()]
            values[odd] = np.array(limits)[np.asarray(encoded.indices)]
        values[self._too_large_for_thousands(cells, scale)] /= 1000
        bad, given = np.flatnonzero(np.isinf(values)), int((~np.isnan(values)).sum())

        def problem(row: int, what: str) -> str:
            cell = f"{self.place(row)}: {quoted(cells[row].as_py())}"
            return f"{self.source}, {cell} in column {quoted(name)} {what}"

        if len(limited := odd[np.isfinite(values[odd])]):
            said = problem(limited[0], "is a limit")
            warn_of_rows(len(limited), given, said, "read as that number.")
        if len(bad):
            said = problem(bad[0], "is not a number")
            if 2 * len(bad) < given and numbers.are_few_words(cells.take(bad).unique().to_pylist()):
                warn_of_rows(len(bad), given, said, "read as missing.")
            else:
                cure = "Correct it, or leave the cell empty."
                tolerate(len(bad), given, said, "read as missing", cure)
            values[bad] = np.nan
        return values

    def given_labels(self) -> Array:
        self.position(self.label)
        return super().given_labels()

    def numeric_labels(self, scale: Bounds | None = None) -> Float64:
        self.refuse_doubtful_numbers({self.label: scale})
        return self.numbers(self.label, scale)

    def refuse_doubtful_numbers(self, scales: Mapping[str, Bounds | None]) -> None:
        """Stop at a 1.234 in these columns unless the file's decimal mark can be relied on."""
        mark, other = self.mark, numbers.OTHER[self.mark]
        marks: str
        # Whole columns, so that a part of a table is judged as the table is.
        columns = {name: self.sheet.columns[self.position(name)] for name in scales}
        if not any(pc.any(pc.match_substring(cells, other)).as_py() for cells in columns.values()):
            return
        ours, theirs = (numbers.surely_decimal(self.sheet.columns, m) for m in (mark, other))
        cure = (
            'Name the decimal mark in `task`, as `decimal: "."` or `decimal: ","`, or save the '
            f"file with `{mark}` for decimals and no thousands separators."
        )
        if not self.sheet.delimiter:
            if self.declared_mark == ".":
                return
            marks, cure = other, "It is stored as text. Store it as a number."
        elif theirs > max(ours, 2):
            marks = mark + other
        elif not (ours or self.declared_mark or self.sheet.delimiter == ","):
            marks = other
        else:
            return
        for name, cells in columns.items():
            doubtful = np.flatnonzero(numbers.could_be_thousands(cells, marks))
            settled = self._too_large_for_thousands(cells, scales[name])
            for row in np.setdiff1d(doubtful, settled)[:1]:
                refuse(
                    f"{self.source}, {self.sheet.step} {self.sheet.lines[row]}: "
                    f"{quoted(cells[row].as_py())} in column {quoted(name)} could have decimals "
                    f"or thousands. {cure}"
                )

    def _too_large_for_thousands(self, cells: pa.ChunkedArray, scale: Bounds | None) -> Indices:
        """The cells that seem to group thousands, but fit the public scale only as decimals."""
        other = numbers.OTHER[self.mark]
        if scale is None or not pc.any(pc.match_substring(cells, other)).as_py():
            return np.empty(0, np.intp)
        rows = np.flatnonzero(numbers.could_be_thousands(cells, other))
        values = numbers.read_numbers(cells.take(rows), self.mark)
        return np.asarray(rows[scale.covers(values / 1000) & ~scale.covers(values)])


def _blank(columns: list[pa.ChunkedArray]) -> Array:
    blank = np.ones(len(columns[0]), bool)
    for cells in columns:
        if blank.any():
            blank &= np.asarray(pc.equal(pc.utf8_trim_whitespace(cells), ""), bool)
    return blank
