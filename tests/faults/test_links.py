"""Real processes behind a proxy that delays, resets, partitions and cuts."""

import time
from itertools import pairwise

from steelyard.testbed.provisioning import free_ports
from steelyard.wire.streaming import CHUNK_BYTES
from tests.faults.rig.service import Gate, Trap

TRAIN = "steelyard.core.silo.Silo.answer"


def test_200_ms_of_delay_on_every_link_costs_only_time(new_cluster, new_proxy):
    cluster = new_cluster()
    for name, server in {"a": "cloud", "b": "cloud", "a-1": "a", "a-2": "a", "b-1": "b"}.items():
        cluster.start(name, via=new_proxy(cluster.address(server), delay=0.2))
    cluster.start("cloud")
    cluster.finish()
    cluster.check_nothing_was_lost()


def test_an_upload_and_a_sum_that_no_connection_can_carry_whole_resume(new_cluster, new_proxy):
    cluster = new_cluster(parameters=3 * CHUNK_BYTES // 2, rounds=1)
    limit = 2.5 * CHUNK_BYTES
    proxies = {
        "a-1": new_proxy(cluster.address("a"), reset_after=limit),
        "a": new_proxy(cluster.address("cloud"), reset_after=limit),
    }
    for name, proxy in proxies.items():
        cluster.start(name, via=proxy)
    cluster.start_rest()
    cluster.finish()
    cluster.check_nothing_was_lost()
    assert cluster.rounds[0]["upload_bytes"] > limit
    assert all(proxy.cuts for proxy in proxies.values())
    assert cluster.log("a-1").count("TRAINED") == 1


def test_long_training_outlasts_idle_cuts_and_partitions(new_cluster, new_proxy, tmp_path):
    """One test, since each of these takes several keepalive periods of waiting."""
    cluster, gate = new_cluster(rounds=2), Gate(tmp_path / "gate")
    patient = new_proxy(cluster.address("a"), idle_limit=25)
    hasty = new_proxy(cluster.address("a"), idle_limit=4)
    partitions = new_proxy(cluster.address("b")), new_proxy(cluster.address("cloud"))
    for name, proxy in {"a-1": patient, "a-2": hasty, "b-1": partitions[0]}.items():
        cluster.start(name, Trap("before", TRAIN, gate), via=proxy)
    cluster.start("b", via=partitions[1])
    cluster.start_rest()
    for silo in cluster.silos:
        cluster.wait_for_line(silo, "round=2")
    started, dials = time.monotonic(), len(patient.dialled_at)
    for proxy in partitions:
        proxy.partitioned = True
    cluster.wait(lambda: all(proxy.dialled_at[-1] > started for proxy in partitions))
    for proxy in partitions:
        proxy.partitioned = False
    # A server that disagrees on keepalive hangs up at the third ping too many.
    cluster.wait(lambda: time.monotonic() > started + 45)
    assert (patient.cuts, len(patient.dialled_at)) == (0, dials)
    assert hasty.cuts >= 3
    gate.open()
    cluster.finish()
    cluster.check_nothing_was_lost()
    assert [cluster.log(silo).count("TRAINED") for silo in cluster.silos] == [2, 2, 2]
    assert not any("too_many_pings" in cluster.log(name) for name in cluster.members)


def test_redialling_backs_off_with_jitter(new_cluster, new_proxy):
    cluster = new_cluster({"a": 2})
    proxies = [new_proxy(f"127.0.0.1:{port}") for port in free_ports(2)]
    for silo, proxy in zip(cluster.silos, proxies, strict=True):
        cluster.start(silo, via=proxy)
    cluster.wait(lambda: all(len(proxy.dialled_at) >= 10 for proxy in proxies))
    one, other = ([b - a for a, b in pairwise(proxy.dialled_at[:10])] for proxy in proxies)
    assert min(one[-1], other[-1]) > 0.5
    assert max(abs(a - b) for a, b in zip(one, other, strict=True)) > 0.02
