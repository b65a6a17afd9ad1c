"""Data sets held as NumPy arrays."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Literal, Self

import numpy as np
import numpy.lib.format as npy

from steelyard.core.errors import InputError
from steelyard.core.files import PRIVATE, replacing
from steelyard.data.records import PUBLIC_CURE, Array, Examples, Parts, Reader, Records, quoted

MAX_VALUES = 2**32


class NpzReader(Reader):
    kind: Literal["npz"] = "npz"
    row_shape: tuple[int, ...] = ()

    def read(self, path: Path) -> Records:
        return self.read_public(path).train

    def read_public(self, path: Path) -> Parts:
        arrays = _read_arrays(path)
        train, bare, public, test = (
            _part(path, arrays, prefix) for prefix in ("train_", "", "public_", "test_")
        )
        main = next((part for part in (train, bare, test, public) if part is not None), None)
        if main is None:
            raise InputError(
                f"{path}: holds {', '.join(arrays) or 'no arrays'}, but no `train_x`. Save it with "
                "numpy.savez(path, train_x=..., train_y=..., test_x=..., test_y=...)."
            )
        return Parts(main, public, test)

    def fit(self, public: Records | None) -> Self:
        if self.row_shape:
            return self
        if public is None:
            raise InputError(
                "task.shape: no public rows show how wide a row of the .npz data set is. Say so, "
                f"as in `shape: [512]`, or {PUBLIC_CURE}."
            )
        return self.model_copy(update={"row_shape": public.inputs.shape[1:]})

    def shape(self) -> tuple[int, ...]:
        return self.row_shape

    def features(self, records: Records, to_learn: bool = False) -> Array:
        inputs = records.inputs
        if len(inputs) and inputs.shape[1:] != self.row_shape:
            raise InputError(
                f"{records.source}: a row has shape {inputs.shape[1:]}, but the task's rows have "
                f"{self.row_shape}. Give all arrays the same columns."
            )
        return inputs.reshape(len(inputs), *self.row_shape)


def write_examples(path: Path, examples: Examples) -> None:
    with replacing(path, PRIVATE) as file:
        np.savez(file, x=examples.inputs, y=examples.targets)


def read_examples(path: Path) -> Examples:
    records = NpzReader().read(path)
    return Examples(records.inputs, records.given_labels())


def _read_arrays(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as members:
            _check_sizes(path, members)
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: is not a whole .npz file of plain arrays ({error}). "
            "Save it again with numpy.savez, without arrays of Python objects."
        ) from error


def _check_sizes(path: Path, archive: zipfile.ZipFile) -> None:
    """NumPy makes room for whatever an array's header claims, before it reads any of it."""
    for member in archive.infolist():
        if not member.filename.endswith(".npy"):
            continue
        with archive.open(member) as file:
            first = npy.read_magic(file) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
                file
            )
        too_many = math.prod(side or 1 for side in shape) > MAX_VALUES
        is_short = math.prod(shape) * dtype.itemsize > member.file_size and not dtype.hasobject
        if too_many or is_short:
            raise InputError(
                f"{path}: {quoted(member.filename)} claims the shape {shape}, in "
                f"{member.file_size:,} bytes. An array must be whole, and may hold at most "
                f"{MAX_VALUES:,} values."
            )


def _part(path: Path, arrays: dict[str, Array], prefix: str) -> Records | None:
    inputs, labels = arrays.get(f"{prefix}x"), arrays.get(f"{prefix}y")
    if inputs is None:
        return None
    if len(inputs.shape) > 1 and len(inputs) and not inputs.size:
        raise InputError(f"{path}: the rows of `{prefix}x` hold no values.")
    if inputs.ndim == 0 or inputs.dtype.kind not in "biuf":
        raise InputError(f"{path}: `{prefix}x` must hold rows of numbers, not {inputs.dtype}.")
    if labels is not None and labels.shape[:1] != inputs.shape[:1]:
        raise InputError(
            f"{path}: `{prefix}x` has {len(inputs):,} rows, but `{prefix}y` has shape "
            f"{labels.shape}. Give each row one label."
        )
    return Records(path, inputs, labels)
