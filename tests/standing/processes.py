"""A standing federation as real processes, one for each member."""

import subprocess
from contextlib import ExitStack

import steelyard
from tests.processes import STEELYARD
from tests.standing.rig import REGIONS


class Members(ExitStack):
    def __init__(self, root, ports=()):
        """`ports` holds the metrics port of some members, by name."""
        super().__init__()
        self.root, self.running, ports = root, {}, dict(ports)
        self.words = {"cloud": ["cloud", root / "cloud"]}
        self.words |= {
            name: ["aggregator", root / "aggregators" / name] for name in REGIONS.values()
        }
        self.words |= {name: ["client", root / "silos" / name] for name in REGIONS}
        for name, words in self.words.items():
            words += [f"--metrics-port={ports[name]}"] if name in ports else []
            self.start(name)
        self.ana = steelyard.connect(root / "analysts" / "ana")

    def start(self, name):
        log = self.enter_context((self.root / f"{name}.log").open("a"))
        process = self.enter_context(subprocess.Popen([*STEELYARD, *self.words[name]], stderr=log))
        self.callback(process.kill)
        self.running[name] = process

    def kill_and_start(self, name):
        self.running[name].kill()
        self.running[name].wait()
        self.start(name)
