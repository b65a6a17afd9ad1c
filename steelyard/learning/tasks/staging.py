"""Putting into each bundle of a testbed only what that member may hold."""

from collections.abc import Mapping
from pathlib import Path

from steelyard.errors import InputError
from steelyard.federation.schema import Federation
from steelyard.federation.task import TaskSettings
from steelyard.files import read_file, write_file
from steelyard.learning.tasks.code import blaming, local_sources, source_file
from steelyard.learning.tasks.dataset import (
    SILO_ROWS,
    TEST_ROWS,
    Dataset,
    declare_rows,
    silos_to_try,
)
from steelyard.learning.tasks.npz import write_examples

_PREPROCESSING = "preprocessing.json"


def stage(
    federation: Federation, folder: Path, cloud_dir: Path, silo_dirs: Mapping[str, Path]
) -> tuple[Federation, list[str]]:
    """Returns the federation whose paths hold inside every bundle, and its `silos_to_try`.

    Rows are written after preprocessing, so a bundle is small and needs no encoder.
    """
    federation = declare_rows(federation, folder)
    dataset = Dataset(federation, folder)
    preprocessing, test = dataset.shared.preprocessing, dataset.shared.test
    # Everything is read before anything is written, so that bad input leaves nothing half made.
    rows = {name: dataset.seated(name) for name in silo_dirs}
    references, code = _gather_code(dataset.settings, folder)
    to_try = silos_to_try(federation, {name: examples.count for name, examples in rows.items()})

    write_file(cloud_dir / _PREPROCESSING, preprocessing.model_dump_json().encode())
    if test is None:
        (cloud_dir / TEST_ROWS).unlink(missing_ok=True)
    else:
        write_examples(cloud_dir / TEST_ROWS, test)
    for_silos = preprocessing.model_dump_json(exclude={"transform"}).encode()
    for name, bundle in silo_dirs.items():
        write_file(bundle / _PREPROCESSING, for_silos)
        write_examples(bundle / SILO_ROWS, rows[name])
    for bundle in cloud_dir, *silo_dirs.values():
        for relative, source in code.items():
            write_file(bundle / relative, source)

    if with_files := [name for name, silo in federation.silos.items() if silo.data]:
        federation = federation.with_silos(data=dict.fromkeys(with_files))
    paths = {"data": None, "public": None, "test": None, "prepared": _PREPROCESSING}
    return federation.changed(task=paths | references), to_try


def _gather_code(settings: TaskSettings, folder: Path) -> tuple[dict[str, str], dict[Path, bytes]]:
    """The functions' names inside a bundle, and the files that go there."""
    references: dict[str, str] = {}
    files: dict[Path, bytes] = {}
    for key, reference in settings.functions.items():
        if reference.startswith("__main__:"):
            raise InputError(
                f"task.{key}: silos are processes of their own, and cannot see `{reference}`. "
                "Save the function in a file, and name it as `task.py:function`."
            )
        if path := source_file(reference, folder):
            references[key] = f"{path.name}:{reference.rpartition(':')[2]}"
            with blaming(key, reference):
                sources = local_sources(path)
            for source in sources:
                relative, content = source.relative_to(path.parent), read_file(source)
                if files.setdefault(relative, content) != content:
                    raise InputError(f"task.{key}: two files are called {relative}. Rename one.")
    return references, files
