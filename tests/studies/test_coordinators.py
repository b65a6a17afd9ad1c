"""What holds for the cloud's part of every kind."""

import numpy as np
import pytest

from steelyard.config.topology import Topology
from tests.cohorts import COLUMNS, FOLLOW_UP, cohort, federation, started

NAMES = {"label": "ill", "classes": [0, 1], "columns": list(COLUMNS)}
TASKS = {
    "describe": {"kind": "describe", "columns": COLUMNS | {"lab": "number"}},
    "survival": FOLLOW_UP,
    "glm": {"kind": "glm", "label": "ill", "columns": COLUMNS},
    "components": NAMES | {"components": 2},
    "additive": NAMES | {"model": "additive"},
}


@pytest.mark.parametrize("name", TASKS)
def test_one_that_is_restored_after_any_step_goes_on_just_the_same(tmp_path, name):
    content = federation(tmp_path, cohort(3000), TASKS[name], {"epsilon": 8})
    content |= {} if "kind" in TASKS[name] else {"training": {"rounds": 8}}
    kind, first, rounds = started(tmp_path, content)
    while not first.finished:
        second = kind.coordinator(first.topology)
        second.restore({key: value.copy() for key, value in first.state().items()})
        assert np.array_equal(second.inputs, first.inputs)
        rounds.step()
        second.advance(rounds.releases)
    assert second.finished
    assert second.result() == first.result()
    assert rounds.epsilon == pytest.approx(8)


@pytest.mark.parametrize("name", ["describe", "glm"])
def test_every_step_has_the_roster_of_the_first(tmp_path, name):
    content = federation(tmp_path, cohort(6000), TASKS[name], {"epsilon": 8})
    kind, coordinator, rounds = started(tmp_path, content, dropout=0.4)
    rosters = set()
    while not coordinator.finished:
        rounds.step()
        rosters.add(tuple(r.pool.silos[at] for r in rounds.releases for at in r.roster))
    assert coordinator.rounds_done == kind.rounds
    (roster,) = rosters
    assert len(roster) < len(Topology(kind.federation).federation.silos), "nobody was absent"
