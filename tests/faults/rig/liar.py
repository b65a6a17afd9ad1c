"""Servers that say what a test wants to real silos, and hold one silo's keys."""

import numpy as np

from steelyard.config.topology import Topology
from steelyard.core.clipping import Terms
from steelyard.core.query import Query
from steelyard.core.secure_aggregation.context import Attempt
from steelyard.core.secure_aggregation.encoding import word_type
from steelyard.core.secure_aggregation.graph import neighbours
from steelyard.core.secure_aggregation.masks import apply_masks, pair_seed
from steelyard.wire.orders import query_message, upload_message
from steelyard.wire.streaming import Outbox, chunk_frames
from steelyard.wire.v1.round_pb2 import Open, Order, Report
from tests.harness import (
    LAYOUT,
    STUDY,
    FixedUpdate,
    federation_of,
    memory_ledger,
    uplink_of,
    with_keys,
)

HONEST, COLLUDER = ("a-1", "a-2", "a-3", "a-4"), "a-5"
PARAMETERS = 10_000
NOISE = 30.0


def query_orders(size, model=0.0, reference=None, *, radius=1, spread=2, **fields):
    """A Query and its chunks, for vectors of one value throughout."""
    inputs, reference = (
        None if value is None else np.full(size, value, np.float32) for value in (model, reference)
    )
    sizes = {key: fields.pop(key) for key in ("inputs", "length") if key in fields}
    usual = {"study": STUDY, "run": bytes(16), "round": 1, "layout": LAYOUT}
    query = Query(**usual | fields, inputs=inputs, terms=Terms(radius, reference, spread))
    header = query_message(query, size)
    for key, claimed in sizes.items():
        setattr(header, key, claimed)
    vectors = [vector for vector in (inputs, reference) if vector is not None]
    return [
        Order(query=header),
        *map(Order.FromString, chunk_frames(Order, header.digest, vectors)),
    ]


class Liar:
    def __init__(self):
        federation, self.identities = with_keys(federation_of({"a": 5, "b": 1}))
        self.topology = Topology(federation)
        self.pool = self.topology.pool_of(COLLUDER)
        self.ledgers = {name: memory_ledger(self.topology, name) for name in self.pool.silos}
        self.contributions = {n: FixedUpdate(np.ones(PARAMETERS)) for n in self.pool.silos}
        self.uplinks, self.keys, self._queries = {}, {}, {}
        for name in self.pool.silos:
            self.restart(name)

    def restart(self, name):
        parts = self.identities[name], self.ledgers[name], self.contributions[name]
        self.uplinks[name] = uplink_of(self.topology, name, *parts)
        self.keys[name] = self.uplinks[name].silo.key
        self.uplinks[name].connect(Outbox())
        self.uplinks[name].outbox.pop()

    def spent(self, name):
        return self.ledgers[name].spent

    def tell(self, name, *orders):
        uplink = self.uplinks[name]
        for order in orders:
            uplink.obey(order)
        while job := uplink.next_job():
            job.answer(job.run())
        return [Report.FromString(frame) for frame in iter(uplink.outbox.pop, None)]

    def query(self, name, **terms):
        (report,) = self.tell(name, *query_orders(PARAMETERS, **terms))
        return report

    def attempt(self, roster=range(5), noise=NOISE, number=1, keys=None, query=None):
        orders = query_orders(PARAMETERS, **query or {})
        self._queries[orders[0].query.digest] = orders
        held = [(self.keys | (keys or {}))[self.pool.silos[position]] for position in roster]
        return Attempt(
            self.topology.federation.fingerprint,
            self.pool,
            orders[0].query.digest,
            number,
            noise,
            np.array(roster),
            b"".join(key.public for key in held),
            b"".join(key.signature for key in held),
        )

    order = staticmethod(upload_message)

    def refusal(self, name, upload):
        """The reason, or 0 if the silo uploads."""
        return self._ask(name, upload)[0].refusal.reason

    def upload(self, name, attempt):
        data = b"".join(report.chunk.data for report in self._ask(name, upload_message(attempt)))
        assert data, "the silo refused"
        return np.frombuffer(data, word_type(attempt.encoding.word_bytes)).copy()

    def open(self, name, context):
        """The seed, or the reason for a refusal."""
        (report,) = self.tell(name, Order(open=Open(context=context)))
        return report.seed.seed or report.refusal.reason

    def extract(self, name, attempt):
        """A silo's opened upload, without every mask that the liar can work out."""
        words = self.upload(name, attempt)
        apply_masks(words, subtract=[self.open(name, attempt.context)])
        names = [self.pool.silos[position] for position in attempt.roster]
        if COLLUDER in (names[place] for place in neighbours(names.index(name), len(names), 1)):
            theirs = self.keys[name]
            secret = self.keys[COLLUDER].secret_with(name, theirs.public, theirs.signature)
            apply_masks(words, subtract=[pair_seed(secret, attempt.context, name, COLLUDER)])
        return words

    def _ask(self, name, upload):
        self.tell(name, *self._queries[upload.digest])
        return self.tell(name, Order(upload=upload))
