import argparse
import signal
from pathlib import Path
from threading import Event
from typing import Any

from steelyard.bundle import MODEL, REPORT
from steelyard.federation import load_federation
from steelyard.report_page import PAGE
from steelyard.testbed.launcher import run_testbed
from steelyard.wording import counted, describe_participation
from steelyard_cli.progress import guarantee, learned
from steelyard_cli.serving import add_afresh, port


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the federation file")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for the run; resumed if it has one"
    )
    add_metrics_port(parser)
    add_afresh(parser)


def add_metrics_port(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics-port", type=port, metavar="P", help="serve the cloud's at 127.0.0.1:P/metrics"
    )


def run(args: argparse.Namespace) -> None:
    bring_up(args.file, args.out, args.metrics_port, args.afresh)


def bring_up(
    file: Path, out: Path, metrics_port: int | None, afresh: bool = False
) -> dict[str, Any]:
    stopped = Event()

    def interrupt(*_: object) -> None:
        stopped.set()  # an import, or the task's own code, may swallow the exception
        raise KeyboardInterrupt

    for number in signal.SIGTERM, signal.SIGINT:  # a shell's background job inherits it as ignored
        signal.signal(number, interrupt)
    federation = load_federation(file)
    silos, regions = (
        counted(len(federation.silos), "silo"),
        counted(len(federation.regions), "region"),
    )
    print(f"{federation.name}: {silos} in {regions}, over mutual TLS", flush=True)
    try:
        report = run_testbed(federation, file.parent, out, metrics_port, afresh, stopped)
    except KeyboardInterrupt:
        print(f"\nStopped. Finished rounds are kept: `steelyard up {file} --out {out}` goes on.")
        raise
    print()
    print(f"Joined:   {describe_participation(report)}")
    if report["result"]:
        print(f"Learned:  {learned(report['result'])}")
    else:
        print("Learned:  not scored. That takes rows in `task.test`, and outputs that fit them")
    print(f"Promised: {guarantee(report)}")
    print(f"Saved:    {out / MODEL}, {out / REPORT} and {out / PAGE}")
    return report
