"""Drafting a commented federation file for data that the user has."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml

from steelyard.config.json_schema import SCHEMA
from steelyard.config.loading import validate_federation
from steelyard.config.task import TrainingTask
from steelyard.core.errors import InputError
from steelyard.core.files import make_folder
from steelyard.data import words
from steelyard.data.features.labels import Classes, fit_labels
from steelyard.data.features.public_rows import Shared
from steelyard.data.records import Records
from steelyard.data.tables.columns import guess_kind
from steelyard.data.tables.csv_file import read_sheet
from steelyard.data.tables.table import Table

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_ENCODER = "microsoft/resnet-50"

_COMPONENTS = 32
_MOST_CLASSES = 20
_LABELS = ("label", "target", "class", "outcome", "y")
_IDENTIFIER = re.compile(r"(.*[ .-])?(id|index)|unnamed: \d+")
_FEWEST_COUNTED, _JUDGED_ROWS = 20, 1_000
_COMMENT_COLUMN = 34

_COMMENTS = {
    "data": "shared out among the silos",
    "public": "every member may see these rows",
    "test": "public rows: they fit the scaling and score the model",
    "label": "the column to predict",
    "header": "the file has no header row",
    "encoding": "of every table, those to predict too",
    "objective": "the label is a number, not a class",
    "classes": "as the public rows show them; add any that are missing",
    "encoder": "frozen; needs the `encoders` extra",
    "components": "PCA on the public rows: fewer parameters, so less noise",
}


@dataclass(frozen=True)
class Draft:
    text: str
    label: str | None
    lacking: list[str]
    """Keys left for the user to fill in, as only a silo's rows could have shown them."""


def draft_federation(
    paths: Sequence[Path], folder: Path, given: dict[str, Any], silos: int
) -> Draft:
    """One path is shared out among `silos` silos, and several are a silo each.

    `given` holds keys of `task`. The draft shows nothing from a silo's rows, but a rounded count.
    """
    names = [_relative(path, folder) for path in paths]
    task: dict[str, Any] = {"data": names[0]} if len(paths) == 1 else {}
    task |= {k: _relative(v, folder) if isinstance(v, Path) else v for k, v in given.items() if v}
    if paths[0].is_dir():
        task.setdefault("encoder", IMAGE_ENCODER)
    elif paths[0].suffix.lower() != ".npz":
        if len(paths) > 1 and "label" not in task:
            # It shows which line is the header, so that no row of a silo can be taken for it.
            raise InputError("--label: with a file for each silo, name the column to predict.")
        task.setdefault("label", _guess_label(paths[0], task))
    make_folder(folder)  # paths lead through it
    shared = Shared(_validated(task), folder, names[0])
    own = [shared.reader.read(path) for path in paths] if len(paths) > 1 else []
    public, lacking, columns = next(iter(shared.public), None), [], []
    if public is None and shared.reader.kind == "npz":
        raise InputError("--test: a file for each silo needs public rows too. Name an .npz file.")
    if isinstance(public, Table):
        kinds = _column_kinds(public)
        columns = [_column_line(name, kind) for name, kind in kinds.items()]
        if "text" in kinds.values():
            task.setdefault("encoder", TEXT_ENCODER)
        if not any(kinds.values()):
            raise InputError(
                f"{public.source}: no column but the label has anything to learn from."
            )
    elif own and isinstance(own[0], Table):
        lacking.append("columns")
        hint = "{range: [low, high]} or {categories: [a, b]}; delete it to leave it out"
        columns = [_line(f"    {_scalar(name)}: {{}}", hint) for name in _shared_names(own)]
    if not (labelled := [part for part in shared.public if part.labels is not None]):
        lacking.append("classes")
    elif _is_quantity(labelled):
        task["objective"] = "regression"
    elif isinstance(labels := fit_labels(shared.settings, labelled), Classes):
        task["classes"] = list(labels.names)
    if public and len(public) > 2 * _COMPONENTS:
        wide = shared.reader.kind == "npz" and public.inputs[0].size > 2 * _COMPONENTS
        task |= {"components": _COMPONENTS} if wide or "encoder" in task else {}

    lines = [
        f"# yaml-language-server: $schema={SCHEMA}",
        "# Paths start from this file's folder.",
        f"name: {_scalar(_as_name(paths[0].resolve().parent.name if own else paths[0].stem))}",
        "",
        *(_own_silos(names, own) if own else _dealt_silos(silos)),
        "",
        "privacy:",
        _line("  epsilon: 1", "each silo's budget for life; lower is more private"),
        _line("  delta: 1e-5", "keep it below 1 / the count of rows"),
        _line("  unit: record", "hides any one row; `silo` hides all of a silo's data,"),
        _line("", "but needs dozens of silos in a pool to learn anything"),
        _line("  colluders: 1", "silos of one's own pool that may side with the servers"),
        _line("  pools: regions", "`federation` has less noise, and relies on more peers"),
        "",
        "task:",
        *(_line(f"  {key}: {_scalar(value)}", _COMMENTS.get(key)) for key, value in task.items()),
        *_label_hints(lacking),
        _line("  model: linear", "or `mlp`, or your own PyTorch module: `task.py:build`"),
        *(["  columns:", *columns] if columns else []),
    ]
    return Draft("\n".join(lines) + "\n", task.get("label"), lacking)


def _validated(task: dict[str, Any]) -> TrainingTask:
    content = {"regions": {"any": 1}, "privacy": {"epsilon": 1}, "task": task}
    return validate_federation(content, "options").training_task or TrainingTask()


def _guess_label(path: Path, task: dict[str, Any]) -> str:
    if "label" in task:
        return str(task["label"])
    encoding = _validated(task | {"label": "any"}).encoding
    names = list(filter(None, read_sheet(path, encoding, (), task.get("header")).names))
    if any(re.fullmatch(r"[-+\d.,]+", name) for name in (names[0], names[-1])):
        raise InputError(
            f"{path}: its first row holds numbers, so it may have no header row. Name its columns, "
            "as in `--header age,weight,outcome`, or else name the label with --label."
        )
    return next((name for name in names if words.name_key(name) in _LABELS), names[-1])


def _input_names(table: Table) -> list[str]:
    label = table.position(table.label)
    return [name for position, name in enumerate(table.sheet.names) if name and position != label]


def _shared_names(own: Sequence[Records]) -> list[str]:
    """Only what heads a column in every silo's file. One silo's own row seldom does."""
    tables = [records for records in own if isinstance(records, Table)]
    if names := [n for n in _input_names(tables[0]) if all(table.has(n) for table in tables)]:
        return names
    raise InputError(
        f"{tables[0].source}: the files have no column in common but the label, so they may have "
        "no header row. Name their columns, as in `--header age,sex,outcome`."
    )


def _column_kinds(public: Table) -> dict[str, str | None]:
    return {
        name: None
        if _is_identifier(name) or _counts_rows(public, name)
        else guess_kind(public, name)
        for name in _input_names(public)
    }


def _is_identifier(name: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(words.name_key(name))) or name.endswith(("Id", "_ID"))


def _counts_rows(public: Table, name: str) -> bool:
    """Whole numbers that only rise. In a file sorted by its label, they would give that away."""
    cells = public.cells(name)[:_JUDGED_ROWS].to_pylist()
    if len(cells) < _FEWEST_COUNTED or not all(cell.strip().isdecimal() for cell in cells):
        return False
    return all(float(one) < float(other) for one, other in pairwise(cells))


def _column_line(name: str, kind: str | None) -> str:
    if kind:
        return f"    {_scalar(name)}: {kind}"
    return _line(f"    # {_scalar(name)}: category", "left out: it looks like ids, dates or notes")


def _is_quantity(public: Sequence[Records]) -> bool:
    records = public[0]
    keys = words.tally(records.given_labels().ravel())
    fractions = len(keys) > 2 and any("." in key for key in keys)
    if not isinstance(records, Table):
        return fractions and records.given_labels().dtype.kind == "f"
    many = len(keys) > _MOST_CLASSES
    return (fractions or many) and guess_kind(records, records.label) == "number"


def _dealt_silos(silos: int) -> Iterator[str]:
    yield _line("regions:", "each has an aggregator, and this many silos")
    yield f"  main: {silos}"


def _own_silos(names: Sequence[str], own: Sequence[Records]) -> Iterator[str]:
    yield _line("regions:", "each has an aggregator and its silos")
    yield _line("  main:", "`rows` is public: the most that a silo may hold")
    stems = [Path(name).stem for name in names]
    if len(set(stems)) < len(stems):
        stems = [str(Path(name).with_suffix("")) for name in names]
    for stem, name, records in zip(stems, names, own, strict=True):
        step = 10 ** max(1, len(str(len(records))) - 2)
        rows = step * math.ceil(max(1, len(records)) / step)
        yield f"    - {{name: {_scalar(_as_name(stem))}, data: {_scalar(name)}, rows: {rows}}}"


def _label_hints(lacking: Sequence[str]) -> Iterator[str]:
    if "classes" in lacking:
        yield _line("  # classes: [no, yes]", "list yours; or, to predict a number, use")
        yield "  # objective: regression"
        yield "  # label_range: [0, 100]"


def _line(setting: str, comment: str | None) -> str:
    return f"{setting + ' ':{_COMMENT_COLUMN}}# {comment}" if comment else setting


def _scalar(value: object) -> str:
    """YAML on one line, which is safe inside brackets too."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_scalar, value))}]"
    text = str(value)
    if re.fullmatch(r"\w([\w ./-]*[\w./-])?", text) and text != "null":
        return text
    return yaml.dump(
        text, default_style='"', allow_unicode=text.isprintable(), width=math.inf
    ).strip()


def _as_name(text: str) -> str:
    return "".join(filter(str.isprintable, text)).strip()[-100:] or "federation"


def _relative(path: Path, folder: Path) -> str:
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    return os.path.relpath(path.resolve(), folder.resolve())
