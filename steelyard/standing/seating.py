"""An approved study's rows, taken from the silo's seal.

Whoever asked sees the answer, and when it came. So for a built-in kind this judges only the seal's
header and made-up rows, and takes a time from a public ladder.
"""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from steelyard.config.topology import topology_of
from steelyard.core.errors import InputError
from steelyard.core.ladder import Ladder
from steelyard.data.dataset import Dataset
from steelyard.data.records import Examples, quoted, without_verdicts
from steelyard.data.sealed_rows import SEAL_AGAIN
from steelyard.data.sealing import SEAL, Sealing, rows_of_seal
from steelyard.data.slots import Placing
from steelyard.data.tables.table_format import TableFormat
from steelyard.membership.bundle import Bundle
from steelyard.standing.submission import Asked
from steelyard.studies.approval import seal_bundle, store_sealing
from steelyard.studies.kind import Kind, least_seconds
from steelyard.studies.kinds import open_study

if TYPE_CHECKING:
    from steelyard.data.seal import Label

from steelyard.config import Federation
from steelyard.data.words import name_key
from steelyard.standing.terms import columns_read

_MADE_UP_ROWS = 8192
_LOADING_SECONDS = 2e-8
"""For each cell of a seal."""
_UNCOUNTED = Ladder(8)
"""Where a whole silo is hidden, so is its size, and nothing public says how long its rows take."""
_SPARE_ROOM = 4096
_DIFFERING_ROUNDS = 64
"""No kind has a step of a new size later than this."""

log = logging.getLogger(__name__)


def is_built_in(asked: Asked, dataset: Dataset) -> bool:
    """Whether it reads a table, with no code or encoder of its own."""
    return not (asked.study.task.functions or dataset.has_encoder) and bool(dataset.table_format)


def refuse_missing_columns(asked: Asked) -> None:
    """It needs none of the study's files, so the operator can be told before being asked."""
    from steelyard.data.seal import Label

    path, columns = asked.member.folder / SEAL, columns_read(asked.federation, asked.member.folder)
    if not (columns and path.exists()):
        return
    header = set(map(name_key, Label.load(path).reading.names))
    if missing := [name for name in columns if name_key(name) not in header]:
        raise InputError(
            f"{quoted(asked.study.name)} reads {', '.join(map(quoted, missing[:8]))}, which this "
            f"silo's table lacks. Decline it, and tell {asked.analyst}."
        )


def seal_for(asked: Asked, wait: Callable[[float], None] = time.sleep) -> int:
    """Store an installed study's rows, in their seats. Returns the room that its queries need."""
    bundle, name = asked.bundle, asked.member.silo_name()
    kind, placing = open_study(asked.federation, bundle.folder), Placing.of(asked.federation, name)
    kind.errors(topology_of(asked.federation))
    with hiding_size(asked.federation, wait):
        if is_built_in(asked, kind.dataset):
            sealing, sample = _on_a_rung(kind, bundle, placing, wait)
        else:
            sealing = _by_its_own_means(kind, bundle, placing)
            sample = sealing.examples
        work = kind.contribution(name, sample)
        steps = [work.at(round) for round in range(1, min(kind.rounds, _DIFFERING_ROUNDS) + 1)]
        store_sealing(bundle, asked.submission.digest, placing, sealing)
    # A silo that joins meanwhile lowers the noise, and some steps then have more bins.
    return 2 * max(own.inputs + own.length for own in steps) + _SPARE_ROOM


@contextmanager
def hiding_size(federation: Federation, wait: Callable[[float], None]) -> Iterator[None]:
    """Around storing or loading a study's rows. Other units have as many seats in every study."""
    started = time.monotonic()
    yield
    if federation.unit.is_whole_silo:
        elapsed = time.monotonic() - started
        wait(_UNCOUNTED.rung_for(elapsed) - elapsed)


def _on_a_rung(
    kind: Kind, bundle: Bundle, placing: Placing, wait: Callable[[float], None]
) -> tuple[Sealing, Examples]:
    """The real rows, and some made-up ones."""
    from steelyard.data.seal import Seal

    dataset, (label, form) = kind.dataset, _label(kind, bundle, placing)
    count = placing.slots * placing.seats
    some = min(count or _MADE_UP_ROWS, _MADE_UP_ROWS - _MADE_UP_ROWS % placing.seats)
    cells = {name: list(words) for name, words in dataset.listed.items() if words}
    made_up, samples = Seal.made_up(label, cells, some), []
    seconds = least_seconds(
        lambda: samples.append(rows_of_seal(dataset, made_up, form, some, everyone=True))
    )
    # A study that drops them could take longer on real rows, or fail only there.
    if samples[0].count < some:
        raise InputError("this study cannot use rows that hold the very words which it lists.")
    dataset.check_size(bundle.silo_name(), samples[0])
    loading = _LOADING_SECONDS * count * len(label.reading.names)
    ladder, started = Ladder.above(loading + seconds * max(1, count / some)), time.monotonic()
    sealing = _from_seal(dataset, bundle, label, form)
    elapsed = time.monotonic() - started
    wait(max(0, ladder.rung_for(elapsed) - (time.monotonic() - started)))
    if elapsed > ladder.first:
        log.warning("reading the seal took longer than the first rung of %.3g s", ladder.first)
    return sealing, samples[0]


def _by_its_own_means(kind: Kind, bundle: Bundle, placing: Placing) -> Sealing:
    """A study's own code is also tried on the real rows. That is the operator's own act."""
    dataset, name = kind.dataset, bundle.silo_name()
    if dataset.table_format:
        sealing = _from_seal(dataset, bundle, *_label(kind, bundle, placing))
    else:
        with without_verdicts():
            sealing = seal_bundle(kind, bundle, name)
        kind.check_seal(bundle, sealing.id)
    failing = kind.rehearse({name: sealing.examples}).failing if dataset.task.functions else {}
    if name in failing:
        return replace(sealing, examples=sealing.examples.without(failing[name]))
    return sealing


def _label(kind: Kind, bundle: Bundle, placing: Placing) -> tuple["Label", TableFormat]:
    from steelyard.data.seal import Label

    path, form = bundle.folder / SEAL, kind.dataset.table_format
    if not (form and path.exists()):
        raise InputError(f"{bundle.folder}: this silo has sealed no table. {SEAL_AGAIN}")
    label = Label.load(path)
    if label.only_for or label.placing != placing:
        raise InputError(f"{path}: this was sealed for one study, or other slots. {SEAL_AGAIN}")
    kind.check_seal(bundle, label.id)
    return label, form


def _from_seal(dataset: Dataset, bundle: Bundle, label: "Label", form: TableFormat) -> Sealing:
    from steelyard.data.seal import Seal

    seal = Seal.load(bundle.folder / SEAL)
    if seal.label != label:
        raise InputError(f"{bundle.folder / SEAL}: this was sealed anew just now. Try again.")
    count = label.placing.slots * label.placing.seats
    return Sealing(rows_of_seal(dataset, seal, form, count), id=label.id)
