import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from sklearn import metrics

from steelyard.core.errors import InputError
from tests.cohorts import COLUMNS, EXACT, cohort, covers, predicted, results, trained

NAMES = {"columns": list(COLUMNS), "model": "additive"}
ILL = NAMES | {"label": "ill", "classes": [0, 1]}
OF = {"kind": "evaluate", "of": "model.safetensors"}
ELSEWHERE = OF | {"trained_elsewhere": True}


def by_scikit_learn(labels, risks):
    return {
        "auroc": metrics.roc_auc_score(labels, risks),
        "auprc": metrics.average_precision_score(labels, risks),
        "log_loss": metrics.log_loss(labels, risks),
        "accuracy": metrics.accuracy_score(labels, risks > 0.5),
    }


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """A folder with a model, rows that it has not seen, and its risks for them."""
    folder, rows = tmp_path_factory.mktemp("scored"), cohort(8000, seed=1)
    _, model = trained(folder, cohort(4000), ILL, {"epsilon": 8})
    return folder, rows, predicted(folder, model, rows).probabilities[:, 1]


def test_with_negligible_noise_the_scores_are_scikit_learns_overall_and_by_pool(scored):
    folder, rows, risks = scored
    (found,) = results(folder, rows, ELSEWHERE, EXACT)
    north = (rows.id % 10 < 6).to_numpy()
    pools = [(found.pools["north"], north), (found.pools["south"], ~north)]
    for own, chosen in [(found, north | ~north), *pools]:
        for name, exact in by_scikit_learn(rows.ill[chosen], risks[chosen]).items():
            assert own.values[name] == pytest.approx(exact, abs=0.006), name
    alarms, hits, _ = metrics.roc_curve(rows.ill, risks)
    for point in found.roc:
        assert point.value == pytest.approx(np.interp(point.at, alarms, hits), abs=0.02)
    assert np.mean([abs(point.value - point.at) for point in found.calibration]) < 0.05


def test_intervals_hold_the_noise(scored):
    folder, rows, risks = scored
    found = results(folder, rows, ELSEWHERE, {"epsilon": 0.5}, seeds=20)
    for name, exact in by_scikit_learn(rows.ill, risks).items():
        assert np.mean([covers(own.scores[name], exact) for own in found]) >= 0.85, name


def test_a_number_is_scored_by_r_squared_and_error(tmp_path):
    task, rows = NAMES | {"label": "cost", "objective": "regression"}, cohort(5000, seed=1)
    _, model = trained(tmp_path, cohort(4000), task, {"epsilon": 8})
    values = predicted(tmp_path, model, rows).values
    (found,) = results(tmp_path, rows, ELSEWHERE, EXACT)
    assert found.values["r_squared"] == pytest.approx(metrics.r2_score(rows.cost, values), abs=0.01)
    exact = metrics.root_mean_squared_error(rows.cost, values)
    assert found.values["rmse"] == pytest.approx(exact, rel=0.03)


def test_rows_that_may_have_trained_the_model_do_not_score_it(scored, tmp_path):
    folder, rows, _ = scored
    with pytest.raises(InputError, match=r"slots of its own.*trained_elsewhere"):
        results(folder, rows, OF)
    trained(tmp_path, cohort(2000), ILL | {"holdout": 0}, {"epsilon": 8})
    with pytest.raises(InputError, match="trained with no `holdout`"):
        results(tmp_path, rows, OF)


@pytest.mark.parametrize("lie", ["knots", "transform"])
def test_a_model_file_whose_features_would_mix_rows_is_refused(scored, tmp_path, lie):
    with safe_open(scored[0] / "model.safetensors", "numpy") as file:
        recipe = json.loads(file.metadata()["steelyard"])
    steps, rows = recipe["preprocessing"], cohort(100)
    if lie == "knots":
        steps["learned"]["columns"]["curves"][0]["knots"].reverse()
    else:  # as wide as all rows of the largest site together
        steps["transform"] = {"mean": [0] * 360, "gain": [1] * 360, "projection": [[1] * 6] * 360}
    tensors = load_file(scored[0] / "model.safetensors")
    save_file(tensors, tmp_path / "model.safetensors", {"steelyard": json.dumps(recipe)})
    with pytest.raises(InputError, match=r"not a model that Steelyard wrote|360 features a row"):
        results(tmp_path, rows, ELSEWHERE)
