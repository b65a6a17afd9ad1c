import numpy as np
import pytest
from scipy.stats import binom

from steelyard.core.clipping import Terms
from steelyard.studies.release import Release
from steelyard.studies.train.server.merging import merge
from tests.studies.train.rig import Rig, scattered, topology_of

RUNS = 600
REGIONS = {"a": 60, "b": 20, "c": 4}


def assert_calibrated(estimates, truths):
    errors = np.array(
        [(e.value - true) / e.stderr for e, true in zip(estimates, truths, strict=True)]
    )
    assert abs(errors.mean()) < 5 / len(errors) ** 0.5
    for width, share in (1, 0.6827), (2, 0.9545):
        low, high = binom.interval(1 - 1e-6, len(errors), share)
        assert low <= np.sum(np.abs(errors) <= width) <= high


@pytest.mark.parametrize("epsilon", [1, 30])
@pytest.mark.parametrize(
    ("privacy", "training"),
    [({}, {}), ({}, {"fill": False}), ({"schedule": "channel", "weights": "precision"}, {})],
    ids=["free", "paid", "channel"],
)
def test_the_estimate_covers_the_truth_as_often_as_its_error_says(privacy, training, epsilon):
    topology = topology_of(REGIONS, training | {"clip": 0.5}, epsilon=epsilon, **privacy)
    weights = np.concatenate([pool.weights for pool in topology.pools])
    updates = scattered(84, 8, 0.3, 0.4)
    estimates, truths = [], []
    for seed in range(RUNS):
        rig = Rig(topology, 8, seed)
        rig.step(updates)
        terms, sent = rig.coordinator.terms(topology.pools[0]), updates
        reference = terms.reference
        if rig.coordinator.clipping.fill:
            last = rig.coordinator.server.model
            reference = last * min(1, 0.5 / np.linalg.norm(last))
            sent = 0.5 * updates / np.linalg.norm(updates, axis=1, keepdims=True)
        squares = np.sum((sent - (0 if reference is None else reference)) ** 2, axis=1)
        truths.append(np.average(np.minimum(squares, terms.spread**2), weights=weights))
        estimates.append(rig.step(updates).measured)
    assert_calibrated(estimates, truths)


def test_smoothing_narrows_the_error_and_stays_honest():
    topology = topology_of({"a": 96}, {"fill": False})
    # Every update is past the spread, so the true value is 1 in every round.
    updates = scattered(96, 4, 0, 10)
    ends = [Rig(topology, 4, seed).finish(updates)[-1] for seed in range(300)]
    assert ends[0].measured.stderr == pytest.approx(0.56, abs=0.01)
    assert ends[0].smoothed.stderr < 0.35 * ends[0].measured.stderr
    assert_calibrated([end.smoothed for end in ends], [1] * len(ends))


@pytest.mark.parametrize(("apart", "epsilon"), [(0.0, 1), (0.8, 1), (0.8, 100)])
def test_the_distance_between_pools_is_corrected_for_noise(apart, epsilon):
    topology = topology_of(REGIONS, {"fill": False}, epsilon=epsilon)
    updates = np.zeros((84, 200))
    updates[60:80, 0] = apart
    truth = np.var(updates[:, 0]) / 4
    outcomes = [Rig(topology, 200, seed).step(updates) for seed in range(RUNS)]
    assert_calibrated([outcome.between_pools for outcome in outcomes], [truth] * RUNS)


def test_nothing_is_claimed_where_nothing_is_known():
    topology = topology_of({"a": 5}, {"fill": False}, disagreement_share=0)
    rig = Rig(topology, 3)
    for outcome in rig.step(np.ones((5, 3))), rig.coordinator.advance([]):
        assert outcome.disagreement is outcome.disagreement_stderr is outcome.between_pools is None
    assert rig.coordinator.terms(topology.pools[0]).reference is None


def test_the_free_estimate_costs_silos_no_budget_and_no_download():
    topology = topology_of({"a": 5})
    rig = Rig(topology, 3)
    rig.step(np.ones((5, 3)))
    assert rig.coordinator.clipping.payload_size(3) == 3
    assert rig.coordinator.terms(topology.pools[0]).reference is None


def test_merging_in_blocks_equals_the_plain_weighted_mean():
    topology = topology_of(REGIONS, schedule="channel", weights="precision")
    clipping, rng, size = topology.federation.clipping, np.random.default_rng(0), 100_003
    releases = [Release(p, p.everyone[1:], rng.normal(size=size + 1), 2.0) for p in topology.pools]
    terms = [Terms(0.5, rng.standard_normal(size, np.float32)) for _ in releases]
    means = [
        t.reference + 0.5 * r.total[:-1] / r.weight / 0.95**0.5
        for r, t in zip(releases, terms, strict=True)
    ]
    expected = np.average(means, axis=0, weights=[r.weight for r in releases])
    merged = merge(releases, terms, clipping)
    np.testing.assert_allclose(merged.update, expected, atol=1e-5)
    assert merged.norm == pytest.approx(np.linalg.norm(expected), rel=1e-5)
