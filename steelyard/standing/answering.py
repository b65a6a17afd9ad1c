"""A member's answer to a study.

Whoever asked sees the answer, and when it came. So approving a built-in kind judges only the seal's
header and made-up rows, and takes a time from a public ladder.
"""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from steelyard.config.topology import topology_of
from steelyard.core.consent import Approval
from steelyard.core.errors import BudgetError, InputError
from steelyard.core.ladder import Ladder
from steelyard.core.ledger import Ledger
from steelyard.core.ledger_file import read_statement
from steelyard.data.dataset import Dataset
from steelyard.data.records import Examples, quoted, without_verdicts
from steelyard.data.sealed_rows import SEAL_AGAIN
from steelyard.data.sealing import SEAL, Sealing, rows_of_seal
from steelyard.data.slots import Placing
from steelyard.data.tables.table_format import TableFormat
from steelyard.membership.bundle import Bundle
from steelyard.standing.budget import Budget, paid_by_study
from steelyard.standing.docket import Docket, Entry
from steelyard.standing.states import APPROVED, ASKED, DECLINED, OPEN, RUNNING, WITHDRAWN, WORDS
from steelyard.standing.submission import Asked
from steelyard.studies.approval import seal_bundle, store_sealing
from steelyard.studies.kind import Kind, least_seconds
from steelyard.studies.kinds import open_study

if TYPE_CHECKING:
    from steelyard.data.seal import Label

_MADE_UP_ROWS = 8192
_LOADING_SECONDS = 2e-8
"""For each cell of a seal."""
_SPARE_ROOM = 4096
_DIFFERING_ROUNDS = 64
"""No kind has a step of a new size later than this."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Books:
    """What a silo's ledger says, for an answer to go by."""

    budget: float
    """In mu."""
    spent: float
    paid: Mapping[bytes | None, float]
    approvals: tuple[Approval, ...]

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        return cls(ledger.budget, ledger.spent, ledger.spent_on, tuple(ledger.approvals.values()))

    @classmethod
    def read(cls, silo: Bundle) -> Self:
        own = read_statement(silo.ledger_path)
        return cls(own.consent.budget, own.spent, paid_by_study(own), own.approvals)

    def budget_at(self, silo: Bundle, docket: Docket, apart_from: str = "") -> Budget:
        entries = (own for own in docket.still_open() if own.standing.name != apart_from)
        budget = Budget.of(silo.federation, silo.silo_name(), self.spent, self.budget)
        return budget.with_promises(
            (e.standing for e in entries if e.answer == APPROVED), self.paid
        )


def refuse_closed(entry: Entry) -> None:
    """Unless it can still be approved."""
    name, state = quoted(entry.standing.name), entry.standing.state
    if entry.answer == WITHDRAWN:
        raise InputError(f"{name} was withdrawn here, for good. Its analyst can ask for a new one.")
    if state == RUNNING:
        raise InputError(f"{name} has started without this silo.")
    if state not in OPEN:
        raise InputError(f"{name} has ended, as {WORDS.get(state, 'failed')}.")


def refuse_unaffordable(asked: Asked, books: Books, docket: Docket) -> None:
    name, study = asked.study.name, asked.submission.digest
    if any(own.name == name and own.study != study for own in books.approvals):
        raise InputError(f"the name {quoted(name)} is that of another study here, for good.")
    budget = books.budget_at(asked.member, docket, name)
    if not budget.fits(asked.study.epsilon):
        raise BudgetError(
            f"{quoted(name)} asks for epsilon {asked.study.epsilon:g}, and this silo has {budget} "
            "left, beside what it has promised. Decline it, or withdraw from another."
        )


def is_built_in(asked: Asked, dataset: Dataset) -> bool:
    """Whether it reads a table, with no code or encoder of its own."""
    return not (asked.study.task.functions or dataset.has_encoder) and bool(dataset.table_format)


def seal_for(asked: Asked, wait: Callable[[float], None] = time.sleep) -> int:
    """Store an installed study's rows, in their seats. Returns the room that its queries need."""
    bundle, name = asked.bundle, asked.member.silo_name()
    kind, placing = open_study(asked.federation, bundle.folder), Placing.of(asked.federation, name)
    kind.errors(topology_of(asked.federation))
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


def turn_down(docket: Docket, entry: Entry) -> str:
    """Decline a study, or withdraw from one that was approved. Returns which that was."""
    if entry.answer in (DECLINED, WITHDRAWN):
        return WORDS[entry.answer]
    if entry.standing.state not in OPEN:
        refuse_closed(entry)
    docket.answer(entry, answer := DECLINED if entry.answer == ASKED else WITHDRAWN)
    return WORDS[answer]


def _on_a_rung(
    kind: Kind, bundle: Bundle, placing: Placing, wait: Callable[[float], None]
) -> tuple[Sealing, Examples]:
    """The real rows, and some made-up ones."""
    from steelyard.data.seal import Seal

    dataset, (label, form) = kind.dataset, _label(kind, bundle, placing)
    count = placing.slots * placing.seats
    some = min(count or _MADE_UP_ROWS, _MADE_UP_ROWS - _MADE_UP_ROWS % placing.seats)
    made_up, samples = Seal.made_up(label, _made_up_cells(dataset), some), []
    seconds = least_seconds(lambda: samples.append(rows_of_seal(dataset, made_up, form, some)))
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


def _made_up_cells(dataset: Dataset) -> dict[str, list[str]]:
    """With these, every row is in the cohort and can be used, and so takes all the work."""
    cells = {name: list(words) for name, words in dataset.listed.items() if words}
    for name, column in dataset.task.where.items():
        low, high = column.range or (0, 0)
        cells[name] = list(column.categories or [f"{low + (high - low) / 2:.0f}"])
    return cells
