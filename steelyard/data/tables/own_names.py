"""Turning a silo's own names for columns and categories into the federation's."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from steelyard.config.own_terms import OwnTerms
from steelyard.core.errors import InputError
from steelyard.data.records import quoted
from steelyard.data.tables.sheet import Sheet
from steelyard.data.tables.table import Table
from steelyard.data.words import key_of, meant


def own_name(terms: OwnTerms, name: str) -> str:
    found = meant(name, list(terms.columns))
    return list(terms.columns.values())[found[0]] if found else name


def translated(table: Table, terms: OwnTerms) -> Sheet:
    """The table's rows alone. What `terms` do not mention stays as it is."""
    sheet = table.sheet
    names, columns = list(sheet.names), [cells.take(table.inputs) for cells in sheet.columns]
    table.refuse_one_for_two(terms.columns.values())
    for name, own in terms.columns.items():
        names[table.position(own)] = name
    for name, categories in terms.categories.items():
        meanings: dict[str, str] = {}
        for category, words in categories.items():
            for word in words:
                if meanings.setdefault(key_of(word), category) != category:
                    raise InputError(
                        f"regions: categories.{name}: {quoted(word)} has two meanings. Keep one."
                    )
        values, which = table.distinct(own := own_name(terms, name))
        cells = pa.array([meanings.get(key_of(value), value) for value in values], pa.string())
        columns[table.position(own)] = pa.chunked_array([cells.take(np.asarray(which))])
    return replace(sheet, names=names, columns=columns, lines=sheet.lines[table.inputs])
