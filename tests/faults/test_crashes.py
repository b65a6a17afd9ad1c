"""`kill -9` of each kind of process at each step of a round, and then a restart."""

import signal

import pytest

from steelyard.membership.bundle import MODEL
from steelyard.wire.v1.round_pb2 import Report
from tests.faults.rig.cluster import SEVERAL_CHUNKS
from tests.faults.rig.service import Gate, Trap
from tests.processes import report_in

SILO = "steelyard.core.silo.Silo"
LEDGER = "steelyard.core.ledger.Ledger"
AGGREGATOR = "steelyard_services.aggregator.machine.Aggregator"
CLOUD = "steelyard_services.cloud"
STORE_CHUNK = "steelyard.wire.incoming.IncomingQuery.store"
ADD_CHUNK = "steelyard.wire.streaming.RunningSum.add"
NEXT_FRAME = "steelyard.wire.streaming.Outbox.pop"


def is_a_later_chunk(frame):
    return frame is not None and Report.FromString(frame).chunk.offset > 0


KILLS = {
    "a-1": {
        "within the model": Trap("after", STORE_CHUNK),
        "after training": Trap("after", f"{SILO}.answer"),
        "before recording": Trap("before", f"{LEDGER}.record"),
        "after recording": Trap("after", f"{LEDGER}.record"),
        "within the upload": Trap("after", NEXT_FRAME, returning=is_a_later_chunk),
        "after the upload": Trap("before", f"{SILO}.open"),
        "within the debit": Trap("after", "steelyard.core.ledger._plus", within="debit"),
        "after the debit": Trap("after", f"{LEDGER}.debit"),
    },
    "a": {
        "within the model": Trap("after", STORE_CHUNK),
        "while silos train": Trap("after", f"{AGGREGATOR}._answered"),
        "at the roster": Trap("after", f"{AGGREGATOR}._collect"),
        "within an upload": Trap("after", ADD_CHUNK),
        "at the order to open": Trap("after", f"{AGGREGATOR}._open"),
        "after one seed": Trap("after", f"{AGGREGATOR}._unmask"),
        "after all seeds": Trap("after", f"{AGGREGATOR}._unmask", call=2),
    },
    "cloud": {
        "before its first round": Trap("before", f"{CLOUD}.machine.Cloud.tick", rounds=0),
        "opening its first round": Trap("after", ADD_CHUNK, rounds=0),
        "while silos train": Trap("after", f"{CLOUD}.directory.Directory.update"),
        "at a roster": Trap("after", f"{CLOUD}.pool_round.PoolRound._begin_attempt"),
        "saving the journal": Trap("before", "os.fsync", within="save_journal"),
        "after the journal": Trap("after", f"{CLOUD}.machine.Cloud._commit"),
        "within a sum": Trap("after", ADD_CHUNK),
        "after one pool's sum": Trap("after", f"{CLOUD}.pool_round.PoolRound._decode"),
        "after the step": Trap(
            "after", "steelyard.studies.train.server.coordinator.TrainingCoordinator.advance"
        ),
        "saving the checkpoint": Trap("before", "os.fsync", within="save_checkpoint"),
        "after the checkpoint": Trap("after", f"{CLOUD}.checkpoint.Store.save_checkpoint"),
        "before the model": Trap("before", f"{CLOUD}.publisher.Publisher.publish_all"),
    },
}


@pytest.mark.parametrize(
    ("victim", "step"), [(victim, step) for victim, steps in KILLS.items() for step in steps]
)
def test_a_kill_and_a_restart_cost_nothing(new_cluster, victim, step):
    cluster = new_cluster(parameters=SEVERAL_CHUNKS)
    cluster.start(victim, KILLS[victim][step])
    cluster.start_rest()
    assert cluster.exit_code(victim) == -signal.SIGKILL
    cluster.start(victim)
    cluster.finish()
    cluster.check_nothing_was_lost()
    assert [cluster.exit_code(name) for name in cluster.members] == [0] * len(cluster.members)
    assert cluster.log("a-2").count("TRAINED") == 3


def test_a_silo_lost_for_good_in_the_upload_costs_no_budget_and_no_training(new_cluster):
    cluster = new_cluster({"a": 3}, grace=1)
    cluster.start("a-1", Trap("after", f"{LEDGER}.record"))
    cluster.start_rest()
    cluster.finish()
    assert cluster.turnout == [3, 2, 2]
    assert (cluster.paid_rounds("a-1"), cluster.paid_rounds("a-2")) == ([1], [1, 2, 3])
    assert cluster.log("a-2").count("TRAINED") == 3


def test_a_silo_lost_for_good_in_the_opening_costs_its_pool_one_reported_round(new_cluster):
    cluster = new_cluster({"a": 3, "b": 1}, grace=0.5)
    cluster.start("a-1", Trap("before", f"{SILO}.open"))
    cluster.start_rest()
    cluster.finish()
    assert cluster.turnout == [4, 1, 3]
    lost = cluster.rounds[1]["pools"]["a"]
    assert lost["mu"] > 0
    assert "a-1: link down" in lost["failure"]


def test_a_power_cut_loses_no_pool_that_had_paid_and_was_waiting(new_cluster, tmp_path):
    cluster, slow = new_cluster(), Gate(tmp_path / "gate")
    cluster.start("b-1", Trap("before", f"{SILO}.answer", slow))
    cluster.start_rest()
    cluster.wait(lambda: slow.reached() and list(cluster.out.glob("sum-*")))
    cluster.close()
    for name in cluster.members:
        cluster.start(name)
    cluster.finish()
    cluster.check_nothing_was_lost()
    assert not list(cluster.out.glob("sum-*"))


def test_a_clean_stop_takes_in_what_is_being_paid_for_and_keeps_the_model(new_cluster, tmp_path):
    cluster = new_cluster()
    paying, stopping = Gate(tmp_path / "paying"), Gate(tmp_path / "stopping")
    stopping.open()
    cluster.start("a-1", Trap("before", f"{SILO}.open", paying))
    cluster.start("cloud", Trap("after", f"{CLOUD}.machine.Cloud.wind_down", stopping))
    cluster.start_rest()
    cluster.wait(paying.reached)
    cluster.processes["cloud"].terminate()
    cluster.wait(stopping.reached)
    paying.open()
    assert cluster.exit_code("cloud") == 0
    assert report_in(cluster.out)["status"] == "stopped"
    assert (cluster.out / MODEL).exists()
    cluster.close()
    for name in cluster.members:
        cluster.start(name)
    cluster.finish()
    cluster.check_nothing_was_lost()
