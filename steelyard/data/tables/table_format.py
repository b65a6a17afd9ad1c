"""What a study needs to know to read a table. Arrow is imported only when one is read."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from steelyard.config.task import Mark

if TYPE_CHECKING:
    from steelyard.data.tables.csv_file import Sheet
    from steelyard.data.tables.table import Table

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


@dataclass(frozen=True)
class TableFormat:
    label: str
    """A column that every row should have, by which a repeated header is known."""
    wanted: frozenset[str]
    """The header row is the first that names all of these."""
    encoding: str
    header: tuple[str, ...] | None
    decimal: Mark | None
    public_delimiter: str = ","
    public_mark: Mark | None = None
    """The decimal mark that the public rows showed, for files with the same delimiter."""

    def read(self, path: Path, delimiter: str | None = None) -> "Table":
        from steelyard.data.tables.csv_file import DELIMITERS, read_sheet
        from steelyard.data.tables.headers import refuse_doubtful_header

        sheet = read_sheet(path, self.encoding, self.wanted, self.header, delimiter or DELIMITERS)
        table = self.table_of(path, sheet)
        if len(self.wanted) < 2 and not self.header and table.has(self.label):
            refuse_doubtful_header(table)
        return table

    def table_of(self, path: Path, sheet: "Sheet") -> "Table":
        from steelyard.data.tables.table import Table

        alike = sheet.delimiter == self.public_delimiter
        mark = self.decimal or (self.public_mark if alike else None)
        return Table.of(path, sheet, self.label, mark)
