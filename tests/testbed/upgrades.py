"""Opens run folders that the first release makes. It needs the git history."""

import json
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

import steelyard as current
from steelyard.config import parse_federation
from tests.helpers import ROOT, patients, write_table
from tests.processes import STEELYARD, report_in, steelyard, wait_until, write_federation

RELEASE = "13f341d"
SITES = [{"name": name, "data": f"{name}.csv", "rows": 210} for name in "ab"]
CASES = {
    "silo": {"regions": {"r": 3, "s": 2}, "privacy": {"epsilon": 9}},
    "record": {
        "regions": {"r": SITES},
        "privacy": {"epsilon": 2, "unit": "record"},
        "task": {"label": "outcome", "test": "test.csv"},
    },
}


def statement(out, **options):
    silo = min((out / "silos").iterdir())
    return json.loads(steelyard("ledger", silo, "--json", **options).stdout)


def begin(file, out, old, finish):
    with subprocess.Popen(
        [*STEELYARD, "up", file, "--out", out], stdout=subprocess.PIPE, **old
    ) as up:
        if not finish:
            wait_until(lambda: len(report_in(out)["rounds"]) >= 3)
            up.send_signal(signal.SIGINT)
        up.communicate()


def check_run(folder, old, content, finish):
    for seed, name in enumerate(["a", "b", "test"]):
        write_table(folder / f"{name}.csv", patients(200, seed))
    file, out = (
        write_federation(folder, training={"pace": 0 if finish else 1}, **content),
        folder / "out",
    )
    begin(file, out, old, finish)
    before, paid = report_in(out), statement(out, **old)
    model = safetensors.numpy.load_file(out / "model.safetensors")
    assert before["status"] == ("finished" if finish else "stopped")
    assert current.load_model(out / "model.safetensors")
    assert statement(out)["epsilon_under_earlier_terms"] > 0.999 * paid["epsilon"]

    steelyard("up", file, "--out", out)
    after, now = report_in(out), statement(out)
    assert (after["status"], after["run"]) == ("finished", before["run"])
    assert after["rounds"][: len(before["rounds"])] == before["rounds"]
    assert [c["mu"] for c in now["charges"][: len(paid["charges"])]] == [
        c["mu"] for c in paid["charges"]
    ]
    assert len(now["charges"]) == len(after["rounds"])
    assert 0.999 * now["epsilon_budget"] < now["epsilon"] <= now["epsilon_budget"]
    kept = safetensors.numpy.load_file(out / "model.safetensors")
    assert all(np.array_equal(kept[key], model[key]) for key in model) == finish
    return len(before["rounds"]), len(after["rounds"])


def check_documented_files(release):
    """Each is parsed here. The suite runs those that come with data, from today's docs."""
    pages = [*release.glob("docs/*.md"), release / "README.md"]
    blocks = [b for page in pages for b in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)]
    texts = [block for block in blocks if "regions:" in block and "privacy:" in block]
    texts += [path.read_text() for path in release.glob("examples/*/*.yaml")]
    for text in texts:
        parse_federation(text)
    return len(texts)


def main():
    with tempfile.TemporaryDirectory() as name:
        release = Path(name)
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", release], input=archive, check=True)
        path = os.pathsep.join(
            str(release / part) for part in ("", "cli", "services", "client_node")
        )
        old = {"env": os.environ | {"PYTHONPATH": path}, "cwd": release}
        print(f"{check_documented_files(release)} federation files of its docs are valid")
        for unit, content in CASES.items():
            for finish in True, False:
                with tempfile.TemporaryDirectory() as folder:
                    then, now = check_run(Path(folder), old, content, finish)
                print(f"unit {unit}: {then} rounds before the upgrade, and {now} after", flush=True)


if __name__ == "__main__":
    main()
