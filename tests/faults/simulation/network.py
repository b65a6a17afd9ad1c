"""Simulated time, and links that behave as `steelyard.wire.links` does."""

import heapq
import itertools
import random

from steelyard.wire.streaming import Outbox, ProtocolError
from steelyard.wire.v1.round_pb2 import Order, Report


class Timeline:
    def __init__(self):
        self.now, self._events, self._order = 0.0, [], itertools.count()

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def step(self):
        self.now, _, action, arguments = heapq.heappop(self._events)
        action(*arguments)


class Lane:
    """One direction of a link. It has its own generator, so no set's order changes a schedule."""

    def __init__(self, wire, deliver):
        self._wire, self._world, self._deliver = wire, wire.world, deliver
        self._random = random.Random(wire.world.random.getrandbits(32))
        self._busy = False
        self.outbox = Outbox(self._wake)

    def _wake(self):
        if not self._busy:
            self._busy = True
            self._world.time.after(self._random.random() / 100, self._carry, None)

    def _carry(self, frame):
        if frame is not None:
            self._arrive(frame)
        if self.outbox.closed:
            self._wire.cut()
        elif (frame := self.outbox.pop()) is None:
            self._busy = False
        else:
            delay = self._world.weather.delay(self._random)
            self._world.time.after(delay, self._carry, self._mangled(frame))

    def _mangled(self, frame):
        """TLS lets none of this through, but the state machines must stay safe without it."""
        world = self._world
        if not world.is_stormy or self._random.random() >= world.weather.mangling:
            return frame
        self._wire.mangled = True
        fate = self._random.choice(["lost frame", "repeated frame", "late frame"])
        world.tally[fate] += 1
        if fate != "lost frame":
            world.time.after(self._random.expovariate(1), self._arrive, frame)
        return frame if fate == "repeated frame" else None

    def _arrive(self, frame):
        if self._wire.broken:
            return
        try:
            self._deliver(frame)
        except ProtocolError:
            if not self._wire.mangled:
                raise
            self._wire.cut()


class Wire:
    """From a dialling node to a listening one. Each end learns of a cut in its own time."""

    def __init__(self, world, dialler, listener):
        self.world, self._dialler, self._listener = world, dialler, listener
        self._spoke, self._hub = dialler.machine, listener.machine
        self.broken = self.mangled = self._attached = False
        self._up, self._down = Lane(self, self._report), Lane(self, self._order)
        self._spoke.connect(self._up.outbox)

    def cut(self, outage=0.0):
        if not self.broken:
            self.broken = True
            self._dialler.cut_for(outage, self._up.outbox)
            self.world.time.after(self._listener.blindness(), self._detach)

    def _detach(self):
        self._down.outbox.close()
        if self._attached and self._listener.machine is self._hub:
            self._hub.detach(self._dialler.name, self._down.outbox)
            self._listener.stir()

    def _report(self, frame):
        report, name = Report.FromString(frame), self._dialler.name
        if self._down.outbox.closed:
            return
        if self._attached:
            self._hub.receive(name, report)
        elif report.HasField("hello"):
            self._attached = True
            self._hub.attach(name, report.hello, self._down.outbox)
        else:
            raise ProtocolError("no Hello")
        self._listener.stir()

    def _order(self, frame):
        self._spoke.obey(Order.FromString(frame))
        self._dialler.stir()
