import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.numpy import load, save

from steelyard.config import parse_federation
from steelyard.core import silo
from steelyard.core.accounting import epsilon_for
from steelyard.core.clipping import Clipping, Terms
from steelyard.core.errors import InputError
from steelyard.core.units import WholeSilo
from steelyard.planning import channel_limits as channel
from steelyard.studies.train.server.coordinator import TrainingCoordinator
from tests.harness import InMemory, federation_of
from tests.studies.train.rig import Rig, scattered, topology_of


def channel_rig(regions, training=None, seed=0, **privacy):
    return Rig(topology_of(regions, training, schedule="channel", **privacy), 4, seed)


def radii(rig, updates):
    return [outcome.radius for outcome in rig.finish(updates)]


@pytest.mark.parametrize("seed", range(5))
def test_the_radius_falls_when_silos_agree_and_rises_when_they_are_clipped(seed):
    agreeing = radii(channel_rig({"a": 1000}, seed=seed), scattered(1000, 4, 0.8, 0.01))
    clipped = radii(channel_rig({"a": 1000}, seed=seed), scattered(1000, 4, 0, 20))
    assert agreeing[0] == clipped[0] == 1
    assert agreeing[-1] < 0.1
    assert clipped[-1] > 15


@pytest.mark.parametrize("start", [1e-3, 1, 1e3])
def test_the_radius_settles_just_past_the_silos_distance_from_any_start(start):
    rig = channel_rig({"a": 1000}, {"clip": start, "rounds": 15}, epsilon=10)
    assert all(1 < radius < 2.5 for radius in radii(rig, scattered(1000, 4, 0, 1))[-5:])


@pytest.mark.parametrize("settings", [{"channel": {"radius": "fixed"}}, {"disagreement_share": 0}])
def test_the_radius_can_be_held(settings):
    assert radii(channel_rig({"a": 100}, **settings), scattered(100, 4, 0, 9)) == [1] * 10


def test_the_radius_does_not_fall_to_where_only_the_floor_is_left():
    rig = channel_rig({"a": 10}, channel={"floor": 5})
    assert min(radii(rig, scattered(10, 4, 0, 1))) > 0.2
    assert epsilon_for(rig.worst**0.5, 1e-5) > 0.99


def test_the_reference_carries_an_update_that_is_longer_than_the_radius():
    rig = channel_rig({"a": 500}, epsilon=100, channel={"radius": "fixed"})
    updates = scattered(500, 4, 3, 0.1)
    for _ in range(6):
        before = rig.coordinator.server.model
        rig.step(updates)
    np.testing.assert_allclose(rig.coordinator.server.model - before, updates.mean(0), atol=0.02)


def test_each_pool_can_have_its_own_reference():
    rig = channel_rig({"a": 200, "b": 200}, epsilon=100, channel={"reference": "pool"})
    end = rig.finish(np.vstack([scattered(200, 4, 2, 0.1), scattered(200, 4, -2, 0.1)]))[-1]
    references = [rig.coordinator.terms(pool).reference[0] for pool in rig.topology.pools]
    assert references == pytest.approx([2, -2], abs=0.05)
    assert end.radius < 0.3
    assert end.between_pools.value == pytest.approx(1, abs=0.05)


def test_a_reference_that_is_only_noise_is_dropped():
    rig = channel_rig({"a": 4})
    rig.step(scattered(4, 4, 1, 0))
    assert rig.coordinator.terms(rig.topology.pools[0]).reference is None


def test_the_variance_rule_follows_released_disagreement_and_never_lowers_the_noise():
    rule = {"radius": "fixed", "tx": 1, "rx": 2, "floor": 2, "alpha": 400, "p": 3}
    rig = channel_rig({"a": 2000}, {"clip": 2}, epsilon=100, channel=rule)
    (pool,) = rig.topology.pools
    outcome = rig.step(scattered(2000, 4, 0, 1))
    distance = 4 * outcome.disagreement**0.5
    noise = rig.coordinator.noise(pool, pool.everyone, rig.spent[pool])
    assert (2 * noise) ** 2 == pytest.approx(9 + 400 * (distance + 1e-6) ** 3)

    tight = channel_rig({"a": 2000}, {"clip": 2}, epsilon=0.01, channel=rule)
    tight.finish(scattered(2000, 4, 0, 1))
    assert epsilon_for(tight.worst**0.5, 1e-5) <= 0.01


@pytest.mark.parametrize("allocation", ["optimal", "uniform"])
def test_the_plain_schedule_uses_the_budget_and_never_exceeds_it(allocation):
    rig = channel_rig({"a": 60, "b": 4}, allocation=allocation)
    rig.finish(scattered(64, 4, 1, 1))
    shares = [(rig.spent[pool] / pool.budgets**2).max() for pool in rig.topology.pools]
    assert 0.9999 < max(shares) <= 1
    assert (min(shares) > 0.9999) == (allocation == "optimal")


def test_beta_damps_the_server_step():
    rig = channel_rig({"a": 500}, {"rounds": 40}, epsilon=100, channel={"beta": 0.25})
    updates = scattered(500, 4, 0.5, 0.1)
    rig.step(updates)
    assert rig.coordinator.server.model[0] == pytest.approx(0.125, abs=0.01)
    rig.finish(updates)
    assert rig.coordinator.server.model[0] == pytest.approx(0.5, abs=0.01)


def test_a_contracting_run_of_1000_rounds_stays_under_its_bound_in_real_ledgers(tmp_path):
    settings = {"contraction": 0.9, "floor": 400}
    federation = federation_of({"a": 3}, {"rounds": 1000}, schedule="channel", channel=settings)
    updates = dict(zip(federation.silos, scattered(3, 4, 0, 50), strict=True))
    run = InMemory(federation, updates, tmp_path)
    bound = channel.epsilon_bound(run.topology)
    assert bound == pytest.approx(epsilon_for(2 / 400 / 0.19**0.5, 1e-5))
    run.run()
    assert 90 < run.coordinator.rounds_done < 1000
    assert all(run.coordinator.releases), "silos refused a round"
    for ledger in run.ledgers.values():
        assert 0.3 * bound < epsilon_for(ledger.spent**0.5, 1e-5) <= bound < 0.04


def test_the_bound_is_reached_when_the_radius_stays_at_its_cap():
    settings = {"contraction": 0.9, "floor": 40, "radius": "fixed"}
    rig = channel_rig({"a": 10}, {"rounds": 1000}, channel=settings)
    used = radii(rig, scattered(10, 4, 0, 5))
    assert used == pytest.approx(0.9 ** np.arange(len(used)))
    spent = epsilon_for(rig.worst**0.5, 1e-5)
    assert 0.999 * rig.coordinator.epsilon_bound < spent <= rig.coordinator.epsilon_bound


def test_where_the_budget_is_tighter_than_the_bound_early_rounds_use_it(tmp_path):
    settings = {"contraction": 0.8, "floor": 3, "radius": "fixed"}
    federation = federation_of({"a": 3}, {"rounds": 1000}, schedule="channel", channel=settings)
    updates = dict(zip(federation.silos, scattered(3, 4, 0, 50), strict=True))
    run = InMemory(federation, updates, tmp_path).run()
    assert run.coordinator.finished
    assert all(run.coordinator.releases), "silos refused a round"
    for ledger in run.ledgers.values():
        assert 0.98 < ledger.spent / ledger.budget**2 <= 1


def test_contraction_without_a_floor_spends_the_budget_before_the_radius_runs_out():
    rig = channel_rig({"a": 10}, {"rounds": 1000}, channel={"contraction": 0.5})
    assert len(rig.finish(scattered(10, 4, 0, 5))) == 30
    (pool,) = rig.topology.pools
    assert rig.spent[pool] == pytest.approx(pool.budgets**2)


def test_the_schedule_keeps_to_the_ranges_that_silos_accept():
    assert (channel.MIN_RADIUS, channel.MAX_RADIUS) == (silo.MIN_RADIUS, silo.MAX_RADIUS)
    assert channel.GREATEST_NOISE < silo.MAX_NOISE
    for size in 0, 1e30:
        rig = channel_rig({"a": 500}, {"rounds": 60}, epsilon=1000)
        for _ in range(60):
            rig.step(scattered(500, 4, 0, size))
            terms = rig.coordinator.terms(rig.topology.pools[0])
            assert min(terms.radius, terms.spread) >= silo.MIN_RADIUS
            assert max(terms.radius, terms.spread) <= silo.MAX_RADIUS


@pytest.mark.parametrize(
    "privacy",
    [
        {},
        {"schedule": "channel", "channel": {"alpha": 5, "contraction": 0.9}},
        {"schedule": "channel", "channel": {"reference": "pool"}},
    ],
)
def test_a_restored_run_carries_on_exactly(privacy):
    topology = topology_of({"a": 200, "b": 100}, epsilon=20, **privacy)
    rig, updates = Rig(topology, 4), scattered(300, 4, 1, 0.3)
    for _ in range(4):
        restored = TrainingCoordinator(topology, np.zeros(4, np.float32))
        restored.restore(load(save(rig.coordinator.state())))
        for pool in topology.pools:
            asked = pool, pool.everyone, rig.spent[pool]
            assert restored.noise(*asked) == rig.coordinator.noise(*asked)
        releases = rig.releases(updates)
        assert restored.advance(releases) == rig.coordinator.advance(releases)
        np.testing.assert_array_equal(restored.server.model, rig.coordinator.server.model)


@given(
    updates=arrays(np.float64, (2, 3), elements=st.floats()),
    reference=st.none() | arrays(np.float32, 3, elements=st.floats(-(2.0**39), 2.0**39, width=32)),
    radius=st.floats(1e-9, 1e9),
    spread=st.floats(1e-9, 1e9),
    clipping=st.sampled_from(
        [Clipping(True, False, 0), Clipping(False, False, 0.05), Clipping(False, True, 0.5)]
    ),
)
def test_every_payload_lies_in_one_ball_of_radius_one(updates, reference, radius, spread, clipping):
    payloads = WholeSilo(clipping).clip_each(updates, Terms(radius, reference, spread))
    payloads[:, 3:] -= clipping.disagreement_scale / 2
    assert (np.linalg.norm(payloads, axis=1) < 1).all()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("contraction: 1", "privacy.channel.contraction"),
        ("flor: 1", "Did you mean `floor`"),
        ("alpha: -1", "privacy.channel.alpha"),
        ("beta: .nan", "privacy.channel.beta"),
        ("reference: literal", "privacy.channel.reference"),
    ],
)
def test_a_wrong_setting_is_named(settings, named):
    privacy = f"{{epsilon: 1, schedule: channel, channel: {{{settings}}}}}"
    with pytest.raises(InputError, match=named):
        parse_federation(f"regions: {{a: 2}}\nprivacy: {privacy}")


def test_a_floor_that_silos_would_refuse_is_an_error_before_round_one():
    with pytest.raises(InputError, match=r"privacy\.channel\.floor"):
        channel_rig({"a": 2}, channel={"floor": 1e9})
