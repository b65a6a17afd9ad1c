"""Telling a header row from a row of data, where only the label's name is known.

A label whose values include its own name, such as `fraud`, makes a row of data look like a header.
Its cells would then be copied into shared files, as the names of columns.
"""

import re

import numpy as np
import pyarrow as pa

from steelyard.core.errors import InputError
from steelyard.data.records import quoted, refuse
from steelyard.data.tables.numbers import read_number, read_numbers
from steelyard.data.tables.table import Table
from steelyard.data.words import MISSING, key_of, name_key

_JUDGED_ROWS, _JUDGED_COLUMNS = 2_000, 200
_FEWEST_ROWS = 10
_NO_NUMBER = re.compile(
    r"\W.*|\d.{,3}|\d[\d\W]*|(unk|none|miss|not\b|no\b|refus|pend|other|n\.?[ad]\b).*"
)
"""What people type in place of a number: `<0.5`, `90+`, `unknown`, `not recorded`."""


def refuse_doubtful_header(table: Table, is_named: bool = True) -> None:
    """Unless the label's name is known, and is none of its values, the rest must show a header."""
    if not table.sheet.header_line:
        return
    labels = {name_key(value) for value in table.distinct(table.label)[0]} - MISSING
    if is_named and name_key(table.label) not in labels and len(labels) != 1:
        return
    sheet, label = table.sheet, table.position(table.label)
    evidence = sum(
        _evidence(name, at, sheet.columns[at].take(table.inputs[:_JUDGED_ROWS]), table)
        for at, name in enumerate(sheet.names[:_JUDGED_COLUMNS])
        if at != label or not is_named
    )
    if evidence < 1 + sheet.follows_rows:
        raise InputError(
            f"{table.source}: line {sheet.header_line} could be a row of data, so the file may "
            "have no header row, or one that is a cell short, as R writes it. Name all its columns "
            "in `task.header` (with `init`, as in --header a,b,c), whether it has one or not."
        )


def refuse_second_header(table: Table) -> None:
    """A first row with words above all columns of numbers may give units, or describe them."""
    above = []
    for cells in table.sheet.columns[:_JUDGED_COLUMNS] if len(table) > _FEWEST_ROWS else ():
        sample = cells.take(table.inputs[: _FEWEST_ROWS + 1])
        first, numbers = key_of(sample[0].as_py()), read_numbers(sample, table.mark)
        if np.isfinite(numbers[0]):
            return
        is_word = np.isinf(numbers[0]) and not _NO_NUMBER.fullmatch(first)
        above += [first] if is_word and np.isfinite(numbers[1:]).mean() > 0.7 else []
    if len(set(above)) > 1:
        refuse(
            f"{table.source}, {table.place(0)}: holds words such as {quoted(above[0])} above "
            "columns of numbers, so it may give their units or describe them. Delete that row."
        )


def _evidence(name: str, position: int, cells: pa.ChunkedArray, table: Table) -> float:
    """How much one cell speaks for its row being the header."""
    values = [key_of(value) for value in cells.unique().to_pylist()]
    if name and key_of(name) in MISSING:
        return 0
    if key_of(name) in values:
        return -bool(name)
    if not name:
        return position == 0  # pandas leaves its index unnamed
    if np.isfinite(read_number(name, table.mark)):
        return -1
    numbers = read_numbers(cells, table.mark)
    if np.isfinite(numbers).sum() > np.isinf(numbers).sum():
        return not _NO_NUMBER.fullmatch(key_of(name))
    if len(values) < len(cells) / 5:
        return 0.5  # a category that no other row has
    return " " not in name and bool(np.median([value.count(" ") for value in values]) >= 3)
