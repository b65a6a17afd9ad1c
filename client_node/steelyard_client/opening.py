"""From a silo's bundle to its state machine. It computes only from its sealed rows."""

import logging
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass

from steelyard.config.topology import Topology
from steelyard.core.errors import InputError, NetworkError, StorageError
from steelyard.core.keys import note_ledger
from steelyard.core.ladder import Ladder
from steelyard.core.ledger import Ledger
from steelyard.core.silo import Silo, Study
from steelyard.data.sources import hash_path
from steelyard.membership.bundle import IDENTITY, Bundle
from steelyard.studies.approval import approved_rows
from steelyard.studies.kind import TimedContribution
from steelyard.studies.kinds import open_study

_UNDECLARED_SHARE = 1 / 8
"""Of the deadline: the first rung where work depends on the data, and none is declared."""
_TESTBED_RUNG = 2**-8
"""In its place in a testbed, where one person holds all the data."""
_MOST_SHARE = 0.8
"""Of the deadline. A later first rung would have the silo miss every round."""

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Opened:
    silo: Silo
    ladder: Ladder
    source_hash: str


class Opener:
    """For the silos of one process. Those of one shape are timed once."""

    def __init__(self, topology: Topology, declared_rung: float) -> None:
        self._topology, self._declared_rung = topology, declared_rung
        self._ladders: dict[object, Ladder] = {}
        # Left open until the process ends: a worker thread may still be in a transaction.
        self._resources = ExitStack()

    def open(self, bundle: Bundle) -> Opened:
        """Everything that can be wrong with a bundle shows here, before any link is made."""
        name, federation, topology = bundle.silo_name(), bundle.federation, self._topology
        if bundle.member("silo").silo != name:
            raise NetworkError(f"{bundle.folder}: the certificate is not that of `{name}`.")
        bundle.check_ledger_stayed()
        ledger = self._resources.enter_context(closing(Ledger.open(bundle.ledger_path)))
        ledger.limit_to(topology.consent_asked_of(name))
        ledger.require_whole()
        with suppress(StorageError):  # a key from a cluster's Secret cannot be written
            note_ledger(bundle.folder / IDENTITY)
        # None of the study's code has run yet, and none does unless it is approved.
        sealed = approved_rows(bundle, ledger.approvals.values())
        kind = open_study(federation, bundle.folder)
        work = kind.contribution(name, sealed.examples)
        study = Study(sealed.study, topology.pool_of(name), kind.rounds, work)
        shape = federation.declared(name), sealed.examples.inputs.shape[1:]
        if shape not in self._ladders:
            self._ladders[shape] = self._ladder(work)
        silo = Silo(name, bundle.identity, federation.keyring, ledger, [study])
        return Opened(silo, self._ladders[shape], sealed.source_hash)

    def _ladder(self, work: TimedContribution) -> Ladder:
        federation, seconds = self._topology.federation, work.made_up_seconds()
        if seconds is not None:
            timed = min(Ladder.above(seconds).first, _MOST_SHARE * federation.training.deadline)
            return Ladder(max(timed, self._declared_rung))
        if self._declared_rung or (federation.task and federation.task.prepared):
            return Ladder(self._declared_rung or _TESTBED_RUNG)
        rung = _UNDECLARED_SHARE * federation.training.deadline
        log.warning(
            "the time of this task's training depends on the data, so every answer waits %g s or "
            "more. If it surely takes less, declare that with --answer-after",
            rung,
        )
        return Ladder(rung)


def warn_if_source_changed(bundle: Bundle, opened: Opened) -> None:
    """This takes time in proportion to the data, so nothing may wait for it."""
    data = bundle.federation.silos[opened.silo.name].data
    with suppress(InputError):  # a source that is gone has not changed
        if data and opened.source_hash not in ("", hash_path(bundle.folder / data)):
            log.warning(
                "%s has changed since it was sealed, and the silo goes on with the sealed rows. "
                "To use the new ones, run `steelyard ledger consent`, and restart it",
                bundle.folder / data,
            )
