"""A double for the cloud and the aggregator, with one silo on its side, against real silos."""

import math
from itertools import combinations

import numpy as np
import pytest

from steelyard.core import ledger as ledgers
from steelyard.core.errors import BudgetError
from steelyard.core.keys import ExchangeKey, Identity
from steelyard.core.silo import MIN_NOISE
from steelyard.wire.v1.round_pb2 import Reason
from tests.faults.rig.liar import COLLUDER, HONEST, NOISE, PARAMETERS, Liar
from tests.harness import silo_of

EVERYONE = [0, 1, 2, 3, 4]
NOT_A_SIZE = [math.nan, math.inf, -math.inf, 0.0, -1.0, 1e300, 1e-300]


@pytest.fixture
def liar():
    return Liar()


def looks_uniform(words):
    """A noisy sum lies near zero, and half of all uniform words lie far from it."""
    signed = words.view(f"<i{words.itemsize}").astype(float)
    far = np.mean(np.abs(signed) >= 2 ** (8 * words.itemsize - 2))
    return abs(far - 0.5) < 7 * 0.5 / math.sqrt(len(words))


def readable(views):
    """The groups of silos whose views add up to anything but uniform words."""
    groups = (group for size in range(len(views)) for group in combinations(views, size + 1))
    return [group for group in groups if not looks_uniform(sum(views[name] for name in group))]


def test_the_truth_shows_only_the_whole_sum_with_all_the_noise_that_was_charged(liar):
    views = {name: liar.extract(name, liar.attempt()) for name in HONEST}
    assert readable(views) == [HONEST]
    total = sum(views.values()).view("<i2")[:PARAMETERS] / liar.attempt().encoding.scale
    assert total.std() == pytest.approx(NOISE, rel=6 / math.sqrt(2 * PARAMETERS))
    assert [liar.spent(name) for name in HONEST] == pytest.approx([(2 / NOISE) ** 2] * 4)


@pytest.mark.parametrize("deceived", [HONEST[:1], HONEST[:2]])
@pytest.mark.parametrize(
    "lie",
    [
        {"noise": NOISE * 1.001},
        {"number": 2},
        {"query": {"model": 1.0}},
        {"query": {"radius": 2.0}},
        {"query": {"round": 2}},
        {"query": {"run": b"another run 1234"}},
        {"query": {"reference": 1.0}},
        {"roster": [0, 1, 2, 4]},
    ],
    ids=str,
)
def test_silos_that_are_told_different_things_give_only_uniform_words(liar, lie, deceived):
    views = {n: liar.extract(n, liar.attempt(**lie if n in deceived else {})) for n in HONEST}
    assert readable(views) == []


@pytest.mark.parametrize("roster", [[0], [0, 4]])
def test_a_silo_that_is_singled_out_adds_all_the_noise_itself(liar, roster):
    attempt = liar.attempt(roster=roster)
    seen = liar.extract("a-1", attempt).view("<i2")[:PARAMETERS] / attempt.encoding.scale
    assert seen.std() == pytest.approx(NOISE, rel=6 / math.sqrt(2 * PARAMETERS))
    assert liar.spent("a-1") == pytest.approx((2 / NOISE) ** 2)


def test_an_open_with_an_upload_missing_gives_only_uniform_words(liar):
    assert readable({name: liar.extract(name, liar.attempt()) for name in HONEST[:-1]}) == []


def test_unopened_uploads_are_uniform_and_so_are_their_differences(liar):
    first, second = (liar.upload("a-1", liar.attempt(roster=[0], number=n)) for n in (1, 2))
    assert all(map(looks_uniform, [first, second, first - second]))
    assert liar.spent("a-1") == 0


@pytest.mark.parametrize(
    "roster", [[], [1, 2], [0, 0], [0, 1, 1], [1, 0], [0, 2, 1], [0, 5], [0, 2**32 - 1]], ids=str
)
def test_a_roster_with_duplicates_or_strangers_or_without_the_silo_is_refused(liar, roster):
    order = liar.order(liar.attempt(roster=EVERYONE[: len(roster)] or [0]))
    order.roster = np.array(roster, "<u4").tobytes()
    assert liar.refusal("a-1", order) == Reason.REASON_ROSTER


def forged_keys(liar):
    federation = liar.topology.federation
    keyring, elsewhere = federation.keyring, federation.changed(name="another").keyring
    return {
        "swapped": {"a-2": liar.keys["a-3"], "a-3": liar.keys["a-2"]},
        "the colluder's": {"a-2": liar.keys[COLLUDER]},
        "signed by a stranger": {"a-2": ExchangeKey(keyring, "a-2", Identity())},
        "signed by the colluder": {"a-2": ExchangeKey(keyring, "a-2", liar.identities[COLLUDER])},
        "from another federation": {"a-2": ExchangeKey(elsewhere, "a-2", liar.identities["a-2"])},
        "from another pool": {"a-2": ExchangeKey(keyring, "b-1", liar.identities["b-1"])},
        "its own earlier one": {"a-1": ExchangeKey(keyring, "a-1", liar.identities["a-1"])},
    }


def test_false_keys_are_refused(liar):
    for forgery, keys in forged_keys(liar).items():
        order = liar.order(liar.attempt(keys=keys))
        assert liar.refusal("a-1", order) == Reason.REASON_ROSTER, forgery


def test_a_peers_key_from_before_its_restart_gives_only_uniform_words(liar):
    stale = {"a-2": liar.keys["a-2"]}
    liar.restart("a-2")
    views = {n: liar.extract(n, liar.attempt(keys=stale if n == "a-1" else {})) for n in HONEST}
    assert readable(views) == []


def test_repeated_orders_get_the_same_answers_for_one_charge(liar):
    attempt = liar.attempt()
    first = liar.extract("a-1", attempt)
    assert np.array_equal(first, liar.extract("a-1", attempt))
    seed = liar.open("a-1", attempt.context)
    liar.restart("a-1")
    assert liar.open("a-1", attempt.context) == seed
    assert liar.spent("a-1") == pytest.approx((2 / NOISE) ** 2)


def test_a_replayed_upload_is_never_built_again_with_fresh_noise(liar):
    first = liar.attempt()
    liar.upload("a-1", first)
    liar.upload("a-1", liar.attempt(number=2))
    assert liar.refusal("a-1", liar.order(first)) == Reason.REASON_REPEAT


def test_a_round_is_opened_once_whatever_its_attempts(liar):
    first, second = liar.attempt(), liar.attempt(number=2)
    for attempt in first, second:
        liar.upload("a-1", attempt)
    liar.open("a-1", first.context)
    assert liar.open("a-1", second.context) == Reason.REASON_REPEAT
    assert liar.open("a-1", b"unknown") == Reason.REASON_CONTEXT
    assert liar.refusal("a-1", liar.order(liar.attempt(number=3))) == Reason.REASON_REPEAT


def test_a_price_that_differs_from_the_context_is_refused(liar):
    order = liar.order(liar.attempt())
    order.noise *= 2
    assert liar.refusal("a-1", order) == Reason.REASON_CONTEXT


@pytest.mark.parametrize("value", NOT_A_SIZE)
def test_noise_radius_and_spread_out_of_range_are_refused(liar, value):
    order = liar.order(liar.attempt())
    order.noise = value
    assert liar.refusal("a-1", order) == Reason.REASON_TERMS
    for term in "radius", "spread":
        assert liar.query("a-1", **{term: value}).refusal.reason == Reason.REASON_TERMS


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 3e38, -1e13])
@pytest.mark.parametrize("vector", ["model", "reference"])
def test_a_vector_that_is_not_finite_and_bounded_never_reaches_the_data(liar, vector, value):
    assert liar.query("a-1", **{vector: value}).refusal.reason == Reason.REASON_MODEL
    assert liar.contributions["a-1"].calls == 0


@pytest.mark.parametrize("parameters", [0, PARAMETERS + 1, 2**60])
@pytest.mark.parametrize("sizes", [["inputs"], ["length"], ["inputs", "length"]], ids=str)
def test_another_model_is_refused_before_any_of_it_is_stored(liar, sizes, parameters):
    assert (
        liar.query("a-1", **dict.fromkeys(sizes, parameters)).refusal.reason == Reason.REASON_MODEL
    )


def test_too_little_noise_is_refused(liar):
    order = liar.order(liar.attempt(noise=3 * MIN_NOISE))
    assert liar.refusal("a-1", order) == Reason.REASON_BUDGET


def endless_runs(liar, noise):
    """How many rounds a silo opens, if every one is said to be of a new run."""
    for count in range(1000):
        query = {"run": count.to_bytes(16)}
        if liar.query("a-1", **query).HasField("refusal"):
            return count
        attempt = liar.attempt(roster=[0], noise=noise, query=query)
        if liar.refusal("a-1", liar.order(attempt)):
            return count
        assert len(liar.open("a-1", attempt.context)) == 32
    raise AssertionError("it never stopped")


def test_rounds_without_end_stop_at_the_budget(liar):
    assert liar.query("a-1", round=11).refusal.reason == Reason.REASON_TERMS
    assert endless_runs(liar, NOISE) == int((liar.ledgers["a-1"].budget * NOISE / 2) ** 2)


def test_rounds_that_cost_next_to_nothing_stop_at_the_ledgers_limit(liar, monkeypatch):
    monkeypatch.setattr(ledgers, "MAX_CHARGES", 30)
    assert endless_runs(liar, 1e7) == 30


def test_uploads_that_are_never_opened_do_not_pile_up(liar):
    attempts = [liar.attempt(roster=[0], number=n) for n in range(3 * ledgers.OPENABLE_UPLOADS)]
    for attempt in attempts:
        liar.upload("a-1", attempt)
    (rows,) = liar.ledgers["a-1"]._connection.execute("SELECT count(*) FROM uploads").fetchone()
    assert rows == ledgers.OPENABLE_UPLOADS
    assert liar.open("a-1", attempts[0].context) == Reason.REASON_CONTEXT


def test_a_file_with_a_bigger_budget_is_refused(liar):
    richer = type(liar.topology)(liar.topology.federation.changed(privacy={"epsilon": 2}))
    with pytest.raises(BudgetError, match="raises epsilon from 1 to 2"):
        silo_of(
            richer, "a-1", liar.identities["a-1"], liar.ledgers["a-1"], liar.contributions["a-1"]
        )
