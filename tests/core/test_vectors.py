"""Vectors that are handled in pieces come out as they would whole."""

import numpy as np
import pytest

from steelyard.core.clipping import UNIT_NORM, Clipping, Terms
from steelyard.core.payload import BLOCK, Payload
from steelyard.core.secure_aggregation.encoding import Encoding
from steelyard.core.units import WholeSilo
from steelyard.wire.streaming import chunk_frames, region_chunk_bytes
from steelyard.wire.v1.round_pb2 import Chunk, Order, Report

CLIPPINGS = [Clipping(True, False, 0), Clipping(False, False, 0.05), Clipping(False, True, 0.5)]


@pytest.mark.parametrize("clipping", CLIPPINGS)
@pytest.mark.parametrize("size", [1, BLOCK, 2 * BLOCK + 3])
@pytest.mark.parametrize("magnitude", [1e-30, 1, 1e30])
def test_a_payload_is_the_update_clipped_whole_in_float64(clipping, size, magnitude):
    update, reference = np.random.default_rng(0).normal(size=(2, size)).astype(np.float32)
    update *= magnitude
    terms = Terms(0.5, reference, 200)
    gap = update.astype(np.float64) - reference
    body = gap if clipping.centred else update.astype(np.float64)
    length = max(np.linalg.norm(body), 0 if clipping.fill else terms.radius)
    expected = UNIT_NORM * (1 - clipping.share) ** 0.5 * body / length
    if clipping.share:
        measured = min(1, gap @ gap / terms.spread**2)
        expected = np.append(expected, clipping.disagreement_scale * measured)

    unit = WholeSilo(clipping)
    payload = unit.clip(update, terms)
    np.testing.assert_allclose(payload, expected, rtol=1e-10)
    np.testing.assert_array_equal(payload, unit.clip_each(update[None], terms)[0])
    np.testing.assert_allclose(np.concatenate([*payload.blocks(7)]), 7 * expected, rtol=1e-10)
    assert len(payload) == len(expected)
    assert np.linalg.norm(np.asarray(payload)[:size]) ** 2 < 1 - clipping.share
    assert np.linalg.norm(payload) < clipping.longest


@pytest.mark.parametrize("clipping", CLIPPINGS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_one_bad_value_in_the_last_block_zeroes_the_whole_update(clipping, bad):
    update = np.ones(BLOCK + 1, np.float32)
    update[-1] = bad
    unit = WholeSilo(clipping)
    zero = unit.clip(np.zeros_like(update), Terms(1))
    np.testing.assert_array_equal(unit.clip(update, Terms(1)), zero)


def test_every_block_and_the_tail_get_noise_of_their_own():
    encoding = Encoding.choose(1, 1, 1.0)
    payload = Payload(2, np.zeros(2 * BLOCK, np.float32), tail=(0.0,) * BLOCK)
    parts = encoding.decode(encoding.encode(payload, 1)).reshape(3, BLOCK)
    # Seven standard errors, of a variance, which is the wider.
    np.testing.assert_allclose(np.cov(parts), np.eye(3), atol=7 * (2 / BLOCK) ** 0.5)


@pytest.mark.parametrize("envelope", [Order, Report])
@pytest.mark.parametrize("size", [1, 127, 128, 2**14, 2**20])
def test_a_frame_is_what_protobuf_would_write(envelope, size):
    vector = np.random.default_rng(0).integers(256, size=size + 1, dtype=np.uint8)
    chunks = [
        Chunk(subject=b"s", offset=start, data=vector[start : start + size].tobytes())
        for start in (0, size)
    ]
    expected = [envelope(chunk=chunk).SerializeToString() for chunk in chunks]
    assert list(chunk_frames(envelope, b"s", [vector], 0, size)) == expected


@pytest.mark.parametrize("silos", [1, 7, 61, 100_000])
def test_chunks_hold_whole_words(silos):
    assert region_chunk_bytes(silos, 1_000_003) % 4 == 0
