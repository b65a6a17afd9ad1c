import argparse

from steelyard.membership.bundle import Bundle
from steelyard.standing.analyst import Analyst
from steelyard_cli.asking import add_cloud_address, add_named_study, add_yes, confirm


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_named_study(parser, "the analyst's")
    add_cloud_address(parser)
    add_yes(parser)


def run(args: argparse.Namespace) -> None:
    study = Analyst.of(Bundle(args.bundle), args.connect).study(args.name)
    print(study.preview())
    confirm("Start it with these?", args)
    study.start()
    print(f"`{study.name}` waits for no more answers.")
