"""A standing federation's real state machines on real bundles, joined in memory."""

import shutil
from contextlib import closing
from functools import partial

import yaml

from steelyard.config.loading import validate_federation
from steelyard.core.errors import NetworkError
from steelyard.core.ledger_file import read_statement
from steelyard.membership.bundle import POLICY, RECEIPTS, Bundle
from steelyard.standing.analyst import Analyst
from steelyard.standing.answering import approve, turn_down
from steelyard.standing.budget import paid_by_study
from steelyard.standing.docket import Docket
from steelyard.standing.states import OPEN, WORDS
from steelyard.standing.submission import Asked
from steelyard.testbed.provisioning import provision
from steelyard.wire.certificates import Member
from steelyard.wire.v1.desk_pb2 import Reply, Request
from steelyard_client.clerk import Clerk
from steelyard_client.opening import Opener
from steelyard_client.uplink import Uplink
from steelyard_services.aggregator.machine import Aggregator
from steelyard_services.cloud.desk import FrontDesk
from steelyard_services.cloud.host import Host
from steelyard_services.cloud.receipt_store import ReceiptStore
from tests.cohorts import COLUMNS, cohort, federation
from tests.harness import Link

REGIONS = {"a": "north", "b": "south", "c": "south"}
SIZES = {"a": 1200, "b": 600, "c": 200}
COUNTING = {"kind": "histogram", "columns": {"ward": COLUMNS["ward"]}}
DESCRIBING = {"kind": "describe", "columns": {"age": COLUMNS["age"]}}
ANYTHING = {"analysts": ["ana"], "kinds": ["histogram", "describe"], "columns": "any", "epsilon": 9}


def provisioned(folder, rows=None, **privacy):
    content = federation(
        folder, cohort(2000) if rows is None else rows, None, {"epsilon": 10} | privacy
    )
    content |= {"analysts": ["ana", "ben"]}
    return provision(validate_federation(content, "test"), folder, folder / "out").root


def study(name, task=COUNTING, epsilon=1, **more):
    return {"name": name, "epsilon": epsilon, "task": task} | more


def write_policy(silo, total=9, **rule):
    (silo / POLICY).write_text(yaml.safe_dump({"total": total, "approve": [ANYTHING | rule]}))


class PowerCut(BaseException):
    """It ends the member whose code it is raised in."""


class Rig:
    def __init__(self, template, folder):
        self.root, self.now = shutil.copytree(template, folder / "out"), 0.0
        self.host, self.aggregators, self.silos, self.links = None, {}, {}, {}
        self.acting = []
        """Whose code is running, the innermost last."""
        self.tamper = lambda silo, request, reply: reply
        self.ana, self.ben = (
            Analyst(
                Bundle(self.root / "analysts" / n), partial(self.ask, Member("analyst", analyst=n))
            )
            for n in ("ana", "ben")
        )
        self.start_all()

    def folder(self, silo):
        return self.root / ("cloud" if silo == "cloud" else f"silos/{silo}")

    def start_all(self):
        for name in "cloud", *set(REGIONS.values()), *REGIONS:
            self.start(name)

    def start(self, name):
        if name == "cloud" and not self.host:
            cloud = Bundle(self.folder(name))
            self.host = Host(cloud, ReceiptStore(cloud.folder / RECEIPTS), self.clock)
            self.desk = FrontDesk(self.host, self.clock)
            self.act("cloud", self.host.tick)
        elif name in REGIONS.values() and name not in self.aggregators:
            self.aggregators[name] = Aggregator(self.ana.bundle.federation, name)
        elif name in REGIONS and name not in self.silos:
            bundle, opener = Bundle(self.folder(name)), Opener(0)
            silo = opener.silo(bundle)
            clerk = Clerk(
                bundle, silo, opener, partial(self.relay, name), self.clock, lambda _: None
            )
            self.silos[name] = Uplink(silo, 2, shelf=clerk), clerk, opener
        self._link()

    def kill(self, name):
        for own in [own for own in self.links if name in (own, REGIONS.get(own, "cloud"))]:
            link = self.links.pop(own)
            link.up.close()
            link.down.close()
            if own == name:
                link.hub.detach(own, link.down)
        if name == "cloud" and self.host:
            self.host.queue.docket.close()
            self.host = None
        elif name in self.silos:
            _, clerk, opener = self.silos.pop(name)
            clerk.docket.close()
            opener.resources.close()
        self.aggregators.pop(name, None)

    def close(self):
        for name in "cloud", *REGIONS:
            self.kill(name)

    def clock(self):
        return self.now

    def act(self, name, action, *given):
        self.acting.append(name)
        try:
            return action(*given)
        except PowerCut:
            self.kill(name)
        finally:
            self.acting.pop()

    def ask(self, caller, request):
        reply = self.host and self.act("cloud", self.desk.reply, caller, _sent(request))
        if reply is None:
            raise NetworkError("the cloud is down")
        return _sent(reply)

    def relay(self, silo, request):
        if REGIONS[silo] not in self.aggregators:
            raise NetworkError("the aggregator is down")
        request.silo = silo
        return self.tamper(silo, request, self.ask(Member("aggregator", REGIONS[silo]), request))

    def step(self):
        """Let everyone act once. Time passes only when nobody has anything to do."""
        busy = False
        for name in list(self.silos):
            busy |= bool(self.act(name, self._serve, *self.silos[name][:2]))
        for aggregator in self.aggregators.values():
            aggregator.tick()
        for link in list(self.links.values()):
            busy |= link.carry()
            link.reports.clear()
        if self.host:
            self.act("cloud", self.host.tick)
        self.now += 0 if busy else 1

    def run(self, until=None, seconds=5):
        """For some seconds, or until a condition holds."""
        end = self.now + (5000 if until else seconds)
        while not (until() if until else self.now >= end):
            assert self.now < end, self.host.run and self.host.run.cloud.waiting_for
            self.step()

    def finish(self, name):
        self.run(lambda: self.ana.standing(name).state not in OPEN)
        self.run()
        return WORDS[self.ana.standing(name).state]

    def submit(self, *given, analyst=None, folder=None, **more):
        asked = (analyst or self.ana).submit(study(*given, **more), folder=folder)
        self.run(seconds=2)
        return asked

    def approve(self, name, silos=REGIONS, files=None):
        """As the command does, in a process of its own."""
        for silo in silos:
            bundle = Bundle(self.folder(silo))
            with closing(Docket(bundle.folder)) as docket:
                asked = Asked.verified(bundle, docket.get(name).standing.submission)
                approve(asked, docket, files, lambda _: None)

    def decline(self, name, silo):
        with closing(Docket(self.folder(silo))) as docket:
            return turn_down(docket, docket.get(name))

    def entry(self, name, silo):
        with closing(Docket(self.folder(silo))) as docket:
            return docket.find(name)

    def paid(self, silo):
        """The mu^2 in its ledger, by the study's name."""
        statement = read_statement(self.folder(silo) / "ledger.sqlite")
        names = {own.study: own.name for own in statement.approvals}
        return {names[digest]: spent for digest, spent in paid_by_study(statement).items()}

    def _link(self):
        spokes = self.aggregators | {name: own[0] for name, own in self.silos.items()}
        for name, spoke in spokes.items():
            hub = self.aggregators.get(REGIONS[name]) if name in REGIONS else self.host
            if hub and name not in self.links:
                self.links[name] = Link(name, hub, spoke)

    def _serve(self, uplink, clerk):
        clerk.heed_operator()
        if job := uplink.next_job():
            clerk.take_up(job.study)
            job.answer(job.run())
        elif is_due := clerk.is_due:
            clerk.tend()
        return bool(job) or is_due


def _sent(message: Request | Reply):
    return type(message).FromString(message.SerializeToString())
