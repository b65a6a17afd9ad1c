import argparse
from pathlib import Path

from steelyard.bundle import Bundle
from steelyard_cli import serving
from steelyard_cli.progress import round_line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, help="the cloud's folder")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="for checkpoint, report and model (default: bundle)"
    )
    serving.add_listen(parser)
    serving.add_service_arguments(parser)


def run(args: argparse.Namespace) -> None:
    bundle = Bundle(args.bundle)
    bundle.member("cloud")  # a wrong bundle is reported without waiting for torch
    from steelyard_services.cloud.service import serve_cloud

    serving.serve(
        args,
        "cloud",
        lambda options: serve_cloud(
            bundle,
            args.out or args.bundle,
            options,
            lambda entry: print(round_line(bundle.federation, entry), flush=True),
        ),
    )
