"""A study's result. Each kind lays its own out once, as tables, plots and notes.

The terminal, the report's page, the CSV file and a notebook all show those.
"""

import csv
import io
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal, NamedTuple

from rich.cells import cell_len

from steelyard.studies.results.intervals import Interval, Value

DROWNED = "drowned in noise"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Figure(NamedTuple):
    estimate: Interval
    style: Literal["number", "share", "count"] = "number"

    def __str__(self) -> str:
        """With two digits of the interval's width, and so none that are only noise."""
        if not self.estimate:
            return DROWNED
        value, low, high = self.estimate.scaled(100 if self.style == "share" else 1).numbers
        size = max(high - low, abs(value) * (1e-5 if high > low else 0.1)) or 10
        digits = 0 if self.style == "count" else max(0, 1 - math.floor(math.log10(size)))
        text = f"{value:z,.{digits}f}" + ("%" if self.style == "share" else "")
        return f"{text} ({low:z,.{digits}f} to {high:z,.{digits}f})" if high > low else text

    @classmethod
    def exact(cls, value: float, style: Literal["number", "share", "count"] = "number") -> "Figure":
        return cls(Interval.of(value, value, value), style)


Cell = Figure | str


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    """The first stands above the rows' names."""
    rows: Sequence[Sequence[Cell]]
    """Each starts with its name."""
    is_detail: bool = False
    """Then the terminal leaves it out, and a page folds it away."""

    def lines(self) -> list[str]:
        rows = [list(map(str, row)) for row in (self.headings, *self.rows)]
        return [self.title, *aligned(rows, "<" + ">" * (len(self.headings) - 1)).split("\n")]

    def html(self) -> str:
        head = "".join(f"<th>{escape(heading)}</th>" for heading in self.headings)
        body = "".join(
            f'<tr><th scope="row"><bdi>{escape(str(name))}</bdi></th>'
            + "".join(f"<td>{escape(str(cell))}</td>" for cell in cells)
            + "</tr>"
            for name, *cells in self.rows
        )
        return (
            f"<table><caption>{escape(self.title)}</caption>"
            f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        )


class Series(NamedTuple):
    name: str
    positions: Sequence[float] | Sequence[str]
    """Numbers for a line. For bars, the edges between them. For a forest, names."""
    estimates: Sequence[Interval]


@dataclass(frozen=True)
class Plot:
    title: str
    form: Literal["line", "bars", "forest"]
    series: Sequence[Series]
    x_label: str = ""
    y_label: str = ""
    caption: str = ""
    level: float | None = None
    """A value to mark, such as that of no effect."""
    has_diagonal: bool = False
    is_logarithmic: bool = False


class Findings(Value):
    @abstractmethod
    def tables(self) -> Iterator[Table]: ...

    def plots(self) -> Iterator[Plot]:
        yield from ()

    def notes(self) -> Iterator[str]:
        """Sentences without which the figures would mislead."""
        yield from ()

    def __str__(self) -> str:
        parts = ["\n".join(table.lines()) for table in self.tables() if not table.is_detail]
        return "\n\n".join(filter(None, [*parts, "\n".join(self.notes())]))

    def _repr_html_(self) -> str:
        tables = (table.html() for table in self.tables() if not table.is_detail)
        return "".join([*tables, *(f"<p>{escape(note)}</p>" for note in self.notes())])

    def as_csv(self, more_notes: Sequence[str] = ()) -> bytes:
        """A line for each cell of each table. No text can be taken for a formula."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["table", "row", "column", "value", "low", "high", "note"])
        for table in self.tables():
            for name, *cells in table.rows:
                for heading, cell in zip(table.headings[1:], cells, strict=True):
                    place = (_inert(str(label)) for label in (table.title, name, heading))
                    writer.writerows([[*place, *_csv_cells(cell)]] if cell != "" else [])
        writer.writerows(["notes", *[""] * 5, _inert(n)] for n in [*self.notes(), *more_notes])
        return text.getvalue().encode("utf-8-sig")  # the mark tells a spreadsheet the encoding


def aligned(rows: Sequence[Sequence[str]], sides: str) -> str:
    """A plain-text table. `sides` has a `<` or a `>` for each column."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(cell: str, width: int, side: str) -> str:
        gap = " " * (width - cell_len(cell))
        return cell + gap if side == "<" else gap + cell

    return "\n".join("  ".join(map(pad, row, widths, sides)).rstrip() for row in rows)


def _csv_cells(cell: Cell) -> list[object]:
    if isinstance(cell, Figure) and cell.estimate:
        return [*(f"{number:.9g}" for number in cell.estimate.numbers), ""]
    return ["", "", "", _inert(str(cell))]


def _inert(text: str) -> str:
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
