"""Formats that name and type their columns. Each gives an Arrow table of text."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from steelyard.config.task import QUERY, UTF8
from steelyard.core.errors import InputError
from steelyard.data.records import log
from steelyard.data.tables import suffixes
from steelyard.data.tables.cells import text_of_arrow, text_of_pandas, text_of_values
from steelyard.data.tables.libraries import library, reading
from steelyard.data.tables.query import read_query
from steelyard.data.tables.sheet import MAX_COLUMNS, Sheet

_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def read_typed(path: Path, encoding: str) -> Sheet:
    with reading(path):
        table = _read(path, encoding)
    if not 0 < table.num_columns <= MAX_COLUMNS:
        raise InputError(f"{path}: a table must have from 1 to {MAX_COLUMNS:,} columns.")
    names = [name.strip() for name in table.column_names]
    return Sheet(names, table.columns, np.arange(1, len(table) + 1))


def _read(path: Path, encoding: str) -> pa.Table:
    suffix = path.suffix.lower()
    if path.is_dir():
        return _parquet_folder(path)
    if suffix in suffixes.PARQUET:
        return _parquet(path)
    if suffix in suffixes.FEATHER:
        return text_of_arrow(pa.ipc.open_file(pa.py_buffer(path.read_bytes())).read_all())
    if suffix == QUERY:
        return read_query(path)
    return _r_data(path) if suffix == suffixes.R_DATA else _statistical(path, encoding)


def _parquet(path: Path) -> pa.Table:
    from pyarrow.parquet import ParquetFile

    with reading(path), ParquetFile(path) as file:
        return text_of_arrow(file.read())


def _parquet_folder(folder: Path) -> pa.Table:
    """File by file: a data set of Arrow's would take all columns and types from the first."""
    files = [
        file
        for file in sorted(filter(Path.is_file, folder.rglob("*")))
        if not any(step.startswith((".", "_")) for step in file.relative_to(folder).parts)
    ]
    others = [file for file in files if file.suffix.lower() not in suffixes.PARQUET]
    if len(others) == len(files):
        raise InputError(f"{folder}: holds no Parquet file. Name a table, or a folder of those.")
    if others:
        log.warning("%s: is no Parquet file (%s such): left out.", others[0], len(others))
    parts: list[pa.Table] = []
    for file in sorted({*files} - {*others}):
        steps = file.relative_to(folder).parts
        part = _parquet(file)
        for name, is_key, value in (step.partition("=") for step in steps[:-1]):
            if is_key and unquote(name) not in part.column_names:
                cell = unquote(value).replace(_NO_PARTITION, "")
                part = part.append_column(unquote(name), pa.repeat(cell, len(part)))
        if parts and (odd := set(part.column_names) ^ set(parts[0].column_names)) - {""}:
            lacking = ", ".join(sorted(odd))
            log.warning("%s: only some files have %s: read as missing in the rest.", file, lacking)
        parts.append(part)
    return text_of_arrow(pa.concat_tables(parts, promote_options="default"))


def _statistical(path: Path, encoding: str) -> pa.Table:
    """A value that has a label is read as that label."""
    function = suffixes.STATISTICAL[path.suffix.lower()]
    # Only SAS's transport files do not say how their text is encoded.
    options = {"encoding": encoding} if function == "read_xport" and encoding != UTF8 else {}
    read = getattr(library("pyreadstat", path), function)
    columns, about = read(path, output_format="dict", **options)
    labels = about.variable_value_labels
    return pa.table(
        {
            name: text_of_values(labels.get(name, {}).get(value, value) for value in values)
            for name, values in columns.items()
        }
    )


def _r_data(path: Path) -> pa.Table:
    rdata = library("rdata", path)

    def times(seconds_each: int) -> Any:
        return lambda counts, _: (np.ma.filled(counts * 1.0, np.nan) * seconds_each).astype("M8[s]")

    classes = {**rdata.conversion.DEFAULT_CLASS_MAP, "Date": times(86_400), "POSIXct": times(1)}
    frame = rdata.read_rds(path, constructor_dict=classes)
    if not hasattr(frame, "columns"):
        raise InputError(f"{path}: holds no data frame. Save one with `saveRDS`.")
    return text_of_pandas(frame)
