import argparse
from pathlib import Path

from steelyard.membership.bundle import Bundle
from steelyard.runtime.stopping import Stop
from steelyard_cli import serving


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, help="the aggregator's folder")
    serving.add_listen(parser)
    serving.add_connect(parser, "the cloud")
    serving.add_service_arguments(parser)


def run(args: argparse.Namespace) -> None:
    stop = Stop(args.lifeline)
    from steelyard_services.aggregator.service import serve_aggregator

    bundle = Bundle(args.bundle)
    serving.serve(args, "aggregator", lambda options: serve_aggregator(bundle, options, stop))
