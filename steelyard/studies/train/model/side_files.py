"""Files beside the user's code that building the model reads, such as pretrained weights.

The cloud builds the model too, so whatever that reads must be public.
"""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from steelyard.config.task import TrainingTask
from steelyard.data.features.preprocessing import Preprocessing
from steelyard.data.readers.images import files_below
from steelyard.data.user_code import find_function, forget_code
from steelyard.studies.train.model.building import make_task

_watching: list[set[Any]] = []


def side_files(
    settings: TrainingTask, fitted: Preprocessing, folder: Path, root: Path
) -> set[Path]:
    """Those below `root` that are opened, or that the function `task.model` names.

    Some libraries open files where Python cannot see it, which is why names count too.
    """
    forget_code()  # so that what it reads when it is imported shows
    with _noting_opens() as opened:
        make_task(settings.model_copy(update={"start_from": None}), fitted, folder).build()
    paths = [Path(os.fsdecode(own)).resolve() for own in opened if not isinstance(own, int)]
    for name in _names(inspect.unwrap(find_function("model", settings.model, folder))):
        with suppress(OSError, ValueError):  # most text is no path
            if root in (path := (root / name).resolve(strict=True)).parents:
                paths += files_below(path) if path.is_dir() else [path]
    environment = Path(sys.prefix).resolve()
    return {
        path
        for path in paths
        if root in path.parents and environment not in path.parents
        if path.suffix not in (".py", ".pyc") and path.is_file()
    }


def _names(function: object) -> Iterator[str | Path]:
    function = vars(function).get("__init__") if isinstance(function, type) else function
    if inspect.isfunction(function):
        code = function.__code__
        values = *code.co_consts, *map(function.__globals__.get, code.co_names)
        yield from (own for own in values if isinstance(own, str | Path))


@contextmanager
def _noting_opens() -> Iterator[set[Any]]:
    _listen()
    _watching.append(set())
    try:
        yield _watching[-1]
    finally:
        _watching.pop()


@cache
def _listen() -> None:
    """A hook can never be removed, so there is only one."""

    def note(event: str, given: tuple[Any, ...]) -> None:
        if event == "open" and _watching:
            _watching[-1].add(given[0])

    sys.addaudithook(note)
