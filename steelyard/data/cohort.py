"""`where`: which rows a study is about. Each row is judged by its own cells."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, cast

import numpy as np

from steelyard.config.task import Column
from steelyard.core.arrays import Flags
from steelyard.core.errors import InputError
from steelyard.data import words
from steelyard.data.records import Records

if TYPE_CHECKING:
    from steelyard.data.tables.table import Table


def in_cohort(records: Records, where: Mapping[str, Column]) -> Flags:
    """A row whose cell is missing is left out."""
    inside, table = np.ones(len(records), bool), cast("Table", records)
    if where and not hasattr(records, "distinct"):
        raise InputError(f"{records.source}: `where` needs a table. Remove it.")
    for name, column in where.items():
        if column.range:
            table.refuse_doubtful_numbers({name: None})
            values = table.numbers(name)
            inside &= (column.range[0] <= values) & (values <= column.range[1])
        else:
            cells, which = table.distinct(name)
            keys = dict.fromkeys(map(words.key_of, column.categories or ()), 0)
            inside &= words.look_up(cells, keys)[which] == 0
    return inside
