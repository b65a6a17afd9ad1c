"""Which rows a federation file gives to whom. Only the user's code and encoders import torch."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from steelyard.errors import InputError
from steelyard.federation.schema import Federation
from steelyard.federation.task import HEADS, TaskSettings, count_head_parameters
from steelyard.files import read_file
from steelyard.learning.tasks.dealing import Dealer
from steelyard.learning.tasks.labels import AsLoaded, Labels, fit_labels
from steelyard.learning.tasks.npz import read_examples
from steelyard.learning.tasks.preprocessing import (
    Preprocessing,
    choose_reader,
    fit_preprocessing,
    labelled,
    usable_rows,
)
from steelyard.learning.tasks.records import Array, Examples, Parts, Records, log

SILO_ROWS, TEST_ROWS = "rows.npz", "test.npz"
"""In a provisioned bundle, beside the file that `task.prepared` names."""

_SET_ASIDE_SHARE, _SET_ASIDE_MOST = 0.2, 20_000
_FIXED_SEED = 0


class Shared:
    """The public rows, what is fitted on them, and a testbed's rows before they are dealt."""

    def __init__(self, settings: TaskSettings, folder: Path, sample: str | None) -> None:
        self.settings = settings
        self.folder = folder
        self.reader = choose_reader(settings, folder, sample)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        if self.settings.prepared:
            path = self.folder / self.settings.prepared
            try:
                return Preprocessing.model_validate_json(read_file(path))
            except ValidationError as error:
                raise InputError(f"{path}: is damaged. Provision the bundle again.") from error
        public = None if self.reader.kind == "loader" else next(iter(self.public), None)
        return fit_preprocessing(self.settings, self.reader, self._labels, public)

    @cached_property
    def test(self) -> Examples | None:
        if self.settings.prepared:
            path = (self.folder / self.settings.prepared).with_name(TEST_ROWS)
            return read_examples(path) if path.exists() else None
        records = self._parts["test"]
        return None if records is None else self.preprocessing.examples(records)

    @cached_property
    def to_deal(self) -> tuple[Records, Array]:
        """The rows of `task.data` that have a known label, and their targets."""
        records = self._parts["data"]
        if records is None:
            raise InputError("task.data: name a data set to deal out, or give each silo `data`.")
        return labelled(records, self._labels)[:2]

    @cached_property
    def dealt_features(self) -> tuple[Array, Array]:
        """The features of `to_deal`, and which rows have usable ones."""
        records, _ = self.to_deal
        features = self.preprocessing.features(records, to_learn=True)
        return features, usable_rows(records, features)

    @cached_property
    def _labels(self) -> Labels:
        if self.reader.kind == "loader":
            return AsLoaded()
        return fit_labels(self.settings, self.public)

    @property
    def public(self) -> list[Records]:
        """The rows of `public`, and then those of `test`."""
        return [part for key in ("public", "test") if (part := self._parts[key]) is not None]

    @cached_property
    def _parts(self) -> dict[str, Records | None]:
        whole = self._read(self.settings.data)
        parts = {"data": None if whole is None else whole.train}
        for key in "public", "test":
            if own := self._read(getattr(self.settings, key)):
                parts[key] = own.train if getattr(own, key) is None else getattr(own, key)
            else:
                parts[key] = getattr(whole, key, None)
        if whole and any(whole.train is parts[key] for key in ("public", "test")):
            raise InputError(f"{whole.train.source}: holds no `train_x` to deal out. Add it.")
        if whole and parts["test"] is None:
            parts["data"], parts["test"] = _set_aside(whole.train)
        return parts

    def _read(self, name: str | None) -> Parts | None:
        return self.reader.read_public(self.folder / name) if name else None


class Dataset:
    """One federation's data, as far as this machine holds it."""

    def __init__(self, federation: Federation, folder: Path) -> None:
        if federation.task is None:
            raise InputError(
                "task: this section is needed to train. Add `task:` with `data: your.csv`, "
                "or have `steelyard init your.csv` write the file."
            )
        self.federation = federation
        self.settings = settings = federation.task
        self.folder = folder
        names = (settings.data, settings.public, settings.test)
        own = (silo.data for silo in federation.silos.values())
        sample = next(filter(None, names), None) or next(filter(None, own), None)
        if not (sample or settings.prepared or (settings.train and settings.model not in HEADS)):
            raise InputError("task.data: name a data set to deal out, or give each silo `data`.")
        self._refuse_private_as_public()
        stamps = tuple(_stamp(folder / name) for name in (*names, settings.prepared) if name)
        if settings.loader:
            stamps += tuple(_stamp(path) for path in sorted(folder.glob("*.py")))
        self.shared = _shared(settings.model_dump_json(), folder.absolute(), sample, stamps)

    @cached_property
    def dealer(self) -> Dealer | None:
        silos = self.federation.silos.values()
        if self.settings.data is None or all(silo.data for silo in silos):
            return None
        return Dealer(self.federation, self.settings.skew, self.shared.to_deal[1])

    def deal(self, rng: np.random.Generator | None = None) -> dict[str, Examples]:
        """Rows for the silos that have no file. Without `rng`, every process deals alike."""
        if self.dealer is None:
            return {}
        features, usable = self.shared.dealt_features
        order = self.dealer.deal(rng or np.random.default_rng(_FIXED_SEED))
        hands = np.split(order, self.dealer.starts[1:])
        everything = Examples(features, self.shared.to_deal[1])
        return {
            name: everything.take(hand[usable[hand]])
            for name, hand in zip(self.dealer.names, hands, strict=True)
        }

    def silo(self, name: str) -> Examples:
        """The silo's usable rows."""
        return self._read_silo(name)[0]

    def seated(self, name: str) -> Examples:
        """Under `unit: record`, each row where its file has it, and empty seats between.

        Rounding depends on a row's seat, so a row that is left out must not move the others up.
        """
        examples, seats, count = self._read_silo(name)
        by_record = self.federation.privacy.unit == "record"
        return examples.seated(seats, count) if by_record else examples

    def _read_silo(self, name: str) -> tuple[Examples, Array, int]:
        """Its rows, their seats and the count of seats."""
        silo = self.federation.silos[name]
        if self.settings.prepared:
            examples = read_examples((self.folder / self.settings.prepared).with_name(SILO_ROWS))
        elif silo.data:
            return self._read_own_file(name, self.folder / silo.data)
        elif self.settings.data:
            examples = self._usual_deal[name]
        elif self.settings.train and self.shared.reader.kind == "loader":
            examples = Examples(np.empty((0, 0), np.float32), np.empty(0, np.int64))
        else:
            raise InputError(
                f"regions: the silo `{name}` has no data. Give it `data`, or deal out `task.data`."
            )
        return examples, np.arange(len(examples)), len(examples)

    def _read_own_file(self, name: str, source: Path) -> tuple[Examples, Array, int]:
        preprocessing, declared = self.shared.preprocessing, self.federation.silos[name].rows
        by_record, reader = self.federation.privacy.unit == "record", preprocessing.reader
        records = reader.read_rows_apart(source) if by_record else reader.read(source)
        examples, kept = preprocessing.usable(records)
        if not len(examples):
            log.warning("%s: holds no usable rows, so `%s` adds only noise.", source, name)
        if by_record and declared and len(examples) > declared:
            raise InputError(
                f"{source}: holds {len(examples):,} rows, but `{name}` declares {declared:,}. "
                "Under `unit: record` a silo may hold no more than it declares. Raise its `rows`."
            )
        seats, count = records.seats()
        return examples, seats[kept], count

    def _refuse_private_as_public(self) -> None:
        settings = self.settings
        public = {"public": settings.public, "test": settings.test}
        if not (settings.public and settings.test) and not settings.loader:
            public["data"] = settings.data  # some of its rows are public
        paths = {key: (self.folder / name).resolve() for key, name in public.items() if name}
        for silo in self.federation.silos.values():
            for key, path in paths.items() if silo.data else ():
                own = (self.folder / str(silo.data)).resolve()
                linked = own.exists() and path.exists() and own.samefile(path)
                if linked or own.is_relative_to(path) or path.is_relative_to(own):
                    raise InputError(
                        f"task.{key}: {public[key]} overlaps the private `data` of `{silo.name}`, "
                        "and what is fitted on it would leave the silo. Keep the two apart."
                    )

    @cached_property
    def _usual_deal(self) -> dict[str, Examples]:
        return self.deal()


def declare_rows(federation: Federation, folder: Path) -> Federation:
    """Where counts are needed, give each silo that is dealt its rows their count as `rows`."""
    if not federation.needs_row_counts or not (federation.task and federation.task.data):
        return federation
    if all(silo.rows for silo in federation.silos.values()):
        return federation
    if (dealer := Dataset(federation, folder).dealer) is None:
        return federation
    return federation.with_silos(rows=dict(zip(dealer.names, dealer.counts.tolist(), strict=True)))


def silos_to_try(federation: Federation, counts: Mapping[str, int]) -> list[str]:
    """Those whose training could fail in different ways, given each one's usable rows."""
    settings = federation.task or TaskSettings()
    if not (any(counts.values()) or (settings.train and not settings.data)):
        raise InputError("regions: no silo has a usable row, so there is nothing to learn from.")
    own = [name for name in counts if federation.silos[name].data and settings.functions]
    return list(dict.fromkeys([max(counts, key=counts.__getitem__), *own]))


def parameter_count(federation: Federation, folder: Path) -> int:
    """How many trainable numbers travel in a round."""
    dataset = Dataset(federation, folder)
    if dataset.settings.model in HEADS:
        return count_head_parameters(layer_widths(dataset.settings, dataset.shared.preprocessing))
    from steelyard.learning.tasks.models import open_task

    module = open_task(federation, folder).build()
    return sum(tensor.numel() for tensor in module.parameters() if tensor.requires_grad)


def layer_widths(settings: TaskSettings, preprocessing: Preprocessing) -> tuple[int, ...]:
    hidden = settings.hidden if settings.model == "mlp" else ()
    widths = preprocessing.width, *hidden, preprocessing.labels.outputs
    try:
        count_head_parameters(widths)
    except ValueError as error:
        raise InputError(f"task: {error}.") from error
    return widths


@lru_cache(maxsize=4)
def _shared(settings: str, folder: Path, sample: str | None, stamps: object) -> Shared:
    """`stamps` only tells apart the states of the files, so that a notebook sees an edit."""
    return Shared(TaskSettings.model_validate_json(settings), folder, sample)


def _stamp(path: Path) -> int:
    files = [file.stat() for file in (path, *path.rglob("*")) if file.is_file()]
    return hash(tuple((status.st_mtime_ns, status.st_size) for status in files))


def _set_aside(records: Records) -> tuple[Records, Records]:
    """The rows that are left to deal, and those that become public."""
    count = min(round(len(records) * _SET_ASIDE_SHARE), _SET_ASIDE_MOST)
    if count < 2:
        raise InputError(f"{records.source}: {len(records)} rows are too few to deal out.")
    public = np.random.default_rng(_FIXED_SEED).permutation(len(records)) < count
    log.warning(
        "%s: %s of %s rows are set aside as public test rows, which the guarantee does not cover. "
        "To choose them yourself, name a file in `task.test`.",
        records.source,
        f"{count:,}",
        f"{len(records):,}",
    )
    return records.take(~public), records.take(public)
