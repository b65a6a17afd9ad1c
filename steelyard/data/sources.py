"""Hashes of the data and code that a study names, which show when any of it has changed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from blake3 import blake3

from steelyard.config import Federation
from steelyard.core.digest import digest
from steelyard.core.errors import InputError
from steelyard.data.readers.images import files_below, has_image_suffix
from steelyard.data.user_code import blaming, local_sources, modules_named, source_file


def study_digest(federation: Federation, folder: Path) -> bytes:
    """Covers the study's settings, and the content of its code and public files. No code is run.

    A function in an installed package, or an encoder on the hub, counts by its name.
    """
    hashes = _code_hashes(federation, folder)
    if (task := federation.task) and not task.prepared:
        for key, name in task.public_files.items():
            if key != "encoder" or (folder / name).is_dir():
                hashes[name] = hash_path(folder / name, task.reads_images and key != "encoder")
    return digest("study", federation.study_hash, *(hashes[name] for name in sorted(hashes)))


def hash_sources(federation: Federation, folder: Path, out: Path) -> dict[str, str]:
    """All that a testbed is made from, by name. What is not on this machine is left out."""
    hashes = _code_hashes(federation, folder, must_exist=False)
    if (task := federation.task) is None:
        return hashes
    own = [silo.data for silo in federation.silos.values()]
    for name in filter(None, [task.data, *task.public_files.values(), *own]):
        if (folder / name).exists():
            is_images = task.reads_images and name != task.public_files.get("encoder")
            hashes[name] = hash_path(folder / name, is_images, out)
    return hashes


def hash_path(path: Path, only_images: bool = False, skipped: Path | None = None) -> str:
    """Of a file, or of the files below a folder but those in `skipped`."""
    whole = blake3()
    with _reading():
        files = [path]
        if path.is_dir():
            below = files_below(path, frozenset([skipped.resolve()] if skipped else []))
            files = sorted(filter(has_image_suffix, below) if only_images else below)
        for file in files:
            # The path counts, since an image's folder is its label.
            whole.update(bytes(file.relative_to(path)) + b"\0" + _hash_file(file))
    return whole.hexdigest()


def overlap(one: Path, other: Path) -> bool:
    one, other = one.resolve(), other.resolve()
    is_linked = one.exists() and other.exists() and one.samefile(other)
    return is_linked or one.is_relative_to(other) or other.is_relative_to(one)


def _code_hashes(federation: Federation, folder: Path, must_exist: bool = True) -> dict[str, str]:
    functions = federation.task.functions if federation.task else {}
    files = {key: source_file(reference, folder) for key, reference in functions.items()}
    # The folder of each file that is loaded joins the path on which packages are found.
    roots = {folder, *(file.parent for file in files.values() if file)}
    found: set[Path] = set()
    for key, file in files.items():
        if file and not file.is_file() and must_exist:
            raise InputError(f"task.{key}: {file} cannot be read: there is no such file.")
        top = functions[key].rpartition(":")[0].partition(".")[0]
        own = [file] if file else [path for root in roots for path in modules_named(top, root)]
        with blaming(key, functions[key]):
            found = found.union(*(local_sources(path, roots) for path in own if path.is_file()))
    return {os.path.relpath(path, folder): hash_path(path) for path in found}


def _hash_file(path: Path) -> bytes:
    hasher = blake3()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.digest()


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from error
