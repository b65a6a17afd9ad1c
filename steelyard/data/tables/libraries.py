"""Calling the libraries that read other formats than text."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from steelyard.core.errors import InputError
from steelyard.data.records import quoted

_EXTRAS = {"python_calamine": "excel", "pyreadstat": "stats", "rdata": "r", "psycopg": "sql"}


def library(name: str, path: Path) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(
            f"{path}: reading this needs the `{_EXTRAS[name]}` extra. Install it with "
            f'`pip install ".[{_EXTRAS[name]}]"`, or save the table as CSV.'
        ) from error


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """On a damaged file, these libraries raise errors of nearly any class."""
    try:
        path.stat()
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, FileNotFoundError | PermissionError):
            raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from error
        raise InputError(
            f"{path}: cannot be read: {quoted(error, 200)}. See that it is whole, has no "
            "password, and is of the format that its name says."
        ) from error
