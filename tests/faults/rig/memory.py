"""The in-memory federation, with members that can be made to misbehave."""

import numpy as np

from tests.harness import InMemory, Link, federation_of

DEADLINE, GRACE = 100, 10


class Federated(InMemory):
    def __init__(self, folder, regions, absent=(), privacy=None, **training):
        training = {"rounds": 3, "deadline": DEADLINE, "grace": GRACE} | training
        federation = federation_of(regions, training, **privacy or {})
        self._ignored = {}
        super().__init__(federation, dict.fromkeys(federation.silos, np.ones(50)), folder, absent)

    @property
    def entries(self):
        return list(self.cloud.history)

    @property
    def turnout(self):
        return [entry["silos"] for entry in self.entries]

    @property
    def longest_round(self):
        return max(entry["seconds"] for entry in self.entries)

    def ignore(self, name, order):
        """The silo stays online, and never answers this kind of order."""
        self._ignored[name] = order
        self.start_silo(name)

    def start_silo(self, name):
        super().start_silo(name)
        if ignored := self._ignored.get(name):
            uplink = self.silo_links[name].spoke
            obey = uplink.obey
            uplink.obey = lambda order: order.HasField(ignored) or obey(order)

    def stop_silo(self, name):
        self.silo_links.pop(name).cut()

    def redial(self, name):
        link = self.silo_links[name]
        link.cut()
        self.silo_links[name] = Link(name, link.hub, link.spoke)

    def finish(self, meddle=lambda: None):
        return self.run(meddle)
