"""What the cloud and an aggregator really receive.

The noise is unseeded. Each check allows 6 standard errors or p = 1e-9, so that all of them
together raise a false alarm less than once in a million runs.
"""

import dataclasses
import itertools
import random

import networkx
import numpy as np
import pytest
from scipy import stats

from steelyard.core.accounting import mu_for
from steelyard.core.secure_aggregation.encoding import CHECK_WORDS, SpoiledSumError
from steelyard.core.secure_aggregation.graph import neighbours
from steelyard.core.secure_aggregation.masks import apply_masks
from tests.harness import InMemory, federation_of, spend_elsewhere

SIZE = 40_000
PLAIN = {"rounds": 1, "fill": False}


def directions(names, length):
    """A different update for each silo, all of one length."""
    rng = np.random.default_rng(0)
    vectors = {name: rng.normal(size=SIZE) for name in names}
    return {
        name: (length * v / np.linalg.norm(v)).astype(np.float32) for name, v in vectors.items()
    }


def assert_gaussian(noise, sigma):
    scaled, count = noise / sigma, len(noise)
    assert abs(scaled.mean()) < 6 / np.sqrt(count)
    assert abs(np.mean(scaled**2) - 1) < 6 * np.sqrt(2 / count)
    assert abs(np.mean(scaled**4) - 3) < 7 * np.sqrt(96 / count)  # skewed, hence the 7
    assert stats.kstest(scaled, "norm").pvalue > 1e-9


def looks_uniform(words):
    top = np.bincount(words >> (8 * words.itemsize - 8), minlength=256)
    bottom = np.bincount(words & 255, minlength=256)
    return min(stats.chisquare(counts).pvalue for counts in (top, bottom)) > 1e-9


def sent_by(world, name):
    """A silo's upload and its seed, from the frames on its link."""
    reports = world.silo_links[name].reports
    upload = b"".join(report.chunk.data for report in reports)
    (seed,) = (report.seed.seed for report in reports if report.HasField("seed"))
    return np.frombuffer(upload, "<u2").copy(), seed


def planned_sigma(epsilon, members, colluders=1, weight=1.0, rounds=1):
    noise = 2 * weight * np.sqrt(rounds) / mu_for(epsilon, 1e-5)
    return noise * np.sqrt(members / max(1, members - colluders))


@pytest.mark.parametrize("colluders", [0, 1, 3])
def test_a_release_is_the_clipped_weighted_sum_plus_the_planned_noise(tmp_path, colluders):
    weights = {"a": 0.5, "b": 0.5, "c": 1.0, "d": 1.0, "e": 2.0}
    regions = {"r": [{"name": name, "weight": weight} for name, weight in weights.items()]}
    privacy = {"weights": "declared", "disagreement_share": 0, "colluders": colluders}
    federation = federation_of(regions, PLAIN | {"clip": 3}, epsilon=1000, **privacy)
    updates = directions("ace", 30) | {"b": np.eye(1, SIZE, dtype=np.float32)[0] * 1.5}
    updates["d"] = -updates["a"][::-1].copy()
    clipped = {name: u / max(3, np.linalg.norm(u)) for name, u in updates.items()}

    total = InMemory(federation, updates, tmp_path).run().coordinator.releases[0]["r"].total

    sigma = planned_sigma(1000, 5, colluders, weight=2)
    noise = total - sum(weights[name] * clipped[name] for name in weights)
    assert_gaussian(noise, sigma)
    # An update is tiny beside the noise of all coordinates, so look along each one too.
    for name, update in clipped.items():
        along = noise @ update / np.linalg.norm(update)
        assert abs(along) < 6 * sigma, name


def test_weights_and_clipping_are_exact_where_noise_is_small(tmp_path):
    regions = {"r": [{"name": n, "weight": w, "rows": 1000} for n, w in [("a", 1), ("b", 3)]]}
    privacy = {"weights": "declared", "disagreement_share": 0, "unit": "record"}
    federation = federation_of(regions, PLAIN | {"clip": 2}, epsilon=8, **privacy)
    updates = {"a": np.float32([30, 40, 0]), "b": np.float32([0, 0, -1])}
    release = InMemory(federation, updates, tmp_path).run().coordinator.releases[0]["r"]
    assert release.sigma == pytest.approx(planned_sigma(8, 2, weight=1.5 / 1000), rel=1e-3)
    assert release.total == pytest.approx([0.3, 0.4, -0.75], abs=6 * release.sigma)


def test_each_region_gets_its_own_noise_and_pooled_regions_share_one(tmp_path):
    regions = {"big": 12, "small": 2, "tiny": 1}
    federation = federation_of(regions, {"rounds": 4}, pools=[["small", "tiny"]])
    updates = dict.fromkeys(federation.silos, np.zeros(SIZE, np.float32))
    world = InMemory(federation, updates, tmp_path).run()
    for releases in world.coordinator.releases[::3]:
        assert_gaussian(releases["big"].total, planned_sigma(1, 12, rounds=4))
        assert_gaussian(releases["small+tiny"].total, planned_sigma(1, 3, rounds=4))
    assert 0.999 <= world.cloud.history.last["epsilon"] <= 1


@pytest.mark.parametrize("members", [2, 12])
def test_only_the_whole_opened_sum_differs_from_uniform(tmp_path, members):
    federation = federation_of({"r": members}, {"rounds": 1})
    world = InMemory(federation, directions(federation.silos, 1), tmp_path).run()
    uploads, seeds = zip(*(sent_by(world, name) for name in federation.silos), strict=True)
    assert len(uploads[0]) == SIZE + CHECK_WORDS

    def summed(included, opened):
        total = np.sum([uploads[index] for index in included], axis=0, dtype=np.uint16)
        apply_masks(total, subtract=[seeds[index] for index in opened])
        return total

    everyone, all_but_one = range(members), range(1, members)
    assert looks_uniform(summed([0], []))
    assert looks_uniform(summed([0], [0]))
    assert looks_uniform(summed(all_but_one, all_but_one))
    assert looks_uniform(summed(everyone, all_but_one))
    assert not looks_uniform(summed(everyone, everyone))


def test_a_sum_that_did_not_cancel_or_is_too_long_is_discarded(tmp_path):
    federation = federation_of({"r": 3}, {"rounds": 1})
    world = InMemory(federation, directions(federation.silos, 1), tmp_path)
    world.run(until=lambda: world.cloud.pools and world.cloud.pools["r"].attempt)
    encoding = world.cloud.pools["r"].attempt.encoding
    words = np.zeros(SIZE + CHECK_WORDS, encoding.dtype)
    words[-1] = 1
    with pytest.raises(SpoiledSumError, match="did not cancel"):
        encoding.decode(words)
    words[:SIZE], words[-1] = 20_000, 0
    with pytest.raises(SpoiledSumError, match="longer"):
        encoding.decode(words)


@pytest.mark.parametrize("members", [1, 2, 4])
@pytest.mark.parametrize("value", [0, np.nan, np.inf, -np.inf, 1e38, 1e-44])
def test_odd_updates_and_tiny_pools_give_a_correct_round(tmp_path, members, value):
    federation = federation_of({"r": members}, PLAIN, epsilon=1000, disagreement_share=0)
    updates = dict.fromkeys(federation.silos, np.float32([0, 0.9, 0]))
    updates["r-1"] = np.float32([value, 0, 0 if value == 0 else value])
    own = [0.5**0.5, 0, 0.5**0.5] if value == 1e38 else [0, 0, 0]

    release = InMemory(federation, updates, tmp_path).run().coordinator.releases[0]["r"]

    sigma = planned_sigma(1000, members)
    assert len(release.roster) == members
    assert release.sigma == pytest.approx(sigma, rel=1e-3)
    expected = np.add(own, [0, 0.9 * (members - 1), 0])
    assert release.total == pytest.approx(expected, abs=6.5 * sigma)


@pytest.mark.parametrize("members", [1, 2])
def test_a_tiny_pool_carries_the_full_noise_in_each_silo(tmp_path, members):
    federation = federation_of({"r": members}, {"rounds": 1})
    updates = dict.fromkeys(federation.silos, np.zeros(SIZE, np.float32))
    release = InMemory(federation, updates, tmp_path).run().coordinator.releases[0]["r"]
    assert_gaussian(release.total, np.sqrt(members) * 2 / mu_for(1, 1e-5))


@pytest.mark.parametrize(
    ("broken", "sent"),
    [(np.full(3, 9.0), 3**-0.5), (np.full(3, np.nan), 0), (np.ones(4), 0), (SystemExit(), 0)],
)
def test_a_broken_contribution_is_clipped_or_sends_zeros_and_stays_in(tmp_path, broken, sent):
    def whole(inputs):
        if isinstance(broken, BaseException):
            raise broken
        return broken

    federation = federation_of({"r": 1}, {"rounds": 1}, epsilon=1000)
    world = InMemory(federation, {"r-1": np.ones(3, np.float32)}, tmp_path)
    world.contributions["r-1"].whole = whole
    release = world.run().coordinator.releases[0]["r"]
    assert release.total == pytest.approx(np.full(3, sent), abs=6 * release.sigma)


def test_an_absent_silo_leaves_the_others_their_full_guarantee(tmp_path):
    federation = federation_of({"r": 4}, {"rounds": 1})
    updates = dict.fromkeys(federation.silos, np.zeros(SIZE, np.float32))
    world = InMemory(federation, updates, tmp_path, absent=["r-2"]).run()
    release = world.coordinator.releases[0]["r"]
    assert release.roster.tolist() == [0, 2, 3]
    assert_gaussian(release.total, planned_sigma(1, 3))
    assert world.ledgers["r-2"].spent == 0
    assert world.ledgers["r-1"].spent == pytest.approx(mu_for(1, 1e-5) ** 2)


def test_seeding_every_generator_does_not_repeat_the_noise(tmp_path):
    federation = federation_of({"r": 2}, {"rounds": 1})
    updates = dict.fromkeys(federation.silos, np.zeros(SIZE, np.float32))
    totals = []
    for run in "ab":
        random.seed(0)
        np.random.seed(0)
        totals.append(InMemory(federation, updates, tmp_path / run).run().coordinator.releases[0])
    assert_gaussian(totals[0]["r"].total - totals[1]["r"].total, 2**0.5 * planned_sigma(1, 2))


@pytest.mark.parametrize(
    ("members", "colluders"), [*itertools.product([2, 3, 8, 9, 17], [0, 1, 6, 20]), (40, 13)]
)
def test_the_mask_graph_stays_connected_without_any_colluders(members, colluders):
    edges = {(a, b) for a in range(members) for b in neighbours(a, members, colluders)}
    assert edges == {(b, a) for a, b in edges}
    assert networkx.node_connectivity(networkx.Graph(edges)) >= min(colluders + 1, members - 1)


def test_the_report_counts_what_an_exhausted_silo_spent_in_earlier_runs(tmp_path):
    federation = federation_of({"r": 3}, {"rounds": 1})
    world = InMemory(federation, directions(federation.silos, 1), tmp_path, absent=["r-1"])
    ledger = world.ledgers["r-1"]
    ledger.agree_to(dataclasses.replace(ledger.consent, budget=mu_for(9, 1e-5)))
    spend_elsewhere(ledger, mu_for(8, 1e-5))
    world.start_silo("r-1")
    entry = world.run().cloud.history.last
    assert (entry["silos"], entry["epsilon"]) == (2, pytest.approx(8))
