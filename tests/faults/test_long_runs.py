"""A round costs the same late in a run as early in it."""

import json

import psutil

from tests.faults.rig.memory import Federated
from tests.faults.stops import rounds_saved
from tests.processes import report_in


def test_the_cloud_writes_no_more_for_a_late_round_than_for_an_early_one(new_cluster):
    cluster, marks = new_cluster({"a": 1}, rounds=1300), []
    cluster.start("cloud", options=["--stay"])
    cluster.start_rest()
    cloud = psutil.Process(cluster.processes["cloud"].pid)
    for goal in 100, 500, 800, 1200:
        cluster.wait(lambda goal=goal: rounds_saved(cluster.out) >= goal)
        marks.append((rounds_saved(cluster.out), cloud.io_counters().write_chars))
    cluster.finish()
    early, late = ((b[1] - a[1]) / (b[0] - a[0]) for a, b in (marks[:2], marks[2:]))
    assert late < 1.7 * early  # with the whole history each round, it is 3.3 times
    lines = (cluster.out / "rounds.jsonl").read_text().splitlines()
    assert report_in(cluster.out)["rounds"] == list(map(json.loads, lines))
    assert len(lines) == 1300


def test_the_checkpoint_does_not_grow(tmp_path):
    run, sizes = Federated(tmp_path, {"a": 1}, rounds=300), []
    for goal in 10, 300:
        run.run(lambda goal=goal: len(run.cloud.history) == goal)
        sizes.append((tmp_path / "checkpoint.safetensors").stat().st_size)
    assert sizes[1] < sizes[0] + 250  # room for an average of the model, and no more


def test_a_line_that_a_crash_left_behind_is_written_over(tmp_path):
    run = Federated(tmp_path, {"a": 1})
    run.run(lambda: run.turnout)
    with (tmp_path / "rounds.jsonl").open("a") as file:
        file.write('{"round": 2, "sil')
    run.start_cloud(tmp_path)
    assert [entry["round"] for entry in run.finish().entries] == [1, 2, 3]
