"""The `task` section of a draft."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.config.loading import validate_federation
from steelyard.config.task import TrainingTask
from steelyard.core.errors import InputError
from steelyard.data import words
from steelyard.data.drafting import inspection
from steelyard.data.drafting.inspection import FEWEST_OF_A_CLASS
from steelyard.data.features.labels import Classes, fit_labels
from steelyard.data.features.public_rows import Shared
from steelyard.data.records import Records, quoted
from steelyard.data.sources import overlap
from steelyard.data.tables.files import read_sheet
from steelyard.data.tables.headers import refuse_doubtful_header
from steelyard.data.tables.identifiers import names_an_id
from steelyard.data.tables.suffixes import names_a_table
from steelyard.data.tables.table import Table

TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_ENCODER = "microsoft/resnet-50"

_COMPONENTS = 32
_CURVES_PAY = 1000
"""Units times mu, over the root of the columns. Below it, `linear` was better on real tables."""
_LABELS = ("label", "target", "class", "outcome", "y")
_READING = ("header", "decimal", "date_order", "encoding")
_NEEDS = {"survival": ("time", "event", "horizon"), "evaluate": ("of", "trained_elsewhere")}
_UNLISTED = "list its categories to use it"


@dataclass
class TaskDraft:
    """`keys` starts as what the user gave. The first of `paths` says what the data is."""

    paths: Sequence[Path]
    folder: Path
    keys: dict[str, Any]
    person: str | None
    mu: float
    """The budget."""
    left_out: dict[str, tuple[Any, str]] = field(default_factory=dict)
    """By column: what it might be set to, and why it is not."""
    taken: list[str] = field(default_factory=list)
    """What comes from private rows, in words."""

    def __post_init__(self) -> None:
        self.kind = self.keys.get("kind", "train")
        needs = _NEEDS.get("survival" if self.keys.get("family") == "hazards" else self.kind, ())
        if lacking := [f"--{key.replace('_', '-')}" for key in needs if key not in self.keys]:
            raise InputError(f"--kind {self.kind}: this needs {' and '.join(lacking)}.")
        if "public_share" in self.keys and self.kind != "train":
            raise InputError(
                f"--public-share: `--kind {self.kind}` makes no row public. Remove it."
            )
        for key, path in product(("public", "test"), self.paths):
            if key in self.keys and overlap(self.folder / self.keys[key], path):
                raise InputError(f"--{key}: this overlaps the private {path}. Keep the two apart.")
        self._given_columns: dict[str, Any] = self.keys.pop("columns", {})
        self._is_images = self.paths[0].is_dir() and not names_a_table(self.paths[0])
        self.is_table = not (self._is_images or self.paths[0].suffix.lower() == ".npz")
        if not self.is_table and self.kind not in ("train", "evaluate"):
            raise InputError(f"--kind {self.kind}: this needs tables, and not {self.paths[0]}.")
        self._has_label = self.kind == "train" or (self.kind == "glm" and not needs)
        self._read()
        tables = [records for records in self.own if isinstance(records, Table)]
        self._names = inspection.shared_names(tables, self._outcomes) if tables else []
        inspection.warn_of_unshared(tables)
        if self.person is None and (found := inspection.repeating_id(tables, self._names)):
            self.person = found
            self.taken.append(f"that the id {quoted(found)} repeats")
        self._read()  # now that people are known, a share of them may be made public

    def complete(self) -> None:
        public = next(iter(self._shared.public), None)
        if self._has_label:
            self._name_classes()
        if self.is_table and self.kind != "evaluate":
            self._name_columns(public if isinstance(public, Table) else None)
        if self.kind == "train":
            self._choose_features(public)
        for key in () if self.kind == "train" else ("public", "test"):
            self.keys.pop(key, None)

    @property
    def _outcomes(self) -> list[str]:
        return [self.keys[key] for key in ("label", "time", "since", "event") if key in self.keys]

    def _read(self) -> None:
        keys, first = self.keys, self.paths[0]
        if self._is_images:
            keys |= {} if self.kind != "train" else {"encoder": keys.get("encoder", IMAGE_ENCODER)}
        shared_keys = {*_READING, "data", "public", "test", "public_share", "encoder"}
        reading = {key: value for key, value in keys.items() if key in shared_keys}
        reading |= {"encoder": reading.get("encoder", IMAGE_ENCODER)} if self._is_images else {}
        named = next(iter([*self._outcomes, *filter(None, [keys.get("by"), self.person])]), None)
        if self.is_table:
            if self._has_label and "label" not in keys and len(self.paths) > 1:
                # It shows which line is the header, so that no row of a silo can be taken for it.
                raise InputError("--label: with a file for each silo, name the column to predict.")
            guess = self._has_label and "label" not in keys
            reading["label"] = _guess_label(first, reading) if guess or not named else named
            keys |= {"label": reading["label"]} if guess else {}
        if not hasattr(self, "own"):
            reader = Shared(_validated(reading), self.folder, str(first)).reader
            self.own = [
                reader.read_public(p).train if "data" in keys else reader.read(p)
                for p in self.paths
            ]
            for records in self.own if self.is_table and not (named or "header" in keys) else ():
                if isinstance(records, Table):
                    refuse_doubtful_header(records, is_named=False)
        self._shared = Shared(_validated(reading), self.folder, str(first), self.person)

    def _name_classes(self) -> None:
        keys, public = self.keys, [part for part in self._shared.public if part.labels is not None]
        sample = public[0] if public else max(self.own, key=len)
        is_number = keys.get("family") in ("linear", "poisson")
        if "classes" not in keys and (is_number or inspection.is_quantity(sample)):
            keys |= (
                {"objective": "regression"}
                if self.kind == "train"
                else {"family": keys.get("family", "linear")}
            )
            return
        keys |= {"family": "logistic"} if self.kind == "glm" else {}
        if "classes" in keys:
            return
        if public and isinstance(found := fit_labels(self._shared.settings, public), Classes):
            keys["classes"] = list(found.names)
        else:
            keys["classes"] = self._common_classes(None, "--classes a,b")

    def _common_classes(self, column: str | None, option: str) -> list[str]:
        def cells(name: str | None) -> np.ndarray:
            own = (
                np.array(r.column(name), object) if name else r.given_labels().ravel()
                for r in self.own
            )
            return np.concatenate(list(own))

        people = cells(self.person) if self.person else None
        classes, others = inspection.common_classes(cells(column), people, FEWEST_OF_A_CLASS)
        of = f"of {quoted(column or self.keys.get('label', 'the label'))}"
        holders = f"{FEWEST_OF_A_CLASS} {'people' if self.person else 'rows'} or more"
        if len(classes) < 2:
            raise InputError(
                f"{self.paths[0]}: fewer than two classes {of} have {holders}, and rarer ones may "
                f"not be copied from private rows. See that it is the right column, or name them "
                f"with {option}. Unless named, `NA`, `?` and the like are read as missing."
            )
        more = f" (there are others, which {option.split()[0]} can name)" if others else ""
        self.taken.append(f"the classes {of} that {holders} hold{more}")
        return classes

    def _name_columns(self, public: Table | None) -> None:
        table = public or max((own for own in self.own if isinstance(own, Table)), key=len)
        given = {table.position(name): own for name, own in self._given_columns.items()}
        by = self.keys.get("by")
        by_at, of_person = by and table.position(by), table.sheet.matches(self.person or "")
        names = inspection.shared_names([public], self._outcomes) if public else self._names
        columns: dict[str, Any] = {}
        self.taken[:0] = [] if public else ["the header", "each column's type"]
        for name in names:
            is_by = (at := table.position(name)) == by_at
            if at in of_person or (self.kind == "survival" and not is_by):
                continue
            kind, why = ("category", "") if is_by else inspection.column_kind(table, name)
            own = given.get(at)
            if public and self.kind != "train":
                own = own or inspection.spelt_out(public, name, kind)
            if is_by:
                self.keys["by"] = name
                own = own or {"categories": self._common_classes(name, f"--categories {by}=a,b")}
            if (
                own
                or (kind and self.kind == "train")
                or (kind == "number" and self.kind != "histogram")
            ):
                columns[name] = own or kind
            elif kind == "number":
                self.left_out[name] = {"range": [0, 100]}, "give its range to use it"
            else:
                why = why or (_UNLISTED if kind == "category" else "it holds free text")
                self.left_out[name] = (
                    "category" if self.kind == "train" else {"categories": ["a", "b"]},
                    why,
                )
        if not columns and self.kind != "survival":
            reasons = "".join(f" {quoted(n)}: {why}." for n, (_, why) in self.left_out.items())
            raise InputError(
                f"{table.source}: no column is left to learn from.{reasons[:1000]} Name some "
                "with --range age=18,90 or --categories sex=female,male."
            )
        self.keys |= {"columns": columns} if columns else {}

    def _choose_features(self, public: Records | None) -> None:
        keys, sample = self.keys, public or max(self.own, key=len)
        if "text" in keys.get("columns", {}).values():
            keys.setdefault("encoder", TEXT_ENCODER)
        is_array = self._shared.reader.kind == "npz"
        if is_array and public is None:
            keys["shape"] = list(sample.inputs.shape[1:]) or [1]
            self.taken.insert(0, "the shape of a row")
        is_wide = "encoder" in keys or (is_array and sample.inputs[:1].size > 2 * _COMPONENTS)
        if is_wide and (public is None or len(public) > 2 * _COMPONENTS):
            keys["components"] = _COMPONENTS
        keys.setdefault("model", "additive" if self._affords_curves() else "linear")

    def _affords_curves(self) -> bool:
        columns = self.keys.get("columns", {})
        has_numbers = any(own == "number" or "range" in own for own in columns.values())
        if not has_numbers or "encoder" in self.keys:
            return False
        units = sum(inspection.rounded_count(own, self.person) for own in self.own)
        return bool(units * self.mu >= _CURVES_PAY * len(columns) ** 0.5)


def _validated(task: dict[str, Any]) -> TrainingTask:
    content = {"regions": {"any": 1}, "privacy": {"epsilon": 1}, "task": task}
    return validate_federation(content, "options").training_task or TrainingTask()


def _guess_label(path: Path, task: dict[str, Any]) -> str:
    encoding = _validated(task | {"label": "any"}).encoding
    sheet = read_sheet(path, encoding, (), task.get("header"))
    names = list(filter(None, sheet.names))
    if sheet.header_line and any(
        re.fullmatch(r"[-+\d.,]+", name) for name in (names[0], names[-1])
    ):
        raise InputError(
            f"{path}: its first row holds numbers, so it may have no header row. Name its columns, "
            "as in `--header age,weight,outcome`, or else name the label with --label."
        )
    # An id's values would be listed as classes.
    names = [name for name in names if not names_an_id(name)]
    if not names:
        raise InputError(f"{path}: every column looks like an id. Name the label with --label.")
    return next((name for name in names if words.name_key(name) in _LABELS), names[-1])
