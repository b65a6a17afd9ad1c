"""Which paths hold tables, and in which format. No reader is imported to tell."""

import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from steelyard.config.task import QUERY

TEXT = (".csv", ".tsv", ".txt", ".tab", ".psv", ".data", ".dat")
COMPRESSED = (".gz", ".bz2", ".xz", ".zst", ".zip")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
FEATHER = (".feather", ".arrow")
STATISTICAL = {
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
"""Each with its function in pyreadstat."""
R_DATA = ".rds"
TYPED = (*PARQUET, *FEATHER, *STATISTICAL, R_DATA, QUERY)
"""These name their columns, and know numbers from text."""


def names_a_table(path: Path) -> bool:
    if path.is_dir():
        return any(file.suffix.lower() in PARQUET for file in path.rglob("*"))
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return text_in(archive) is not None
    inner = path.with_suffix("") if path.suffix.lower() in COMPRESSED else path
    return inner.suffix.lower() in (*TEXT, *WORKBOOKS, *TYPED)


def text_in(archive: zipfile.ZipFile) -> str | None:
    """Its only file, hidden ones aside, if that is of text."""
    names = [own.filename for own in archive.infolist() if not own.is_dir()]
    names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    return names[0] if len(names) == 1 and names[0].lower().endswith(TEXT) else None
