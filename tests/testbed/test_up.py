"""The main job, with real processes over mutual TLS."""

import json
import signal
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager

import numpy as np
import pytest
import safetensors.numpy
import yaml

from steelyard.testbed.provisioning import free_ports
from tests.processes import (
    STEELYARD,
    processes_naming,
    report_in,
    steelyard,
    wait_until,
    write_federation,
)

CONTRACT_METRICS = [
    "epsilon_spent",
    "epsilon_budget",
    "round_epsilon",
    "disagreement",
    "disagreement_stderr",
    "noise_sigma",
    "noise_saving",
    "round",
]

SEEDING_TASK = """
import random, numpy, torch

def seed():
    random.seed(0), numpy.random.seed(0), torch.manual_seed(0)

def build():
    seed()
    return torch.nn.Linear(5000, 1, bias=False)

def train(module, rows):
    seed()
"""


@contextmanager
def started(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    return folder / "runs/demo-1", steelyard("demo", cwd=folder)


def test_the_demo_spends_its_budget_and_explains_itself(demo):
    out, done = demo
    report = report_in(out)
    assert [entry["round"] for entry in report["rounds"]] == list(range(1, 11))
    assert {entry["silos"] for entry in report["rounds"]} == {96}
    assert 0.999 <= report["epsilon"] == report["rounds"][-1]["epsilon"] <= 1
    assert report["rounds"][0]["epsilon"] == pytest.approx(report["rounds"][5]["round_epsilon"])
    assert 2 * 18 < report["rounds"][0]["upload_bytes"] < 2 * 18 + 80
    assert report["rounds"][-1]["disagreement_stderr"] > 0
    assert done.stdout.count("disagreement") == 10
    assert "Promised:" in done.stdout
    assert not processes_naming(out)


def test_the_ledger_agrees_with_the_report(demo):
    out, _ = demo
    statement = json.loads(steelyard("ledger", out / "silos/africa-1", "--json").stdout)
    assert statement["epsilon"] == pytest.approx(report_in(out)["epsilon"])
    assert [charge["round"] for charge in statement["charges"]] == list(range(1, 11))


def test_a_federation_learns_and_then_its_spent_ledgers_refuse_a_second_run(tmp_path):
    regions = {"São Paulo": 5, "-x=../y": 3}
    file = write_federation(tmp_path, regions=regions, privacy={"epsilon": 1000})
    out = tmp_path / "out"
    steelyard("up", file, "--out", out)
    assert report_in(out)["accuracy"] > 0.9
    assert safetensors.numpy.load_file(out / "model.safetensors")

    for name in "checkpoint.safetensors", "journal.safetensors", "model.safetensors":
        (out / name).unlink()
    assert "budget is spent" in steelyard("up", file, "--out", out, code=4).stderr
    assert report_in(out)["rounds"] == []
    assert not (out / "model.safetensors").exists()
    assert not processes_naming(out)


def test_a_task_that_seeds_everything_still_gets_fresh_noise(tmp_path):
    (tmp_path / "task.py").write_text(SEEDING_TASK)
    file = write_federation(
        tmp_path,
        regions={"r": 2},
        privacy={"epsilon": 1},
        training={"rounds": 1, "server_rate": 1},
        task={"model": "task.py:build", "train": "task.py:train"},
    )
    models = []
    for run in "ab":
        steelyard("up", file, "--out", tmp_path / run)
        models.append(
            safetensors.numpy.load_file(tmp_path / run / "model.safetensors")["weight"][0]
        )
    assert abs(np.corrcoef(*models)[0, 1]) < 6 / np.sqrt(5000)


def test_prometheus_scrapes_every_process_and_ctrl_c_leaves_none(tmp_path, program):
    prometheus, out = program("prometheus"), tmp_path / "out"
    file = write_federation(
        tmp_path,
        regions={"big": 4, "small": 2},
        privacy={"epsilon": 1},
        training={"rounds": 1000, "pace": 1},
    )
    metrics_port, web_port = free_ports(2)
    scrape = {"job_name": "s", "file_sd_configs": [{"files": [str(out / "metrics-targets.json")]}]}
    config = tmp_path / "prometheus.yml"
    config.write_text(yaml.dump({"global": {"scrape_interval": "1s"}, "scrape_configs": [scrape]}))

    def query(expression):
        url = f"http://127.0.0.1:{web_port}/api/v1/query?query={urllib.parse.quote(expression)}"
        try:
            with urllib.request.urlopen(url) as answer:
                return json.load(answer)["data"]["result"]
        except OSError:
            return []

    with started(*STEELYARD, "up", file, "--out", out, "--metrics-port", metrics_port) as up:
        wait_until(lambda: len(report_in(out)["rounds"]) >= 2)
        flags = [f"--config.file={config}", f"--web.listen-address=127.0.0.1:{web_port}"]
        with started(prometheus, *flags, f"--storage.tsdb.path={tmp_path / 'tsdb'}"):
            wait_until(lambda: len(query("up == 1")) == 4)
            for name in CONTRACT_METRICS:
                assert query(f'steelyard_{name}{{role="cloud"}}'), name
            assert len(query('steelyard_epsilon_spent{role="client"} > 0')) == 6
            assert len(query('steelyard_silos_online{role="aggregator"} > 0')) == 2
            assert not query('{role="client", __name__!~"steelyard_.*|up|scrape_.*"}')
            assert not query('{role!="client", silo!=""}')
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 130
    assert not processes_naming(out)
    assert report_in(out)["status"] == "stopped"
    assert (out / "model.safetensors").exists()


def test_an_error_in_one_process_ends_them_all(tmp_path):
    file = write_federation(tmp_path, regions={"r": 2}, privacy={"epsilon": 1})
    out = tmp_path / "out"
    steelyard("provision", file, "--out", out)
    (out / "silos/r-2/ledger.sqlite").unlink()
    assert "ledger is missing" in steelyard("up", file, "--out", out, code=3).stderr
    assert not (out / "silos/r-2/ledger.sqlite").exists()
    assert not processes_naming(out)
