"""Files beside the user's code that building the model reads, such as pretrained weights.

The cloud builds the model too, so whatever that reads must be public.
"""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from steelyard.config.task import TrainingTask
from steelyard.data.features.preprocessing import Preprocessing
from steelyard.data.user_code import find_function, forget_code
from steelyard.studies.train.model.building import make_task

_WEIGHTS, _OF_SETTINGS = ".safetensors", (".json", ".yaml", ".yml", ".toml")

_watching: list[set[Any]] = []


def side_files(
    settings: TrainingTask, fitted: Preprocessing, folder: Path, root: Path
) -> set[Path]:
    """Those below `root`. What the code reads when it is imported may be a silo's own rows, so of
    that only settings and weights count.
    """
    forget_code()
    with _noting_opens() as importing:
        task = make_task(settings.model_copy(update={"start_from": None}), fitted, folder)
    with _noting_opens() as building:
        task.build()
    paths = _paths(building) + [own for own in _paths(importing) if own.suffix in _OF_SETTINGS]
    # Safetensors opens files where Python cannot see it.
    for settings_file in [own for own in paths if own.name == "config.json"]:
        paths += settings_file.parent.glob(f"*{_WEIGHTS}")
    names = _names(inspect.unwrap(find_function("model", settings.model, folder)))
    paths += [(root / name).resolve() for name in names if str(name).endswith(_WEIGHTS)]
    environment = Path(sys.prefix).resolve()
    return {
        path
        for path in paths
        if root in path.parents and environment not in path.parents
        if path.suffix not in (".py", ".pyc") and path.is_file()
    }


def _paths(opened: set[Any]) -> list[Path]:
    return [Path(os.fsdecode(own)).resolve() for own in opened if not isinstance(own, int)]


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
