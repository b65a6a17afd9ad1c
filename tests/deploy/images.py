"""Carrying out the Dockerfile without Docker, with this machine's Python as the base image.

Each stage is a folder, kept under .tools/images by a hash of all that went into it.
"""

import fcntl
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from string import Template

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".tools" / "images"
SYSTEM = ["/usr", "/bin", "/sbin", "/lib", "/lib64", sys.base_prefix]
_PIP_SETTINGS = ["/etc", "/opt", *(str(Path.home() / name) for name in (".config/pip", ".pip"))]
_UNUSED_SECONDS = 3600


@dataclass(frozen=True)
class Image:
    folder: Path
    environment: dict = field(default_factory=dict)
    user: str = "0"
    entrypoint: tuple = ()
    workdir: str = "/"


def image_named(name, lab, prometheus):
    """`prometheus` is the program that stands in for that of its image."""
    if found := re.fullmatch(r"steelyard-(\w+):[\d.]+", name):
        return build(found[1])
    assert name.startswith("prom/prometheus:"), name
    folder = lab.folder("prometheus-image")
    (folder / "prometheus").mkdir()
    os.chown(folder / "prometheus", 65534, 65534)
    shutil.copy(shutil.which(prometheus), folder / "server")
    return Image(folder, {}, "65534", ("/server",))


def build(target, arguments=None):
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE.parent / "images.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        image = _stage(target, {key: value for key, value in (arguments or {}).items() if value})
        for folder in CACHE.iterdir():
            if folder.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                shutil.rmtree(folder)
    return image


def read_only(paths):
    return [word for path in paths for word in ("--ro-bind-try", path, path)]


def _stages():
    text = re.sub(r"(?m)^#.*\n", "", (ROOT / "Dockerfile").read_text()).replace("\\\n", "")
    stages = {}
    for line in filter(None, text.splitlines()):
        word, rest = line.split(" ", 1)
        if word == "FROM":
            parent, _, name = rest.partition(" AS ")
            steps = []
            stages[name] = parent, steps
        else:
            steps.append((word, rest))
    return stages


def _stage(name, arguments):
    if name.startswith("python:"):
        assert sys.version_info >= tuple(map(int, re.findall(r"\d+", name)))
        (CACHE / "base").mkdir(exist_ok=True)
        (CACHE / "base").touch()
        return Image(CACHE / "base", {"PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin"})
    parent_name, steps = _stages()[name]
    parent = _stage(parent_name, arguments)
    declared = {
        rest: arguments[rest] for word, rest in steps if word == "ARG" and rest in arguments
    }
    copied = {rest: _sources(rest, arguments) for word, rest in steps if word == "COPY"}
    contents = [_identify(path) for paths in copied.values() for path in paths]
    key = repr([sys.base_prefix, parent.folder.name, steps, declared, contents])
    folder = CACHE / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    work = None if folder.exists() else CACHE / "unfinished"
    if work:
        shutil.rmtree(work, ignore_errors=True)
        _link(parent.folder, work)
    image = replace(parent, folder=folder)
    for word, rest in steps:
        if word == "COPY" and work:
            _copy(copied[rest], work / str(Path(image.workdir, rest.split()[-1]))[1:])
        elif word == "RUN" and work:
            _run(rest, work, image, declared)
        elif word not in ("COPY", "RUN", "ARG"):
            image = _configured(image, word, rest)
    if work:
        work.rename(folder)
    folder.touch()
    return image


def _configured(image, word, rest):
    if word == "ENV":
        pairs = shlex.split(Template(rest).substitute(image.environment))
        return replace(image, environment=image.environment | dict(p.split("=", 1) for p in pairs))
    if word == "ENTRYPOINT":
        return replace(image, entrypoint=tuple(json.loads(rest)))
    return replace(image, **{{"USER": "user", "WORKDIR": "workdir"}[word]: rest})


def _sources(rest, arguments):
    words = rest.split()[:-1]
    if words[0].startswith("--from="):
        stage = _stage(words[0].removeprefix("--from="), arguments)
        return [stage.folder / word[1:] for word in words[1:]]
    admitted = (ROOT / ".dockerignore").read_text().splitlines()
    assert all(f"!{word}" in admitted for word in words), f".dockerignore keeps out {words}"
    return [ROOT / word for word in words]


@cache
def _identify(path):
    if path.is_relative_to(CACHE):
        return str(path)
    files = (p for p in [path, *path.rglob("*")] if p.is_file() and "__pycache__" not in p.parts)
    return [(str(file), hashlib.sha256(file.read_bytes()).hexdigest()) for file in sorted(files)]


def _copy(sources, target):
    target.mkdir(parents=True, exist_ok=True)
    for source in sources:
        if source.is_relative_to(CACHE):
            _link(source, target)
        elif source.is_dir():
            skipped = shutil.ignore_patterns("__pycache__")
            shutil.copytree(source, target, ignore=skipped, dirs_exist_ok=True)
        else:
            shutil.copy(source, target)


def _link(source, target):
    subprocess.run(["cp", "-alT", "--remove-destination", source, target], check=True)


def _run(line, folder, image, arguments):
    assert image.user == "0"
    sandbox = ["bwrap", "--die-with-parent", "--cap-add", "ALL", "--bind", folder, "/"]
    sandbox += [*read_only(SYSTEM + _PIP_SETTINGS), "--tmpfs", "/tmp", "--dev", "/dev"]
    sandbox += ["--proc", "/proc", "--chdir", image.workdir]
    environment = os.environ | {"TMPDIR": "/tmp", "PYTHONPATH": ""} | image.environment | arguments
    done = subprocess.run(
        [*sandbox, "sh", "-c", line], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{line}\n{done.stdout[-2000:]}{done.stderr}"
