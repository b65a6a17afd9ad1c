import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from scipy.special import expit

import steelyard
from steelyard.config.sources import resolve
from steelyard.config.topology import Topology
from steelyard.core.clipping import Terms
from steelyard.core.errors import InputError
from steelyard.data.records import Examples
from steelyard.simulation.any_study import AnySilos
from steelyard.simulation.holdings import Holdings
from steelyard.simulation.rounds import Rounds
from steelyard.studies.glm.findings import Regression
from steelyard.studies.kinds import open_study
from steelyard.studies.train.recipe import read_recipe
from steelyard_cli.main import main

COLUMNS = {
    "arm": {"categories": ["placebo", "low", "high"]},
    "age": {"range": [20, 100]},
    "idle": {"range": [-5, 5]},
}
OUTCOMES = {
    "linear": {"label": "level", "label_range": [-10, 20]},
    "logistic": {"label": "ill", "classes": ["well", "ill"]},
    "poisson": {"label": "visits", "label_range": [0, 40]},
    "hazards": {"time": "days", "event": "died", "horizon": 1000},
}
EFFECTS = {"arm=low": -0.3, "arm=high": -0.5, "age": 0.04, "idle": 0}
EXACT = {"epsilon": 1000, "adjacency": "add_remove"}


def patients(count, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"id": np.arange(count), "age": rng.normal(60, 10, count).clip(20, 100)})
    rows["arm"] = rng.choice(COLUMNS["arm"]["categories"], count)
    rows["idle"] = (rng.normal(size=count) + (rows.age - 60) / 20).clip(-5, 5)
    linear = terms_of(rows)[list(EFFECTS)] @ pd.Series(EFFECTS) - 2.4
    times = 900 * (rng.exponential(size=count) / np.exp(linear)) ** 0.7
    ends = rng.uniform(0, 1500, count)
    return rows.assign(
        level=5 + linear + rng.normal(size=count),
        ill=np.where(rng.random(count) < expit(linear), "ill", "well"),
        visits=rng.poisson(np.exp(linear)),
        days=np.minimum(times, ends),
        died=1 * (times <= ends),
    )


def terms_of(rows):
    terms = {"intercept": 1.0, "age": rows.age, "idle": rows.idle}
    for arm in "low", "high":
        flags = 1.0 * (rows.arm == arm)
        terms |= {f"arm={arm}": flags, f"arm={arm}:age": flags * rows.age}
    return pd.DataFrame(terms)


def federation(folder, rows, family, privacy=(), **task):
    privacy, silos = {"epsilon": 1, "unit": "record"} | dict(privacy), []
    for name, own in rows.groupby(rows.id % 3):
        own.to_csv(folder / f"{name}.csv", index=False)
        count = {"people": own.id.nunique()} if "person" in privacy else {"rows": len(own) + 5}
        silos.append({"name": f"s{name}", "data": f"{name}.csv"} | count)
    task = {"kind": "glm", "family": family, "columns": COLUMNS} | OUTCOMES[family] | task
    task = {key: value for key, value in task.items() if value is not None}
    return {"regions": {"r": silos}, "privacy": privacy, "task": task}


def fit(folder, *given, **task):
    return steelyard.simulate(federation(folder, *given, **task), 1, folder=folder).results[0]


def finished(folder, content):
    kind = open_study(*resolve(content, folder))
    coordinator = kind.coordinator(Topology(kind.federation))
    Rounds(coordinator, AnySilos(kind, Holdings(kind.dataset).rows(0)), 0).finish()
    return coordinator


def pooled(rows, family, names, **options):
    terms = terms_of(rows)[names]
    if family == "hazards":
        table = terms.assign(days=rows.days.clip(upper=1000), died=rows.died * (rows.days <= 1000))
        cox = CoxPHFitter().fit(table, "days", "died")
        return cox.params_, cox.standard_errors_
    label, kind = {
        "linear": (rows.level, sm.families.Gaussian),
        "logistic": (1 * (rows.ill == "ill"), sm.families.Binomial),
        "poisson": (rows.visits, sm.families.Poisson),
    }[family]
    found = sm.GLM(label, terms, kind()).fit(**options)
    return found.params, found.bse


def assert_matches(result, values, stderrs):
    for name, own in result.coefficients.items():
        assert own.value == pytest.approx(values[name], abs=stderrs[name] / 4), name
        assert own.stderr == pytest.approx(stderrs[name], rel=0.2), name
        assert own.flag is None
        assert own.privacy_share < 0.05


@pytest.mark.parametrize("family", OUTCOMES)
def test_with_negligible_noise_it_is_the_pooled_fit(tmp_path, family):
    rows = patients(4000)
    result = fit(tmp_path, rows, family, EXACT, interactions=["arm:age"])
    names = [*["intercept"] * (family != "hazards"), *EFFECTS, "arm=low:age", "arm=high:age"]
    assert list(result.coefficients) == names
    assert_matches(result, *pooled(rows, family, names))
    assert Regression.model_validate_json(result.model_dump_json()) == result
    if family == "hazards":
        risks = terms_of(rows)[names] @ [own.value for own in result.coefficients.values()]
        exact = concordance_index(
            rows.days.clip(upper=1000), -risks, rows.died * (rows.days < 1000)
        )
        assert result.scores["concordance"].value == pytest.approx(exact, abs=0.005)


@pytest.mark.parametrize("family", ["linear", "poisson"])
def test_ranges_may_be_left_out_and_incomplete_rows_are(tmp_path, family):
    rows = patients(4000)
    rows.loc[::7, "age"] = np.nan
    columns = COLUMNS | {"age": "number", "idle": "number"}
    result = fit(tmp_path, rows, family, EXACT, columns=columns, label_range=None)
    assert result.rows.value == pytest.approx(len(rows.dropna()), abs=2)
    assert_matches(result, *pooled(rows.dropna(), family, list(result.coefficients)))


def test_errors_allow_for_a_persons_rows_being_alike(tmp_path):
    people = patients(1500)
    rows = people.loc[people.index.repeat(4)].reset_index(drop=True)
    rows["level"] += np.random.default_rng(1).normal(0, 0.3, len(rows))
    result = fit(tmp_path, rows, "linear", EXACT | {"unit": "person", "person": "id"})
    names, clusters = list(result.coefficients), {"groups": rows.id}
    assert_matches(result, *pooled(rows, "linear", names, cov_type="cluster", cov_kwds=clusters))
    assert result.coefficients["age"].stderr > 1.6 * pooled(rows, "linear", names)[1]["age"]


@pytest.mark.parametrize("family", OUTCOMES)
def test_intervals_hold_the_noise(tmp_path, family):
    """On fixed rows, estimates scatter by as much as the intervals put down to privacy."""
    rows = patients(4000)
    results = steelyard.simulate(federation(tmp_path, rows, family), 25, folder=tmp_path).results
    ratios, (exact, _) = [], pooled(rows, family, list(results[0].coefficients))
    for name in EFFECTS:
        found = [result.coefficients[name] for result in results]
        assert np.mean([own.low < exact[name] < own.high for own in found]) >= 0.9
        assert all((own.p_value < 0.05) == (own.low * own.high > 0) for own in found)
        noise = np.median([own.stderr**2 * (1 - (1 - own.privacy_share) ** 2) for own in found])
        ratios.append(np.var([own.value for own in found], ddof=1) / noise)
    assert 0.5 < np.mean(ratios) < 1.5
    assert all(result.coefficients["age"].p_value < 0.01 for result in results)


@pytest.mark.parametrize("privacy", [EXACT, {"epsilon": 2}])
def test_terms_that_the_data_cannot_carry_are_flagged(tmp_path, privacy):
    rows = patients(6000).assign(months=lambda own: 12 * own.age, blood="A")
    rows.loc[:2, "blood"] = "B"
    columns = COLUMNS | {"months": {"range": [240, 1200]}, "blood": {"categories": ["A", "B"]}}
    result = fit(tmp_path, rows, "logistic", privacy, columns=columns)
    flags = {name: own.flag for name, own in result.coefficients.items() if own.flag}
    assert flags.keys() == {"age", "months", "blood=B"}
    assert flags["blood=B"] == "rare"
    assert privacy != EXACT or (flags["age"], result.coefficients["age"].value) == (
        "collinear",
        None,
    )
    assert result.coefficients["arm=high"].high < 0
    assert "`blood=B` has too few rows" in str(result)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ({"where": {"age": {"range": [200, 300]}}}, "The cohort is empty"),
        ({"columns": {"age": {"range": [0, 50]}}}, "Most of `age` lies outside"),
    ],
)
def test_a_mistaken_study_stops_cheaply(tmp_path, task, words):
    content = federation(tmp_path, patients(9000), "logistic", **task)
    found = steelyard.simulate(content, 1, folder=tmp_path)
    assert found.epsilon < 0.25
    assert words in str(found.results[0])
    assert not any(found.results[0].coefficients.values())
    assert finished(tmp_path, content).save(tmp_path) == []


@pytest.mark.parametrize("family", OUTCOMES)
@pytest.mark.parametrize("privacy", [EXACT, {}])
def test_an_outcome_that_never_varies_shows_no_effect(tmp_path, family, privacy):
    rows = patients(1500).assign(level=1, ill="well", visits=0, died=0)
    result = fit(tmp_path, rows, family, privacy)
    assert not any(own and own.p_value < 0.001 for own in map(result.coefficients.get, EFFECTS))


@pytest.mark.parametrize(
    ("family", "task", "words"),
    [
        ("hazards", {"horizon": None}, "needs `horizon`"),
        ("linear", {"classes": [0, 1]}, "`classes` has no effect"),
        ("logistic", {"classes": [0, 1, 2]}, "a logistic model has two"),
        ("logistic", {"classes": None}, "list it in `task.classes`"),
        ("poisson", {"label": "idle"}, "this is the outcome"),
        ("poisson", {"label": "idle", "columns": {"age": "number"}}, "a negative count"),
        ("linear", {"columns": ["age"]}, "Make it `number`"),
        ("linear", {"interactions": ["age:sex"]}, "list both in `columns`"),
        ("linear", {"interactions": ["age:arm", "arm:age"]}, "listed twice"),
        ("linear", {"columns": {"intercept": "number"}}, "two terms would be called"),
        ("linear", {"columns": {"id": {"categories": list(range(200))}}}, "may have 100"),
        ("linear", {"columns": {"id": {"categories": list(range(90))}}}, "90 terms take at least"),
    ],
)
def test_bad_input_names_its_cure(tmp_path, family, task, words):
    with pytest.raises(InputError, match=words):
        fit(tmp_path, patients(1500), family, **task)


@pytest.mark.parametrize("family", OUTCOMES)
def test_no_query_or_seat_makes_a_silo_raise_or_reach_another_slot(tmp_path, family):
    person = {"unit": "person", "person": "id", "rows_per_person": 2}
    content = federation(tmp_path, patients(60), family, person, interactions=["arm:age"])
    kind, rng = open_study(*resolve(content, tmp_path)), np.random.default_rng(0)
    odd = [0, 1, -1, np.nan, np.inf, -np.inf, 1e30]
    values = rng.random((40, 3 + len(kind.task.outcome_columns)))
    changed = np.vstack([rng.choice(odd, values[:2].shape), values[2:]])
    unit, seats = kind.federation.unit, np.zeros(40, np.int64)
    for number, step in enumerate(kind.steps, 1):
        for inputs in np.float32([rng.random(step.inputs), rng.choice(odd, step.inputs)]):
            one, other = (
                unit.bound(
                    kind.contribution("", Examples(own, seats)).at(number), inputs, Terms(0.01), 20
                )
                for own in (values, changed)
            )
            assert np.linalg.norm(one.body - other.body) <= one.sensitivity


@pytest.mark.parametrize("family", OUTCOMES)
def test_a_saved_model_predicts_from_its_coefficients(tmp_path, family):
    rows = patients(3000)
    content = federation(tmp_path, rows, family, {"epsilon": 8}, interactions=["arm:age"])
    kind = open_study(*resolve(content, tmp_path))
    first, second = finished(tmp_path, content), kind.coordinator(Topology(kind.federation))
    second.restore(first.state())
    assert second.result() == first.result()
    second.save(tmp_path)

    new = pd.concat([rows[list(COLUMNS)], pd.DataFrame({"arm": ["unheard of"]})])
    new.to_csv(tmp_path / "new.csv", index=False)
    found = steelyard.load_model(tmp_path / "model.safetensors").predict(tmp_path / "new.csv")
    values = pd.Series({name: own.value for name, own in first.result().coefficients.items()})
    linear = terms_of(rows)[values.index] @ values
    if family == "logistic":
        assert found.classes == ("well", "ill")
        predicted = np.log(found.probabilities[:, 1] / found.probabilities[:, 0])
    else:
        predicted = found.values if family == "linear" else np.log(found.values)
    if family == "hazards":
        assert predicted[-1] == pytest.approx(0, abs=0.02)
        linear += predicted[0] - linear[0]
    assert predicted[:-1] == pytest.approx(linear.to_numpy(), abs=1e-4)
    assert predicted[-1] == pytest.approx(linear.mean(), abs=0.05)
    with pytest.raises(InputError, match="only `predict` takes"):
        read_recipe(tmp_path / "model.safetensors")


def test_a_real_run_reports_and_predicts(tmp_path, capsys):
    rows = patients(3000)
    content = federation(tmp_path, rows, "hazards", {"epsilon": 8})
    run = steelyard.run(content, tmp_path / "run", folder=tmp_path)
    assert run.epsilon == pytest.approx(8, rel=1e-3)
    age = run.report["result"]["coefficients"]["age"]
    assert age["value"] == pytest.approx(EFFECTS["age"], abs=0.02)
    assert age["ratio"]["high"] == pytest.approx(np.exp(age["high"]))
    assert run.report["result"]["scores"]["concordance"]["low"] > 0.5
    assert "Effects on died" in (tmp_path / "run" / "report.html").read_text()

    capsys.readouterr()
    main(["predict", str(tmp_path / "run"), str(tmp_path / "0.csv"), "--keep", "age", "--json"])
    printed = json.loads(capsys.readouterr().out)
    ages = np.array(printed["columns"]["age"], float)
    assert np.corrcoef(ages, np.log(printed["predictions"]))[0, 1] > 0.7
