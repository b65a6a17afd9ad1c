"""Hashes of the files that a testbed's bundles are made from, which show when they are stale."""

import os
from collections.abc import Iterator
from pathlib import Path

from blake3 import blake3

from steelyard.errors import InputError
from steelyard.federation.schema import Federation
from steelyard.learning.tasks.code import blaming, local_sources, source_file
from steelyard.learning.tasks.images import files_below, has_image_suffix


def hash_sources(federation: Federation, folder: Path, out: Path) -> dict[str, str]:
    """By the name that the federation file gives. What is not on this machine is left out."""
    task = federation.task
    if task is None:
        return {}

    def files_of(name: str) -> Iterator[Path]:
        path = folder / name
        if path.is_file():
            yield path
        elif path.is_dir():
            is_images = task.reads_images and name != task.encoder
            for file in files_below(path, frozenset({out.resolve()})):
                if not is_images or has_image_suffix(file):
                    yield file

    own = (silo.data for silo in federation.silos.values())
    names = filter(None, [task.data, task.public, task.test, task.encoder, *own])
    try:
        sources = {name: (folder / name, list(files_of(name))) for name in names}
        for key, reference in task.functions.items():
            if (path := source_file(reference, folder)) and path.is_file():
                with blaming(key, reference):
                    found = local_sources(path)
                sources |= {os.path.relpath(file, folder): (file, [file]) for file in found}
        return {name: _hash(top, files) for name, (top, files) in sources.items() if files}
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}.") from error


def _hash(top: Path, files: list[Path]) -> str:
    whole = blake3()
    for file in sorted(files):
        # The path counts, since an image's folder is its label.
        whole.update(bytes(file.relative_to(top)) + b"\0" + blake3().update_mmap(file).digest())
    return whole.hexdigest()
