"""The real cloud, aggregator and silo state machines, joined by links in memory."""

from pathlib import Path

import numpy as np

from steelyard.config import Federation
from steelyard.config.topology import Topology
from steelyard.core.consent import Approval
from steelyard.core.keys import Identity
from steelyard.core.ledger import Entry, Ledger
from steelyard.core.ledger_file import blank_ledger
from steelyard.core.query import Contribution
from steelyard.core.silo import Silo, Study
from steelyard.core.vectors import Batch, Dense
from steelyard.studies.train.server.coordinator import TrainingCoordinator
from steelyard.wire.receipt_book import ReceiptBook
from steelyard.wire.streaming import Outbox
from steelyard.wire.v1.round_pb2 import Order, Report
from steelyard_client.uplink import Uplink
from steelyard_services.aggregator.machine import Aggregator
from steelyard_services.cloud.checkpoint import Store
from steelyard_services.cloud.machine import Cloud

LAYOUT, STUDY = b"layout", b"study"


def federation_of(regions, training=None, **privacy):
    return Federation(regions=regions, privacy={"epsilon": 1} | privacy, training=training or {})


def with_keys(federation):
    identities = {name: Identity() for name in federation.silos}
    keys = {name: identity.public for name, identity in identities.items()}
    return federation.with_silos(key=keys), identities


def memory_ledger(topology, name):
    approval = Approval(STUDY, cap=topology.pool_of(name).cap)
    return Ledger(blank_ledger(topology.consent_asked_of(name), approval), Path(name))


def spend_elsewhere(ledger, mu):
    """Pay for a round of another study."""
    ledger.approve(Approval(b"another study"))
    ledger.record(b"earlier", Entry("another", b"another study", bytes(16), 1), bytes(32), mu)
    ledger.debit(b"earlier")


def silo_of(topology, name, identity, ledger, contribution):
    federation = topology.federation
    study = Study(STUDY, topology.pool_of(name), federation.rounds, contribution)
    return Silo(name, identity, federation.keyring, ledger, [study])


def uplink_of(topology, name, *parts, unfinished=None):
    size = topology.federation.size_of(topology.region_of[name])
    return Uplink(silo_of(topology, name, *parts), size, unfinished=unfinished)


class FixedUpdate(Contribution):
    """The whole silo's update, or that of each of its `seats`."""

    layout = LAYOUT

    def __init__(self, update, seats=1):
        self.update, self.seats, self.calls = update, seats, 0
        self.inputs = self.length = len(update)

    def whole(self, inputs):
        self.calls += 1
        return self.update

    def batches(self, inputs):
        rows = np.tile(self.whole(inputs), (self.seats, 1))
        return [Batch([Dense(slice(0, self.length), rows)], np.ones(self.seats, bool))]


class RecordingCoordinator(TrainingCoordinator):
    """Keeps what the cloud really received."""

    def __init__(self, topology, model):
        super().__init__(topology, model, layout=LAYOUT)
        self.releases = []

    def advance(self, releases):
        self.releases.append({release.pool.name: release for release in releases})
        return super().advance(releases)


class Link:
    def __init__(self, name, hub, spoke):
        self.name, self.hub, self.spoke = name, hub, spoke
        self.up, self.down = Outbox(), Outbox()
        self.reports = []
        spoke.connect(self.up)
        hub.attach(name, Report.FromString(self.up.pop()).hello, self.down)

    def carry(self):
        """Move at most one frame each way, and say whether any moved."""
        order, report = self.down.pop(), self.up.pop()
        if order is not None:
            self.spoke.obey(Order.FromString(order))
        if report is not None:
            self.reports.append(Report.FromString(report))
            self.hub.receive(self.name, self.reports[-1])
        return order is not None or report is not None

    def cut(self):
        self.up.close()
        self.down.close()
        self.hub.detach(self.name, self.down)


class InMemory:
    """`updates` maps each silo's name to the update that it makes in every round."""

    def __init__(self, federation, updates, folder, absent=()):
        self.federation, self.identities = with_keys(federation)
        self.topology, self.now = Topology(self.federation), 0.0
        self.parameters = len(next(iter(updates.values())))
        self.contributions = {
            name: FixedUpdate(u, federation.declared(name) or 1) for name, u in updates.items()
        }
        self.ledgers = {name: memory_ledger(self.topology, name) for name in updates}
        self.aggregators = {r: Aggregator(self.federation, r) for r in federation.regions}
        self.region_links, self.silo_links = {}, {}
        self.receipts = ReceiptBook()
        self.start_cloud(folder)
        for name in updates.keys() - set(absent):
            self.start_silo(name)

    def start_cloud(self, folder):
        self.coordinator = RecordingCoordinator(
            self.topology, np.zeros(self.parameters, np.float32)
        )
        store = Store(folder, self.topology, STUDY)
        self.cloud = Cloud(self.coordinator, STUDY, store, lambda: self.now, receipts=self.receipts)
        for region, aggregator in self.aggregators.items():
            self.region_links[region] = Link(region, self.cloud, aggregator)

    def start_silo(self, name):
        parts = self.identities[name], self.ledgers[name], self.contributions[name]
        aggregator = self.aggregators[self.topology.region_of[name]]
        self.silo_links[name] = Link(name, aggregator, uplink_of(self.topology, name, *parts))

    def step(self):
        """Let everyone act once. Time passes only when nobody has anything to do."""
        busy = False
        for link in self.silo_links.values():
            if job := link.spoke.next_job():
                job.answer(job.run())
                busy = True
        for aggregator in self.aggregators.values():
            aggregator.tick()
        for link in [*self.silo_links.values(), *self.region_links.values()]:
            busy |= link.carry()
        self.cloud.tick()
        self.now += 0 if busy else 1

    def run(self, until=lambda: False):
        while not (self.cloud.finished or until()):
            assert self.now < 100_000, self.cloud.waiting_for
            self.step()
        return self
