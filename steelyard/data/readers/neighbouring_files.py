"""Small files that differ from a user's own in one row, to try a loader on.

Steelyard does not know how a loader reads its file. It knows the common formats, in which a row is
a line, an index of every array, or a file of a folder.
"""

import io
import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.data.records import Array

_MOST_BYTES = 2**28
_FEWEST_ROWS, _MOST_COLUMNS = 3, 6
_HUGE = 987654321
_NUMBER = re.compile(rb"(?<![\w.])-?\d+(\.\d+)?([eE][-+]?\d+)?")

Arrays = dict[Any, Array]


@dataclass(frozen=True)
class Neighbours:
    base: bytes
    changed: list[tuple[str, bytes]]
    """What was done to one row, and the file after it."""
    shortened: bytes
    """Without its last row."""


def neighbours_of(path: Path, most_rows: int | None, is_whole: bool) -> Neighbours | None:
    """Of the file's first rows, or all. None for a format that is not known, or a huge file."""
    if path.stat().st_size > _MOST_BYTES and (most_rows is None or path.suffix in _ARRAY_FILES):
        return None
    if path.suffix not in _ARRAY_FILES:
        # A whole source of a line or two says where the rows are, or how to make them.
        return _of_text(path, most_rows, _FEWEST_ROWS if is_whole else 1)
    read, write = _ARRAY_FILES[path.suffix]
    try:
        arrays = read(path)
    except Exception:  # such as a pickle of anything but tensors
        return None
    rows = max((len(array) for array in arrays.values() if array.ndim), default=0)
    by_row = [key for key, array in arrays.items() if array.ndim and len(array) == rows]
    count = min(rows, most_rows or rows)
    if count < _FEWEST_ROWS:
        return None

    def first(count: int) -> Arrays:
        return arrays | {key: arrays[key][:count].copy() for key in by_row}

    changed = []
    for key in [key for key in by_row if arrays[key].dtype.kind in "iuf"][:_MOST_COLUMNS]:
        for what, value in _extremes(arrays[key].dtype):
            copy = first(count)
            copy[key][count // 2] = value
            changed.append((what, write(copy)))
    return Neighbours(write(first(count)), changed, write(first(count - 1)))


def _extremes(dtype: np.dtype[np.generic]) -> Iterator[tuple[str, float]]:
    limits = np.finfo(dtype.name) if dtype.kind == "f" else np.iinfo(dtype.name)
    yield "a huge value", min(_HUGE, int(limits.max))
    yield "a very low value", max(-_HUGE, int(limits.min))
    if dtype.kind == "f":
        yield "NaN", np.nan


def _of_text(path: Path, most_rows: int | None, fewest_lines: int) -> Neighbours | None:
    with path.open("rb") as file:
        content = file.read(_MOST_BYTES if most_rows is None else 2**22)
    lines = content.splitlines(keepends=True)
    lines = lines[: -1 if len(content) < path.stat().st_size else None][:most_rows]
    if b"\0" in content or len(lines) < fewest_lines:
        return None
    middle = len(lines) // 2
    line, edits = lines[middle], []
    numbers = list(_NUMBER.finditer(line))
    for what, value in ("a huge value", _HUGE), ("a very low value", -_HUGE), ("NaN", "NaN"):
        text = str(value).encode()
        edits.append((what, _NUMBER.sub(text, line)))
        for found in dict.fromkeys(numbers[: _MOST_COLUMNS - 2] + numbers[-2:]):
            edits.append((what, line[: found.start()] + text + line[found.end() :]))
    if words := re.findall(rb"[A-Za-z]{3,}", line):
        for word in dict.fromkeys([words[0], words[-1]]):
            edits.append(("a new word", line.replace(word, b"Aaaa")))
            edits.append(("a long text", line.replace(word, b" ".join([word] * 500), 1)))
    before, after = b"".join(lines[:middle]), b"".join(lines[middle + 1 :])
    changed = [(what, before + edit + after) for what, edit in dict.fromkeys(edits)]
    return Neighbours(b"".join(lines), changed, b"".join(lines[:-1]))


def _saved(save: Callable[[io.BytesIO], object]) -> bytes:
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def _read_npz(path: Path) -> Arrays:
    with zipfile.ZipFile(path), np.load(path) as arrays:
        return dict(arrays)


def _read_parquet(path: Path) -> Arrays:
    import pyarrow.parquet

    table = pyarrow.parquet.read_table(path)
    return {name: table[name].to_numpy() for name in table.column_names}


def _write_parquet(arrays: Arrays) -> bytes:
    import pyarrow.parquet

    return _saved(lambda file: pyarrow.parquet.write_table(pyarrow.table(arrays), file))


def _read_tensors(path: Path) -> Arrays:
    """The keys of a tuple's or a list's tensors are their positions. A lone one has None."""
    import torch

    held = torch.load(path, weights_only=True)
    if isinstance(held, torch.Tensor):
        return {None: held.numpy()}
    items = held.items() if isinstance(held, dict) else enumerate(held)
    return {key: tensor.numpy() for key, tensor in items}


def _write_tensors(arrays: Arrays) -> bytes:
    import torch

    held = {key: torch.from_numpy(array) for key, array in arrays.items()}
    listed = list(held) == list(range(len(held)))
    content = held.get(None, tuple(held.values()) if listed else held)
    return _saved(lambda file: torch.save(content, file))


_ARRAY_FILES: dict[str, tuple[Callable[[Path], Arrays], Callable[[Arrays], bytes]]] = {
    ".npz": (_read_npz, lambda arrays: _saved(lambda file: np.savez(file, **arrays))),  # type: ignore[arg-type]
    ".npy": (lambda path: {"": np.load(path)}, lambda a: _saved(lambda f: np.save(f, a[""]))),
    ".parquet": (_read_parquet, _write_parquet),
    ".pt": (_read_tensors, _write_tensors),
}
