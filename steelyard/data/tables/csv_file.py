"""Splitting a CSV file into cells, with Arrow. A malformed row is skipped without its neighbours.

Arrow cannot pad a short row, skip a space before a quote, or keep a stray quote from swallowing the
rows below. Only such rows go to the `csv` module, which is several times slower.
"""

import csv
import io
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from steelyard.core.arrays import Flags, Indices
from steelyard.core.errors import InputError
from steelyard.data.records import log, quoted, tolerate
from steelyard.data.words import name_key

DELIMITERS = ",;\t|"
MAX_COLUMNS = 20_000
MAX_LINE_MIB = 40
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")
_HEADER_LINES = 100
_SWALLOWED_ROWS = 3

Header = tuple[list[str], str, int]
"""The names, the delimiter, and the count of lines up to the header's end."""
Record = tuple[list[str] | None, int]
"""Its cells, or None if a quote does not close, and the line after its last."""

csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True, eq=False)
class Sheet:
    names: list[str]
    columns: list[pa.ChunkedArray]
    lines: Indices
    """Where each row starts in the file, counting from 1."""
    delimiter: str
    body: range
    """The lines below the header."""
    follows_rows: bool
    """Whether a line above the header has about as many cells, as no title would."""

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """Of the columns, by the key of their name."""
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(name_key(name), []).append(position)
        return positions


def read_sheet(
    path: Path,
    encoding: str,
    wanted: Collection[str],
    header: Sequence[str] | None = None,
    delimiters: str = DELIMITERS,
) -> Sheet:
    """The header row is the first that names all of `wanted`, unless `header` gives one."""
    text = io.IncrementalNewlineDecoder(None, True).decode(_read_text(path, encoding), final=True)
    lines = text.removesuffix("\n").split("\n")
    if header:
        return _split(path, lines, _given_header(path, lines, header, delimiters))
    return _split(path, lines, _find_header(lines, wanted, delimiters))


def _read_text(path: Path, encoding: str) -> str:
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{path}: save this table as `CSV UTF-8`, and name that file.")
    try:
        _refuse_long_lines(path)
        return path.read_bytes().decode(encoding)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: is not {encoding.removesuffix('-sig').upper()} text. Save it as `CSV "
            "UTF-8`, or name its encoding, such as cp1252 or utf-16, in `task.encoding` (or "
            "with --encoding)."
        ) from error


def _refuse_long_lines(path: Path) -> None:
    """Before the file is held in memory, where parsing one line takes many times its size."""
    unbroken = 0
    with path.open("rb") as file:
        while (block := file.read(2**20)) and unbroken < MAX_LINE_MIB:
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + 1
    if unbroken == MAX_LINE_MIB:
        raise InputError(
            f"{path}: has a line of over {MAX_LINE_MIB} MiB. See that it is a table, a row a line."
        )


def _find_header(lines: list[str], names: Collection[str], delimiters: str) -> Header:
    """The row that fits and ends first, so that no row below it has a say, or the nearest miss."""
    wanted, opening = {name_key(name) for name in names}, lines[:_HEADER_LINES]
    least = 0
    if len(wanted) < 2:
        # A title may match so little too, but is narrower than a row.
        delimiters = _steadiest_delimiter(opening, delimiters)
        widths = Counter(_filled(cells) for cells, _ in _records(opening, delimiters))
        least = max((width for width in widths if width > 1), key=widths.__getitem__, default=1)
    least = min(least, MAX_COLUMNS)  # only that many cells of a row are looked at
    rows = [(*_record(opening, start, d), d) for start in range(len(opening)) for d in delimiters]
    best: tuple[tuple[int, int], Header] = (0, 0), ([], ",", 0)
    for cells, end, delimiter in sorted(rows, key=lambda row: row[1]):
        found = [cell.strip() for cell in (cells or [])[: MAX_COLUMNS + 1]]
        named, matches = sum(map(bool, found)), len(wanted & set(map(name_key, found)))
        wide = _filled(found) >= least and named > least / 2
        if wide and matches == len(wanted):
            return found, delimiter, end
        if (merit := (matches, wide and min(named, 2))) > best[0]:
            best = merit, (found, delimiter, end)
    return best[1]


def _filled(cells: list[str] | None) -> int:
    """The count of cells up to the last that holds something."""
    return max((n for n, cell in enumerate(cells or (), 1) if cell.strip()), default=0)


def _given_header(path: Path, lines: list[str], header: Sequence[str], delimiters: str) -> Header:
    delimiter = _steadiest_delimiter(opening := lines[:_HEADER_LINES], delimiters)
    rows = [(cells, end) for cells, end in _records(opening, delimiter) if cells]
    first, end = rows[0] if rows else (list(header), 0)
    keys, expected = [name_key(cell) for cell in first], [name_key(name) for name in header]
    if set(keys) < set(expected) or keys == expected:
        return first, delimiter, end
    if set(keys) == set(expected) or max(len(cells) for cells, _ in rows) < len(header):
        raise InputError(
            f"{path}: its columns are not the {len(header)} that `task.header` lists, in that "
            f"order: {', '.join(map(quoted, header))}. Make them so. Rows to predict may instead "
            "start with a header row that leaves the label out."
        )
    return list(header), delimiter, 0


def _steadiest_delimiter(opening: list[str], delimiters: str) -> str:
    """`csv.Sniffer` gives up on a short table under a title, and apostrophes mislead it."""

    def agreeing_rows(delimiter: str) -> int:
        widths = Counter(len(cells or ()) for cells, _ in _records(opening, delimiter))
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    return max(reversed(delimiters), key=agreeing_rows)  # a comma comes last among equals


def _split(path: Path, lines: list[str], header: Header) -> Sheet:
    names, delimiter, skipped = header
    if not any(names):
        raise InputError(f"{path}: is empty. Even a table with no rows needs its header row.")
    if (width := len(names)) > MAX_COLUMNS:
        raise InputError(f"{path}: has over {MAX_COLUMNS:,} columns. Save it as .npz instead.")
    body = lines[skipped:]
    table, starts = _plain_rows(body, delimiter, width)
    is_plain = np.bincount(starts, minlength=len(body)) > 0
    odd: list[str] = []
    odd_starts, malformed, end, padding = [], [], 0, [""] * width
    for start in np.flatnonzero(~is_plain).tolist():
        if start < end:
            continue
        cells, end = _record(body, start, delimiter)
        if end > start + 1:
            counts = np.array([line.count(delimiter) for line in body[start + 1 : end - 1]])
            _check_long_cell(path, skipped + start + 1, counts == max(1, width - 1))
            is_plain[start:end] = False  # a cell's later lines may have looked like rows
        if cells is None or "".join(cells[width:]).strip():
            malformed.append(start)
        else:
            odd_starts.append(start)
            odd += (cells + padding)[:width]
    if end:
        kept = np.flatnonzero(np.append(is_plain[starts], np.ones(len(odd_starts), bool)))
        starts = np.append(starts, np.array(odd_starts, np.intp))
        order = kept[np.argsort(starts[kept], kind="stable")]
        rest = pa.table([odd[n::width] for n in range(width)], schema=table.schema)
        table, starts = pa.concat_tables([table, rest]).take(order), starts[order]
    if malformed:
        tolerate(
            len(malformed),
            len(malformed) + len(starts),
            f"{path}, line {skipped + malformed[0] + 1}: the row has more cells than the "
            f"{width} in the header, or a quote that does not close",
            "left out",
            f"Put quotes around a cell that holds {delimiter!r}, and double a quote inside it.",
        )
    below = range(skipped + 1, len(lines) + 1)
    above = [_filled(cells) for cells, _ in _records(lines[:skipped], delimiter)][:-1]
    follows_rows = max(above, default=0) >= max(2, _filled(names) - 1)
    return Sheet(names, table.columns, starts + below.start, delimiter, below, follows_rows)


def _check_long_cell(path: Path, line: int, like_rows: Flags) -> None:
    """A stray quote that a later one closes, such as an inch mark, swallows the rows between."""
    if not like_rows.any() or like_rows.mean() < 0.9:
        return
    problem = (
        f"{path}, line {line}: a quote opens here and closes on line {line + len(like_rows) + 1}, "
        "and the lines between look like rows"
    )
    if like_rows.sum() >= _SWALLOWED_ROWS:
        raise InputError(f"{problem}. Remove or double the quote, or take the line breaks out.")
    log.warning("%s: they are read as part of one cell.", problem)


def _plain_rows(lines: list[str], delimiter: str, width: int) -> tuple[pa.Table, Indices]:
    """The lines that are each one full row with tidy quotes, and their positions."""
    tidy, cell = np.ones(len(lines), bool), f'([^"{delimiter}]*|("[^"]*")+)'
    if any('"' in line for line in lines):
        tidy = np.asarray(pc.match_substring_regex(lines, f"^{cell}([{delimiter}]{cell})*$"), bool)
    if any(line.count(delimiter) != width - 1 for line in lines[:_HEADER_LINES]):
        # Only for speed: some exports drop a row's last empty cells, and some add one.
        trimmed = (line.removesuffix(delimiter) for line in lines)
        lines = [line + delimiter * (width - 1 - line.count(delimiter)) for line in trimmed]
    names, ragged = [str(position) for position in range(width)], []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row.number - 2)
        return "skip"

    # After an empty first line, since Arrow would drop a byte-order mark from a row there.
    content = "\n".join(["", *compress(lines, tidy.tolist()), ""]).encode()
    block = min(2**20 + 256 * max(map(len, lines), default=0), 2**31 - 1)  # holds many rows
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=block),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=skip
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return table[1:], np.delete(np.flatnonzero(tidy), ragged)


def _records(lines: list[str], delimiter: str) -> Iterator[Record]:
    end = 0
    while end < len(lines):
        cells, end = _record(lines, end, delimiter)
        yield cells, end


@cache
def _dialect(delimiter: str) -> Any:
    return csv.reader([], delimiter=delimiter, skipinitialspace=True).dialect


def _record(lines: list[str], start: int, delimiter: str) -> Record:
    """A cell may run over several lines, if its quote then closes properly."""
    cells = next(csv.reader([f"{lines[start]}\n"], _dialect(delimiter)))
    if not (cells and cells[-1].endswith("\n")):
        return cells, start + 1
    rest = (f"{lines[n]}\n" for n in range(start, len(lines)))
    reader = csv.reader(rest, _dialect(delimiter), strict=True)
    try:
        return next(reader), start + reader.line_num
    except csv.Error:
        return None, start + 1
