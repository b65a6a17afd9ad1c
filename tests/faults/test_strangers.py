"""Real servers against callers that have no right to be there, or that abuse it."""

import datetime
import itertools
import os
import time
from contextlib import ExitStack, closing, suppress
from threading import Event

import grpc
import psutil
import pytest
from cryptography.hazmat.primitives import serialization

from steelyard.membership.enrolment import found_authority
from steelyard.runtime.throttle import BURST, SECONDS_PER_LINE
from steelyard.wire.certificates import Authority, Credentials, new_tls_key, pem
from steelyard.wire.links import MOST_CALLS
from steelyard.wire.streaming import CHUNK_BYTES
from steelyard.wire.v1.round_pb2 import Chunk, Hello, Member, Open, Order, Query, Report, Status
from tests.faults.rig.cluster import Cluster
from tests.faults.rig.raw import dialled, hello, posing_as

Code = grpc.StatusCode
MIB = 1 << 20
HUGE = {"inputs": 2**30, "length": 2**30}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("servers"))) as cluster:
        for name in "cloud", "a":
            cluster.start(name)
            cluster.wait_for_line(name, "listening")
        cluster.wait_for_line("a", "round=1")
        yield cluster
        for name, process in cluster.processes.items():
            assert process.is_alive()
            assert "Traceback" not in cluster.log(name), cluster.log(name)


def issued(authority, member, **life):
    key = new_tls_key()
    encoded = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return Credentials(b"", pem(authority.issue(member, key.public_key(), **life)), encoded)


def ending(cluster, server, credentials, *frames):
    with dialled(cluster, server, credentials, frames) as call:
        with pytest.raises(grpc.RpcError):
            list(call)
        return call.code()


def resident(cluster, name):
    return psutil.Process(cluster.processes[name].pid).memory_info().rss


@pytest.mark.parametrize(("server", "caller"), [("a", "a-1"), ("cloud", "b")])
def test_only_a_current_certificate_of_this_federation_gets_in(servers, server, caller):
    member, ours = servers.members[caller], found_authority(servers.out / "authority")
    greeting = hello(servers.federation)
    with dialled(servers, server, issued(ours, member), [greeting]) as call:
        assert Order.FromString(next(call)).HasField("query")
    for stranger in [
        None,
        Credentials(b"", None, None),
        issued(Authority.self_signed(new_tls_key()), member),
        issued(ours, member, life=-datetime.timedelta(minutes=1)),
    ]:
        assert ending(servers, server, stranger, greeting) == Code.UNAVAILABLE


@pytest.mark.parametrize(("server", "caller"), [("cloud", "a-1"), ("a", "b-1"), ("a", "b")])
def test_a_certificate_for_another_role_or_region_is_refused(servers, server, caller):
    credentials = servers.bundle(caller).credentials
    assert ending(servers, server, credentials, hello(servers.federation)) == Code.PERMISSION_DENIED


@pytest.mark.parametrize("impostor", ["a-2", "b"])
def test_a_silo_talks_to_no_other_member_at_its_aggregators_address(
    new_cluster, new_proxy, impostor
):
    cluster, heard = new_cluster(), []
    with posing_as(cluster, "a", cluster.bundle(impostor).credentials, lambda *c: heard.append(c)):
        proxy = new_proxy(cluster.address("a"))
        cluster.start("a-1", via=proxy)
        cluster.wait(lambda: len(proxy.dialled_at) >= 3)
    assert not heard


@pytest.mark.parametrize(("server", "caller"), [("a", "a-1"), ("cloud", "b")])
def test_a_member_that_sends_nonsense_loses_its_link(servers, server, caller):
    credentials, greeting = servers.bundle(caller).credentials, hello(servers.federation)
    other_file = Report(hello=Hello(fingerprint=b"another")).SerializeToString()
    foreign = Report(status=Status(members=[Member(name="a-2")])).SerializeToString()
    for frames in [other_file], [b"\xff" * 9], [greeting, b"\xff" * 9], [greeting, foreign]:
        assert ending(servers, server, credentials, *frames) == Code.FAILED_PRECONDITION
    oversize = Report(chunk=Chunk(data=bytes(2 * CHUNK_BYTES))).SerializeToString()
    assert ending(servers, server, credentials, greeting, oversize) == Code.RESOURCE_EXHAUSTED


@pytest.mark.parametrize(("server", "caller"), [("a", "a-1"), ("cloud", "b")])
def test_an_endless_stream_is_cut_off_in_bounded_memory(servers, server, caller):
    chunk = Report(chunk=Chunk(subject=b"unasked", data=bytes(MIB // 8))).SerializeToString()
    frames = itertools.chain([hello(servers.federation)], itertools.repeat(chunk))
    before = resident(servers, server)
    with (
        dialled(servers, server, servers.bundle(caller).credentials, frames) as call,
        pytest.raises(grpc.RpcError, match="more than it was asked for"),
    ):
        list(call)
    assert resident(servers, server) < before + 64 * MIB


def test_a_new_link_ends_the_one_that_a_member_abandoned(servers):
    credentials, greeting = servers.bundle("a-2").credentials, hello(servers.federation)
    with dialled(servers, "a", credentials, [greeting]) as old:
        next(old)
        with dialled(servers, "a", credentials, [greeting]) as new:
            assert Order.FromString(next(new)).HasField("query")
            list(old)
            assert (old.code(), new.done()) == (Code.OK, False)


def test_a_member_can_hold_only_a_few_calls_and_shuts_nobody_out(new_cluster):
    cluster = new_cluster()
    cluster.start("cloud")
    cluster.wait_for_line("cloud", "listening")
    credentials = cluster.bundle("b").credentials
    with ExitStack() as stack:
        calls = []
        for _ in range(MOST_CALLS + 3):
            calls.append(stack.enter_context(dialled(cluster, "cloud", credentials, [])))
            calls[-1].initial_metadata()
        assert calls[-1].code() == Code.RESOURCE_EXHAUSTED
        cluster.start("a")
        cluster.wait_for_line("a", "round=1")
    cluster.start("b")
    cluster.wait_for_line("b", "round=1")


def test_a_member_cannot_flood_a_servers_log(servers):
    forged = Member(name="b-1", online=True, hello=Hello(key=bytes(32), signature=bytes(64)))
    status = Report(status=Status(members=[forged] * 1000)).SerializeToString()
    started = time.monotonic()
    ending(
        servers, "cloud", servers.bundle("b").credentials, hello(servers.federation), status, b""
    )
    servers.wait(lambda: servers.log("cloud").count("b-1 is left out") >= BURST // 2)
    allowed = BURST + 1 + (time.monotonic() - started) / SECONDS_PER_LINE
    assert servers.log("cloud").count("b-1 is left out") <= allowed


def test_a_lying_server_cannot_grow_a_silos_memory_disk_or_log(new_cluster):
    cluster, sizes, done = new_cluster(), [], Event()
    folder, started = cluster.bundle("a-1").folder, time.monotonic()
    study = cluster.statement("a-1").approvals[0].study

    def flood(reports, call):
        next(reports)
        for number in range(1500):
            order = [Order(open=Open(context=os.urandom(32 if number % 10 else MIB // 2))), Order()]
            order[1].query.CopyFrom(Query(study=study, run=os.urandom(16), **HUGE))
            yield order[number % 2].SerializeToString()
            assert Report.FromString(next(reports)).HasField("refusal")
            if number in (100, 1499):
                sizes.append(
                    (resident(cluster, "a-1"), sum(map(os.path.getsize, folder.iterdir())))
                )
        done.set()
        call.abort(Code.UNAVAILABLE, "enough")

    with posing_as(cluster, "a", cluster.bundle("a").credentials, flood):
        cluster.start("a-1")
        cluster.wait(done.is_set)
    (memory, disk), (later_memory, later_disk) = sizes[:2]
    assert later_memory < memory + 32 * MIB
    assert later_disk == disk
    allowed = BURST + 5 + (time.monotonic() - started) / SECONDS_PER_LINE
    assert cluster.log("a-1").count("\n") <= 2 * allowed


def test_a_lying_cloud_cannot_grow_an_aggregators_memory(new_cluster):
    cluster, calls, sizes = new_cluster(), [], []

    def crumbs(reports, call):
        """A huge model a byte at a time, each byte padded with a field that nobody knows."""
        calls.append(call)
        yield Order(query=Query(digest=bytes(32), **HUGE)).SerializeToString()
        padding = b"\x7a\x80\x80\x20" + bytes(MIB // 2)
        sizes.append(resident(cluster, "a"))
        for offset in range(500):
            crumb = Order(chunk=Chunk(subject=bytes(32), offset=offset, data=b"x"))
            yield crumb.SerializeToString() + padding
        sizes.append(resident(cluster, "a"))
        yield b""
        with suppress(grpc.RpcError):
            list(reports)  # until the aggregator cancels the call that it gave up

    with posing_as(cluster, "cloud", cluster.bundle("cloud").credentials, crumbs):
        cluster.start("a")
        cluster.wait(lambda: len(sizes) > 1 and not calls[0].is_active())
    assert sizes[1] < sizes[0] + 64 * MIB
    cluster.wait_for_line("a", "not for an aggregator")
