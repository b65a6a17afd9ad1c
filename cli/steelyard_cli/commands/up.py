import argparse
import signal
from pathlib import Path
from typing import Any

from steelyard.bundle import MODEL, REPORT
from steelyard.federation import load_federation
from steelyard.report_page import PAGE, counted
from steelyard.testbed.launcher import run_testbed
from steelyard_cli.progress import guarantee, score
from steelyard_cli.serving import port


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the federation file")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="for the run; resumed if it has one"
    )
    add_metrics_port(parser)


def add_metrics_port(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics-port", type=port, metavar="P", help="serve the cloud's at 127.0.0.1:P/metrics"
    )


def run(args: argparse.Namespace) -> None:
    bring_up(args.file, args.out, args.metrics_port)


def bring_up(file: Path, out: Path, metrics_port: int | None) -> dict[str, Any]:
    for number in signal.SIGTERM, signal.SIGINT:  # a shell's background job inherits it as ignored
        signal.signal(number, signal.default_int_handler)
    federation = load_federation(file)
    silos, regions = (
        counted(len(federation.silos), "silo"),
        counted(len(federation.regions), "region"),
    )
    print(f"{federation.name}: {silos} in {regions}, over mutual TLS", flush=True)
    try:
        report = run_testbed(federation, file.parent, out, metrics_port)
    except KeyboardInterrupt:
        print(f"\nStopped. Finished rounds are kept: `steelyard up {file} --out {out}` goes on.")
        raise
    print()
    if report["accuracy"] is not None:
        print(f"Learned:  {score(federation, report['accuracy'])} on the public test rows")
    print(f"Promised: {guarantee(report)}")
    print(f"Saved:    {out / MODEL}, {out / REPORT} and {out / PAGE}")
    return report
