"""Whatever comes in, the loader and the handlers answer, refuse or hang up. They never crash."""

import itertools
import math
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from google.protobuf.descriptor import FieldDescriptor
from hypothesis import given, settings
from hypothesis import strategies as st

from steelyard.config import parse_federation, render_federation
from steelyard.config.topology import Topology
from steelyard.core.errors import InputError
from steelyard.wire.streaming import ProtocolError
from steelyard.wire.v1.round_pb2 import Order, Report
from tests.faults.rig.memory import Federated
from tests.harness import Link

FILE = """\
name: news
regions:
  europe: 3
  americas:
    - {name: lima, weight: 3, rows: 900, epsilon: 0.5, data: lima.csv}
    - quito
privacy:
  epsilon: 0.99
  delta: 1e-5
  unit: silo
  colluders: 1
  pools: [[europe, americas]]
  weights: declared
  schedule: channel
  channel: {contraction: 0.9, floor: 1}
training: {rounds: 10, clip: 1.0, quorum: 0.5, deadline: 600}
task: {data: news.csv, label: topic, components: 32, skew: 0.5, classes: [a, b], encoding: utf-8}
network: {cloud: "example.org:1", aggregators: {europe: "example.org:2"}}
"""
AWKWARD = ["", "0", "-1", "1e400", ".nan", "inf", "9" * 5000, "a\0b", "NO", "idna", "x:y", "\ud7ff"]
VALUES = st.recursive(
    st.sampled_from(AWKWARD) | st.none() | st.integers(-2, 300) | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=2)
    ),
    max_leaves=4,
)


def places(node):
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def check_loads_or_explains(text):
    try:
        federation = parse_federation(text, "file.yaml")
    except InputError as error:
        assert str(error).startswith("file.yaml")
        return
    assert parse_federation(render_federation(federation)).fingerprint == federation.fingerprint
    with suppress(InputError):
        for pool in Topology(federation).pools:
            assert all(0 < value < math.inf for value in (*pool.budgets, *pool.sensitivities))


def test_the_file_that_is_mangled_below_is_valid():
    assert len(parse_federation(FILE).silos) == 5


@settings(max_examples=400)
@given(st.data(), VALUES)
def test_any_value_at_any_key_loads_or_is_explained(data, value):
    content = yaml.load(FILE, yaml.CSafeLoader)
    node, key = data.draw(st.sampled_from(list(places(content))))
    node[key] = value
    check_loads_or_explains(yaml.safe_dump(content))


@settings(max_examples=400)
@given(
    st.integers(0, len(FILE)),
    st.integers(0, 8),
    st.binary(max_size=4) | st.text("&*!?|>%@`'\"[]{},:-#<\t\n a", max_size=5).map(str.encode),
)
def test_any_slip_of_the_keyboard_loads_or_is_explained(start, removed, typed):
    check_loads_or_explains(FILE.encode()[:start] + typed + FILE.encode()[start + removed :])


def fields_of(message):
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type is None:
            yield message, field
        elif field.is_repeated:
            yield from itertools.chain.from_iterable(map(fields_of, value))
        elif message.HasField(field.name) or not field.containing_oneof:
            yield from fields_of(value)


def values_for(field, seen):
    def integers(bits):
        return st.integers(0, 70) | st.integers(0, 2**bits - 1)

    return {
        FieldDescriptor.TYPE_BOOL: st.booleans(),
        FieldDescriptor.TYPE_BYTES: st.binary(max_size=130) | st.sampled_from(seen),
        FieldDescriptor.TYPE_DOUBLE: st.floats(),
        FieldDescriptor.TYPE_ENUM: integers(31),
        FieldDescriptor.TYPE_STRING: st.sampled_from(["a-1", "a-2", "b-1", "", "a"]),
        FieldDescriptor.TYPE_UINT32: integers(32),
        FieldDescriptor.TYPE_UINT64: integers(64),
    }[field.type]


def distort(data, message):
    """Change a few fields of a genuine message, so that it gets past the first checks."""
    fields = list(fields_of(message))
    seen = [b"", *(getattr(m, f.name) for m, f in fields if f.type == f.TYPE_BYTES)]
    for _ in range(data.draw(st.integers(1, 2)) if fields else 0):
        part, field = fields[data.draw(st.integers(0, len(fields) - 1))]
        if field.is_repeated:
            getattr(part, field.name)[:] = data.draw(st.lists(values_for(field, seen), max_size=3))
        else:
            setattr(part, field.name, data.draw(values_for(field, seen)))


@pytest.mark.parametrize("direction", ["up", "down"])
@pytest.mark.parametrize("name", ["a-1", "a"])
@settings(max_examples=80)
@given(data=st.data())
def test_distorted_messages_crash_nobody_and_leave_other_pools_alone(name, direction, data):
    with tempfile.TemporaryDirectory() as folder:
        run = Federated(Path(folder), {"a": 2, "b": 2}, rounds=2, deadline=8, grace=2)
        links = run.silo_links if name in run.silo_links else run.region_links
        link, kind = links[name], Report if direction == "up" else Order
        outbox, sent = getattr(link, direction), itertools.count()
        chosen, pop = data.draw(st.sets(st.integers(0, 9), min_size=1, max_size=3)), outbox.pop

        def distorting():
            frame = pop()
            if frame is None or next(sent) not in chosen:
                return frame
            distort(data, message := kind.FromString(frame))
            return message.SerializeToString()

        outbox.pop = distorting
        try:
            run.finish()
        except ProtocolError:
            link.cut()
            links[name] = Link(name, link.hub, link.spoke)
            run.finish()
        assert [entry["pools"]["b"]["silos"] for entry in run.entries] == [2, 2]
    assert all(ledger.spent <= ledger.budget**2 for ledger in run.ledgers.values())
