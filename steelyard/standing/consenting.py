"""A silo's operator agrees to the federation file: seal the data, and write the ledger's terms."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from steelyard.config import Federation
from steelyard.config.task import BaseTask
from steelyard.config.topology import Topology
from steelyard.core.consent import Approval, Consent
from steelyard.core.errors import InputError
from steelyard.core.files import InUseError
from steelyard.core.ledger import Ledger
from steelyard.core.ledger_file import (
    blank_ledger,
    create_ledger,
    read_statement,
    refuse_second_ledger,
)
from steelyard.data.sealing import SEAL, seal_table
from steelyard.data.tables.suffixes import names_a_table
from steelyard.membership.bundle import IDENTITY, Bundle
from steelyard.standing.answering import seat_again
from steelyard.standing.docket import DOCKET
from steelyard.studies.approval import seal_and_check


class _Sealed(NamedTuple):
    approvals: list[Approval]
    summary: list[str]
    store: Callable[[], None]


def create(bundle: Bundle, reading: BaseTask) -> list[str]:
    """Returns what to tell the operator. `reading` is for a federation file with no task."""
    asked, key_file = _asked(bundle), bundle.folder / IDENTITY
    refuse_second_ledger(bundle.ledger_path, key_file)
    sealed = _seal(bundle, reading)
    sealed.store()
    create_ledger(bundle.ledger_path, key_file, asked, *sealed.approvals)
    return sealed.summary


def consent(bundle: Bundle, reading: BaseTask) -> list[str]:
    asked, before = _asked(bundle), read_statement(bundle.ledger_path)
    with closing(blank_ledger(before.consent)) as copy:
        Ledger(copy, bundle.ledger_path).check_pinned(asked)
    sealed, concessions = _seal(bundle, reading), before.consent.concessions(asked)
    lines = [f"Agreed: the federation file {concession}." for concession in concessions]
    try:
        with closing(Ledger.open(bundle.ledger_path)) as ledger:
            ledger.agree_to(asked)
            for approval in sealed.approvals:
                ledger.approve(approval)
    except InUseError:
        # New data alone changes nothing in the ledger, so it can be sealed while the silo runs.
        if asked != before.consent or not set(sealed.approvals) <= set(before.approvals):
            raise
        when = "when it restarts" if bundle.federation.task else "for studies approved from now on"
        lines.append(f"The silo is running, and takes up the new seal {when}.")
    sealed.store()
    if not bundle.federation.task and (bundle.folder / DOCKET).exists():
        lines += seat_again(bundle)
    return lines + sealed.summary


def table_of(federation: Federation, silo: str, folder: Path) -> Path | None:
    """Any other data is sealed for each study, when that is approved."""
    data = federation.silos[silo].data
    return folder / data if data and names_a_table(folder / data) else None


def _asked(bundle: Bundle) -> Consent:
    return Topology(bundle.federation).consent_asked_of(bundle.silo_name())


def _seal(bundle: Bundle, reading: BaseTask) -> _Sealed:
    federation, name = bundle.federation, bundle.silo_name()
    if federation.task:
        if reading.model_fields_set:
            raise InputError("the federation file's `task` says how tables are read. Say it there.")
        checked = seal_and_check(bundle)
        return _Sealed([checked.approval], checked.summary, checked.store)
    if (source := table_of(federation, name, bundle.folder)) is None:
        return _Sealed([], [], lambda: None)
    seal = seal_table(federation, name, source, bundle.folder, reading)
    summary = [f"Sealed:   {len(seal.seats):,} rows of {source}", f"Read as:  {seal.label.reading}"]
    return _Sealed([], summary, partial(seal.save, bundle.folder / SEAL))
