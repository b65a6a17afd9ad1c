"""Running the `steelyard` command as users do."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml

STEELYARD = [sys.executable, "-m", "steelyard_cli"]


def steelyard(*words, code=0, timeout=600, **options):
    command = [*STEELYARD, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr or code == 0, done.stderr
    return done


def wait_until(condition, seconds=300):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "waited in vain"
        time.sleep(0.05)
    return found


def report_in(folder):
    path = Path(folder, "report.json")
    return json.loads(path.read_text()) if path.exists() else {"rounds": []}


def processes_naming(text):
    """The ids of processes whose command line holds `text`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if str(text).encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found


def write_federation(folder, **content):
    """A federation file, by default on two well-separated classes."""
    if "task" not in content:
        rng = np.random.default_rng(0)
        labels = rng.integers(2, size=900)
        features = rng.normal(size=(900, 4)) + 2 * labels[:, None]
        np.savez(
            folder / "blobs.npz",
            train_x=features[:600],
            train_y=labels[:600],
            test_x=features[600:800],
            test_y=labels[600:800],
            public_x=features[800:],
        )
        content["task"] = {"data": "blobs.npz"}
    path = folder / "federation.yaml"
    path.write_text(yaml.safe_dump(content, allow_unicode=True))
    return path
