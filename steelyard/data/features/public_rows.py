"""A training study's public rows, and what is fitted on them."""

from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from steelyard.config.task import TrainingTask
from steelyard.core.arrays import Float64
from steelyard.core.errors import InputError
from steelyard.core.files import read_file
from steelyard.data.cohort import in_cohort
from steelyard.data.dataset import NO_DATA
from steelyard.data.features.inherited import inherited
from steelyard.data.features.labels import AsLoaded, Labels, fit_labels
from steelyard.data.features.preprocessing import (
    Preprocessing,
    choose_reader,
    fit_preprocessing,
    labelled,
    usable_rows,
)
from steelyard.data.readers.npz import read_examples
from steelyard.data.records import Array, Examples, Parts, Records, log
from steelyard.data.slots import units_of
from steelyard.data.user_code import source_file

TEST_ROWS = "test.npz"
"""In a provisioned bundle, beside the file that `task.prepared` names."""

_FIXED_SEED = 0


class Shared:
    """The public rows, what is fitted on them, and a testbed's rows before they are shared out."""

    def __init__(
        self,
        settings: TrainingTask,
        folder: Path,
        sample: str | None,
        id_column: str | None = None,
        whiten: bool = False,
    ) -> None:
        self.settings, self._whiten = settings, whiten
        self.folder = folder
        self.reader, self._id_column = choose_reader(settings, folder, sample), id_column
        if self.reader.kind == "table":
            self.reader = self.reader.model_copy(update={"id_column": id_column})

    @cached_property
    def preprocessing(self) -> Preprocessing:
        if self.settings.prepared:
            path = self.folder / self.settings.prepared
            try:
                return Preprocessing.model_validate_json(read_file(path))
            except ValidationError as error:
                raise InputError(f"{path}: is damaged. Provision the bundle again.") from error
        if self.reader.kind == "loader":
            # Only the form of a row is taken from these.
            reader = self.reader.fit(self._parts["test"] or self._parts["data"])
            fitted = fit_preprocessing(self.settings, reader, self._labels, None, False)
        else:
            fitted = inherited(self.settings, self.folder, self.reader) or fit_preprocessing(
                self.settings,
                self.reader,
                self._labels,
                next(iter(self.public), None),
                self._whiten,
            )
        aside = self._parts["aside"] if self.settings.public_share else None
        return fitted.model_copy(update={"made_public": len(aside or ())})

    @property
    def whitening(self) -> Float64 | None:
        """What it has multiplied each component by. A provisioned bundle keeps what it had."""
        if self.settings.prepared or not (self._whiten and self.settings.components):
            return None
        public = next(iter(self.public), None)
        plain = fit_preprocessing(self.settings, self.reader, self._labels, public, False).transform
        if not (plain and (own := self.preprocessing.transform)):
            return None
        lengths = [np.linalg.norm(np.array(one.projection), axis=0) for one in (own, plain)]
        return np.asarray(lengths[0] / lengths[1])

    @cached_property
    def test(self) -> Examples | None:
        if self.settings.prepared:
            path = (self.folder / self.settings.prepared).with_name(TEST_ROWS)
            return read_examples(path) if path.exists() else None
        records = self._parts["test"]
        if records is None:
            return None
        if self.settings.where:
            records = records.take(in_cohort(records, self.settings.where))
        return self.preprocessing.examples(records)

    @property
    def has_test(self) -> bool:
        return self._parts["test"] is not None

    @cached_property
    def to_share(self) -> tuple[Records, Array]:
        """The rows of `task.data` that have a known label, and their targets."""
        records = self._parts["data"]
        if records is None:
            raise InputError(NO_DATA)
        return labelled(records, self._labels)[:2]

    @cached_property
    def shared_features(self) -> tuple[Array, Array]:
        """The features of `to_share`, and which rows have usable ones."""
        records, _ = self.to_share
        features = self.preprocessing.features(records, to_learn=True)
        return features, usable_rows(records, features) & in_cohort(records, self.settings.where)

    @cached_property
    def _labels(self) -> Labels:
        if self.reader.kind == "loader":
            return AsLoaded.of(self.settings)
        return fit_labels(self.settings, self.public)

    @property
    def public(self) -> list[Records]:
        """The rows of `public`, and then those of `test`."""
        return [part for key in ("public", "test") if (part := self._parts[key]) is not None]

    @cached_property
    def source(self) -> Parts | None:
        """All of `task.data`."""
        return self._read(self.settings.data)

    @cached_property
    def _parts(self) -> dict[str, Records | None]:
        whole = self.source
        parts = {"data": None if whole is None else whole.train}
        for key in "public", "test":
            if own := self._read(getattr(self.settings, key)):
                parts[key] = own.train if getattr(own, key) is None else getattr(own, key)
            else:
                parts[key] = getattr(whole, key, None)
        if whole and any(whole.train is parts[key] for key in ("public", "test")):
            raise InputError(f"{whole.train.source}: holds no `train_x` to share out. Add it.")
        if whole and (share := self.settings.public_share):
            if not (role := next((key for key in ("test", "public") if parts[key] is None), None)):
                raise InputError("task.public_share: there are public and test rows. Remove it.")
            parts["data"], parts[role] = _set_aside(whole.train, share, self._id_column)
            parts["aside"] = parts[role]
        return parts

    def _read(self, name: str | None) -> Parts | None:
        return self.reader.read_public(self.folder / name) if name else None


def open_public_rows(
    settings: TrainingTask, folder: Path, sample: str | None, id_column: str | None, whiten: bool
) -> Shared:
    """The same object while the files stay as they are, so that they are read once."""
    names = settings.data, settings.public, settings.test, settings.prepared, settings.start_from
    stamps = tuple(_stamp(folder / name) for name in names if name)
    if settings.loader and (code := source_file(settings.loader, folder)):
        stamps += tuple(_stamp(path) for path in sorted(code.parent.glob("*.py")))
    return _shared(settings.model_dump_json(), folder.absolute(), sample, id_column, whiten, stamps)


@lru_cache(maxsize=4)
def _shared(
    settings: str,
    folder: Path,
    sample: str | None,
    id_column: str | None,
    whiten: bool,
    stamps: object,
) -> Shared:
    """`stamps` only tells apart the states of the files, so that a notebook sees an edit."""
    return Shared(TrainingTask.model_validate_json(settings), folder, sample, id_column, whiten)


def _stamp(path: Path) -> int:
    files = [file.stat() for file in (path, *path.rglob("*")) if file.is_file()]
    return hash(tuple((status.st_mtime_ns, status.st_size) for status in files))


def _set_aside(records: Records, share: float, id_column: str | None) -> tuple[Records, Records]:
    """The rows that are left to share out, and those that become public."""
    units = units_of(records, id_column) + 1  # rows with no id get 0, and never become public
    total = int(units.max(initial=0))
    count = round(total * share)
    if count < 2:
        raise InputError(f"{records.source}: {len(records)} rows are too few to share out.")
    public = np.append(False, np.random.default_rng(_FIXED_SEED).permutation(total) < count)[units]
    log.warning(
        "%s: %s of %s rows are made public by `public_share`. The guarantee does not cover them.",
        records.source,
        f"{public.sum():,}",
        f"{len(records):,}",
    )
    return records.take(~public), records.take(public)
