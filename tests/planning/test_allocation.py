import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from steelyard.config.topology import Topology
from steelyard.core.noise import charges, share_sigma
from steelyard.core.payload import Payload
from steelyard.core.secure_aggregation.encoding import MAX_STEPS, MIN_STEPS, Encoding
from steelyard.planning.allocation import allocate, closed_form_saving
from steelyard.planning.pacing import even_allowances
from steelyard.planning.quorum import line_up
from tests.harness import federation_of

SILO = st.fixed_dictionaries(
    {
        "weight": st.floats(1e-3, 1e3),
        "rows": st.integers(1, 100_000),
        "epsilon": st.sampled_from([None, 0.01, 0.5, 8, 100]),
    }
)


@st.composite
def federations(draw):
    groups = draw(st.lists(st.lists(SILO, min_size=1, max_size=12), min_size=1, max_size=4))
    regions = {
        f"r{r}": [silo | {"name": f"r{r}s{s}"} for s, silo in enumerate(group)]
        for r, group in enumerate(groups)
    }
    return federation_of(
        regions,
        {"rounds": draw(st.integers(1, 12))},
        unit=draw(st.sampled_from(["silo", "record"])),
        colluders=draw(st.integers(0, 5)),
        pools=draw(st.sampled_from(["regions", "federation", [list(regions)[:2]]])),
        weights=draw(st.sampled_from(["equal", "declared", "precision"])),
        allocation=draw(st.sampled_from(["optimal", "uniform"])),
    )


def first_noise(topology, pool):
    rounds = topology.federation.rounds
    allowances = even_allowances(pool, np.zeros(len(pool.silos)), rounds)
    return allocate(topology, pool, pool.everyone, allowances)


@given(federations(), st.integers(0, 2**32))
def test_every_silo_stays_within_its_allowance_whoever_drops_out(federation, seed):
    topology, rng = Topology(federation), np.random.default_rng(seed)
    privacy, rounds = federation.privacy, federation.rounds
    for pool in topology.pools:
        # Worked out from the file again, so that a wrong `Pool.sensitivities` shows.
        rows = [federation.silos[n].rows if privacy.unit == "record" else 1 for n in pool.silos]
        spent = np.zeros(len(pool.silos))
        for left in range(rounds, 0, -1):
            ready = pool.everyone[rng.random(len(spent)) < 0.8]
            roster = line_up(federation, pool, ready, spent, left).roster
            if not len(roster):
                continue
            allowances = even_allowances(pool, spent, left)[roster]
            noise = allocate(topology, pool, roster, allowances)
            sigma = share_sigma(noise, len(roster), privacy.colluders)
            honest_noise = sigma * math.sqrt(max(1, len(roster) - privacy.colluders))
            true_cost = (2 * pool.weights / rows)[roster] / honest_noise
            assert np.all(true_cost <= allowances * (1 + 1e-12))
            assert charges(pool, roster, noise) == pytest.approx(true_cost, rel=1e-12)
            spent[roster] += true_cost**2
        assert np.all(spent <= pool.budgets**2)


@given(federations())
def test_optimal_never_has_more_variance_than_uniform(federation):
    optimal, uniform = (
        Topology(federation.changed(privacy={"allocation": name}))
        for name in ("optimal", "uniform")
    )
    for best, level in zip(optimal.pools, uniform.pools, strict=True):
        assert first_noise(optimal, best) <= first_noise(uniform, level)


@pytest.mark.parametrize(
    ("sizes", "saving"),
    [([24] * 4, 0), ([24, 24, 24, 12, 12], 0.375), ([60, 20, 8, 4, 4], 19 / 24)],
)
def test_without_colluders_the_saving_achieved_is_the_closed_form(sizes, saving):
    def variance(allocation):
        regions = {f"r{index}": size for index, size in enumerate(sizes)}
        topology = Topology(federation_of(regions, colluders=0, allocation=allocation))
        assert closed_form_saving(topology) == pytest.approx(saving)
        return sum(first_noise(topology, pool) ** 2 for pool in topology.pools)

    assert 1 - variance("optimal") / variance("uniform") == pytest.approx(saving, abs=1e-6)


def test_a_nearly_spent_silo_sits_out_until_it_can_keep_pace():
    (pool,) = Topology(federation := federation_of({"r": 4})).pools
    spent = np.array([0.8, 0, 0, 0]) * pool.budgets**2
    assert line_up(federation, pool, pool.everyone, spent, 10).roster.tolist() == [1, 2, 3]
    spent[1:] = 0.8 * pool.budgets[1:] ** 2
    assert line_up(federation, pool, pool.everyone, spent, 2).roster.tolist() == [0, 1, 2, 3]


@settings(max_examples=500)
@given(st.integers(1, 1_000_000), st.floats(-6, 6), st.floats(-12, 9))
def test_the_encoding_has_room_and_resolution(members, log_weight, log_sigma):
    weight, sigma = members * 10**log_weight, 10**log_sigma
    encoding = Encoding.choose(members, weight, sigma)
    assert encoding.sigma >= sigma
    assert MIN_STEPS <= encoding.sigma * encoding.scale <= MAX_STEPS * (1 + 1e-12)
    reach = (weight + 12 * encoding.sigma * math.sqrt(members)) * encoding.scale + members / 2
    assert reach < 2 ** (8 * encoding.word_bytes - 1)


@given(federations(), st.sampled_from([-1.0, 1.0]))
def test_no_sum_wraps_when_everyone_pushes_the_same_way(federation, direction):
    topology = Topology(federation)
    for pool in topology.pools:
        members, weight = len(pool.silos), pool.weights.sum()
        sigma = share_sigma(first_noise(topology, pool), members, topology.colluders)
        encoding = Encoding.choose(members, weight, sigma)
        shares = [encoding.encode(Payload(2, np.array([direction])), w) for w in pool.weights]
        (total,) = encoding.decode(np.sum(shares, axis=0, dtype=encoding.dtype))
        assert abs(total - direction * weight) <= 7 * encoding.sum_sigma + 1e-6 * weight


def test_the_widest_encoding_never_lowers_sigma():
    # Just past what 32 bits hold, where the fallback's grid is one notch finer.
    scale = 129 * 2.0**17
    weight, sigma = (2**31 - 1 - 50 - 8 * 120 - 1) / scale, 8.06 / scale
    encoding = Encoding.choose(100, weight, sigma)
    assert (encoding.scale, encoding.sigma) == (scale, sigma)
