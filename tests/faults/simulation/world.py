"""One schedule: a tiny federation, a storm of faults, and then calm in which it must finish."""

import math
import random
import tempfile
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from steelyard.config.study import StudyFile
from steelyard.config.topology import Topology
from tests.faults.simulation.network import Timeline
from tests.faults.simulation.nodes import AggregatorNode, CloudNode, SiloNode
from tests.faults.simulation.watch import Watch, instrumented
from tests.harness import federation_of, memory_ledger, spend_elsewhere, with_keys

DEADLINE = 60
MOST_FAULTS = 8
LONGEST_STORM = 5 * DEADLINE
LONGEST_RUN = 50 * DEADLINE
_MEMORY = Path("/dev/shm")  # where fsync is free
TRAINING = StudyFile(name="model", epsilon=0.5, task={"data": "rows.csv", "label": "y"})
HISTOGRAM = StudyFile(
    name="counts", epsilon=0.5, task={"kind": "histogram", "columns": {"x": {"range": [0, 1]}}}
)


class Shape:
    def __init__(
        self, regions, training=None, *, study=None, has_inputs=True, sensitivity=2, **privacy
    ):
        """`sensitivity` is stated here, so that the invariants do not take the core's word."""
        training = {"rounds": 2, "deadline": DEADLINE} | (training or {})
        federation, self.identities = with_keys(federation_of(regions, training, **privacy))
        self.federation = federation.with_study(study) if study else federation
        self.topology = Topology(self.federation)
        self.has_inputs, self.sensitivity = has_inputs, sensitivity
        self.first_ledgers, self.spent_before = {}, {}
        for name in self.identities:
            ledger = memory_ledger(self.topology, name)
            if study:  # so that a study's total is not the lifetime one
                spend_elsewhere(ledger, ledger.budget / 2)
            with closing(ledger._connection) as disk:
                self.first_ledgers[name], self.spent_before[name] = disk.serialize(), ledger.spent


@cache
def shapes():
    unequal = [{"name": "x", "weight": 3, "epsilon": 2}, {"name": "y"}, {"name": "z"}]
    sized = {
        "a": [{"name": "x", "rows": 3}, {"name": "y", "rows": 2}],
        "b": [{"name": "z", "rows": 2}],
    }
    add_remove = {"unit": "record", "adjacency": "add_remove", "pools": "federation"}
    return [
        Shape({"a": 2}, {"quorum": 1}),
        Shape({"a": 3}),
        Shape({"a": 1}, {"rounds": 3}),
        Shape({"a": 2, "b": 1}),
        Shape({"a": 2, "b": 1}, pools="federation"),
        Shape({"a": 1, "b": 1}, {"quorum": 1}, pools="federation", schedule="channel", epsilon=900),
        Shape({"a": 1, "b": 1}, {"fill": False}),
        Shape({"a": unequal}, weights="declared", colluders=0),
        Shape(sized, study=TRAINING, unit="record"),
        Shape(sized, study=TRAINING, has_inputs=False, sensitivity=1, **add_remove),
        Shape(sized, study=HISTOGRAM, has_inputs=False, sensitivity=math.sqrt(2), unit="record"),
    ]


@dataclass(frozen=True)
class Weather:
    name: str
    faults: tuple[str, ...]
    slowness: float = 0
    """The chance that an outage, a piece of work or a frame takes very long."""
    mangling: float = 0
    """The chance that a frame is lost, repeated or overtaken."""

    @property
    def redial(self):
        return 6 if self.slowness else 0.3

    def outage(self, rng):
        return rng.random() * (2 * DEADLINE if rng.random() < self.slowness else 0.3)

    def work(self, rng):
        return rng.random() * (2 * DEADLINE if rng.random() < self.slowness / 20 else 0.1)

    def delay(self, rng):
        return rng.random() * (DEADLINE / 3 if rng.random() < self.slowness / 50 else 0.05)


_LINKS_AND_CLOUD = "cut", "cut", "cloud crash", "crash in a save", "clean stop"
_ALL = *_LINKS_AND_CLOUD, "aggregator crash", "silo crash", "silo crash", "full disk", "blackout"
SERVERS = Weather("servers", (*_LINKS_AND_CLOUD, "aggregator crash"))
SILOS = Weather("silos", (*_LINKS_AND_CLOUD, "silo crash", "silo crash", "silo crash"))
ROUGH = Weather("rough", _ALL, slowness=0.3)
MANGLING = Weather("mangling", _ALL, slowness=0.1, mangling=0.08)
CALM = Weather("calm", ())


class World:
    def __init__(self, seed, folder):
        self.random, self.time, self.folder = random.Random(seed), Timeline(), folder
        self.shape = self.random.choice(shapes())
        self.weather = self.storm = self.random.choice([SERVERS, SILOS, ROUGH, ROUGH, MANGLING])
        self.tally = Counter({f"weather: {self.storm.name}": 1})
        self.watch = Watch(self)
        self.cloud = CloudNode(self, "cloud")
        self.aggregators = [
            AggregatorNode(self, region, self.cloud) for region in self.shape.federation.regions
        ]
        self.silos = [
            SiloNode(self, name, aggregator)
            for aggregator in self.aggregators
            for name in self.shape.federation.silo_names(aggregator.name)
        ]
        self.nodes = [self.cloud, *self.aggregators, *self.silos]

    @property
    def is_stormy(self):
        return self.weather is not CALM

    def run(self):
        for node in self.nodes:
            self.time.after(self.weather.outage(self.random), node.start)
        faults, chance = self.random.randint(1, MOST_FAULTS), self.random.uniform(0.005, 0.06)
        steps = 0
        while not self._is_over():
            self.time.step()
            steps += 1
            if faults and self.time.now > LONGEST_STORM:
                faults = self._calm_down()
            elif faults and self.random.random() < chance:
                self._strike(self.random.choice(self.storm.faults))
                faults = faults - 1 or self._calm_down()
            assert self.time.now < LONGEST_RUN, f"stuck: {self.cloud.machine.waiting_for}"
        self.tally["step"] = steps
        self._check_costs(self.watch.run_ended())

    def crash_everything(self):
        for node in self.nodes:
            node.crash(self.weather.outage(self.random))

    def _is_over(self):
        cloud = self.cloud.machine
        return (
            cloud and cloud.finished and all(n.machine and n.machine.finished for n in self.silos)
        )

    def _calm_down(self):
        self.weather = CALM
        for node in self.nodes:
            if node.wire and node.wire.mangled:
                node.wire.cut()
        return 0

    def _strike(self, fault):
        self.tally[fault] += 1
        choose, outage = self.random.choice, self.weather.outage(self.random)
        match fault:
            case "cut":
                if wire := choose(self.nodes[1:]).wire:
                    wire.cut(outage)
            case "cloud crash":
                self.cloud.crash(outage)
            case "aggregator crash":
                choose(self.aggregators).crash(outage)
            case "silo crash":
                choose(self.silos).crash(outage)
            case "crash in a save" if self.cloud.machine:
                self.cloud.store.doom = choose(["before", "after"])
            case "full disk":
                choose(self.silos).fill_disk(outage)
            case "clean stop":
                self.cloud.stop_cleanly()
            case "blackout":
                self.crash_everything()

    def _check_costs(self, entries):
        rounds = self.shape.federation.rounds
        if self.storm in (SERVERS, SILOS):
            assert not self.tally["paid round lost"], "a short fault cost a paid round"
            assert len(entries) == rounds
        if self.storm is SERVERS:
            assert {entry["silos"] for entry in entries} == {len(self.silos)}, "a silo was left out"
            if not self.tally["clean stop"]:
                assert {node.contribution.calls for node in self.silos} == {rounds}, (
                    "a silo retrained"
                )


def run_schedules(seeds):
    """Counts of what happened. A broken invariant raises, and names its seed."""
    tally = Counter()
    with instrumented():
        for seed in seeds:
            with tempfile.TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None) as folder:
                world = World(seed, Path(folder))
                try:
                    world.run()
                except Exception as error:
                    error.add_note(f"seed {seed} at {world.time.now:.2f} s: {dict(world.tally)}")
                    raise
                finally:
                    for node in world.silos:
                        node.disk.close()
            tally += world.tally
    return tally
