"""Reading a silo's source offline, and turning it into a seal and one study's seated rows."""

import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from steelyard.core.arrays import Indices
from steelyard.core.errors import InputError
from steelyard.core.noise import secure_generator
from steelyard.data.dataset import Dataset
from steelyard.data.records import Examples, log
from steelyard.data.slots import NOBODY, Placing, count_units, place, units_of
from steelyard.data.sources import hash_path, study_digest
from steelyard.data.tables.table_format import TableFormat

if TYPE_CHECKING:
    from steelyard.data.seal import Seal
    from steelyard.data.tables.table import Table

SEAL = "seal.arrow"


@dataclass(frozen=True, eq=False)
class Sealing:
    """Nothing of it is on disk yet."""

    examples: Examples
    source_hash: str = ""
    seal: "Seal | None" = None
    """Only a table has one. Other data is sealed as each study's own rows."""
    id: str | None = field(default_factory=lambda: secrets.token_hex(8))
    """Two sealings have the same only if every row has the same seat in both. None where a bundle
    keeps the rows that it had."""


def seal_source(dataset: Dataset, name: str, source: Path, bundle: Path | None) -> Sealing:
    """A table's seal in the bundle stands in for a source that is unchanged, or gone."""
    form, federation = dataset.table_format, dataset.federation
    if form is None:
        source_hash, holding = hash_path(source), dataset.own(name)
        _warn_of_exact_count(dataset, name, holding.units)
        return Sealing(dataset.seated(name, holding, secure_generator()), source_hash)
    from steelyard.data.seal import Label, Reading, Seal

    old = Seal.load(bundle / SEAL) if bundle and (bundle / SEAL).exists() else None
    form = old.label.reading.applied_to(form) if old else form
    # The hash comes first, so that an edit meanwhile shows.
    source_hash = old.label.source_hash if old and not source.exists() else hash_path(source)
    current = old if old and _holds(old, source_hash, form) else None
    table = form.table_of(source, current.sheet) if current else _read(source, form, old)
    examples, kept = dataset.usable_at(name, table)
    # A file's own study has the federation to itself, so a row of totals needs no slot there.
    only_for = None if federation.study else study_digest(federation, dataset.folder).hex()
    placing = Placing.of(federation, name)
    if current and (current.label.placing, current.label.only_for) == (placing, only_for):
        seal_id, seats = current.label.id, current.seats[table.inputs]
    else:
        seal_id = secrets.token_hex(8)
        seats = _place(dataset, name, table, kept if only_for else np.arange(len(table)))
    label = Label(
        id=seal_id,
        source_hash=source_hash,
        placing=placing,
        only_for=only_for,
        reading=Reading.of(table, form),
    )
    seated = dataset.in_seats(name, examples, seats[kept])
    return Sealing(seated, source_hash, Seal.of(label, table, seats), seal_id)


def _holds(seal: "Seal", source_hash: str, form: TableFormat) -> bool:
    """Whether reading the source again would give the same cells."""
    label = seal.label
    was = label.source_hash, label.reading.encoding, label.reading.header
    return was == (source_hash, form.encoding, form.header)


def _read(source: Path, form: TableFormat, before: "Seal | None") -> "Table":
    if before is None:
        return form.read(source)
    delimiter = before.label.reading.delimiter
    try:
        table = form.read(source, delimiter)
        table.position(form.label)
    except InputError as error:
        raise InputError(
            f"{error} It was read as at its last sealing, with {delimiter!r} between cells. If it "
            f"is saved in another way now, delete {SEAL}."
        ) from error
    return table


def _place(dataset: Dataset, name: str, table: "Table", rows: Indices) -> Indices:
    """A seat for each of `rows`. Which rows those are may never depend on how many there are."""
    placing, units = Placing.of(dataset.federation, name), np.full(len(table), NOBODY)
    units[rows] = units_of(table, placing.id_column)[rows]
    dataset.check_count(name, table.source, units)
    _warn_of_exact_count(dataset, name, units)
    return (
        place(units, placing.slots, placing.seats, secure_generator()) if placing.slots else units
    )


def _warn_of_exact_count(dataset: Dataset, name: str, units: Indices) -> None:
    privacy = dataset.federation.privacy
    if privacy.adjacency == "add_remove" and count_units(units) == dataset.federation.declared(
        name
    ):
        log.warning(
            "regions: `%s` declares exactly the %s that it holds. That count is public, and "
            "`adjacency: add_remove` is there to hide it. Declare a round number above it.",
            *(name, privacy.count_key),
        )
