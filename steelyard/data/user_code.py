"""The user's own functions, which each member loads from its own disk."""

import ast
import hashlib
import importlib
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from steelyard.config.fields import suggest
from steelyard.core.errors import InputError, SteelyardError
from steelyard.core.files import read_file

_QUIET_TRACKER = "ignore:resource_tracker:UserWarning"

_loaded: dict[bytes, ModuleType] = {}
_files: set[str] = set()
_folders: set[str] = set()
"""Those that have joined the path."""


def find_function(key: str, reference: str, folder: Path) -> Callable[..., Any]:
    """`reference` is `file.py:name` or `package.module:name`, the value of `task.<key>`."""
    where, _, name = reference.rpartition(":")
    with blaming(key, reference):
        path = source_file(reference, folder)
        module = _load(key, path) if path else importlib.import_module(where)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        names = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        hint = suggest(name, names) if names else "Define it there."
        raise InputError(f"task.{key}: {where} has no function `{name}`. {hint}")

    @wraps(function, updated=())
    def call(*arguments: Any) -> Any:
        _give_name(module)
        return function(*arguments)

    return call


def source_file(reference: str, folder: Path) -> Path | None:
    """None where the function is in an installed package."""
    where = reference.rpartition(":")[0]
    beside = folder / f"{where}.py"
    return folder / where if where.endswith(".py") else beside if beside.is_file() else None


def local_sources(path: Path, roots: set[Path]) -> set[Path]:
    """The file, and the modules and packages in `roots` that it imports, however indirectly."""
    found, waiting = {path}, [path]
    while waiting:
        for node in ast.walk(ast.parse(waiting.pop().read_bytes())):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            else:
                names = [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
            for top in (name.partition(".")[0] for name in names):
                files = {file for root in roots for file in modules_named(top, root)}
                waiting += files - found
                found |= files
    return found


def modules_named(top: str, folder: Path) -> set[Path]:
    """The files of the module or package `top`, if it lies in this folder."""
    if not top.isidentifier():
        return set()
    return {*folder.glob(f"{top}.py"), *folder.glob(f"{top}/**/*.py")}


@contextmanager
def blaming(key: str, reference: str) -> Iterator[None]:
    """Turn a failure in the user's code into a message that points at their line."""
    try:
        yield
    except SteelyardError:
        raise
    except (Exception, SystemExit) as error:
        lines = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in _files]
        where = f" at {lines[-1].filename}, line {lines[-1].lineno}" if lines else ""
        cure = " Install it on this machine." if isinstance(error, ModuleNotFoundError) else ""
        raise InputError(
            f"task.{key}: `{reference}` failed{where}: {type(error).__name__}: "
            f"{str(error).rstrip('.')}.{cure}"
        ) from error


def _load(key: str, path: Path) -> ModuleType:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise InputError(f"task.{key}: {path} cannot be read: {error.strerror}.") from error
    path = path.resolve()
    # By content as well, so that a notebook sees an edit.
    identity = hashlib.sha256(bytes(path) + b"\0" + source).digest()
    if identity not in _loaded:
        module = ModuleType(path.stem)
        module.__file__ = str(path)
        _files.add(str(path))
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for the modules beside it
            _folders.add(str(path.parent))
        _give_name(module)
        exec(compile(source, path, "exec"), vars(module))
        _loaded[identity] = module
    return _loaded[identity]


def forget_code() -> None:
    """The next study's modules may have the same names, and must be its own."""
    prefixes = tuple(folder + os.sep for folder in _folders)
    for name, module in list(sys.modules.items()) if prefixes else ():
        places = [vars(module).get("__file__") or "", *(vars(module).get("__path__") or ())]
        if any(str(place).startswith(prefixes) for place in places):
            del sys.modules[name]
    sys.path[:] = [folder for folder in sys.path if folder not in _folders]
    for held in _loaded, _files, _folders:
        held.clear()


def _give_name(module: ModuleType) -> None:
    """A DataLoader finds classes by their module's name, which the silos of one process share."""
    name = module.__name__
    holder = sys.modules.get(name)
    free = holder is None and name not in sys.stdlib_module_names
    if free or getattr(holder, "__file__", None) in _files:
        sys.modules[name] = module


def gather_code(
    functions: Mapping[str, str], folder: Path
) -> tuple[dict[str, str], dict[Path, bytes]]:
    """The functions' names inside a bundle, and the files that go there."""
    references: dict[str, str] = {}
    files: dict[Path, bytes] = {}
    for key, reference in functions.items():
        if reference.startswith("__main__:"):
            raise InputError(
                f"task.{key}: silos are processes of their own, and cannot see `{reference}`. "
                "Save the function in a file, and name it as `task.py:function`."
            )
        if path := source_file(reference, folder):
            references[key] = f"{path.name}:{reference.rpartition(':')[2]}"
            with blaming(key, reference):
                sources = local_sources(path, {path.parent})
            for source in sources:
                relative, content = source.relative_to(path.parent), read_file(source)
                if files.setdefault(relative, content) != content:
                    raise InputError(f"task.{key}: two files are called {relative}. Rename one.")
    return references, files


def keep_workers_from_forking() -> None:
    """A DataLoader forks its workers by default, and gRPC does not survive a fork."""
    multiprocessing.set_start_method("forkserver", force=True)
    multiprocessing.set_forkserver_preload(["torch"])
    # A silo exits without finalizers, so Python's resource tracker removes the semaphores that
    # are left, such as a progress bar's lock. That is its job, and needs no warning.
    if _QUIET_TRACKER not in (filters := os.environ.get("PYTHONWARNINGS", "")):
        os.environ["PYTHONWARNINGS"] = f"{_QUIET_TRACKER},{filters}".rstrip(",")
