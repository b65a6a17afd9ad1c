"""Processes that can crash. Only ledgers, and the cloud's folder and receipts, outlive them."""

import random
import sqlite3
from functools import partial
from pathlib import Path

import numpy as np

from steelyard.core.clipping import Terms
from steelyard.core.ledger import Ledger
from steelyard.studies.coordinator import Coordinator, Outcome
from steelyard.studies.train.server.coordinator import TrainingCoordinator
from steelyard.wire.receipt_book import ReceiptBook
from steelyard_services.aggregator.machine import Aggregator
from steelyard_services.cloud.checkpoint import Store
from steelyard_services.cloud.machine import Cloud
from tests.faults.simulation.network import Wire
from tests.harness import LAYOUT, STUDY, FixedUpdate, uplink_of

PARAMETERS = 6
IDLE_TICK_SECONDS = 3


class Node:
    def __init__(self, world, name, server=None):
        self.world, self.name, self.server = world, name, server
        self.random = random.Random(world.random.getrandbits(32))
        self.machine = self.wire = None
        self.clients = []
        self._stirred = False
        if server:
            server.clients.append(self)

    def start(self):
        self.machine, self._stirred = self.build(), False
        self.stir()
        if self.server:
            self.soon(self.random.random() / 10, self._dial)

    def crash(self, outage):
        if self.machine is not None:
            self.machine = None
            for node in self, *self.clients:
                if node.wire:
                    node.wire.cut()
            self.world.time.after(outage, self.start)

    def soon(self, seconds, action):
        """Unless this process has crashed by then."""
        self.world.time.after(seconds, self._if_alive, self.machine, action)

    def stir(self):
        if not self._stirred:
            self._stirred = True
            self.soon(self.random.random() * self.sloth, self._act)

    def cut_for(self, outage, outbox):
        self.wire = None
        if self.machine is not None:
            self.soon(0, outbox.close)
            self.soon(outage + self.random.random() / 10, self._dial)

    def blindness(self):
        """How long a dead link looks alive. Its other end may be back sooner."""
        return self.world.weather.outage(self.random)

    def _dial(self):
        if self.server.machine is None:
            self.soon(self.random.uniform(0.1, self.world.weather.redial), self._dial)
        else:
            self.wire = Wire(self.world, self, self.server)

    def _if_alive(self, machine, action):
        if machine is not None and machine is self.machine:
            action()

    def _act(self):
        self._stirred = False
        self.act()


class SiloNode(Node):
    sloth = 0.01

    def __init__(self, world, name, server):
        super().__init__(world, name, server)
        self.disk = sqlite3.connect(":memory:", isolation_level=None)
        self.disk.deserialize(world.shape.first_ledgers[name])
        update = np.array([self.random.random() for _ in range(PARAMETERS)])
        self.contribution = FixedUpdate(update, world.shape.federation.declared(name) or 1)
        self.contribution.inputs = PARAMETERS if world.shape.has_inputs else 0

    def build(self):
        shape, self._working = self.world.shape, False
        self.ledger = Ledger(self.disk, Path(self.name))
        identity = shape.identities[self.name]
        return uplink_of(shape.topology, self.name, identity, self.ledger, self.contribution)

    def act(self):
        if not self._working and (job := self.machine.next_job()):
            self._working = True
            frames = self.world.watch.silo_runs(self, job)
            self.soon(self.world.weather.work(self.random), partial(self._answer, job, frames))

    def _answer(self, job, frames):
        self._working = False
        job.answer(frames)
        self.act()

    def fill_disk(self, seconds):
        self.disk.execute("PRAGMA query_only = ON")
        self.world.time.after(seconds, self.disk.execute, "PRAGMA query_only = OFF")


class AggregatorNode(Node):
    sloth = 0.2

    def build(self):
        return Aggregator(self.world.shape.federation, self.name)

    def act(self):
        self.machine.tick()


class PowerCutError(Exception):
    pass


class FragileStore(Store):
    """Can lose power just before or just after a file is replaced."""

    doom = None

    def _write(self, name, arrays, text):
        if self.doom != "before":
            super()._write(name, arrays, text)
            self.on_write(name)
        if self.doom:
            raise PowerCutError


class Adding(Coordinator):
    """Like a histogram's, its queries have no vectors at all."""

    length = PARAMETERS

    def __init__(self, topology):
        super().__init__(topology, LAYOUT, topology.federation.rounds)
        self._total = np.zeros(PARAMETERS)

    def terms(self, pool):
        return Terms(1)

    def advance(self, releases):
        self._total = self._total + sum(release.total[:PARAMETERS] for release in releases)
        self.rounds_done += 1
        return Outcome(1)

    def state(self):
        return {"total": self._total, "rounds": np.array([self.rounds_done], np.float64)}

    def restore(self, state):
        self._total, self.rounds_done = state["total"], int(state["rounds"][0])


class Watched:
    def advance(self, releases):
        self.on_advance(releases)
        return super().advance(releases)


class WatchedTraining(Watched, TrainingCoordinator):
    def __init__(self, topology):
        super().__init__(topology, np.zeros(PARAMETERS, np.float32), layout=LAYOUT)


class WatchedAdding(Watched, Adding):
    pass


class CloudNode(Node):
    sloth = 0.03

    def __init__(self, world, name):
        super().__init__(world, name)
        self.receipts = ReceiptBook()

    def build(self):
        world, watch = self.world, self.world.watch
        coordinator = (WatchedTraining if world.shape.has_inputs else WatchedAdding)(
            world.shape.topology
        )
        self.store = FragileStore(world.folder, world.shape.topology, STUDY)
        coordinator.on_advance, self.store.on_write = watch.cloud_applies, watch.cloud_wrote
        cloud = Cloud(
            coordinator, STUDY, self.store, lambda: world.time.now, receipts=self.receipts
        )
        cloud.on_news, self._stopping = self.stir, False
        watch.cloud_starts(cloud)
        world.time.after(IDLE_TICK_SECONDS, self._if_alive, cloud, self._idle)
        return cloud

    def act(self, action=Cloud.tick):
        cloud = self.machine
        pools = cloud.pools
        try:
            action(cloud)
        except PowerCutError:
            self.crash(self.world.weather.outage(self.random))
            return
        self.world.watch.cloud_ticked(cloud, pools)
        if cloud.is_settled:
            self.world.crash_everything()

    def stop_cleanly(self):
        if self.machine is not None and not self._stopping:
            self._stopping = True
            self.act(Cloud.wind_down)

    def _idle(self):
        self.soon(IDLE_TICK_SECONDS, self._idle)
        self.act()
