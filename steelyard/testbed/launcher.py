"""Running a provisioned testbed as processes on this machine."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

from steelyard.config import Federation
from steelyard.config.analyses import EvaluationTask
from steelyard.core.errors import SteelyardError, StorageError
from steelyard.core.files import FOLDER_LOCK, InUseError, locked, read_file, write_file
from steelyard.membership.bundle import REPORT
from steelyard.studies.kinds import open_study
from steelyard.testbed.children import STOP_SECONDS, cores, run_children
from steelyard.testbed.layout import Layout
from steelyard.testbed.provisioning import add_study, free_ports, provision
from steelyard.wire.certificates import CLOUD, aggregators, members

TARGETS = "metrics-targets.json"
_SILOS_PER_EXTRA_HOST = 8  # below this, loading torch again costs more than it saves
_MAX_HOSTS = 8
_LOCK = ".up.lock"
_POLL_SECONDS = 0.1


def run_testbed(
    federation: Federation,
    folder: Path,
    out: Path,
    metrics_port: int | None = None,
    afresh: bool = False,
    stopped: Event | None = None,
    study: Federation | None = None,
) -> dict[str, Any]:
    """Provision `out` or resume what it holds, run to the end, and return the report.

    `study` is `federation` with a study in force, which runs in place of the file's own task.
    """
    open_study(study or federation, folder)  # it raises if there is no task
    study = study and _with_earlier_model(study, folder, out)
    layout, asked = provision(federation, folder, out.absolute(), study), study or federation
    results = layout.results(asked)
    with _alone_in(layout, results):
        if study:
            add_study(study, folder, layout)
        if has_finished(results):
            shown = Layout(out).results(asked)
            print(f"The run in {shown} has finished already, so nothing is spent.")
            return read_report(results)
        cloud, *others = commands(layout, asked, metrics_port)
        cloud += ["--afresh"] if afresh else []
        run_children([cloud, *others], stopped)
    if not has_finished(results):
        raise SteelyardError("the cloud was stopped. Finished rounds are kept for the next `up`.")
    return read_report(results)


def _with_earlier_model(study: Federation, folder: Path, out: Path) -> Federation:
    """An earlier study that is named has left its model in `out`."""
    if not isinstance(task := study.task, EvaluationTask) or task.names_a_file:
        return study
    return study.changed(
        task={"of": os.path.relpath((out / task.model_file).resolve(), folder.resolve())}
    )


def read_report(out: Path) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(read_file(out / REPORT))
    return report


def has_finished(out: Path) -> bool:
    try:
        report = read_report(out)
    except (StorageError, ValueError):
        return False
    # The cloud writes a file that is missing, or lacks something, again from its checkpoint.
    is_whole = "files" in report and all((out / name).exists() for name in report["files"])
    return is_whole and report["status"] == "finished"


def commands(layout: Layout, federation: Federation, metrics_port: int | None) -> list[list[str]]:
    """Each process's arguments, the cloud's first, on loopback ports that are free now."""
    silos = [str(layout.folder(m)) for m in members(federation) if m.role == "silo"]
    hosts = max(1, min(cores(), _MAX_HOSTS, len(silos) // _SILOS_PER_EXTRA_HOST))
    servers = 1 + len(federation.regions)
    ports = [port for port in free_ports(2 * servers + hosts) if port != metrics_port]
    cloud, *others = (f"127.0.0.1:{port}" for port in ports[:servers])
    regions = dict(zip(aggregators(federation), others, strict=True))
    study = [f"--study={federation.study.name}"] if federation.study else []
    out = str(layout.results(federation))
    found = [["cloud", str(layout.folder(CLOUD)), "--out", out, "--listen", cloud, *study]]
    for member, address in regions.items():
        found += [["aggregator", str(layout.folder(member)), "--listen", address]]
        found[-1] += ["--connect", cloud]
    routes = [f"--connect={member.region}={address}" for member, address in regions.items()]
    found += [["client", *silos[first::hosts], *routes, *study] for first in range(hosts)]
    if metrics_port is not None:
        targets = []
        for words, port in zip(found, [metrics_port, *ports[servers:]], strict=False):
            words += ["--metrics-port", str(port)]
            targets.append({"targets": [f"127.0.0.1:{port}"], "labels": {"role": words[0]}})
        write_file(layout.root / TARGETS, json.dumps(targets, indent=1).encode())
    return found


@contextmanager
def _alone_in(layout: Layout, results: Path) -> Iterator[None]:
    """Refuse a second launcher, but wait for the children of one that was killed."""
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(layout.root / _LOCK, layout.root))
        except InUseError as error:
            raise StorageError(
                f"{layout.root}: another `steelyard up` is running here. Stop it first."
            ) from error
        give_up = time.monotonic() + STOP_SECONDS
        while results.is_dir() and _is_in_use(results) and time.monotonic() < give_up:
            time.sleep(_POLL_SECONDS)
        yield


def _is_in_use(folder: Path) -> bool:
    try:
        with locked(folder / FOLDER_LOCK, folder):
            return False
    except InUseError:
        return True
