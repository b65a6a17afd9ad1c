"""The invariants. Each is checked at every step that could change its truth."""

import math
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

import numpy as np

from steelyard.core.secure_aggregation.encoding import CHECK_WORDS, Encoding
from steelyard.wire import streaming
from steelyard.wire.streaming import Slot
from steelyard.wire.v1.round_pb2 import Report
from steelyard_services.cloud.checkpoint import CHECKPOINT
from tests.harness import STUDY

SLACK = 1 + 1e-9
_encoded = []


@contextmanager
def instrumented():
    """Tiny vectors travel in several chunks, and each noisy share is seen before it is masked."""
    encode = Encoding.encode

    def seen(encoding, payload, weight):
        words = encode(encoding, payload, weight)
        _encoded.append((encoding, weight, words.copy()))
        return words

    with (
        mock.patch.object(Encoding, "encode", seen),
        mock.patch.object(streaming, "CHUNK_BYTES", 16),
    ):
        yield


@dataclass
class Share:
    words: np.ndarray
    scale: float
    cost: float
    """In mu, from the noise that was really drawn."""


class Watch:
    def __init__(self, world):
        self._world, self._topology = world, world.shape.topology
        self._shares, self._sent = {}, {}
        self._opened = {name: {} for name in self._topology.region_of}
        self._applied, self._applying = set(), []
        self._cloud = self._saved_state = None
        self.saved_rounds = []

    def silo_runs(self, node, job):
        _encoded.clear()
        frames = list(job.run())
        for report in map(Report.FromString, frames):
            if report.HasField("chunk"):
                self._check_chunk(node, report.chunk)
            elif report.HasField("seed"):
                self._check_payment(node, report.seed.context)
            elif report.HasField("refusal"):
                self._world.tally["refusal"] += 1
        if job.slot is Slot.OPEN:
            self._check_ledger(node)
        elif job.slot is Slot.RECEIPTS:
            self._world.tally["receipts shown"] += 1
        assert not node.ledger.missing, "a whole ledger is said to lack charges"
        return frames

    def _check_chunk(self, node, chunk):
        if _encoded:
            encoding, weight, words = _encoded.pop()
            assert (node.name, chunk.subject) not in self._shares, "a context was built twice"
            honest = max(1, encoding.members - self._topology.colluders)
            shape = self._world.shape
            slots = shape.federation.declared(node.name) or 1
            cost = shape.sensitivity / slots * weight / (encoding.sigma * math.sqrt(honest))
            self._shares[node.name, chunk.subject] = Share(words, encoding.scale, cost)
            assert self._row(node, chunk.subject), "an upload left before it was recorded"
        first = self._sent.setdefault((node.name, chunk.subject, chunk.offset), chunk.data)
        assert first == chunk.data, "an upload changed when it was sent again"

    def _check_payment(self, node, context):
        round, opened_at = self._row(node, context)
        assert opened_at, "a seed left before it was paid for"
        assert self._opened[node.name].setdefault(round, context) == context, "a round paid twice"

    def _check_ledger(self, node):
        pool = self._topology.pool_of(node.name)
        position = pool.position(node.name)
        (spent,) = node.disk.execute("SELECT spent FROM balance").fetchone()
        charges = "SELECT total(mu * mu) FROM uploads WHERE study = ? AND opened_at IS NOT NULL"
        (on_study,) = node.disk.execute(charges, (STUDY,)).fetchone()
        before, contexts = (
            self._world.shape.spent_before[node.name],
            self._opened[node.name].values(),
        )
        released = sum(self._shares[node.name, context].cost ** 2 for context in contexts)
        for shown, due in (spent, before + released), (on_study, released):
            assert due <= shown * SLACK, "a ledger shows less than was released"
            assert shown <= due * SLACK, "a ledger shows more than was released"
        assert spent <= pool.lifetime_budgets[position] ** 2, "a budget is overspent"
        assert on_study <= (pool.cap or math.inf) ** 2, "a study has passed its cap"
        directory = self._cloud.directory
        for shown, reported in (spent, directory.spent), (on_study, directory.study_spent):
            assert shown <= reported[pool][position] * SLACK, (
                "the report would show less than a ledger"
            )

    def _row(self, node, context):
        find = "SELECT round, opened_at FROM uploads WHERE context = ?"
        return node.disk.execute(find, (context,)).fetchone()

    def cloud_applies(self, releases):
        round, self._applying = self._cloud.coordinator.rounds_done + 1, []
        assert round == len(self.saved_rounds) + 1, "a round is applied out of turn"
        for release in releases:
            names = [release.pool.silos[position] for position in release.roster]
            (context,) = {self._opened[name][round] for name in names}
            shares = [self._shares[name, context] for name in names]
            words = sum(share.words for share in shares)[:-CHECK_WORDS]
            exact = words.view(f"<i{words.itemsize}") / shares[0].scale
            assert abs(release.total - exact).max() < 0.1 / shares[0].scale, "a sum is wrong"
            assert context not in self._applied, "a release is applied twice"
            self._applying.append(context)

    def cloud_wrote(self, name):
        if name == CHECKPOINT:
            self._applied.update(self._applying)
            self.saved_rounds.append(len(self._applying))
            self._saved_state = _frozen(self._cloud.coordinator.state())

    def cloud_starts(self, cloud):
        self._cloud = cloud
        assert cloud.coordinator.rounds_done == len(self.saved_rounds), "a finished round is lost"
        if self._saved_state:
            assert _frozen(cloud.coordinator.state()) == self._saved_state, "the model changed"
        for node in self._world.silos:
            if self._opened[node.name]:
                self._check_ledger(node)

    def cloud_ticked(self, cloud, pools):
        for pool_round in pools.values():
            assert not pool_round.spoiled, "honest members' masks did not cancel"
            if pool_round.step.value in ("train", "upload") and pools is cloud.pools:
                assert pool_round.absences or cloud._stop_by, "a pool waits, and cannot say why"

    def run_ended(self):
        entries = list(self._cloud.history)
        assert [entry["round"] for entry in entries] == list(range(1, len(self.saved_rounds) + 1))
        for pool in (pool for entry in entries for pool in entry["pools"].values()):
            assert bool(pool["silos"]) != bool(pool["failure"]), "a pool sat out without a reason"
            self._world.tally["paid round lost"] += bool(pool["mu"] and not pool["silos"])
            self._world.tally["round sat out"] += not pool["mu"]
        return entries


def _frozen(state):
    return {key: np.asarray(array, np.float64).tobytes() for key, array in state.items()}
