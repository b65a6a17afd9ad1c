"""A silo or an aggregator with a good certificate that sends the wrong thing."""

import numpy as np
import pytest

from steelyard.core.secure_aggregation.encoding import CHECK_WORDS
from steelyard.wire.streaming import ProtocolError
from steelyard.wire.v1.round_pb2 import Hello, Member, Refusal, Report, Status
from tests.faults.rig.memory import Federated


def tamper(run, name, change, rounds=(2,)):
    silo = run.silo_links[name].spoke.silo
    upload = silo.upload
    silo.upload = lambda order: change(upload(order)) if silo.round in rounds else upload(order)


def scrambled(words, spared=0):
    noise = np.frombuffer(np.random.default_rng(0).bytes(words.nbytes), words.dtype).copy()
    noise[len(noise) - spared :] = 0
    return words + noise


@pytest.mark.parametrize(
    ("spared", "cause"), [(0, "its masks did not cancel"), (CHECK_WORDS, "it is longer than")]
)
def test_random_bytes_spoil_only_that_pools_round_and_visibly(tmp_path, caplog, spared, cause):
    run = Federated(tmp_path, {"a": 3, "b": 2})
    tamper(run, "a-1", lambda words: scrambled(words, spared))
    assert run.finish().turnout == [5, 2, 5]
    assert cause in run.entries[1]["pools"]["a"]["failure"]
    assert cause in caplog.text
    assert +run.cloud.spoiled_sums == {"a": 1}


@pytest.mark.parametrize(("length", "released"), [(2.5, 3), (10, 0)])
def test_poison_is_limited_only_by_the_norm_of_the_sum(tmp_path, length, released):
    """An honest update has length 1, and three of them have at most 3."""
    run = Federated(tmp_path, {"a": 3}, privacy={"epsilon": 1000}, rounds=1)
    for contribution in run.contributions.values():
        contribution.update = np.zeros(run.parameters)

    def poison(words):
        steps = length * run.cloud.pools["a"].attempt.encoding.scale / np.sqrt(run.parameters)
        return words + np.pad(np.full(run.parameters, steps, words.dtype), (0, CHECK_WORDS))

    tamper(run, "a-1", poison, rounds=[1])
    assert run.finish().turnout == [released]


@pytest.mark.parametrize(
    "reshape", [lambda words: np.tile(words, 2), lambda words: words.view(np.uint8)[:-1]]
)
def test_an_upload_of_the_wrong_shape_ends_the_link_and_costs_nothing(tmp_path, reshape):
    run = Federated(tmp_path, {"a": 3})
    tamper(run, "a-1", reshape)
    with pytest.raises(ProtocolError, match="does not fit"):
        run.finish()
    run.stop_silo("a-1")
    assert run.finish().turnout == [3, 2, 2]


def test_a_short_upload_is_never_opened(tmp_path):
    run = Federated(tmp_path, {"a": 3})
    tamper(run, "a-1", lambda words: words[:-1])
    assert run.finish().turnout == [3, 2, 3]
    assert run.entries[1]["pools"]["a"]["left_out"] == "a-1: too slow to upload"


def test_a_silo_that_claims_to_be_poor_cannot_drown_its_pool_in_noise(tmp_path):
    honest = Federated(tmp_path / "honest", {"a": 9}).finish()
    for share in 0.2, 0.35, 0.5, 0.99:
        run = Federated(tmp_path / str(share), {"a": 9})
        run.ledgers["a-1"].spent = share * run.ledgers["a-1"].budget ** 2
        first = run.run(lambda run=run: run.turnout).entries[0]["pools"]["a"]
        assert first["mu"] >= 0.8 * honest.entries[0]["pools"]["a"]["mu"]


def test_the_cloud_keeps_nothing_long_that_an_aggregator_sends(tmp_path):
    run, long = Federated(tmp_path, {"a": 1}), bytes(100_000)
    for status in [
        Status(digest=long, members=[Member(name="a-1", ready=True)]),
        Status(context=long, members=[Member(name="a-1", uploaded=True)]),
        Status(members=[Member(name="a-1", refusal=Refusal(subject=long))]),
    ]:
        with pytest.raises(ProtocolError, match="too long"):
            run.cloud.receive("a", Report(status=status))
    with pytest.raises(ProtocolError, match="too long"):
        run.aggregators["a"].attach("a-1", Hello(signature=long), None)
