"""The simulator against `steelyard up`, whose processes mask, encode and draw their own noise."""

import numpy as np
import pytest
import safetensors.numpy
from scipy import stats

from steelyard.config import load_federation
from steelyard.simulation.simulator import Simulator
from tests.processes import report_in, steelyard, write_federation

FEATURES, SEEDS = 3000, 24
FALSE_ALARM = 1e-8


def summary(weights):
    """Only the first feature tells the classes apart, and all but five are always zero."""
    idle = weights[:, 5:]
    return {
        "signal": weights[1, 0] - weights[0, 0],
        "noise": np.log(idle.std()),
        "drift": idle.mean() / idle.std(),
        "tails": stats.kurtosis(idle, axis=None),
    }


@pytest.mark.parametrize(
    ("privacy", "training"),
    [
        ({"epsilon": 300, "weights": "precision"}, {}),
        ({"epsilon": 8, "unit": "record", "schedule": "channel", "allocation": "uniform"}, {}),
        # The default rate falls as the noise grows, which would hide a wrong level of noise.
        ({"epsilon": 300}, {"server_rate": 1}),
    ],
    ids=["silo", "record", "fixed rate"],
)
def test_a_real_run_looks_like_one_more_simulated_run(tmp_path, privacy, training):
    rng = np.random.default_rng(0)
    labels = np.arange(1000) % 2
    features = np.zeros((1000, FEATURES), np.float32)
    features[:, :5] = rng.normal(size=(1000, 5))
    features[:, 0] += 2 * labels - 1
    parts = {"train_x": features[:800], "train_y": labels[:800]}
    np.savez(tmp_path / "rows.npz", **parts, test_x=features[800:], test_y=labels[800:])
    file = write_federation(
        tmp_path,
        regions={"large": 7, "small": 3},
        privacy=privacy,
        training={"rounds": 3} | training,
        task={"data": "rows.npz", "scaling": "none"},
    )
    steelyard("up", file, "--out", tmp_path / "out")
    real = summary(safetensors.numpy.load_file(tmp_path / "out/model.safetensors")["weight"])

    simulator, simulated = Simulator(load_federation(file), tmp_path), []
    for seed in range(SEEDS):
        run = simulator.start(seed)
        run.finish()
        simulated.append(summary(run.result().weight.detach().cpu().numpy()))
    assert report_in(tmp_path / "out")["epsilon"] == pytest.approx(run.epsilon, rel=1e-6)

    reach = stats.t.isf(FALSE_ALARM, SEEDS - 1) * (1 + 1 / SEEDS) ** 0.5
    margins = {}
    for name, value in real.items():
        values = [one[name] for one in simulated]
        margins[name] = reach * np.std(values, ddof=1)
        assert value == pytest.approx(np.mean(values), abs=margins[name]), name
    # The test means something only if it would see a moderate error.
    assert margins["noise"] < 0.2
    assert margins["signal"] < 0.5 * np.mean([one["signal"] for one in simulated])


def test_up_warns_of_a_model_too_large_before_the_first_round(tmp_path):
    file = write_federation(
        tmp_path, regions={"a": 2}, privacy={"epsilon": 0.1}, training={"rounds": 1}
    )
    done = steelyard("up", file, "--out", tmp_path / "out")
    assert "too large to learn" in done.stdout + done.stderr
