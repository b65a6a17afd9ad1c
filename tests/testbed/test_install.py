"""The wheel and an install from a git URL, each in a new environment outside the checkout.

To be quick, an environment borrows the dependencies of the one that runs the tests. Set
STEELYARD_FULL_INSTALL to have pip download them all instead.
"""

import json
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.helpers import ROOT


def run(*words, cwd=None):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory, program):
    """The working tree as a commit, so that changes not yet committed are tested too."""
    git, copy = program("git"), tmp_path_factory.mktemp("repository")
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    listed = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run(git, "init", cwd=copy)
    run(git, "add", ".", cwd=copy)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    run(git, *author, "commit", "--no-gpg-sign", "-m", "copy", cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_runs_the_demo(tmp_path, repository, source):
    target = f"git+{repository.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", tmp_path, repository)
        (target,) = tmp_path.glob("*.whl")
    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    python, packages = (
        home / "bin/python",
        Path(sysconfig.get_path("purelib", "venv", {"base": home})),
    )
    install = [sys.executable, "-m", "pip", "--python", python, "install", target]
    if os.environ.get("STEELYARD_FULL_INSTALL"):
        run(*install, "--constraint", ROOT / "constraints.txt")
    else:
        run(*install, "--no-deps")
        # Named in a .pth file, a folder's own .pth files are not run: the checkout stays unseen.
        (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    names = {path.name for path in packages.iterdir()}
    assert not names & {"services", "cli", "client_node", "tests", "examples"}
    where = run(python, "-c", "import steelyard; print(steelyard.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(home)

    run(home / "bin/steelyard", "demo", "--out", "run", cwd=tmp_path)
    assert json.loads((tmp_path / "run/report.json").read_text())["status"] == "finished"
    assert "The guarantee" in (tmp_path / "run/report.html").read_text()
