import argparse
import shlex
from pathlib import Path

from steelyard.config import parse_federation
from steelyard.config.json_schema import SCHEMA, render_schema
from steelyard.core.errors import InputError
from steelyard.core.files import write_file

_TASK_KEYS = ("public", "test", "label", "header", "decimal", "encoding", "encoder")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        nargs="+",
        help="a table, an .npz file or a folder of images: one to share out, or one for each silo",
    )
    parser.add_argument("--label", metavar="COLUMN", help="what to predict; default: a guess")
    parser.add_argument("--test", type=Path, metavar="PATH", help="public rows with labels")
    parser.add_argument("--public", type=Path, metavar="PATH", help="public rows to fit scaling on")
    parser.add_argument(
        "--silos", type=int, default=5, help="to share out to; default: %(default)s"
    )
    parser.add_argument(
        "--header",
        type=lambda names: [name.strip() for name in names.split(",")],
        metavar="A,B,C",
        help="the columns of a table that has no header row",
    )
    parser.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    parser.add_argument("--encoding", help="of a table that is not UTF-8")
    parser.add_argument("--encoder", metavar="MODEL", help="from Hugging Face, for text or images")
    parser.add_argument(
        "--out", type=Path, default=Path("federation.yaml"), help="default: %(default)s"
    )


def run(args: argparse.Namespace) -> None:
    from steelyard.data.drafting import draft_federation

    if args.out.exists():
        raise InputError(f"{args.out}: is there already. Remove it, or choose another --out.")
    given = {key: getattr(args, key) for key in _TASK_KEYS}
    draft = draft_federation(args.data, args.out.parent, given, args.silos)
    parse_federation(draft.text, str(args.out))
    write_file(args.out.with_name(SCHEMA), render_schema().encode())
    write_file(args.out, draft.text.encode())
    print(f"Wrote {args.out}, and {SCHEMA} for your editor.")
    if draft.label and not args.label:
        print(f"It predicts the column {draft.label!r}. To choose another, use --label.")
    if draft.lacking:
        keys = " and ".join(f"`{key}`" for key in draft.lacking)
        print(f"Fill in {keys}, which may not come from a silo's rows, or start again with --test.")
    file = shlex.quote(str(args.out))
    print(
        "Next:\n"
        f"  steelyard check {file}                 try the data and the task\n"
        f"  steelyard simulate {file}              see what accuracy to expect\n"
        f"  steelyard up {file} --out runs/first   train, as real processes"
    )
