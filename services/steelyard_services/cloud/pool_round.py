"""One pool's way through one round: train, upload, open."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from itertools import chain

import numpy as np

from steelyard.arrays import Indices
from steelyard.federation.topology import Pool
from steelyard.learning.steering import Steering
from steelyard.masking.context import Attempt
from steelyard.masking.encoding import CHECK_WORDS, SpoiledSumError
from steelyard.privacy.pacing import solvent
from steelyard.privacy.release import Release
from steelyard.wire.orders import REASONS, train_digest, upload_order, vector_hash
from steelyard.wire.streaming import RunningSum, Slot, chunk_frames, framed_size
from steelyard.wire.v1.round_pb2 import Chunk, Collect, Open, Order, Reason, Train
from steelyard_services.cloud.directory import Directory, Presence

MAX_ATTEMPTS = 10

log = logging.getLogger(__name__)


class Step(Enum):
    TRAIN = "train"
    UPLOAD = "upload"
    OPEN = "open"
    DONE = "done"


@dataclass(frozen=True)
class RoundSetting:
    """What all pools of a round share."""

    steering: Steering
    directory: Directory
    header: Train
    """Without the pool's own terms."""
    model_hash: bytes
    first_attempt: int
    """Differs at each start of the cloud, so that no silo is asked to rebuild a context."""
    commit: Callable[[Attempt], None]
    """Puts an attempt and its charges on disk, before anyone is told to open it."""


@dataclass
class Absences:
    """Why silos are not in the roster."""

    waiting: list[str] = field(default_factory=list)
    by_cause: dict[str, list[str]] = field(default_factory=dict)

    def add(self, cause: str, name: str) -> None:
        self.by_cause.setdefault(cause, []).append(name)

    def __str__(self) -> str:
        return "; ".join(f"{_some(names)}: {cause}" for cause, names in self.by_cause.items())


OUT_OF_BUDGET = REASONS[Reason.REASON_BUDGET]


class PoolRound:
    def __init__(self, pool: Pool, setting: RoundSetting, now: float) -> None:
        self.pool, self._setting = pool, setting
        self._directory, self._steering = setting.directory, setting.steering
        self._training = setting.steering.topology.federation.training
        self._silos = setting.directory.by_pool[pool]
        self.terms = setting.steering.terms(pool)
        self.train = Train(
            radius=self.terms.radius,
            spread=self.terms.spread,
            has_reference=self.terms.reference is not None,
        )
        self.train.MergeFrom(setting.header)
        reference_hash = vector_hash(self.terms.reference)
        self.train.digest = train_digest(self.train, setting.model_hash, reference_hash)
        self.step, self._step_started, self._started = Step.TRAIN, now, now
        self.seconds = dict.fromkeys([Step.TRAIN, Step.UPLOAD, Step.OPEN], 0.0)
        self.absences = Absences()
        self.stalled = False
        """It has no quorum and awaits nobody, so it sits out unless that changes in time."""
        self.attempt: Attempt | None = None
        self.charged = False
        self.spoiled = False
        self.release: Release | None = None
        self._attempts = 0
        self._dropped: dict[str, str] = {}
        self._sum: RunningSum | None = None

    @property
    def is_out_of_budget(self) -> bool:
        return len(self.absences.by_cause.get(OUT_OF_BUDGET, ())) == len(self._silos)

    @property
    def upload_bytes(self) -> int | None:
        """What one silo sent, with the headers of its chunks."""
        if self.attempt is None:
            return None
        size = self._words * self.attempt.encoding.word_bytes
        return framed_size(self.attempt.context, size)

    @property
    def sigma(self) -> float | None:
        """The noise on an average member's own update, at radius 1."""
        if self.attempt is None:
            return None
        encoding, share = self.attempt.encoding, self._steering.clipping.share
        return encoding.sigma * encoding.members / encoding.weight / math.sqrt(1 - share)

    def resume_opening(self, attempt: Attempt, now: float) -> None:
        """Go on with an attempt that was on disk when the cloud started."""
        self.attempt = attempt
        self._begin_opening(attempt, now)

    def brief(self, region: str) -> None:
        """Tell a region where the round stands."""
        if outbox := self._directory.links.get(region):
            hello, digest = self._directory.hellos[region], self.train.digest
            held = hello.held_bytes if hello.held_digest == digest else 0
            hello.ClearField("held_digest")
            vectors = [self._steering.server.model]
            vectors += [] if self.terms.reference is None else [self.terms.reference]
            header = Order(train=self.train).SerializeToString()
            outbox.drop_from(Slot.TRAIN)
            outbox.put(Slot.TRAIN, chain([header], chunk_frames(Order, digest, vectors, held)))
            self._order_step(region)

    def receive(self, region: str, chunk: Chunk) -> int:
        if self._sum and self.attempt and chunk.subject == self.attempt.context:
            return self._sum.add(region, chunk)
        return 0

    def advance(self, now: float) -> None:
        """Take every step that what is known allows."""
        before = None
        while before is not self.step:
            before = self.step
            if self.step is Step.TRAIN:
                self._await_training(now)
            elif self.attempt and self.step is Step.UPLOAD:
                self._await_uploads(self.attempt, now)
            elif self.attempt and self._sum and self.step is Step.OPEN:
                self._await_sums(self.attempt, self._sum, now)

    def _await_training(self, now: float) -> None:
        self.absences = Absences()
        ready = self._ready(now)
        self.stalled = False
        if self.absences.waiting and now < self._started + self._training.deadline:
            return
        spent = self._directory.spent[self.pool]
        roster = solvent(self.pool, ready, spent, self._steering.rounds_left, self._training.rounds)
        for position in np.setdiff1d(ready, roster, assume_unique=True):
            self.absences.add(OUT_OF_BUDGET, self.pool.silos[position])
        able = len(self._silos) - len(self.absences.by_cause.get(OUT_OF_BUDGET, ()))
        self.stalled = len(roster) < max(1, math.ceil(self._training.quorum * able - 1e-9))
        if not self.stalled:
            self._begin_attempt(roster, now)

    def _ready(self, now: float) -> Indices:
        ready = []
        for position, silo in enumerate(self._silos):
            if silo.name in self._dropped:
                self.absences.add(self._dropped[silo.name], silo.name)
            elif silo.refused == self.train.digest:
                self.absences.add(_refusal(silo), silo.name)
            elif silo.online and silo.ready_for == self.train.digest:
                ready.append(position)
            else:
                self.absences.add("still training" if silo.online else self._link(silo), silo.name)
                if not silo.is_gone(now, self._training.grace):
                    self.absences.waiting.append(silo.name)
        return np.array(ready, np.intp)

    def _begin_attempt(self, roster: Indices, now: float) -> None:
        if self._attempts == MAX_ATTEMPTS:
            self._give_up(f"{MAX_ATTEMPTS} attempts each lost a silo", now)
            return
        self._attempts += 1
        self.attempt = Attempt(
            self._steering.topology,
            self.pool,
            self.train.digest,
            self._setting.first_attempt + self._attempts,
            self._steering.noise(self.pool, roster, self._directory.spent[self.pool]),
            roster,
            b"".join(self._silos[position].key for position in roster),
            b"".join(self._silos[position].signature for position in roster),
        )
        self._enter(Step.UPLOAD, now)

    def _await_uploads(self, attempt: Attempt, now: float) -> None:
        self.absences, lost = Absences(), []
        late = now >= self._step_started + self._training.deadline
        for place, position in enumerate(attempt.roster.tolist()):
            silo = self._silos[position]
            uploaded = silo.uploaded_for == attempt.context
            if uploaded and silo.online:
                continue
            # A restarted silo can still open what it sent, but cannot send any more of it.
            if silo.is_gone(now, self._training.grace) or (
                not uploaded and silo.key != attempt.key_at(place)
            ):
                lost.append(silo.name)
            elif late or silo.refused == attempt.context:
                self._dropped[silo.name] = "too slow to upload" if late else _refusal(silo)
                lost.append(silo.name)
            self.absences.add("still uploading" if silo.online else self._link(silo), silo.name)
        if lost:
            log.info("pool %s lost %s, and uploads again for free", self.pool.name, _some(lost))
            self._enter(Step.TRAIN, now)
        elif not self.absences.by_cause:
            self._setting.commit(attempt)
            self._begin_opening(attempt, now)

    def _begin_opening(self, attempt: Attempt, now: float) -> None:
        regions = {self._silos[position].region for position in attempt.roster}
        self._sum = RunningSum(regions, self._words, attempt.encoding.dtype)
        self.charged = True
        self._enter(Step.OPEN, now)

    def _await_sums(self, attempt: Attempt, running: RunningSum, now: float) -> None:
        if not running.missing:
            self._decode(attempt, running, now)
            return
        self.absences, lost = Absences(), now >= self._step_started + self._training.deadline
        for position in attempt.roster.tolist():
            silo = self._silos[position]
            if silo.region not in running.missing or silo.opened_for == attempt.context:
                continue
            refused = silo.refused == attempt.context
            lost |= refused or silo.is_gone(now, self._directory.patience)
            cause = _refusal(silo) if refused else "still opening" if silo.online else "link down"
            self.absences.add(cause, silo.name)
        if not self.absences.by_cause:
            for region in running.missing:
                self.absences.add("its sum has not arrived", f"the aggregator of {region}")
        if lost:
            self._give_up(f"it was charged, but could not be opened ({self.absences})", now)

    def _decode(self, attempt: Attempt, running: RunningSum, now: float) -> None:
        try:
            total = attempt.encoding.decode(running.total)
        except SpoiledSumError as error:
            self.spoiled = True
            self._give_up(f"it was charged, but its sum is discarded, as {error}", now)
        else:
            self.release = Release(self.pool, attempt.roster, total, attempt.encoding.sum_sigma)
            self._enter(Step.DONE, now)

    def _give_up(self, cause: str, now: float) -> None:
        log.warning("pool %s loses round %d: %s", self.pool.name, self.train.round, cause)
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
                upload=upload_order(attempt),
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
        return self._steering.clipping.payload_size(self.train.parameters) + CHECK_WORDS

    def _link(self, silo: Presence) -> str:
        return "link down" if silo.region in self._directory.links else "its aggregator is missing"


def _refusal(silo: Presence) -> str:
    return REASONS.get(silo.reason, "it refuses")


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
