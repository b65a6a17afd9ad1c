import pytest

from steelyard_client.clerk import Clerk
from tests.standing.simulation import run_schedules


def test_no_loss_of_power_loses_a_study_an_approval_or_a_result(template):
    tally = run_schedules(template, range(30))
    assert min(tally[when] for when in ("between steps", "before a write", "after a write")) > 20


def test_the_simulation_finds_a_planted_bug(template, monkeypatch):
    def ending_first(clerk, own, heard, close=Clerk._close):
        clerk.docket.store(own)
        close(clerk, own, heard)

    monkeypatch.setattr(Clerk, "_close", ending_first)
    with pytest.raises(FileNotFoundError):
        run_schedules(template, range(30))
