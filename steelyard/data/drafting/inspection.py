"""All that a draft takes from rows. Of private ones it copies no value but common classes."""

import math
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from steelyard.config.task import MAX_CLASSES
from steelyard.core.errors import InputError
from steelyard.data import words
from steelyard.data.records import Array, Records
from steelyard.data.slots import count_units, units_of
from steelyard.data.tables.columns import MOST_CATEGORIES, guess_kind
from steelyard.data.tables.table import Table

FEWEST_OF_A_CLASS = 20

_MOST_CLASSES = 20
_IDENTIFIER = re.compile(r"(.*[ .-])?(id|index)|unnamed: \d+")
_PERSON = re.compile(
    r"(patient|pat|person|subject|participant|customer|client|member|user)"
    r"\W*(id|nbr|no|nr|num|number|code|key)?\W*|pid|mrn|usubjid"
)
_FEWEST_COUNTED, _JUDGED_ROWS = 20, 1_000
_MOST_ROWS_OF_AN_ID = 40
"""On average. An id with more names a site, a ward or the like."""


def shared_names(tables: Sequence[Table], left_out: Sequence[str]) -> list[str]:
    """Only what heads a column in every file. One silo's own row seldom does."""
    skipped = set(map(words.name_key, ["", *left_out]))
    names = [name for name in tables[0].sheet.names if words.name_key(name) not in skipped]
    common = [name for name in names if all(table.has(name) for table in tables)]
    if names and not common:
        raise InputError(
            f"{tables[0].source}: the files have no column in common but the label, so they may "
            "have no header row. Name their columns, as in `--header age,sex,outcome`."
        )
    return common


def column_kind(table: Table, name: str) -> str | None:
    """None for ids, dates and the like."""
    if not names_an_id(name):
        return None if _counts_rows(table, name) else guess_kind(table, name)
    is_code = len(table) > _MOST_ROWS_OF_AN_ID * len(table.distinct(name)[0])
    return (
        ("category" if _IDENTIFIER.fullmatch(words.name_key(name)) else guess_kind(table, name))
        if is_code
        else None
    )


def repeating_id(tables: Sequence[Table], names: Sequence[str]) -> str | None:
    """A column that seems to name people, of whom some have several rows in one file."""
    candidates = sorted(filter(names_an_id, names), key=lambda name: not _names_a_person(name))
    for name in candidates:
        counts = [count for table in tables for count in _id_counts(table, name)]
        most = 25 * _MOST_ROWS_OF_AN_ID if _names_a_person(name) else _MOST_ROWS_OF_AN_ID
        if max(counts, default=0) > 1 and np.mean(counts) <= most and len(counts) > _MOST_CLASSES:
            return name
    return None


def rounded_count(records: Records, id_column: str | None) -> int:
    """Of its units, rounded up to two digits."""
    count = count_units(units_of(records, id_column))
    step = 10 ** max(1, len(str(count)) - 2)
    return int(step * math.ceil(max(1, count) / step))


def is_quantity(records: Records) -> bool:
    keys = words.tally(records.given_labels().ravel())
    fractions = len(keys) > 2 and any("." in key for key in keys)
    if not isinstance(records, Table):
        return fractions and records.given_labels().dtype.kind == "f"
    many = len(keys) > _MOST_CLASSES
    return (fractions or many) and guess_kind(records, records.label) == "number"


def common_classes(labels: Array, people: Array | None, fewest: int) -> tuple[list[str], bool]:
    """Those that enough rows hold, or enough people. And whether there are others."""
    if people is not None:
        labels = np.array([label for label, _ in set(zip(labels, people, strict=True))], object)
    counts, spelt = words.tally(labels), words.spellings(labels)
    common = [spelt[key] for key, count in counts.items() if count >= fewest][:MAX_CLASSES]
    return common, len(common) < len(counts)


def spelt_out(public: Table, name: str, kind: str | None) -> dict[str, Any] | None:
    """A column's categories, or a round range that holds it, from public rows."""
    cells, which = public.distinct(name)
    if kind == "category" or (kind == "number" and len(words.tally(cells)) <= 2):
        return {"categories": common_classes(cells[which], None, 1)[0][:MOST_CATEGORIES]}
    if kind != "number":
        return None
    low, high = np.nanmin(values := public.numbers(name)), np.nanmax(values)
    step = 10.0 ** math.floor(math.log10(high - low) - 0.3)
    ends = math.floor(low / step), math.ceil(high / step)
    return {"range": [float(f"{step * end:.12g}") for end in ends]}


def names_an_id(name: str) -> bool:
    by_name = _IDENTIFIER.fullmatch(words.name_key(name)) or name.endswith(("Id", "_ID"))
    return bool(by_name) or _names_a_person(name)


def _names_a_person(name: str) -> bool:
    return bool(_PERSON.fullmatch(words.name_key(name)))


def _id_counts(table: Table, name: str) -> list[int]:
    cells, which = table.distinct(name)
    return list(words.tally(cells[which]).values())


def _counts_rows(table: Table, name: str) -> bool:
    """Whole numbers that only rise. In a file sorted by its label, they would give that away."""
    cells = table.cells(name)[:_JUDGED_ROWS].to_pylist()
    if len(cells) < _FEWEST_COUNTED or not all(cell.strip().isdecimal() for cell in cells):
        return False
    return all(float(one) < float(other) for one, other in pairwise(cells))
