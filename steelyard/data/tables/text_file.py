"""A text file's content, which may be compressed."""

import lzma
import zipfile
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from steelyard.core.errors import InputError
from steelyard.data.tables.libraries import reading
from steelyard.data.tables.suffixes import TYPED, WORKBOOKS, text_in

MAX_LINE_MIB = 40
MAX_UNPACKED_MIB = 8192
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def read_text(path: Path, encoding: str) -> str:
    content, unbroken = bytearray(), 0
    with reading(path), _open(path) as file:
        most = max(MAX_UNPACKED_MIB * 2**20, path.stat().st_size)
        while block := file.read(2**20):
            content += block
            # Before it is parsed, where one line takes many times its size.
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + 1
            if unbroken == MAX_LINE_MIB:
                raise InputError(
                    f"{path}: has a line of over {MAX_LINE_MIB} MiB. See that it is a table, a "
                    "row a line."
                )
            if len(content) > most:
                raise InputError(f"{path}: unpacks to over {most >> 30} GiB. Unpack it first.")
    try:
        return content.decode(encoding)
    except UnicodeError as error:
        raise InputError(
            f"{path}: is not {encoding.removesuffix('-sig').upper()} text. Save it as `CSV "
            "UTF-8`, or name its encoding, such as cp1252 or utf-16, in the silo's `encoding` or "
            "`task.encoding` (or with --encoding)."
        ) from error


def _open(path: Path) -> IO[bytes]:
    suffix = path.suffix.lower()
    if suffix == ".numbers":
        raise InputError(f"{path}: export this table as Excel or CSV, and name that file.")
    if suffix not in (*_CODECS, ".xz", ".zip"):
        return path.open("rb")
    if Path(path.stem).suffix.lower() in (*TYPED, *WORKBOOKS, ".tar"):
        raise InputError(f"{path}: only text is read compressed. Unpack it, and name the table.")
    if suffix == ".zip":
        return _only_table_in(path)
    file = lzma.open(path) if suffix == ".xz" else pa.input_stream(path, _CODECS[suffix])  # noqa: SIM115
    return cast(IO[bytes], file)


def _only_table_in(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        if (name := text_in(archive)) is None:
            raise InputError(
                f"{path}: an archive is read only if it holds one file, such as a .csv. Unpack "
                "it, and name the table."
            )
        return archive.open(name)
