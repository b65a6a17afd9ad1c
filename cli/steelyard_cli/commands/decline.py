import argparse
from contextlib import closing

from steelyard.membership.bundle import Bundle
from steelyard.standing.answering import turn_down
from steelyard.standing.docket import Docket
from steelyard_cli.asking import add_named_study


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_named_study(parser, "a silo's or the cloud's")


def run(args: argparse.Namespace) -> None:
    bundle = Bundle(args.bundle)
    bundle.member("cloud" if bundle.holder.role == "cloud" else "silo")
    with closing(Docket(bundle.folder)) as docket:
        entry = docket.get(args.name)
        print(f"`{entry.standing.name}` is {turn_down(docket, entry)}, and costs nothing more.")
