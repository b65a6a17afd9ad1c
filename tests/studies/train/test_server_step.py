import numpy as np
import pytest
import safetensors.numpy

from steelyard.config.topology import Topology
from steelyard.studies.train.defaults import expected_sigma
from steelyard.studies.train.server.denoising import denoise_head
from steelyard.studies.train.server.radius import CatchUp
from steelyard.studies.train.server.server_step import ServerStep
from tests.harness import federation_of

SILOS = {"a": [{"name": f"s{n}", "rows": 500} for n in range(20)]}
HEAD = {"data": "rows.npz", "components": 9}


def server_of(training=None, task=HEAD, start=0.0, **privacy):
    federation = federation_of(SILOS, training, **privacy).changed(task=task)
    return ServerStep(Topology(federation), np.full(20, start, np.float32)), expected_sigma(
        federation
    )


def test_a_fixed_rate_is_the_formula_and_nothing_more():
    training = {"server_rate": 2, "server_decay": 0.25, "server_momentum": 0.5}
    server, sigma = server_of(training, start=4)
    for _ in range(2):
        server.apply(np.ones(20, np.float32), sigma)
    assert server.result == pytest.approx(0.75 * (0.75 * 4 + 2) + 2 * 1.5)


def test_beta_is_both_decay_and_rate():
    server, sigma = server_of(start=4, schedule="channel", channel={"beta": 0.25})
    server.apply(np.full(20, 8, np.float32), sigma)
    assert server.result == pytest.approx(5)


def test_the_noise_left_in_the_model_does_not_depend_on_the_budget_rounds_or_radius():
    left = []
    for epsilon, rounds, clip in (0.1, 10, 1), (1, 10, 1), (1, 200, 1), (1, 10, 50):
        server, sigma = server_of({"rounds": rounds, "clip": clip}, epsilon=epsilon)
        rates = []
        for _ in range(rounds):
            server.apply(np.ones(20, np.float32), sigma * clip)
            rates.append(server.rate)
        left.append(np.linalg.norm(rates) * sigma * clip)
    assert left == pytest.approx([left[0]] * 4, rel=0.01)


@pytest.mark.parametrize("distance", [0.05, 3, 100])
def test_without_noise_it_finds_an_optimum_at_any_distance(distance):
    server, _ = server_of({"rounds": 30}, epsilon=1000)
    optimum = np.full(20, distance / 20**0.5, np.float32)
    for _ in range(30):
        gap = optimum - server.model
        server.apply(gap / max(np.linalg.norm(gap), 1e-20), 0)
    assert np.linalg.norm(server.result - optimum) < 0.05 * distance


@pytest.mark.parametrize(
    "privacy", [{"epsilon": 1}, {"epsilon": 300}, {"unit": "record"}, {"schedule": "channel"}]
)
def test_a_restart_changes_nothing(privacy):
    updates = np.random.default_rng(0).normal(size=(8, 20)).astype(np.float32)
    updates.flags.writeable = False
    (steady, sigma), (restarted, _) = server_of(**privacy), server_of(**privacy)
    for growth, update in enumerate(updates, 1):
        for server in steady, restarted:
            server.apply(update, sigma * growth)
        saved = safetensors.numpy.save(restarted.state())
        restarted, _ = server_of(**privacy)
        restarted.restore(safetensors.numpy.load(saved))
        np.testing.assert_array_equal(restarted.result, steady.result)


def weights_of_rounds(radii, length=1.0, epsilon=0.1, **privacy):
    """How far each round's update counts in the model, at radius 1. Its noise is 1 there."""
    server, _ = server_of({"server_rate": 1}, epsilon=epsilon, **{"schedule": "channel"} | privacy)
    for radius, axis in zip(radii, np.eye(20, dtype=np.float32), strict=False):
        server.apply(axis * radius * length, radius)
    return server.model[: len(radii)] / length


def test_noisy_rounds_count_alike_when_the_radius_grows():
    assert weights_of_rounds([0.1, 0.1, 0.5, 2]) == pytest.approx([2] * 4, rel=0.01)


def test_a_falling_radius_takes_no_step_back_and_its_return_adds_none():
    assert weights_of_rounds([2, 1, 2]) == pytest.approx([2, 1, 2], rel=0.01)


@pytest.mark.parametrize(
    "case",
    [
        {"length": 1000},
        {"epsilon": 1000},
        {"schedule": "constant"},
        {"channel": {"radius": "fixed"}},
    ],
)
def test_sure_steps_and_those_at_a_fixed_radius_are_not_lengthened(case):
    assert weights_of_rounds([1, 2], **case) == pytest.approx([1, 2], rel=0.01)


def test_catching_up_says_how_much_noise_it_adds():
    catch_up, rng = CatchUp(noise_norm=2, decay=0), np.random.default_rng(0)
    model, variance = np.zeros(100_000), 0
    for noise in 1, 3, 2, 4, 8:
        step, added = catch_up.lengthened(rng.normal(0, noise, len(model)), noise, signal=0.1)
        model, variance = model + step, variance + noise**2 + added
    assert model.var() == pytest.approx(variance, rel=0.02)


def noisy_heads(signal, count=50):
    """Two classes on 32 components, and the direction that tells them apart."""
    clean = np.concatenate([-signal, signal, [0, 0]]) / 2**0.5
    noise = np.random.default_rng(0).normal(size=(count, 66))
    return (clean + noise).astype(np.float32)


def alignment(heads, signal):
    found = np.array([head[32:64] - head[:32] for head in heads])
    return np.mean(found @ signal / np.linalg.norm(found, axis=1)) / np.linalg.norm(signal)


def filtered(heads):
    return [denoise_head(head, 32, 1.0) for head in heads]


def test_the_filter_sharpens_a_faint_falling_spectrum():
    signal = 2.5 / np.arange(1, 33) ** 1.5
    heads = noisy_heads(signal)
    assert alignment(filtered(heads), signal) > alignment(heads, signal) + 0.15


@pytest.mark.parametrize("signal", [np.ones(32), 6 * np.eye(32)[25]], ids=["flat", "late"])
def test_the_filter_does_no_harm_to_other_spectra(signal):
    heads = noisy_heads(signal)
    assert alignment(filtered(heads), signal) > alignment(heads, signal) - 0.02


@pytest.mark.parametrize("size", [0, 1e-20, 1e15])
def test_the_filter_stays_finite(size):
    assert np.isfinite(denoise_head(np.arange(66, dtype=np.float32) * size, 32, 1e-6)).all()
