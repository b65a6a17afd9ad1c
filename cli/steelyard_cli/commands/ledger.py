import argparse
import json
import sys
from contextlib import closing, redirect_stdout
from pathlib import Path

from steelyard.config.topology import Topology
from steelyard.core.consent import Consent
from steelyard.core.files import InUseError
from steelyard.core.ledger import Ledger
from steelyard.core.ledger_file import (
    blank_ledger,
    create_ledger,
    read_statement,
    refuse_second_ledger,
)
from steelyard.membership.bundle import IDENTITY, Bundle
from steelyard.report.statement import describe_statement, summarise
from steelyard.studies.approval import Checked, seal_and_check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=["show", "create", "consent", "recover"],
        default="show",
        help="show every charge (the default); create a ledger on the federation file's terms; "
        "consent to a changed file, code or data; or recover charges that receipts have shown "
        "to be missing. `create` and `consent` also seal the data, check the task and approve it",
    )
    parser.add_argument("bundle", type=Path, help="the silo's folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    bundle = Bundle(args.bundle)
    path = args.bundle if args.bundle.is_file() else bundle.ledger_path
    bundle.check_ledger_stayed()
    with redirect_stdout(sys.stderr):  # whatever the user's code prints
        done = [] if args.action == "show" else _ACTIONS[args.action](bundle)
    summary = summarise(read_statement(path))
    print(
        json.dumps(summary) if args.json else "\n".join([*done, describe_statement(path, summary)])
    )


def _create(bundle: Bundle) -> list[str]:
    asked, key_file = _asked(bundle), bundle.folder / IDENTITY
    refuse_second_ledger(bundle.ledger_path, key_file)
    checked = _checked(bundle)
    for study in checked:
        study.store()
    create_ledger(bundle.ledger_path, key_file, asked, *(study.approval for study in checked))
    return [line for study in checked for line in study.summary]


def _consent(bundle: Bundle) -> list[str]:
    asked, before = _asked(bundle), read_statement(bundle.ledger_path)
    with closing(blank_ledger(before.consent)) as copy:
        Ledger(copy, bundle.ledger_path).check_pinned(asked)
    checked, concessions = _checked(bundle), before.consent.concessions(asked)
    lines = [f"Agreed: the federation file {concession}." for concession in concessions]
    try:
        with closing(Ledger.open(bundle.ledger_path)) as ledger:
            ledger.agree_to(asked)
            for study in checked:
                ledger.approve(study.approval)
    except InUseError:
        # New data alone changes nothing in the ledger, so it can be sealed while the silo runs.
        if asked != before.consent or any(s.approval not in before.approvals for s in checked):
            raise
        lines.append("The silo is running, and takes up the new seal when it restarts.")
    for study in checked:
        study.store()
    return lines + [line for study in checked for line in study.summary]


def _recover(bundle: Bundle) -> list[str]:
    with closing(Ledger.open(bundle.ledger_path)) as ledger:
        if not ledger.missing:
            return ["No receipt has shown a charge that this ledger lacks."]
        ledger.recover()
    return ["Added the charges that this silo's key had signed for."]


def _asked(bundle: Bundle) -> Consent:
    return Topology(bundle.federation).consent_asked_of(bundle.silo_name())


def _checked(bundle: Bundle) -> list[Checked]:
    return [seal_and_check(bundle)] if bundle.federation.task else []


_ACTIONS = {"create": _create, "consent": _consent, "recover": _recover}
