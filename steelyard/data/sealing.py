"""Reading a silo's source offline, and turning it into a seal and one study's seated rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from steelyard.config.task import UTF8
from steelyard.core.errors import InputError
from steelyard.core.noise import secure_generator
from steelyard.data.dataset import Dataset
from steelyard.data.records import Examples, log
from steelyard.data.slots import count_units, place, units_of
from steelyard.data.sources import hash_path
from steelyard.data.tables.table_format import TableFormat

if TYPE_CHECKING:
    from steelyard.data.seal import Seal

SEAL = "seal.arrow"


@dataclass(frozen=True, eq=False)
class Sealing:
    """Nothing of it is on disk yet."""

    examples: Examples
    source_hash: str = ""
    seal: "Seal | None" = None
    """Only a table has one. Other data is sealed as each study's own rows."""


def seal_source(dataset: Dataset, name: str, source: Path, bundle: Path | None) -> Sealing:
    """The bundle's seal is kept while its source is unchanged, or gone. Else this makes another."""
    form = dataset.table_format
    if form is None:
        examples = dataset.seated(name, dataset.own(name), secure_generator())
        return Sealing(examples, hash_path(source))
    from steelyard.data.seal import Seal

    seal = Seal.load(bundle / SEAL) if bundle and (bundle / SEAL).exists() else None
    if seal is None or (source.exists() and not _is_current(seal, dataset, name, source, form)):
        seal = _new_seal(dataset, name, source, form, seal)
    elif seal.label.shape != dataset.shape_of(name):
        raise InputError(f"{source}: is missing, and its seal has another count. Put it back.")
    table = form.table_of(source, seal.sheet)
    examples, kept = dataset.usable_at(name, table)
    seated = dataset.in_seats(name, examples, seal.seats[table.inputs[kept]])
    return Sealing(seated, seal.label.source_hash, seal)


def _is_current(seal: "Seal", dataset: Dataset, name: str, source: Path, form: TableFormat) -> bool:
    reading = seal.label.reading
    return (
        seal.label.shape == dataset.shape_of(name)
        and form.encoding in (UTF8, reading.encoding)
        and form.header in (None, reading.header)
        and seal.label.source_hash == hash_path(source)
    )


def _new_seal(
    dataset: Dataset, name: str, source: Path, form: TableFormat, before: "Seal | None"
) -> "Seal":
    from steelyard.data.seal import Seal

    source_hash = hash_path(source)  # first, so that an edit meanwhile shows
    if before is None:
        table = form.read(source)
    else:
        known = before.label.reading
        encoding = known.encoding if form.encoding == UTF8 else form.encoding
        form = replace(form, encoding=encoding, header=form.header or known.header)
        try:
            table = form.read(source, known.delimiter)
            table.position(form.label)
        except InputError as error:
            raise InputError(
                f"{error} It was read as at its last sealing, with {known.delimiter!r} between "
                f"cells. If it is saved in another way now, delete {SEAL}."
            ) from error
    (slots, seats), units = (
        dataset.shape_of(name),
        units_of(table, dataset.federation.unit.id_column),
    )
    if slots and count_units(units) > slots:
        _, kept = dataset.usable(table)
        dataset.check_count(name, source, units[kept])
        log.warning(
            "%s: %s rows that this study cannot use are not sealed, as `%s` declares no room "
            "for them.",
            *(source, f"{len(table) - len(kept):,}", name),
        )
        table, units = table.take(kept), units[kept]
    placed = place(units, slots, seats, secure_generator()) if slots else np.arange(len(table))
    return Seal.of(table, form, source_hash, (slots, seats), placed)
