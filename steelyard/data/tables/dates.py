"""Dates as people write them, each read from its own text. The time of day is left out."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steelyard.config.task import DateOrder
from steelyard.core.arrays import Float64
from steelyard.data.records import quoted, refuse, tolerate
from steelyard.data.words import MISSING

if TYPE_CHECKING:
    from steelyard.data.tables.table import Table

_YEAR, _MONTH, _DAY = r"(?P<y>[12][0-9]{3})", r"(?P<m>[0-9]{1,2})", r"(?P<d>[0-9]{1,2})"
_NAMED = r"(?P<m>[a-z]{3})[a-z]*\.?"
_SURE = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_YEAR}(?P<m>[0-9]{{2}})(?P<d>[0-9]{{2}})",
    rf"{_DAY}\. ?{_MONTH}\. ?{_YEAR}",
    rf"{_DAY}[-. ]*{_NAMED}[- ]?{_YEAR}",
    rf"{_NAMED} {_DAY},? {_YEAR}",
)
_BY_ORDER = {"dmy": rf"{_DAY}[-/]{_MONTH}[-/]{_YEAR}", "mdy": rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}"}
_TIME = r"(?:[ t:,]+[0-9]{1,2}:[0-9]{2}.*)?"
_MONTHS = [
    *("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"),
    *(f"{month:{width}}" for width in ("1", "02") for month in range(1, 13)),
]


def read_dates(table: "Table", name: str) -> Float64:
    """Days since 1970, and NaN where a cell is missing or holds no date."""
    cells = table.cells(name)
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    days = _days(text, table.date_order)

    def problem(row: int, what: str) -> str:
        cell = f"{table.place(row)}: {quoted(cells[row].as_py())}"
        return f"{table.source}, {cell} in column {quoted(name)} {what}"

    unordered = np.flatnonzero(pc.match_substring_regex(text, f"^{_BY_ORDER['dmy']}{_TIME}$"))
    if len(unordered) and not table.date_order:
        refuse(
            f"{problem(unordered[0], 'is a date whose day or month may come first')}. Set "
            "`date_order: dmy` or `mdy`, in `task` or for the silo (or with --date-order)."
        )
    is_given = ~np.asarray(pc.is_in(text, pa.array(MISSING)), bool)
    if len(bad := np.flatnonzero(np.isnan(days) & is_given)):
        said, cure = problem(bad[0], "is not a date"), "Write it as 2024-01-31."
        tolerate(len(bad), int(is_given.sum()), said, "read as missing", cure)
    return days


def _days(text: pa.ChunkedArray, order: DateOrder | None) -> Float64:
    """Not by `strptime`: Python's is slow, and Arrow's takes 30 February for a day in March."""
    days = np.full(len(text), np.nan)
    for form in (*_SURE, *([_BY_ORDER[order]] if order else [])):
        found = pc.extract_regex(text, f"^{form}{_TIME}$")
        year, day = (np.asarray(pc.struct_field(found, k).cast("int64").fill_null(0)) for k in "yd")
        place = pc.index_in(pc.struct_field(found, "m"), pa.array(_MONTHS))
        month = (12 * (year - 1970) + np.asarray(place.fill_null(0)) % 12).astype("M8[M]")
        date = month.astype("M8[D]") + (day - 1)
        is_real = np.asarray(place.is_valid(), bool) & (date.astype("M8[M]") == month)
        days[is_real] = date[is_real].astype(np.int64)
    return days
