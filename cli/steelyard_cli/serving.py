"""What the `cloud`, `aggregator` and `client` commands share."""

import argparse
import dataclasses
import logging
import os
import resource
from collections.abc import Callable, Coroutine
from typing import Any

from steelyard.process import Options, exit_now, run_until_stopped


def port(text: str) -> int:
    if not 1 <= int(text) <= 65535:
        raise ValueError(text)
    return int(text)


def add_listen(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--listen", metavar="HOST:PORT", help="in place of the file's address")


def add_connect(parser: argparse.ArgumentParser, server: str) -> None:
    parser.add_argument(
        "--connect",
        action="append",
        default=[],
        metavar="[REGION=]HOST:PORT",
        help=f"in place of the file's address for {server}",
    )


def add_service_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--metrics-port", type=port, metavar="P", help="serve Prometheus metrics")
    parser.add_argument("--metrics-host", default="127.0.0.1", help="default: %(default)s")
    parser.add_argument("--stay", action="store_true", help="keep running when the run ends")
    parser.add_argument("--log-level", choices=["info", "warning"], default="info")
    parser.add_argument("--lifeline", type=int, help=argparse.SUPPRESS)


def serve(
    args: argparse.Namespace, role: str, main: Callable[[Options], Coroutine[Any, Any, None]]
) -> None:
    logging.basicConfig(
        level=args.log_level.upper(), format=f"%(asctime)s {role} %(message)s", force=True
    )
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its failures are logged here, with a cause
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # each link and ledger takes some
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 1 << 16), most_files))
    names = [field.name for field in dataclasses.fields(Options)]
    options = Options(**{name: getattr(args, name) for name in names if name in args})
    run_until_stopped(main(options), options)
    exit_now()
