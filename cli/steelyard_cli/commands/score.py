import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from steelyard.membership.bundle import MODEL, Bundle


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bundle", type=Path, help="a silo's folder")
    parser.add_argument("model", type=Path, help="a model.safetensors, or the run's folder")
    parser.add_argument("--study", metavar="NAME", help="that trained it, if a study file did")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    from steelyard.simulation.local_scores import score_at_silo

    path = args.model / MODEL if args.model.is_dir() else args.model
    with redirect_stdout(sys.stderr):  # whatever a task's own code prints
        found = score_at_silo(Bundle(args.bundle, args.study), path)
    print(found.model_dump_json() if args.json else found)
