import pytest

from steelyard.core import ledger
from steelyard.core.secure_aggregation import context
from steelyard_services.cloud.checkpoint import Store
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.pool_round import PoolRound
from tests.faults.simulation.world import ROUGH, run_schedules


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level("CRITICAL")


def test_every_invariant_holds_under_random_faults():
    tally = run_schedules(range(400))
    assert all(tally[fault] > 5 for fault in (*ROUGH.faults, "late frame", "paid round lost"))


def test_a_seed_fixes_its_schedule():
    assert run_schedules(range(10)) == run_schedules(range(10))


@pytest.mark.parametrize(
    ("owner", "name", "bug", "verdict"),
    [
        (ledger, "_plus", lambda spent, mu: spent + mu * mu / 2, "less than was released"),
        (context, "share_sigma", lambda noise, m, c: noise / m**0.5, "less than was released"),
        (Store, "load", lambda store: None, "finished round is lost|less than a ledger"),
        (Store, "load_sum", lambda store, context: None, "cost a paid round"),
        (Cloud, "_break_standstill", lambda cloud, now: None, "stuck"),
        (PoolRound, "resume", lambda *_: None, "left out|cost a paid|without a reason|stuck"),
    ],
)
def test_the_simulation_finds_a_planted_bug(monkeypatch, owner, name, bug, verdict):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=verdict):
        run_schedules(range(2000))
