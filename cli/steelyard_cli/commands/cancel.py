import argparse

from steelyard.membership.bundle import Bundle
from steelyard.standing.analyst import Analyst
from steelyard_cli.asking import add_cloud_address, add_named_study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_named_study(parser, "the analyst's")
    add_cloud_address(parser)


def run(args: argparse.Namespace) -> None:
    study = Analyst.of(Bundle(args.bundle), args.connect).study(args.name)
    study.cancel()
    print(f"`{study.name}` is cancelled. What has been paid for it stays paid.")
