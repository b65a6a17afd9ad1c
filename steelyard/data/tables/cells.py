"""Typed values as the text that a CSV file would hold.

A cell's text follows from its value, never from its column's type, which other rows may have set:
1 and 1.0 are both `1`, and a time of midnight is its date.
"""

from datetime import datetime, time
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_EXACT = 2**63


def text_of(value: Any) -> str:
    if value is None or (isinstance(value, float | Decimal) and value != value):
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT:
        return str(int(value))
    if isinstance(value, float):  # as in a column that holds only floats
        return str(pa.scalar(value, pa.float64()).cast(pa.string()).as_py())
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return digits.rstrip("0").removesuffix(".") if "." in digits else digits
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value.replace(tzinfo=None))
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def text_of_values(values: Any) -> pa.ChunkedArray:
    return pa.chunked_array([list(map(text_of, values))], pa.string())


def text_of_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        wide = column.cast(pa.float64())
        whole = pc.and_(pc.equal(pc.floor(wide), wide), pc.less(pc.abs(wide), float(_EXACT)))
        digits = pc.if_else(whole, wide, 0.0).cast(pa.int64()).cast(pa.string())
        column = pc.if_else(pc.is_nan(wide), "", pc.if_else(whole, digits, column.cast("string")))
    elif pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    if pa.types.is_integer(column.type) or column.type in (pa.string(), pa.large_string()):
        return column.cast(pa.string()).fill_null("")
    return text_of_values(column.to_pylist())


def text_of_arrow(table: pa.Table) -> pa.Table:
    # As in its CSV files, an index of pandas that has no name gets none.
    names = ["" if name.startswith("__index_level_") else name for name in table.column_names]
    return pa.table(list(map(text_of_column, table.columns)), names)


def text_of_pandas(frame: Any) -> pa.Table:
    """Column by column, since Arrow refuses one that mixes numbers and words."""
    if named := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(named)
    columns = [
        text_of_values(own.astype(object).where(own.notna(), None))
        if own.dtype in ("object", "category")
        else text_of_column(pa.chunked_array([pa.array(own)]))
        for _, own in frame.items()
    ]
    return pa.table(columns, list(map(str, frame.columns)))
