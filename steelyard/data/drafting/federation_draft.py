"""A whole federation file, as text."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from steelyard.config.json_schema import SCHEMA
from steelyard.config.loading import validate_federation
from steelyard.core.accounting import mu_for
from steelyard.core.errors import InputError
from steelyard.core.files import make_folder
from steelyard.data.drafting.inspection import rounded_count
from steelyard.data.drafting.task_draft import TaskDraft
from steelyard.data.drafting.yaml_text import inline, line
from steelyard.data.tables.suffixes import COMPRESSED

_COMMENTS = {
    "data": "shared out among the silos",
    "public": "every member may see these rows",
    "test": "public rows: they fit the scaling and score the model",
    "public_share": "these rows of `data` are not protected",
    "label": "the column to predict",
    "header": "the file has no header row",
    "encoding": "of every table, those to predict too",
    "objective": "the label is a number, not a class",
    "classes": "add any that are missing; of two, the later is the positive one",
    "encoder": "frozen; needs the `encoders` extra",
    "components": "principal ones: fewer parameters, so less noise",
    "model": "`linear`, `additive`, `mlp`, or your own module: `task.py:build`",
    "columns": "a `{range: [low, high]}` or `{categories: [a, b]}` saves budget",
}


@dataclass(frozen=True)
class Draft:
    text: str
    label: str | None
    taken: list[str]
    """All that it shows of private rows, in words."""
    left_out: dict[str, str]
    """By column: why."""
    person: str | None


def draft_federation(
    paths: Sequence[Path],
    folder: Path,
    given: dict[str, Any],
    silos: int,
    person: str | None = None,
    epsilon: float = 1,
) -> Draft:
    """One path is shared out among `silos` silos, and several are a silo each.

    `given` holds keys of `task`, and `person` names the id column.
    """
    names = [_relative(path, folder) for path in paths]
    keys = {"kind": given.get("kind"), "data": names[0] if len(paths) == 1 else None} | given
    keys = {k: _relative(v, folder) if isinstance(v, Path) else v for k, v in keys.items() if v}
    make_folder(folder)  # paths lead through it
    budget = {"regions": {"any": 1}, "privacy": {"epsilon": epsilon}}
    privacy = validate_federation(budget, "--epsilon").privacy
    task = TaskDraft(paths, folder, keys, person, mu_for(privacy.epsilon, privacy.delta))
    task.complete()
    is_shared, columns = len(paths) == 1, task.keys.pop("columns", {})
    name = _stem(paths[0]) if is_shared else paths[0].resolve().parent.name
    lines = [
        f"# yaml-language-server: $schema={SCHEMA}",
        "# Paths start from this file's folder.",
        f"name: {inline(_as_name(name))}",
        "",
        *(_shared_silos(silos) if is_shared else _own_silos(names, task)),
        "",
        "privacy:",
        line(f"  epsilon: {inline(epsilon)}", "all that a silo may spend; lower is more private"),
        line("  delta: 1e-5", "keep it below 1 / the count of rows"),
        *_unit(task.person),
        line("  colluders: 1", "silos of one's own pool that may side with the servers"),
        line("  pools: regions", "`federation` has less noise, and relies on more peers"),
        "",
        "task:",
        *(
            line(f"  {key}: {inline(value)}", _COMMENTS.get(key))
            for key, value in task.keys.items()
        ),
        *([line("  columns:", _COMMENTS["columns"])] if columns else []),
        *(f"    {inline(name)}: {inline(own)}" for name, own in columns.items()),
        *(
            line(f"    # {inline(name)}: {inline(own)}", f"left out: {why}")
            for name, (own, why) in task.left_out.items()
        ),
    ]
    counted = [] if is_shared else [f"each file's count of {_count_key(task)}, rounded up"]
    text = "\n".join(lines) + "\n"
    reasons = {name: why for name, (_, why) in task.left_out.items()}
    return Draft(text, task.keys.get("label"), task.taken + counted, reasons, task.person)


def _unit(person: str | None) -> Iterator[str]:
    if person:
        yield line("  unit: person", "hides all rows of any one person")
        yield line(f"  person: {inline(person)}", "the column that says whose a row is")
        yield line("  rows_per_person: 5", "the most that are used; counts get noise to match")
    else:
        yield line("  unit: record", "hides any one row; `silo` hides all of a silo's data,")
        yield line("", "but needs dozens of silos in a pool to learn anything")


def _shared_silos(silos: int) -> Iterator[str]:
    yield line("regions:", "each has an aggregator, and this many silos")
    yield f"  main: {silos}"


def _own_silos(names: Sequence[str], task: TaskDraft) -> Iterator[str]:
    key = _count_key(task)
    yield line("regions:", "each has an aggregator and its silos")
    yield line("  main:", f"`{key}` is public: the most that a silo may hold")
    stems = [_stem(Path(name)) for name in names]
    if len(set(stems)) < len(stems):
        stems = [str(Path(name).with_suffix("")) for name in names]
    for stem, name, records in zip(stems, names, task.own, strict=True):
        silo = {"name": _as_name(stem), "data": name, key: rounded_count(records, task.person)}
        yield f"    - {inline(silo)}"


def _count_key(task: TaskDraft) -> str:
    return "people" if task.person else "rows"


def _stem(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).stem


def _as_name(text: str) -> str:
    return "".join(filter(str.isprintable, text)).strip()[-100:] or "federation"


def _relative(path: Path, folder: Path) -> str:
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder.")
    return os.path.relpath(path.resolve(), folder.resolve())
