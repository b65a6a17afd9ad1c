"""Members that are late, slow, flighty or poor. The state machines run on a fake clock."""

import random
import shutil

import numpy as np
import pytest

from steelyard.core.errors import BudgetError, InputError, StorageError
from steelyard.core.silo import Reason, RefusedError
from steelyard_services.cloud.pool_round import Step
from tests.faults.rig.memory import DEADLINE, GRACE, Federated
from tests.faults.rig.service import LIFELINE, Gate, Trap
from tests.harness import Link, spend_elsewhere

HAND_OVERS = 4  # seconds: the fake clock may move once between one step and the next


def test_a_slow_silo_holds_a_round_until_the_deadline_and_is_named(tmp_path, caplog):
    run = Federated(tmp_path, {"a": 3})
    run.ignore("a-1", "query")
    assert run.finish().turnout == [2, 2, 2]
    assert run.longest_round <= DEADLINE + HAND_OVERS
    assert "round 1 waits for pool a (a-1: still training)" in caplog.text
    assert run.entries[0]["pools"]["a"]["left_out"] == "a-1: still training"


def test_a_dead_region_is_waited_for_briefly_and_says_why_it_sits_out(tmp_path, caplog):
    run = Federated(tmp_path, {"a": 2, "b": 2})
    run.run(lambda: run.turnout)
    run.region_links.pop("b").cut()
    assert run.finish().turnout == [4, 2, 2]
    assert run.now <= GRACE + 2
    reason = "it has no quorum (b-1, b-2: its aggregator is missing)"
    assert run.entries[1]["pools"]["b"]["failure"] == reason
    assert f"pool b is not in round 2: {reason}" in caplog.text


@pytest.mark.parametrize("seed", range(5))
def test_a_third_of_the_silos_coming_and_going_leave_the_others_training(tmp_path, seed):
    run, rng = Federated(tmp_path, {"a": 12, "b": 6}, rounds=10), random.Random(seed)
    flighty = {"a-1", "a-2", "a-3", "a-4", "b-1", "b-2"}

    def come_or_go():
        if rng.random() < 0.3:
            name = rng.choice(sorted(flighty))
            run.stop_silo(name) if name in run.silo_links else run.start_silo(name)

    run.finish(come_or_go)
    released = [entry["pools"]["a"]["silos"] for entry in run.entries]
    assert sum(count >= 8 for count in released) >= 8
    assert all(run.contributions[name].calls == 10 for name in run.contributions.keys() - flighty)


def test_a_silo_that_has_spent_its_budget_elsewhere_leaves_the_others_training(tmp_path):
    run = Federated(tmp_path, {"a": 3}, quorum=1)
    ledger = run.ledgers["a-1"]
    spend_elsewhere(ledger, ledger.budget * (1 - 1e-9))
    assert run.finish().turnout == [2, 2, 2]
    assert run.entries[0]["pools"]["a"]["left_out"] == "a-1: its budget cannot pay"


def test_a_run_that_cannot_go_on_keeps_saying_who_is_missing(tmp_path, caplog):
    run = Federated(tmp_path, {"a": 3}, absent=["a-2", "a-3"])
    run.run(lambda: run.now > 600)
    assert caplog.text.count("round 1 waits for pool a (a-2, a-3: link down)") == 10
    assert not run.cloud.is_refused
    run.start_silo("a-2")
    assert run.finish().turnout == [2, 2, 2]


def test_after_an_outage_the_first_region_back_waits_for_the_others(tmp_path):
    run = Federated(tmp_path, {"a": 2, "b": 2})
    run.run(lambda: run.turnout)
    for region in "ab":
        run.region_links.pop(region).cut()
    for region, back_at in ("a", 10 * DEADLINE), ("b", 10 * DEADLINE + GRACE / 2):
        run.run(lambda back_at=back_at: run.now >= back_at)
        run.region_links[region] = Link(region, run.cloud, run.aggregators[region])
    assert run.finish().turnout == [4, 4, 4]


def test_a_silo_that_a_round_needs_is_asked_again_after_a_refusal(tmp_path, monkeypatch):
    def full(*_):
        raise StorageError("full")

    run = Federated(tmp_path, {"a": 2}, quorum=1)
    monkeypatch.setattr(run.ledgers["a-1"], "record", full)
    run.run(lambda: run.now > 5 * DEADLINE)
    assert run.cloud.waiting_for == "pool a (a-1: its ledger cannot be written, or lacks charges)"
    assert run.cloud.is_refused
    monkeypatch.undo()
    assert run.finish().turnout == [2, 2, 2]


@pytest.mark.parametrize("step", ["query", "upload"])
@pytest.mark.parametrize("comeback", ["start_silo", "redial"])
@pytest.mark.parametrize("period", [1, DEADLINE - 2])
def test_a_silo_that_keeps_coming_back_cannot_hold_a_step_past_its_deadline(
    tmp_path, step, comeback, period
):
    run, last = Federated(tmp_path, {"a": 3}), [0]
    run.ignore("a-1", step)

    def flap():
        if run.now >= last[0] + period:
            last[0] = run.now
            getattr(run, comeback)("a-1")

    assert run.finish(flap).turnout == [2, 2, 2]
    assert run.longest_round <= DEADLINE + HAND_OVERS


def test_an_aggregator_that_keeps_coming_back_cannot_hold_up_other_pools(tmp_path):
    run, last = Federated(tmp_path, {"a": 2, "b": 2}), [0]
    run.ignore("b-1", "upload")
    run.ignore("b-2", "upload")

    def flap():
        if run.now > last[0]:
            last[0] = run.now
            run.region_links["b"].cut()
            run.region_links["b"] = Link("b", run.cloud, run.aggregators["b"])

    assert run.finish(flap).turnout == [2, 2, 2]
    assert run.longest_round <= DEADLINE + HAND_OVERS


def test_a_silo_that_never_opens_is_left_out_after_two_rounds(tmp_path):
    run = Federated(tmp_path, {"a": 3}, rounds=6)
    run.ignore("a-1", "open")
    assert run.finish().turnout == [0, 0, 2, 2, 2, 2]
    assert run.longest_round <= DEADLINE + HAND_OVERS
    assert "a-1: still opening" in run.entries[0]["pools"]["a"]["failure"]
    assert "a-1: left out until round 13" in run.entries[2]["pools"]["a"]["left_out"]


def test_attempts_are_capped_and_use_up_no_round(tmp_path, monkeypatch):
    run = Federated(tmp_path, {"a": 24}, rounds=1)

    def lose_another():
        pool_round = run.cloud.pools.get("a")
        if run.now == 0 and pool_round and pool_round.step is Step.UPLOAD:
            silo = run.silo_links[pool_round.pool.silos[pool_round.attempt.roster[0]]].spoke.silo
            monkeypatch.setattr(silo, "upload", refuse)

    def refuse(order):
        raise RefusedError(Reason.LEDGER)

    run.run(lambda: lose_another() or run.now > 0)
    assert "10 attempts each lost a silo" in run.cloud.waiting_for
    assert not any(ledger.spent for ledger in run.ledgers.values())
    monkeypatch.undo()
    assert run.finish().turnout == [24]


def test_a_cloud_restored_from_a_backup_skips_the_rounds_that_were_paid_since(tmp_path):
    run = Federated(tmp_path / "live", {"a": 2}, rounds=5)
    run.run(lambda: run.turnout)
    shutil.copytree(tmp_path / "live", tmp_path / "backup")
    run.run(lambda: len(run.turnout) == 3)
    run.start_cloud(tmp_path / "backup")
    assert run.finish().turnout[3:] == [2, 2]
    assert "will not pay twice" in run.entries[1]["pools"]["a"]["failure"]
    for ledger in run.ledgers.values():
        assert np.sqrt(ledger.spent) == pytest.approx(ledger.budget)


@pytest.mark.parametrize(
    "order", [["a-1", "a", "cloud"], ["cloud", "a-1", "a"], ["a", "a-1", "cloud"]]
)
def test_processes_start_in_any_order(new_cluster, order):
    cluster = new_cluster({"a": 1})
    for name in order:
        cluster.start(name)
        cluster.wait(
            lambda name=name: any(w in cluster.log(name) for w in ("listening", "dialling"))
        )
    cluster.finish()
    assert cluster.turnout == [1, 1, 1]


def test_real_processes_go_on_without_a_dead_region_and_a_stuck_silo(new_cluster, tmp_path):
    cluster, stuck = (
        new_cluster({"a": 3, "b": 1}, deadline=8, grace=1, rounds=2),
        Gate(tmp_path / "g"),
    )
    cluster.start("a-1", Trap("before", "steelyard.core.silo.Silo.answer", stuck))
    cluster.start("b", Trap("before", "steelyard.wire.incoming.IncomingQuery.store"))
    cluster.start_rest("cloud")
    for silo in cluster.silos:
        cluster.wait_for_line(silo, "dialling")
    cluster.start("cloud")
    cluster.finish()
    pools = cluster.rounds[1]["pools"]
    assert (pools["a"]["silos"], pools["a"]["left_out"]) == (2, "a-1: still training")
    assert "b-1: its aggregator is missing" in pools["b"]["failure"]
    assert "b-1: its aggregator is missing" in cluster.log("cloud")


def change_the_model(cluster, name):
    task = cluster.bundle(name).folder / "task.py"
    task.write_text(task.read_text().replace("Linear(100", "Linear(99"))


def test_under_up_a_run_that_every_silo_refuses_ends_with_the_reason(new_cluster):
    cluster = new_cluster({"a": 1})
    change_the_model(cluster, "cloud")
    cluster.start("cloud", options=["--lifeline", LIFELINE])
    cluster.start_rest()
    assert cluster.exit_code("cloud") == InputError.exit_code
    cluster.wait_for_line("cloud", "a-1: it has not approved this study")


def test_a_silo_whose_own_task_has_changed_does_not_start(new_cluster):
    cluster = new_cluster({"a": 1})
    change_the_model(cluster, "a-1")
    cluster.start("a-1")
    assert cluster.exit_code("a-1") == BudgetError.exit_code
    cluster.wait_for_line("a-1", "has not approved the study")
