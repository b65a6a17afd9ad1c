import pytest

from steelyard.core import ledger
from steelyard.core.receipts import Receipt
from steelyard.core.secure_aggregation import context
from steelyard_services.cloud.checkpoint import Store
from steelyard_services.cloud.directory import Directory
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.pool_round import PoolRound
from tests.faults.simulation.world import ROUGH, run_schedules, shapes


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level("CRITICAL")


def test_every_invariant_holds_under_random_faults():
    tally = run_schedules(range(400))
    events = *ROUGH.faults, "late frame", "paid round lost", "receipts shown"
    assert all(tally[event] > 5 for event in events)


def test_a_seed_fixes_its_schedule():
    assert run_schedules(range(10)) == run_schedules(range(10))


def charge_no_study(directory, attempt):
    directory.spent[attempt.pool][attempt.roster] += attempt.charges**2


def sign_for_more(identity, account, spent, sign=Receipt.signed):
    return sign(identity, account, 2 * spent)


@pytest.mark.parametrize(
    ("owner", "name", "bug", "verdict"),
    [
        (ledger, "_plus", lambda spent, mu: spent + mu * mu / 2, "less than was released"),
        (context, "share_sigma", lambda noise, m, c: noise / m**0.5, "less than was released"),
        (Store, "load", lambda store: None, "finished round is lost|paid twice"),
        (Store, "load_sum", lambda store, pool, upload: None, "cost a paid round"),
        (Directory, "charge", charge_no_study, "less than a ledger"),
        (Receipt, "signed", sign_for_more, "said to lack charges"),
        (Cloud, "_break_standstill", lambda cloud, now: None, "stuck"),
        (PoolRound, "resume", lambda *_: None, "left out|cost a paid|without a reason|stuck"),
    ],
)
def test_the_simulation_finds_a_planted_bug(monkeypatch, owner, name, bug, verdict):
    shapes()  # their ledgers are kept for other tests, so no bug may get into them
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError, match=verdict):
        run_schedules(range(2000))
