import json
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steelyard.config.loading import validate_federation
from steelyard.config.topology import Topology
from steelyard.core.errors import InputError
from steelyard.studies.plan import make_plan
from steelyard_cli.main import main
from tests.processes import write_federation

SEVERE = [60, 20, 8, 4, 4]
WITHOUT_TORCH = """
import sys
from steelyard_cli.main import main
try:
    main()
finally:
    assert "torch" not in sys.modules
"""


def plan_of(sizes, parameters=None, **privacy):
    regions = {f"r{number}": size for number, size in enumerate(sizes)}
    content = {"regions": regions, "privacy": {"epsilon": 0.99} | privacy}
    return make_plan(validate_federation(content, "test"), Path(), parameters)


@pytest.mark.parametrize(
    ("sizes", "saving"),
    [([24] * 4, 0), ([24, 24, 24, 12, 12], 0.375), (SEVERE, 0.7917), ([30, 10, 5, 3, 1, 1], 0.88)],
)
def test_savings_are_the_published_ones(sizes, saving):
    plan = plan_of(sizes, colluders=0)
    assert plan.saving == pytest.approx(saving, abs=5e-5)
    assert plan.achieved_saving == pytest.approx(plan.saving, abs=1e-9)


def test_noise_matches_the_formulas():
    plan = plan_of(SEVERE, colluders=0, disagreement_share=0)
    assert plan.mu == pytest.approx(0.26561, abs=1e-5)
    assert plan.pools[0].sigma == pytest.approx(3.074, abs=5e-4)
    assert plan.noise_variance == pytest.approx(5 * 4 * 10 / plan.mu**2 / 96**2)
    assert plan_of(SEVERE).achieved_saving == pytest.approx(0.816, abs=5e-4)


def test_noise_includes_what_is_paid_for_disagreement():
    paying, free = plan_of([9], schedule="channel", disagreement_share=0.2), plan_of([9])
    assert paying.noise_variance == pytest.approx(free.noise_variance / 0.8)
    assert paying.pools[0].sigma == pytest.approx(free.pools[0].sigma / 0.8**0.5)
    assert plan_of([9], schedule="channel", disagreement_share=0).disagreement_stderr is None


def test_uniform_noise_leaves_budget_unspent_in_large_pools():
    plan = plan_of(SEVERE, allocation="uniform")
    assert [pool.sigma for pool in plan.pools] == pytest.approx([plan.pools[-1].sigma] * 5)
    assert plan.pools[0].epsilon < 0.25
    assert 0.9899 < plan.pools[-1].epsilon <= 0.99
    assert "`allocation: optimal` would remove 82%" in plan.advice[0]


def test_the_bound_covers_a_run_that_the_strictest_silo_misses(tmp_path, capsys):
    silos = [{"name": "a"}, {"name": "b", "epsilon": 8.0001}, {"name": "c", "epsilon": 8}]
    plan = plan_of([silos])
    assert plan.pools[0].epsilon == pytest.approx(0.99)
    assert (plan.epsilon, plan.epsilon_bound) == pytest.approx((8.0001, 8.0001))
    main(["plan", str(write_federation(tmp_path, regions={"r": silos}, privacy={"epsilon": 1}))])
    assert capsys.readouterr().out.count("epsilon 8.001") == 2


def test_a_heavy_silo_shrinks_its_pool():
    silos = [{"name": "big", "weight": 3}, *({"name": f"s{n}"} for n in range(9))]
    assert plan_of([silos], weights="declared").pools[0].effective_size == pytest.approx(2)


@pytest.mark.parametrize(
    ("sizes", "reason"), [([24] * 4, "pools are equal"), ([1] * 9, "is flat"), ([50], "one pool")]
)
def test_says_when_allocation_gains_nothing(sizes, reason):
    first = plan_of(sizes).advice[0]
    assert "gains nothing" in first
    assert reason in first


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 40), min_size=3, max_size=5),
    st.integers(0, 3),
    st.sampled_from(["equal", "precision"]),
)
def test_the_advised_merge_is_the_best_and_does_what_it_says(sizes, colluders, weights):
    privacy = {"colluders": colluders, "weights": weights}
    plan = plan_of(sizes, **privacy)

    def saving(pools):
        return 1 - plan_of(sizes, pools=pools, **privacy).noise_variance / plan.noise_variance

    for merge in plan.merges:
        assert saving(merge.pools) == pytest.approx(merge.saving)
    best = max(saving([pair]) for pair in combinations([pool.name for pool in plan.pools], 2))
    advised = [merge.saving for merge in plan.merges if merge.pools != "federation"]
    assert advised == pytest.approx([best] if best >= 0.01 else [])


def test_a_merge_keeps_the_pools_that_the_file_already_merges():
    merge = plan_of([60, 20, 3, 3, 30], pools=[["r0", "r1"]]).merges[0]
    assert merge.pools == (("r0", "r1"), ("r2", "r3"))


def test_warns_of_a_model_too_large_and_its_cures_work():
    assert plan_of(SEVERE, 66).warning is None
    warning = plan_of(SEVERE, 50_890).warning
    for cure in (
        "too large",
        "unit: record",
        "pools: federation",
        "about 76 trainable",
        "epsilon 52",
    ):
        assert cure in warning
    assert plan_of(SEVERE, 76).signal_to_noise == pytest.approx(0.6, abs=0.01)
    assert plan_of(SEVERE, 50_890, epsilon=52).signal_to_noise == pytest.approx(0.6, abs=0.01)


def test_contraction_bounds_the_cost_under_the_budget():
    plan = plan_of([50], schedule="channel", channel={"floor": 100, "contraction": 0.9})
    assert plan.epsilon_bound < 0.2


@pytest.mark.parametrize("parameters", [0, -3, 10**400])
def test_refuses_an_impossible_size(parameters):
    with pytest.raises(InputError, match="parameters"):
        plan_of([3], parameters)


def test_command_prints_the_promised_keys_without_torch(tmp_path):
    file = write_federation(tmp_path, regions={"a": 6, "b": 2}, privacy={"epsilon": 1})
    command = [sys.executable, "-c", WITHOUT_TORCH]
    assert "plan" in subprocess.check_output([*command, "--help"], text=True)
    plan = json.loads(subprocess.check_output([*command, "plan", file, "--json"]))
    assert plan.keys() >= {"mu", "saving", "noise_variance"}
    assert [(pool["name"], pool["silos"]) for pool in plan["pools"]] == [("a", 6), ("b", 2)]
    assert plan["parameters"] == 10


def test_command_shows_names_as_text_and_plans_without_the_data(tmp_path, capsys):
    regions = {"[bold]東京": 5} | {f"r{n}": 9 for n in range(30)}
    file = write_federation(
        tmp_path, regions=regions, privacy={"epsilon": 1}, task={"data": "later.npz"}
    )
    assert main(["plan", str(file)]) == 0
    shown = capsys.readouterr().out
    for part in "[bold]東京", "and 11 with no more noise", "later.npz":
        assert part in shown


@pytest.mark.parametrize(
    ("privacy", "training", "key"),
    [
        ({"unit": "record"}, {}, "rows"),
        ({}, {"server_momentum": 0.5}, "server_rate"),
        ({"schedule": "channel", "channel": {"beta": 0.5}}, {"server_rate": 1}, "beta"),
    ],
)
def test_command_names_the_file_and_the_key(tmp_path, capsys, privacy, training, key):
    sections = {"privacy": {"epsilon": 1} | privacy, "training": training, "task": None}
    file = write_federation(tmp_path, regions={"a": 3}, **sections)
    assert main(["plan", str(file), "--json"]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert str(file) in printed.err
    assert key in printed.err


def test_very_many_different_costs_are_rounded_up_a_little(monkeypatch):
    sizes = range(2, 60)
    exact = [pool.epsilon for pool in plan_of(sizes, allocation="uniform").pools]
    monkeypatch.setattr("steelyard.studies.plan._MOST_SOLVED", 40)
    rounded = [pool.epsilon for pool in plan_of(sizes, allocation="uniform").pools]
    assert len(set(rounded)) <= 40 < len(set(exact))
    assert all(low <= high < 1.07 * low for low, high in zip(exact, rounded, strict=True))
    assert max(rounded) == max(exact)


def test_pools_share_their_arrays_only_if_their_silos_are_alike_in_order():
    def pair(region, first, second):
        return [{"name": f"{region}1"} | first, {"name": f"{region}2"} | second]

    regions = {"a": 2, "b": pair("b", {}, {}), "c": pair("c", {"epsilon": 2}, {})}
    regions |= {"d": pair("d", {}, {"epsilon": 2})[::-1], "e": pair("e", {"weight": 3}, {}), "f": 2}
    content = {"regions": regions, "privacy": {"epsilon": 1, "weights": "declared"}}
    topology = Topology(validate_federation(content, "test"))
    assert topology.kind_of == [0, 0, 1, 2, 3, 0]
    assert [pool.silos[0] for pool in topology.pools] == ["a-1", "b1", "c1", "d1", "e1", "f-1"]
    assert [pool.budgets.argmax() for pool in topology.pools[2:4]] == [0, 1]
    assert sum(pool.weights.sum() for pool in topology.pools) == pytest.approx(12)
