"""Refusing a loader through which one row changes the others, by trying it on neighbouring files.

This finds the usual mistakes, such as scaling by the file's maximum. It proves nothing.
"""

import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np

from steelyard.core.errors import InputError
from steelyard.data.readers.images import files_below
from steelyard.data.readers.neighbouring_files import neighbours_of
from steelyard.data.records import Examples, log
from steelyard.data.seeding import seeded

_SAMPLE_ROWS = 200
_MOST_FILES = 3

Load = Callable[[Path], Examples]


def refuse_mixing_loader(load: Load, source: Path, reference: str) -> None:
    """A loader that refuses a changed file is no fault: that happens before anything is spent."""
    files = sorted(files_below(source)) if source.is_dir() else [source]
    files.sort(key=lambda file: -file.stat().st_size)
    tried = False
    for file in files[:_MOST_FILES]:
        with _mirrored(source, file) as (copy, stand_in):
            trial = _Trial(load, copy, stand_in, f"task.loader: `{reference}`")
            tried |= trial.change_rows(file, _SAMPLE_ROWS) or trial.change_rows(file, None)
            if len(files) > _MOST_FILES:
                tried |= trial.remove(file)
    if not tried:
        log.warning(
            "%s: `%s` could not be tried on a neighbouring file, as the format is not known. See "
            "for yourself that no row changes what it makes of another.",
            *(source, reference),
        )


class _Trial:
    def __init__(self, load: Load, source: Path, stand_in: Path, subject: str) -> None:
        self._load, self._source, self._stand_in, self._subject = load, source, stand_in, subject

    def change_rows(self, file: Path, most_rows: int | None) -> bool:
        """Whether the loader could be tried."""
        neighbours = neighbours_of(file, most_rows, self._stand_in == self._source)
        base = neighbours and self._loaded(neighbours.base)
        if not (neighbours and base):
            return False
        for what, content in neighbours.changed:
            self._compare(base, self._loaded(content), f"{what} in one row")
        # A loader that draws random numbers draws others for a shorter file, which is no fault.
        if (again := self._loaded(neighbours.base, seed=1)) and not _moved(base, again):
            self._compare(base, self._loaded(neighbours.shortened), "deleting one row")
        return True

    def remove(self, file: Path) -> bool:
        """One of a folder's many files. It may hold many rows, which may all go."""
        content = file.read_bytes()
        base, again = self._loaded(content), self._loaded(content, seed=1)
        if not (base and again) or _moved(base, again) or not (fewer := self._loaded(None)):
            return False
        self._compare(base, fewer, "deleting one file", max(1, len(base) - len(fewer)))
        return True

    def _loaded(self, content: bytes | None, seed: int = 0) -> Examples | None:
        self._stand_in.unlink(missing_ok=True)
        if content is not None:
            self._stand_in.write_bytes(content)
        try:
            with _seeded_and_quiet(seed):
                return self._load(self._source)
        except InputError:
            return None

    def _compare(self, base: Examples, other: Examples | None, change: str, most: int = 1) -> None:
        if not other:
            return
        forms = [[(a.dtype, a.shape[1:]) for a in (e.inputs, e.targets)] for e in (base, other)]
        if forms[0] != forms[1]:
            fault, cure = "the type or shape of every row", "Give arrays of a fixed dtype and width"
        elif (moved := _moved(base, other)) > most:
            fault = f"{moved:,} rows"
            cure = "Fit no scaling or vocabulary on private rows: use fixed or public values"
        else:
            return
        raise InputError(
            f"{self._subject} lets one row change others: {change} changed {fault}. Then no row "
            f"would be hidden at the printed epsilon. {cure}, or set `privacy.unit: silo`."
        )


def _moved(one: Examples, other: Examples) -> int:
    """How many rows differ, in whichever order the loader gives them."""
    ours, theirs = (
        np.hstack([part.reshape(len(part), -1) for part in (e.inputs, e.targets)], dtype=float)
        for e in (one, other)
    )
    counts = [Counter(map(bytes, rows)) for rows in (ours, theirs)]
    as_sets = max((counts[0] - counts[1]).total(), (counts[1] - counts[0]).total())
    # In order, rounding is allowed for: a product rounds otherwise when the count of rows changes.
    shared = min(len(ours), len(theirs))
    close = np.isclose(ours[:shared], theirs[:shared], rtol=1e-5, atol=1e-6, equal_nan=True)
    return min(as_sets, max(len(ours), len(theirs)) - int(close.all(axis=1).sum()))


@contextmanager
def _mirrored(source: Path, file: Path) -> Iterator[tuple[Path, Path]]:
    """`source` among its siblings, as links in a private folder, and the place of `file` there."""
    with tempfile.TemporaryDirectory() as name:
        real, mirror = source.absolute().parent, Path(name)
        for step in file.absolute().relative_to(real).parts:
            mirror.mkdir(exist_ok=True)
            for entry in real.iterdir():
                if entry.name != step:
                    (mirror / entry.name).symlink_to(entry)
            real, mirror = real / step, mirror / step
        yield Path(name, source.absolute().name), mirror


@contextmanager
def _seeded_and_quiet(seed: int) -> Iterator[None]:
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        with seeded(seed), redirect_stdout(None), np.errstate(all="ignore"):
            yield
    finally:
        log.setLevel(level)
