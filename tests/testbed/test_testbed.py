"""`up` and `provision` when the files change, and when no silo can train."""

import shutil
from pathlib import Path

import pytest

from steelyard.core.errors import InputError, StorageError
from steelyard.data.sources import hash_sources
from steelyard.testbed.layout import HASHES
from steelyard.testbed.provisioning import free_ports, provision
from tests.helpers import federation, patients, write_table
from tests.processes import processes_naming, report_in, steelyard, write_federation

TASK = """
import multiprocessing, pathlib, torch
from layers import Linear

def build(inputs, outputs):
    return Linear(inputs, outputs)

def train(module, rows, locks=[]):
    locks.append(multiprocessing.RLock())
    pathlib.Path("semaphore").write_text(locks[-1]._semlock.name)
    module.bias.data += 1
"""
SETTINGS = {"data": "all.csv", "test": "public.csv", "label": "outcome", "model": "task.py:build"}
REGIONS = {"main": [{"name": "lima", "data": "lima.csv"}, "quito"]}
TESTBED = federation(REGIONS, **SETTINGS)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    for seed, name in enumerate(["all.csv", "public.csv", "lima.csv"]):
        write_table(folder / name, patients(60, seed))
    (folder / "task.py").write_text(TASK)
    (folder / "layers.py").write_text("from torch.nn import Linear\n")
    return folder


@pytest.mark.parametrize("name", ["all.csv", "public.csv", "lima.csv", "task.py", "layers.py"])
def test_changed_data_or_code_is_refused_until_it_is_undone(folder, name):
    out, before = folder / "out", (folder / name).read_text()
    provision(TESTBED, folder, out)
    (folder / name).write_text(before.replace("yes", "no", 1).replace("Linear", "Bilinear"))
    with pytest.raises(InputError, match=f"made before `{name}` changed.*another --out"):
        provision(TESTBED, folder, out)
    (folder / name).write_text(before)
    provision(TESTBED, folder, out)


def test_a_run_goes_on_when_its_sources_have_moved_or_gone_or_were_never_hashed(folder, tmp_path):
    out = tmp_path / "out"
    provision(TESTBED, folder, out)
    provision(TESTBED, shutil.copytree(folder, tmp_path / "copy"), out)
    provision(TESTBED, tmp_path / "gone", out)
    (out / HASHES).write_text("{")
    with pytest.raises(StorageError, match="is damaged"):
        provision(TESTBED, folder, out)
    (out / HASHES).unlink()
    provision(TESTBED, folder, out)


def test_an_image_in_another_class_is_a_change_and_a_stray_file_is_none(tmp_path):
    def hashes():
        return hash_sources(federation(data=".", encoder="any"), tmp_path, tmp_path / "out")

    for name in "cat", "dog", "out":
        (tmp_path / name).mkdir()
    (tmp_path / "cat/1.png").write_text("pixels")
    before = hashes()
    for stray in "cat/Thumbs.db", "cat/._1.png", "out/chart.png":
        (tmp_path / stray).touch()
    assert hashes() == before
    (tmp_path / "cat/1.png").rename(tmp_path / "dog/1.png")
    assert hashes() != before


def test_up_leaves_no_semaphore_and_reports_no_old_result_for_new_rows(folder):
    task = SETTINGS | {"train": "task.py:train"}
    file = write_federation(folder, regions=REGIONS, privacy={"epsilon": 1000}, task=task)
    assert "semaphore" not in steelyard("up", file, "--out", "out", cwd=folder).stderr
    assert not Path(f"/dev/shm/sem.{(folder / 'semaphore').read_text()[1:]}").exists()
    write_table(folder / "lima.csv", patients(61))
    assert "`lima.csv` changed" in steelyard("up", file, "--out", "out", cwd=folder, code=2).stderr


def test_up_ends_when_every_silo_refuses_the_model(folder):
    layer = "torch.nn.Linear(inputs, outputs, bias='cloud' in sys.argv)"
    (folder / "layers.py").write_text(
        f"import sys, torch\nLinear = lambda inputs, outputs: {layer}"
    )
    regions = REGIONS | {"other": 2}
    file = write_federation(folder, regions=regions, privacy={"epsilon": 1}, task=SETTINGS)
    done = steelyard("up", file, "--out", folder / "out", code=2, timeout=200)
    assert "silos refuse" in done.stderr and "steelyard check" in done.stderr
    assert (report_in(folder / "out")["epsilon"], processes_naming(folder)) == (0, [])


def test_ports_that_were_picked_go_to_nobody_else():
    ports = free_ports(500)
    assert len(set(ports)) == 500
    assert not set(ports) & set(free_ports(500))
