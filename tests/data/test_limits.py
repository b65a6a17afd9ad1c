"""Input past a limit is refused before it takes the machine's memory."""

import resource
import zipfile
from functools import partial

import numpy as np
import pytest
from PIL import Image

from steelyard.data.encoders import MAX_PIXELS
from steelyard.data.encoders.backbones import open_image
from tests.helpers import write_blobs
from tests.processes import steelyard

CAPPED = partial(resource.setrlimit, resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))


def refusal(folder, task, command="simulate"):
    file = folder / "federation.yaml"
    file.write_text(f"regions: {{a: 2}}\nprivacy: {{epsilon: 1}}\ntask: {task}")
    done = steelyard(command, file, code=2, preexec_fn=CAPPED)
    return done.stdout + done.stderr


@pytest.mark.parametrize("shape", [(10**6, 10**6), (10**12, 0), (10**9, 2)], ids=str)
def test_an_array_that_claims_more_than_it_holds(tmp_path, shape):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive, archive.open("train_x.npy", "w") as x:
        np.lib.format.write_array_header_1_0(
            x, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
    assert "claims the shape" in refusal(tmp_path, "{data: x.npz}", "check")


@pytest.mark.parametrize(("hidden", "width"), [([40_000, 40_000], 6), ([60_000], 2_000)], ids=str)
def test_a_head_that_is_too_large(tmp_path, hidden, width):
    write_blobs(tmp_path / "x.npz", rows=20, width=width)
    assert "Make `hidden` narrower" in refusal(
        tmp_path, f"{{data: x.npz, model: mlp, hidden: {hidden}}}"
    )


def test_a_line_of_500_megabytes(tmp_path):
    with (tmp_path / "x.csv").open("wb") as file:
        file.write(b"a,b,outcome\n1,2,")
        file.truncate(500 * 10**6)
    assert "has a line of over" in refusal(tmp_path, "{data: x.csv, label: outcome}")


def test_an_image_that_is_huge_once_decoded_is_not_decoded(tmp_path, monkeypatch):
    Image.new("1", (13_000, 13_000)).save(tmp_path / "huge.png")
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", lambda _: pytest.fail("it was decoded"))
    assert open_image(tmp_path / "huge.png") is None


def test_a_large_photograph_is_decoded_smaller(tmp_path):
    Image.new("L", (8_000, 6_000), 128).save(tmp_path / "large.jpg")
    image = open_image(tmp_path / "large.jpg")
    assert MAX_PIXELS / 4 < image.width * image.height <= MAX_PIXELS


def test_a_header_of_millions_of_cells(tmp_path):
    (tmp_path / "x.csv").write_text(2 * ("x," * 2_000_000 + "outcome\n"))
    assert "has over 20,000 columns" in refusal(tmp_path, "{data: x.csv, label: outcome}")
