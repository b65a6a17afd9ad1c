"""Splitting a CSV file into cells. A malformed row is skipped without its neighbours."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from steelyard.arrays import Indices
from steelyard.errors import InputError
from steelyard.learning.tasks.records import quoted, refuse, tolerate
from steelyard.learning.tasks.words import name_key

DELIMITERS = ",;\t|"
MAX_COLUMNS = 20_000
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")
_HEADER_LINES = 100
_HEADER_BYTES = 2**22
_BLOCK_LINES = 10_000

Header = tuple[list[str], str, int]
"""The names, the delimiter, and the count of lines up to the header's end."""
Record = tuple[int, int, list[str] | None]
"""Its first line, the line after its last, and its cells or None if it is malformed."""
Parser = Callable[[list[str], str, int], Iterator[Record]]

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

    @cached_property
    def positions(self) -> dict[str, list[int]]:
        """Of the columns, by the key of their name."""
        positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            positions.setdefault(name_key(name), []).append(position)
        return positions


def read_sheet(
    path: Path, encoding: str, wanted: Collection[str], header: Sequence[str] | None = None
) -> Sheet:
    """The header row is the first that names all of `wanted`, unless `header` gives one."""
    text = _read_text(path, encoding)
    opening = _opening(text)
    found = _given_header(path, opening, header) if header else _find_header(opening, wanted)
    return _split(path, text, found, _records)


def read_sheet_by_lines(
    path: Path, encoding: str, wanted: Collection[str], header: Sequence[str] | None, delimiter: str
) -> Sheet:
    """One line is one row, and none changes how another is read. `delimiter` is for `header`."""
    raw = _read_text(path, encoding, newline="")
    # Lines end as the header's does. Any other break is a space in its cell.
    first = None if header else re.search(r"\r\n?|\n", raw)
    ending = first[0] if first else "\n"
    if ending == "\n":
        raw = raw.replace("\r\n", "\n")
    lines = raw.split(ending)
    text = "\n".join(line.replace("\r", " ").replace("\n", " ") for line in lines)
    opening = _opening(text)
    found = (list(header), delimiter, 0) if header else _find_header(opening, wanted)
    if header and text.strip() and (seen := _given_header(path, opening, header)[1]) != delimiter:
        refuse(f"{path}: separates cells with {seen!r}. With no header row, use {delimiter!r}.")
    sheet = _split(path, text, found, _single_lines)
    skipped = np.setdiff1d(np.arange(sheet.body.start, sheet.body.stop), sheet.lines, True)
    for number in skipped.tolist():
        line = lines[number - 1]
        broken = "\r" in line or "\n" in line
        if broken or next(_single_lines([f"{line}\n"], sheet.delimiter, 0))[2] is None:
            cause = "lines end in more than one way" if broken else "a quote does not close"
            refuse(
                f"{path}, line {number}: {cause}. Under `unit: record` one line is one row. Close "
                "the quote, take line breaks out of cells, and end every line as the first does."
            )
            break
    return sheet


def _opening(text: str) -> list[str]:
    return [f"{line}\n" for line in text[:_HEADER_BYTES].split("\n")[:_HEADER_LINES]]


def _split(path: Path, text: str, header: Header, records: Parser) -> Sheet:
    names, delimiter, skipped = header
    if not any(names):
        raise InputError(f"{path}: is empty. Even a table with no rows needs its header row.")
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{path}: has over {MAX_COLUMNS:,} columns. Save it as .npz instead.")
    rest = text[sum(map(len, _opening(text)[:skipped])) :]
    body, width = rest.removesuffix("\n"), len(names)
    table = _split_regular(body, delimiter, width)
    if table is None:
        table, lines = _split_blocks(path, body, header, records)
    else:
        lines = np.arange(len(table))
    below = range(skipped + 1, skipped + 1 + (body.count("\n") + 1 if rest else 0))
    return Sheet(names, table.columns, lines + below.start, delimiter, below)


def _read_text(path: Path, encoding: str, newline: str | None = None) -> str:
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{path}: save this table as `CSV UTF-8`, and name that file.")
    try:
        try:
            with path.open(encoding=encoding, newline=newline) as file:
                return file.read()
        except UnicodeError:
            refuse(
                f"{path}: is not {encoding.removesuffix('-sig').upper()} text. Save it as `CSV "
                "UTF-8`, or name its encoding in `task.encoding`, such as cp1252 or utf-16."
            )
            with path.open(encoding=encoding, newline=newline, errors="replace") as file:
                return file.read()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error


def _find_header(opening: list[str], names: Collection[str]) -> Header:
    """The earliest line that fits, so that no row below it has a say. Or else the nearest miss."""
    wanted = {name_key(name) for name in names}
    delimiters, least = DELIMITERS, 0
    if len(wanted) < 2:
        # Only public rows get here. A title may match so little too, but is narrower than a row.
        delimiters = _steadiest_delimiter(opening)
        widths = Counter(_filled(cells) for _, _, cells in _records(opening, delimiters))
        least = max((width for width in widths if width > 1), key=widths.__getitem__, default=1)
    best: tuple[tuple[int, int], Header] = (0, 0), ([], ",", 0)
    for start in range(len(opening)):
        for delimiter in delimiters:
            _, end, cells = next(_records(opening, delimiter, start))
            found = [cell.strip() for cell in cells or ()]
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


def _given_header(path: Path, opening: list[str], header: Sequence[str]) -> Header:
    delimiter = _steadiest_delimiter(opening)
    rows = [(end, cells) for _, end, cells in _records(opening, delimiter) if cells]
    if not rows:
        return list(header), delimiter, 0
    end, first = rows[0]
    keys, expected = [name_key(cell) for cell in first], [name_key(name) for name in header]
    if set(keys) < set(expected) or keys == expected:
        return first, delimiter, end
    if set(keys) == set(expected) or max(len(cells) for _, cells in rows) < len(header):
        refuse(
            f"{path}: its columns are not the {len(header)} that `task.header` lists, in that "
            f"order: {', '.join(map(quoted, header))}. Make them so. Rows to predict may instead "
            "start with a header row that leaves the label out."
        )
    return list(header), delimiter, 0


def _steadiest_delimiter(opening: list[str]) -> str:
    def agreeing_rows(delimiter: str) -> int:
        widths = Counter(len(cells or ()) for _, _, cells in _records(opening, delimiter))
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    # A comma comes last among equals, since decimal commas are steady too.
    return max(reversed(DELIMITERS), key=agreeing_rows)


def _split_regular(body: str, delimiter: str, width: int) -> pa.Table | None:
    """Several times faster than `_records`, and the same wherever each line is one full row."""
    if '"' in body and (f'{delimiter} "' in body or '  "' in body or '\n "' in f"\n{body}"):
        return None
    names = _numbered(width)
    # Between rows of empty cells: Arrow drops a byte-order mark from the first row, and a quote
    # that never closes swallows the last.
    blank = delimiter * (width - 1)
    content = f"{blank}\n{body}\n{blank}\n".encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    return table[1:-1] if len(table) == content.count(b"\n") else None


def _split_blocks(
    path: Path, body: str, header: Header, records: Parser
) -> tuple[pa.Table, Indices]:
    """Block by block, so that an odd row slows only its neighbours."""
    names, delimiter, skipped = header
    width = len(names)
    lines = io.StringIO(f"{body}\n").readlines()
    tables: list[pa.Table] = []
    starts: list[int] = []
    malformed: list[int] = []
    first = 0
    while first < len(lines):
        last = min(first + _BLOCK_LINES, len(lines))
        table = _split_regular("".join(lines[first:last])[:-1], delimiter, width)
        if table is None:
            rows = []
            for start, end, cells in records(lines, delimiter, first):
                if cells is None or (len(cells) > width and "".join(cells[width:]).strip()):
                    malformed.append(start)
                else:
                    starts.append(start)
                    rows.append(cells + [""] * (width - len(cells)))
                if end >= last:
                    last = end
                    break
            columns = [pa.array([row[n] for row in rows], pa.string()) for n in range(width)]
            table = pa.table(columns, _numbered(width))
        else:
            starts += range(first, last)
        tables.append(table)
        first = last
    if malformed:
        tolerate(
            len(malformed),
            len(malformed) + len(starts),
            f"{path}, line {skipped + malformed[0] + 1}: the row has more cells than the "
            f"{width} in the header, or a quote that does not close",
            "left out",
            f"Put quotes around a cell that holds {delimiter!r}, and double a quote inside it.",
        )
    return pa.concat_tables(tables), np.array(starts, np.intp)


def _numbered(width: int) -> list[str]:
    return [str(position) for position in range(width)]


def _single_lines(lines: list[str], delimiter: str, start: int) -> Iterator[Record]:
    for position in range(start, len(lines)):
        cells = next(csv.reader([lines[position]], delimiter=delimiter, skipinitialspace=True))
        yield position, position + 1, None if "\n" in "".join(cells) else cells


def _records(lines: list[str], delimiter: str, start: int = 0) -> Iterator[Record]:
    def parse(first: int, last: int, *, strict: bool = False) -> Any:
        source = map(lines.__getitem__, range(first, last))
        return csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=strict)

    while start < len(lines):
        offset, reader = start, parse(start, len(lines))
        for cells in reader:
            end = offset + reader.line_num
            if end - start > 1 or (end == len(lines) and "\n" in "".join(cells)):
                try:
                    next(parse(start, end, strict=True))
                except csv.Error:
                    # A stray quote ran on into the rows below. Skip its line, and start again.
                    yield start, start + 1, None
                    start += 1
                    break
            yield start, end, cells
            start = end
