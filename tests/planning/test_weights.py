"""Who has how much say, and what `plan` and `check` tell of settings that do harm or nothing."""

import numpy as np
import pytest

from steelyard.config import Federation, parse_federation
from steelyard.config.topology import Topology
from steelyard.studies.plan import make_plan
from tests.helpers import command, patients, write_table

GUSTO = [9877, 4096, 2000, 1144, 388, 180]


def unequal(training=None, first=None, **privacy):
    silos = [{"name": f"s{n}", "rows": rows} for n, rows in enumerate(GUSTO)]
    silos[0] |= first or {}
    privacy = {"epsilon": 1, "unit": "record"} | privacy
    return Federation(regions={"a": silos}, privacy=privacy, training=training or {})


@pytest.mark.parametrize("privacy", [{}, {"weights": "precision"}])
def test_under_record_every_row_counts_alike_and_all_silos_pay_the_same(privacy):
    (pool,) = Topology(unequal(**privacy)).pools
    np.testing.assert_allclose(pool.weights / pool.weights[0], np.divide(GUSTO, GUSTO[0]))
    np.testing.assert_allclose(pool.sensitivities, pool.sensitivities[0])


def test_the_defaults_follow_the_unit_and_the_studys_hash_follows_them():
    by_record, by_silo = unequal(), unequal(unit="silo")
    assert (by_record.weights, by_record.rounds) == ("rows", 40)
    assert (by_silo.weights, by_silo.rounds) == ("equal", 10)
    assert by_record.changed(privacy={"unit": "silo"}).fingerprint == by_silo.fingerprint
    assert unequal({"rounds": 40}, weights="rows").study_hash == by_record.study_hash
    for other in unequal(weights="equal"), unequal({"rounds": 10}):
        assert other.study_hash != by_record.study_hash
        assert other.fingerprint == by_record.fingerprint


def test_plan_names_the_weights_that_cut_the_noise(tmp_path):
    advice = make_plan(unequal(weights="equal"), tmp_path).advice
    assert "`weights: rows` would cut the noise variance 268.1 times" in advice[0]
    assert "least noise" not in " ".join(advice)
    assert "weights" not in " ".join(make_plan(unequal(), tmp_path).advice)


def test_plan_names_a_budget_that_sets_everyones_noise(tmp_path):
    advice = make_plan(unequal(first={"epsilon": 0.1}), tmp_path).advice
    assert "The budget of `s0` sets the noise" in " ".join(advice)


def test_a_weight_that_is_given_is_used():
    text = "regions: {a: [{name: x, weight: 3}, y]}\nprivacy: {epsilon: 1}"
    assert Topology(parse_federation(text)).pools[0].weights.tolist() == [1.5, 0.5]


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        ("privacy: {epsilon: 1, weights: equal}", "the `weight` of `x` has no effect"),
        ("privacy: {epsilon: 1, unit: record}\ntraining: {local_steps: 3}", "`local_steps` has no"),
        ("privacy: {epsilon: 1}\ntask: {skew: 0.5}", "`skew` has no effect"),
    ],
)
def test_a_setting_with_no_effect_is_pointed_out(tmp_path, capsys, caplog, settings, told):
    file = tmp_path / "federation.yaml"
    file.write_text(f"regions: {{a: [{{name: x, weight: 3, rows: 9}}]}}\n{settings}")
    command(capsys, "plan", file)
    assert told in caplog.text


def ranged(folder, task):
    write_table(folder / "site.csv", patients(60))
    file = folder / "federation.yaml"
    file.write_text(
        f"regions: {{a: [{{name: x, data: site.csv}}]}}\nprivacy: {{epsilon: 1}}\ntask: {task}"
    )
    return file


@pytest.mark.parametrize(
    "task",
    [
        "{label: outcome, classes: [no, yes], columns: {age: {range: [0, 1]}}}",
        "{label: outcome, classes: [no, yes], columns: {age: {range: [95, 300]}}}",
        "{label: age, objective: regression, label_range: [0, 1], columns: {weight: {range: [0, 200]}}}",  # noqa: E501
    ],
)
def test_values_that_all_lie_outside_their_range_are_refused(tmp_path, capsys, task):
    printed = command(capsys, "check", ranged(tmp_path, task), code=2)
    assert "60 of 60 values lie outside its declared range" in printed.out


def test_some_outside_are_only_pointed_out(tmp_path, capsys, caplog):
    task = "{label: outcome, classes: [no, yes], columns: {age: {range: [20, 60]}}}"
    command(capsys, "check", ranged(tmp_path, task))
    assert "values lie outside its declared range, [20, 60]" in caplog.text


def test_a_site_that_counts_in_other_units_than_the_public_rows_is_refused(tmp_path, capsys):
    file = ranged(tmp_path, "{label: outcome, test: public.csv}")
    write_table(tmp_path / "public.csv", [[int(age) / 100, *rest] for age, *rest in patients(80)])
    assert "deviations of the public rows" in command(capsys, "check", file, code=2).out
