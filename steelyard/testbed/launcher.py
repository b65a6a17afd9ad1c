"""Running a provisioned testbed as processes on this machine."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import IO, Any

from steelyard.bundle import MODEL, REPORT
from steelyard.errors import SteelyardError, StorageError
from steelyard.federation import Federation
from steelyard.files import read_file, write_file
from steelyard.testbed.provisioning import Layout, free_ports, provision
from steelyard.wire.certificates import CLOUD, aggregators, members

TARGETS = "metrics-targets.json"
_SILOS_PER_EXTRA_HOST = 8  # below this, loading torch again costs more than it saves
_MAX_HOSTS = 8
_POLL_SECONDS = 0.05
_STOP_SECONDS = 20


@dataclass(frozen=True)
class Child:
    role: str
    process: subprocess.Popen[bytes]


class ChildFailedError(SteelyardError):
    def __init__(self, child: Child) -> None:
        code = child.process.returncode
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else "failed, as it says"
        super().__init__(f"the {child.role} {cause}. Finished rounds are kept for the next `up`.")
        self.exit_code = max(code, 1)


def run_testbed(
    federation: Federation, folder: Path, out: Path, metrics_port: int | None = None
) -> dict[str, Any]:
    """Provision `out` or resume what it holds, train to the end, and return the report."""
    layout = provision(federation, folder, out.absolute())
    if has_finished(out):
        print(f"The run in {out} has finished already, so nothing is spent.")
    else:
        with running(commands(layout, federation, metrics_port)) as children:
            wait_for_cloud(children)
    return read_report(out)


def read_report(out: Path) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(read_file(out / REPORT))
    return report


def has_finished(out: Path) -> bool:
    try:
        return (out / MODEL).exists() and read_report(out)["status"] == "finished"
    except (StorageError, ValueError):
        return False  # the cloud writes both files again from its checkpoint


def commands(layout: Layout, federation: Federation, metrics_port: int | None) -> list[list[str]]:
    """Each process's arguments, the cloud's first, on loopback ports that are free now."""
    silos = [str(layout.folder(m)) for m in members(federation) if m.role == "silo"]
    hosts = max(1, min(_cores(), _MAX_HOSTS, len(silos) // _SILOS_PER_EXTRA_HOST))
    servers = 1 + len(federation.regions)
    ports = [port for port in free_ports(2 * servers + hosts) if port != metrics_port]
    cloud, *others = (f"127.0.0.1:{port}" for port in ports[:servers])
    regions = dict(zip(aggregators(federation), others, strict=True))
    found = [["cloud", str(layout.folder(CLOUD)), "--out", str(layout.root), "--listen", cloud]]
    for member, address in regions.items():
        found += [["aggregator", str(layout.folder(member)), "--listen", address]]
        found[-1] += ["--connect", cloud]
    routes = [f"--connect={member.region}={address}" for member, address in regions.items()]
    found += [["client", *silos[first::hosts], *routes] for first in range(hosts)]
    if metrics_port is not None:
        targets = []
        for words, port in zip(found, [metrics_port, *ports[servers:]], strict=False):
            words += ["--metrics-port", str(port)]
            targets.append({"targets": [f"127.0.0.1:{port}"], "labels": {"role": words[0]}})
        write_file(layout.root / TARGETS, json.dumps(targets, indent=1).encode())
    return found


@contextmanager
def running(arguments: list[list[str]]) -> Iterator[list[Child]]:
    """No child outlives the block. Nor this process, since each watches a pipe from it."""
    threads = str(max(1, _cores() // sum(words[0] == "client" for words in arguments)))
    environment = {"OMP_NUM_THREADS": threads, **os.environ, "no_grpc_proxy": "127.0.0.1"}
    children: list[Child] = []
    lifeline, held_end = os.pipe()
    try:
        for words in arguments:
            options = ["--lifeline", str(lifeline), "--log-level", "warning"]
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "steelyard_cli", *words, *options],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE if words[0] == "cloud" else None,
                pass_fds=[lifeline],
                env=environment,
                process_group=0,  # Ctrl-C reaches only this process, which stops them in order
            )
            children.append(Child(words[0], process))
        yield children
    finally:
        os.close(lifeline)
        os.close(held_end)
        _stop(children)


def wait_for_cloud(children: list[Child]) -> None:
    """Show the cloud's lines until it ends. The failure of any child is an error."""
    cloud = children[0].process
    echo = Thread(target=_echo, args=[cloud.stdout], daemon=True)
    echo.start()
    while True:
        finished = cloud.poll() is not None
        if failed := next((child for child in children if child.process.poll()), None):
            raise ChildFailedError(failed)
        if finished:
            echo.join()
            return
        time.sleep(_POLL_SECONDS)


def _echo(lines: IO[bytes]) -> None:
    """Through `print`, since a notebook does not show what a child writes."""
    with lines:
        for line in lines:
            with suppress(BrokenPipeError):  # a reader that left must not stop the run
                print(line.decode(), end="", flush=True)


def _stop(children: list[Child]) -> None:
    for child in children:
        child.process.terminate()
    give_up = time.monotonic() + _STOP_SECONDS
    try:
        for child in children:
            child.process.wait(max(0, give_up - time.monotonic()))
    except subprocess.TimeoutExpired:
        pass
    finally:  # also on a second Ctrl-C
        for child in children:
            child.process.kill()
            child.process.wait()


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
