"""Telling a header row from a row of data, where only the label's name is known.

A label whose values include its own name, such as `fraud`, makes a row of data look like a header.
Its cells would then be copied into shared files, as the names of columns.
"""

import numpy as np
import pyarrow as pa

from steelyard.errors import InputError
from steelyard.learning.tasks.numbers import read_number, read_numbers
from steelyard.learning.tasks.table import Table
from steelyard.learning.tasks.words import key_of

_JUDGED_ROWS, _JUDGED_COLUMNS = 2_000, 200


def refuse_doubtful_header(table: Table) -> None:
    """A name above numbers speaks for a header. One that could be its column's value, against."""
    sheet = table.sheet
    names = dict(list(enumerate(sheet.names))[:_JUDGED_COLUMNS])
    numeric = {at: read_number(name, table.mark) for at, name in names.items()}
    numeric = {at: value for at, value in numeric.items() if np.isfinite(value)}
    steps = np.diff(list(numeric.values()))
    numbered = len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0])  # as years are
    sure = doubts = 0.0
    for at, name in names.items():
        cells = sheet.columns[at].take(table.inputs[:_JUDGED_ROWS])
        if at in numeric:
            doubts += not numbered
        elif key_of(name) in (values := set(map(key_of, cells.unique().to_pylist()))):
            doubts += bool(name)
        elif _holds_numbers(cells, table) if name else at == 0:  # pandas leaves its index unnamed
            sure += 1
        elif len(values) < len(cells) / 5:
            sure += 0.5  # a category that no other row has
    if doubts > sure or (sheet.follows_rows and sure < 1):
        raise InputError(
            f"{table.source}: line {sheet.body.start - 1} looks like a row of data, so the file "
            "may have no header row, or one that is a cell short, as R writes it. Give it a whole "
            "one, or name all its columns in `task.header` (with `init`, as in --header a,b,c)."
        )


def _holds_numbers(cells: pa.ChunkedArray, table: Table) -> bool:
    values = read_numbers(cells, table.mark)
    return bool(np.isfinite(values).sum() > np.isinf(values).sum())
