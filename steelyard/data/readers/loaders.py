"""Data that the user's own function reads."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from steelyard.core.errors import InputError
from steelyard.data.records import Array, Reader, Records
from steelyard.data.user_code import blaming, find_function


class LoaderReader(Reader):
    """Keeping each row's features to that row alone is up to the user's function."""

    kind: Literal["loader"] = "loader"
    loader: str | None = Field(None, exclude=True)
    """Never stored: only a federation file may name code."""
    _folder: Path = Path()

    def within(self, folder: Path) -> "LoaderReader":
        placed = self.model_copy()
        placed._folder = folder
        return placed

    def read(self, path: Path) -> Records:
        if self.loader is None:
            return Records(path, np.empty((0, 0), np.float32), np.empty(0, np.int64))
        load = find_function("loader", self.loader, self._folder)
        with blaming("loader", self.loader):
            inputs, targets = (_as_array(part) for part in _as_pair(load(path)))
        if len(inputs) != len(targets):
            raise InputError(
                f"task.loader: `{self.loader}` gave {len(inputs):,} inputs but {len(targets):,} "
                f"targets for {path}. The first axis of both must count rows."
            )
        return Records(path, inputs, targets)

    def shape(self) -> tuple[int, ...]:
        return ()


def _as_pair(loaded: Any) -> Any:
    import torch
    from torch.utils.data import DataLoader, Dataset

    if isinstance(loaded, Dataset):
        loaded = DataLoader(loaded, batch_size=256)
    if isinstance(loaded, DataLoader):
        batches = [_as_pair(batch) for batch in loaded]
        return [torch.cat(part) for part in zip(*batches, strict=True)] or ([], [])
    if not isinstance(loaded, tuple | list) or len(loaded) != 2:
        raise _wrong_result(f"a {type(loaded).__name__} that is no pair")
    return loaded


def _as_array(part: Any) -> Array:
    import torch

    if isinstance(part, torch.Tensor):
        part = (part.float() if part.is_floating_point() else part).numpy(force=True)
    array = np.asarray(part)
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        raise _wrong_result(f"a {type(part).__name__} that is no array of numbers")
    return array


def _wrong_result(found: str) -> InputError:
    return InputError(
        f"task.loader: the function gave {found}. End it with `return inputs, targets`, two "
        "tensors or arrays whose first axis counts rows, or return a Dataset of such pairs."
    )
