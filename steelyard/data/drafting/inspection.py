"""All that a draft takes from rows. Of private ones it copies no value but common classes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from steelyard.config.task import MAX_CLASSES
from steelyard.core.errors import InputError
from steelyard.data import words
from steelyard.data.records import Array, Records, log, quoted
from steelyard.data.slots import count_units, units_of
from steelyard.data.tables.columns import MOST_CATEGORIES, guess_kind
from steelyard.data.tables.identifiers import (
    MOST_ROWS_OF_AN_ID,
    is_measured,
    names_a_code,
    names_a_person,
    names_an_id,
    why_an_id,
)
from steelyard.data.tables.table import Table

FEWEST_OF_A_CLASS = 20

_MOST_CLASSES = 20


def shared_names(tables: Sequence[Table], left_out: Sequence[str]) -> list[str]:
    """Only what heads a column in every file. One silo's own row seldom does."""
    sheet = tables[0].sheet
    skipped = {position for name in ("", *left_out) for position in sheet.matches(name)}
    names = [name for at, name in enumerate(sheet.names) if at not in skipped]
    common = [name for name in names if all(table.has(name) for table in tables)]
    if names and not common:
        raise InputError(
            f"{tables[0].source}: the files have no column in common but the label, so they may "
            "have no header row. Name their columns, as in `--header age,sex,outcome`."
        )
    return common


def warn_of_unshared(tables: Sequence[Table]) -> None:
    """On the screen alone: a name that one file has may be a cell of its first row."""
    for table in tables:
        names = filter(None, table.sheet.names)
        if own := [quoted(name) for name in names if not all(t.has(name) for t in tables)]:
            log.warning(
                "%s: left out, as another file lacks them: %s. If it has another name for one, "
                "give that in its silo's `columns`.",
                *(table.source, ", ".join(own)),
            )
        for at in table.sheet.matches(""):
            if any(map(str.strip, table.sheet.columns[at].unique().to_pylist())):
                log.warning("%s: column %s has no name: left out.", table.source, at + 1)


def column_kind(table: Table, name: str) -> tuple[str | None, str]:
    """None for ids, dates and the like, and then the reason, which quotes no cell."""
    if why := why_an_id(table, name):
        return None, why
    if names_a_code(name) and not is_measured(table, name):
        return "category", ""
    if kind := guess_kind(table, name):
        return kind, ""
    return None, "it is empty, or holds dates or too many different words"


def repeating_id(tables: Sequence[Table], names: Sequence[str]) -> str | None:
    """A column that seems to name people, of whom some have several rows in one file."""
    candidates = sorted(filter(names_an_id, names), key=lambda name: not names_a_person(name))
    for name in (name for name in candidates if not is_measured(tables[0], name)):
        counts = [count for table in tables for count in _id_counts(table, name)]
        most = 25 * MOST_ROWS_OF_AN_ID if names_a_person(name) else MOST_ROWS_OF_AN_ID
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
    counts, spelt = words.tally(labels, frozenset()), words.spellings(labels)
    common = words.classes_among([key for key, count in counts.items() if count >= fewest])
    common = common[:MAX_CLASSES]
    return [spelt[key] for key in common], bool(counts.keys() - words.MISSING - set(common))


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


def _id_counts(table: Table, name: str) -> list[int]:
    cells, which = table.distinct(name)
    return list(words.tally(cells[which]).values())
