import argparse
import json
from pathlib import Path

from steelyard.config import load_federation
from steelyard.core.errors import InputError
from steelyard.data.sources import study_digest
from steelyard.membership.bundle import AUTHORITY, FEDERATION, IDENTITY, Bundle, load_certificate
from steelyard.wire.certificates import key_fingerprint


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a federation file, or a member's folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    file = args.path / FEDERATION if args.path.is_dir() else args.path
    federation = load_federation(file)
    found = {"fingerprint": federation.fingerprint.hex()}
    if federation.task:
        try:
            found["study"] = study_digest(federation, file.parent).hex()
        except InputError as error:  # an aggregator holds none of the study's files
            found["study"] = f"not known, as {error}"
    if (args.path / AUTHORITY).exists():
        found["authority"] = key_fingerprint(load_certificate(args.path / AUTHORITY).public_key())
    if (args.path / IDENTITY).exists():
        found["silo"] = Bundle(args.path).silo_name()
    lines = (f"{name}: {value}" for name, value in found.items())
    print(json.dumps(found) if args.json else "\n".join(lines))
