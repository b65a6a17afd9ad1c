"""One pool's way through one round: query, upload, open."""

import logging
import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from itertools import chain

from steelyard.core.arrays import Floats, Indices
from steelyard.core.pool import Pool
from steelyard.core.query import Query
from steelyard.core.secure_aggregation.context import Attempt
from steelyard.core.secure_aggregation.encoding import CHECK_WORDS, SpoiledSumError
from steelyard.planning.quorum import Attendance
from steelyard.studies.coordinator import Coordinator
from steelyard.studies.release import Release
from steelyard.wire.orders import query_message, read_upload, upload_message
from steelyard.wire.streaming import RunningSum, Slot, chunk_frames, framed_size, region_chunk_bytes
from steelyard.wire.v1.round_pb2 import Chunk, Collect, Open, Order, Upload
from steelyard_services.cloud.absences import Absences, some
from steelyard_services.cloud.directory import Directory, Presence
from steelyard_services.cloud.roster import OUT_OF_BUDGET, OUTSIDE, PAID_BEFORE, RosterChoice

MAX_ATTEMPTS = 10
TOO_FEW = "ready, but nobody pays until enough of the federation's weight is there"

log = logging.getLogger(__name__)


class Step(Enum):
    QUERY = "train"  # as reports and metrics call it
    UPLOAD = "upload"
    OPEN = "open"
    DONE = "done"


@dataclass(frozen=True)
class RoundSetting:
    """What all pools of a round share."""

    coordinator: Coordinator
    directory: Directory
    study: bytes
    run: bytes
    inputs_hash: bytes
    commit: Callable[[Attempt], None]
    """Puts an attempt and its charges on disk, before anyone is told to open it."""


class PoolRound:
    def __init__(self, pool: Pool, setting: RoundSetting, now: float) -> None:
        self.pool, self._setting = pool, setting
        self._directory, self._coordinator = setting.directory, setting.coordinator
        self._training = setting.coordinator.topology.federation.training
        self._silos = setting.directory.by_pool[pool]
        self.terms = setting.coordinator.terms(pool)
        coordinator = setting.coordinator
        self._fingerprint = coordinator.topology.federation.fingerprint
        place = setting.study, setting.run, coordinator.rounds_done + 1
        query = Query(*place, coordinator.layout, coordinator.inputs, self.terms)
        self.query = query_message(query, coordinator.length, setting.inputs_hash)
        self._directory.query_of[pool] = self.query.digest
        self.step, self._step_started = Step.QUERY, now
        self.seconds = dict.fromkeys([Step.QUERY, Step.UPLOAD, Step.OPEN], 0.0)
        self.absences = Absences()
        """Who holds up the step under way."""
        self.attempt: Attempt | None = None
        self.charged = False
        self.spoiled = False
        self.release: Release | None = None
        self.left_out: str | None = None
        """Who is not in the roster, and why."""
        self._able = 0.0
        """The weight that could pay when the roster was fixed."""
        self._failure: str | None = None
        self._sum: RunningSum | None = None
        self.try_afresh(now)

    def try_afresh(self, now: float) -> None:
        """Start the deadline again. Silos that have trained need not train again."""
        self.stalled = False
        """It has no roster and awaits nobody, so it sits out unless that changes in time."""
        self._choice = RosterChoice(self.pool, self._coordinator, self._directory, self.query, now)
        self._attempts = 0

    @property
    def failure(self) -> str | None:
        """Why the pool releases nothing in this round."""
        return f"it has no quorum ({self.absences})" if self.stalled else self._failure

    @property
    def has_paid_before(self) -> bool:
        return self.step is Step.DONE and not self.charged

    @property
    def is_out_of_budget(self) -> bool:
        return sum(map(self.absences.count, (OUT_OF_BUDGET, OUTSIDE))) == len(self._silos)

    @property
    def upload_bytes(self) -> int | None:
        """What one silo sent, with the headers of its chunks."""
        if self.attempt is None:
            return None
        size = self._words * self.attempt.encoding.word_bytes
        largest = max(map(self._coordinator.topology.federation.size_of, self.pool.regions))
        chunk_bytes = region_chunk_bytes(largest, self.query.length)
        return framed_size(self.attempt.context, size, chunk_bytes)

    @property
    def sigma(self) -> float | None:
        """The noise on an average member's own update, at radius 1."""
        if self.attempt is None:
            return None
        encoding, share = self.attempt.encoding, self.pool.unit.clipping.share
        return (
            encoding.sigma
            / float(self.pool.weights[self.attempt.roster].mean())
            / math.sqrt(1 - share)
        )

    def resume(self, upload: Upload, total: Floats | None, now: float) -> None:
        """Go on with an attempt that was on disk when the cloud started, and with its sum."""
        attempt = read_upload(upload).attempt(self._fingerprint, self.pool)
        self.attempt, self.charged = attempt, True
        self._able = float(self.pool.weights[attempt.roster].sum())
        is_current = attempt.context == upload.context
        if not is_current and total is None:
            self._give_up("it was charged under an earlier release", now)
        elif is_current and attempt.query != self.query.digest:
            self._give_up("it was charged for a query that the cloud no longer holds", now)
        elif total is None:
            self._begin_opening(attempt, now)
        else:
            self._release(attempt, total, now)

    def brief(self, region: str) -> None:
        """Tell a region where the round stands."""
        if outbox := self._directory.links.get(region):
            hello, digest = self._directory.hellos[region], self.query.digest
            held = hello.held_bytes if hello.held_digest == digest else 0
            hello.ClearField("held_digest")
            vectors = [self._coordinator.inputs]
            vectors += [] if self.terms.reference is None else [self.terms.reference]
            header = Order(query=self.query).SerializeToString()
            outbox.drop_from(Slot.QUERY)
            outbox.put(Slot.QUERY, chain([header], chunk_frames(Order, digest, vectors, held)))
            self._order_step(region)

    def receive(self, region: str, chunk: Chunk) -> int:
        if self._sum and self.attempt and chunk.subject == self.attempt.context:
            return self._sum.add(region, chunk)
        return 0

    def attendance(self, now: float) -> Attendance:
        if self.step is Step.QUERY:
            return self._choice.take(now).lineup.attendance
        if self.attempt is None or self.has_paid_before:
            return Attendance(0, self._able)
        roster = self.attempt.roster
        if not self.charged:
            roster = roster[[self._silos[position].online for position in roster.tolist()]]
        return Attendance(float(self.pool.weights[roster].sum()), self._able)

    def advance(self, now: float, is_enough: Callable[[], bool]) -> None:
        """Take every step that what is known allows. Nobody pays until `is_enough` says so."""
        before = None
        while before is not self.step:
            before = self.step
            if self.step is Step.QUERY:
                self._await_answers(now, is_enough)
            elif self.attempt and self.step is Step.UPLOAD:
                self._await_uploads(self.attempt, now, is_enough)
            elif self.attempt and self._sum and self.step is Step.OPEN:
                self._await_sums(self.attempt, self._sum, now)

    def _await_answers(self, now: float, is_enough: Callable[[], bool]) -> None:
        turnout = self._choice.take(now)
        self.absences, self.stalled = turnout.absences, False
        if turnout.awaited:
            return
        lineup = turnout.lineup
        lacking, self._able = lineup.quorum - len(lineup.roster), lineup.attendance.able
        if self._attempts == MAX_ATTEMPTS:
            self.absences.add(f"{MAX_ATTEMPTS} attempts each lost a silo", "the pool")
            self.stalled = True
        elif lacking <= 0 and is_enough():
            self.left_out = str(self.absences) or None
            self._begin_attempt(lineup.roster, now)
        elif max(1, lacking) <= self.absences.count(PAID_BEFORE):
            # The cloud was restored from a backup. No wait brings this round back.
            self._give_up(f"its silos will not pay twice ({self.absences})", now)
        else:
            if lacking <= 0:
                self.absences.add(TOO_FEW, "the others")
            self.stalled = True

    def _begin_attempt(self, roster: Indices, now: float) -> None:
        self._attempts += 1
        self.attempt = Attempt(
            self._fingerprint,
            self.pool,
            self.query.digest,
            secrets.randbits(64),  # a count would repeat after a restore, and silos refuse repeats
            self._coordinator.noise(self.pool, roster, self._directory.used(self.pool)),
            roster,
            b"".join(self._silos[position].key for position in roster),
            b"".join(self._silos[position].signature for position in roster),
        )
        self._enter(Step.UPLOAD, now)

    def _await_uploads(self, attempt: Attempt, now: float, is_enough: Callable[[], bool]) -> None:
        self.absences, lost = Absences(), []
        choice, due = self._choice, self._step_started + self._training.deadline
        for place, position in enumerate(attempt.roster.tolist()):
            silo = self._silos[position]
            uploaded = silo.uploaded_for == attempt.context
            if uploaded and silo.online:
                continue
            # A restarted silo can still open what it sent, but cannot send any more of it.
            restarted = not uploaded and silo.key != attempt.key_at(place)
            if restarted or silo.is_gone(now, self._training.grace):
                choice.lose(silo, due)
            elif silo.refused == attempt.context:
                choice.drop(silo, silo.refusal)
            elif now >= choice.upload_due(silo, due):
                choice.drop(silo, "too slow to upload")
            else:
                self.absences.add(self._directory.delay_of(silo, "still uploading"), silo.name)
                continue
            lost.append(silo.name)
        if lost:
            log.info("pool %s lost %s, and uploads again for free", self.pool.name, some(lost))
            self._enter(Step.QUERY, now)
        elif not self.absences and is_enough():
            self._setting.commit(attempt)
            self._begin_opening(attempt, now)
        elif not self.absences:
            self._enter(Step.QUERY, now)

    def _begin_opening(self, attempt: Attempt, now: float) -> None:
        regions = {self._silos[position].region for position in attempt.roster}
        self._sum = RunningSum(regions, self._words, attempt.encoding.dtype)
        self.charged = True
        self._enter(Step.OPEN, now)

    def _await_sums(self, attempt: Attempt, running: RunningSum, now: float) -> None:
        if not running.missing:
            self._decode(attempt, running, now)
            return
        self.absences, late = Absences(), now >= self._step_started + self._training.deadline
        culprits = []
        for silo in self._unopened(attempt, running):
            refused = silo.refused == attempt.context
            cause = silo.refusal if refused else self._directory.delay_of(silo, "still opening")
            self.absences.add(cause, silo.name)
            if late or refused or silo.is_gone(now, self._directory.patience):
                culprits.append(silo)
        if not self.absences:
            for region in running.missing:
                self.absences.add("its sum has not arrived", f"the aggregator of {region}")
        if late or culprits:
            for silo in culprits:
                silo.fail_to_open(self.query.round)
            self._give_up(f"it was charged, but could not be opened ({self.absences})", now)

    def _unopened(self, attempt: Attempt, running: RunningSum) -> list[Presence]:
        members = (self._silos[position] for position in attempt.roster.tolist())
        return [
            silo
            for silo in members
            if silo.region in running.missing and silo.opened_for != attempt.context
        ]

    def _decode(self, attempt: Attempt, running: RunningSum, now: float) -> None:
        try:
            total = attempt.encoding.decode(running.total)
        except SpoiledSumError as error:
            self.spoiled = True
            self._give_up(f"it was charged, but its sum is discarded, as {error}", now)
        else:
            self._release(attempt, total, now)

    def _release(self, attempt: Attempt, total: Floats, now: float) -> None:
        self.release = Release(self.pool, attempt.roster, total, attempt.encoding.sum_sigma)
        for position in attempt.roster.tolist():
            self._silos[position].failed_opens = 0
        self._enter(Step.DONE, now)

    def _give_up(self, cause: str, now: float) -> None:
        self._failure = cause
        self._enter(Step.DONE, now)

    def _enter(self, step: Step, now: float) -> None:
        self.seconds[self.step] += now - self._step_started
        self.step, self._step_started = step, now
        if step is Step.DONE:
            self._sum = None
        for region in self.pool.regions:
            self._order_step(region)

    def _order_step(self, region: str) -> None:
        outbox, attempt = self._directory.links.get(region), self.attempt
        if outbox is None or attempt is None or self.step not in (Step.UPLOAD, Step.OPEN):
            return
        members = [self._silos[position] for position in attempt.roster.tolist()]
        if names := [silo.name for silo in members if silo.region == region]:
            collect = Collect(
                upload=upload_message(attempt),
                silos=names,
                word_bytes=attempt.encoding.word_bytes,
                words=self._words,
            )
            outbox.send(Slot.UPLOAD, Order(collect=collect))
            if self._sum and region in self._sum.missing:
                order = Open(context=attempt.context, offset=self._sum.received[region])
                outbox.send(Slot.OPEN, Order(open=order))

    @property
    def _words(self) -> int:
        return self.pool.unit.clipping.payload_size(self.query.length) + CHECK_WORDS
