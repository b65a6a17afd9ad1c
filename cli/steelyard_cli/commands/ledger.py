import argparse
import datetime
import json
import math
from contextlib import closing
from pathlib import Path
from typing import Any

from steelyard.bundle import Bundle
from steelyard.federation.topology import Topology
from steelyard.privacy.accounting import epsilon_for, format_epsilon
from steelyard.privacy.consent import Consent
from steelyard.privacy.ledger import Ledger, Statement, create_ledger, read_statement


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=["show", "create", "consent"],
        default="show",
        help="show every charge (the default); create a ledger on the federation file's terms; "
        "or consent to a file that asks for more",
    )
    parser.add_argument("bundle", type=Path, help="the silo's folder")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: argparse.Namespace) -> None:
    bundle = Bundle(args.bundle)
    path = args.bundle if args.bundle.is_file() else bundle.ledger_path
    bundle.check_ledger_stayed()
    agreed = []
    if args.action == "create":
        create_ledger(path, _asked(bundle))
    elif args.action == "consent":
        asked = _asked(bundle)
        with closing(Ledger.open(path)) as ledger:
            agreed = ledger.consent.concessions(asked)
            ledger.agree_to(asked)
    summary = _summarise(read_statement(path))
    if args.json:
        print(json.dumps(summary))
        return
    for concession in agreed:
        print(f"Agreed: the federation file {concession}.")
    _show(path, summary)


def _asked(bundle: Bundle) -> Consent:
    return Consent.asked_by(Topology(bundle.federation), bundle.silo_name())


def _summarise(statement: Statement) -> dict[str, Any]:
    consent, total, charges = statement.consent, 0.0, []
    for charge in statement.charges:
        total += charge.mu**2
        time = datetime.datetime.fromtimestamp(charge.opened_at, datetime.UTC)
        charges.append(
            {
                "time": time.isoformat(timespec="seconds"),
                "federation": charge.federation,
                "run": charge.run.hex(),
                "round": charge.round,
                "mu": charge.mu,
                "epsilon": epsilon_for(math.sqrt(total), consent.delta),
            }
        )
    return {
        "identity": consent.identity,
        "unit": consent.unit,
        "colluders": consent.colluders,
        "pool_size": len(consent.peers),
        "delta": consent.delta,
        "epsilon_budget": round(epsilon_for(consent.budget, consent.delta), 6),
        "epsilon": epsilon_for(math.sqrt(statement.spent), consent.delta),
        "share_spent": statement.spent / consent.budget**2,
        "charges": charges,
    }


def _show(path: Path, summary: dict[str, Any]) -> None:
    print(
        f"Ledger {path}\n"
        f"  identity  {summary['identity']}\n"
        f"  terms     unit {summary['unit']}, in a pool of {summary['pool_size']}, "
        f"of whom {summary['colluders']} may collude\n"
        f"  spent     epsilon {format_epsilon(summary['epsilon'], 4)} "
        f"of {summary['epsilon_budget']:g} at delta {summary['delta']:g} "
        f"({summary['share_spent']:.1%} of mu^2)"
    )
    if summary["charges"]:
        print(f"\n{'time':25}  {'run':8}  round  {'mu':>9}  epsilon so far  federation")
    for charge in summary["charges"]:
        print(
            f"{charge['time']}  {charge['run'][:8]}  {charge['round']:5}  {charge['mu']:9.4g}  "
            f"{format_epsilon(charge['epsilon'], 4):>14}  {charge['federation']}"
        )
