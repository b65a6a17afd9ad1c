"""Durable file writes."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from steelyard.core.errors import StorageError

PRIVATE = 0o600
PUBLIC = 0o644
FOLDER_LOCK = ".lock"


class InUseError(StorageError):
    """Another process holds the lock."""


@contextmanager
def replacing(path: Path, mode: int = PUBLIC) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path` whole, or not at all, even if power fails."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise StorageError(f"{path}: cannot be written: {error.strerror}.") from error


def write_file(path: Path, content: bytes, mode: int = PUBLIC) -> None:
    with replacing(path, mode) as file:
        file.write(content)


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise StorageError(f"{path}: cannot be read: {error.strerror}.") from error


@contextmanager
def locked(lock: Path, held: Path) -> Iterator[None]:
    """Keep other processes from `held`, by the file `lock`. A lock ends with its process.

    NFS grants an exclusive lock only on a file that is open for writing, and so never on a folder.
    """
    try:
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise StorageError(f"{lock}: cannot be written: {error.strerror}.") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InUseError(f"{held}: another process is using this. Stop it first.") from error
        except OSError as error:
            raise StorageError(
                f"{held}: cannot be locked: {error.strerror}. Use a file system that has locks."
            ) from error
        yield
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"{folder}: cannot be made a folder: {error.strerror}.") from error
    return folder


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
