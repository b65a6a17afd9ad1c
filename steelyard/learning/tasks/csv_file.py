"""Splitting a CSV file into cells, with Arrow. A malformed row is skipped without its neighbours.

Arrow cannot pad a short row, skip a space before a quote, or keep a stray quote from swallowing the
rows below. Only such rows go to the `csv` module, which is several times slower.
"""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from steelyard.arrays import Indices
from steelyard.errors import InputError
from steelyard.learning.tasks.records import quoted, refuse, tolerate
from steelyard.learning.tasks.words import name_key

DELIMITERS = ",;\t|"
MAX_COLUMNS = 20_000
MAX_LINE_MIB = 40
_WORKBOOKS = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")
_HEADER_LINES = 100
_STATEFUL = re.compile("iso2022|euc_kr|hz|utf-7|escape|idna|punycode")

Header = tuple[list[str], str, int]
"""The names, the delimiter, and the count of lines up to the header's end."""
Record = tuple[list[str] | None, int]
"""Its cells, or None if a quote does not close, and the line after its last."""
Parser = Callable[[list[str], int, str], Record]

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
    path: Path, encoding: str, wanted: Collection[str], header: Sequence[str] | None = None
) -> Sheet:
    """The header row is the first that names all of `wanted`, unless `header` gives one."""
    text = io.IncrementalNewlineDecoder(None, True).decode(_read_text(path, encoding), final=True)
    lines = text.removesuffix("\n").split("\n")
    found = _given_header(path, lines, header) if header else _find_header(lines, wanted)
    return _split(path, lines, found, _record)


def read_sheet_by_lines(
    path: Path, encoding: str, wanted: Collection[str], header: Sequence[str] | None, delimiter: str
) -> Sheet:
    """One line is one row, and none changes how another is read. `delimiter` is for `header`."""
    if _STATEFUL.search(codecs.lookup(encoding).name):
        raise InputError(
            f"task.encoding: in {encoding}, one row's bytes can change how later rows are read, "
            f"which `unit: record` forbids. Save {path} as `CSV UTF-8`, and remove this key."
        )
    text = _read_text(path, encoding)
    # Lines end as the header's does. Any other break is a space in its cell.
    first = None if header else re.search(r"\r\n?|\n", text)
    ending = first[0] if first else "\n"
    text = text.replace("\r\n", "\n") if ending == "\n" else text
    raw = text.removesuffix(ending).split(ending) if text else []
    lines = [line.replace("\r", " ").replace("\n", " ") for line in raw]
    if header and len(raw) == 1 and "\r" in raw[0].strip():
        refuse(f"{path}: its lines end in CR alone. With no header row, end them in LF or CRLF.")
    if header and any(lines) and (seen := _given_header(path, lines, header)[1]) != delimiter:
        refuse(f"{path}: separates cells with {seen!r}. With no header row, use {delimiter!r}.")
    found = (list(header), delimiter, 0) if header else _find_header(lines, wanted)
    sheet = _split(path, lines, found, _single_line)
    for row in np.setdiff1d(np.arange(found[2], len(lines)), sheet.lines - 1, True).tolist():
        broken = raw[row] != lines[row]
        if broken or _single_line(lines, row, sheet.delimiter)[0] is None:
            cause = "lines end in more than one way" if broken else "a quote does not close"
            refuse(
                f"{path}, line {row + 1}: {cause}. Under `unit: record` one line is one row. Close "
                "the quote, take line breaks out of cells, and end every line as the first does."
            )
            break
    return sheet


def _read_text(path: Path, encoding: str) -> str:
    if path.suffix.lower() in _WORKBOOKS:
        raise InputError(f"{path}: save this table as `CSV UTF-8`, and name that file.")
    try:
        _refuse_long_lines(path)
        return path.read_bytes().decode(encoding)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        refuse(
            f"{path}: is not {encoding.removesuffix('-sig').upper()} text. Save it as `CSV "
            "UTF-8`, or name its encoding, such as cp1252 or utf-16, in `task.encoding` (with "
            "`init`, in --encoding)."
        )
        # Only a silo that starts under `unit: record` gets here: one row's bytes may not stop it.
        return error.object.decode(encoding, "replace")


def _refuse_long_lines(path: Path) -> None:
    """Before the file is held in memory, where parsing one line takes many times its size."""
    unbroken = 0
    with path.open("rb") as file:
        while (block := file.read(2**20)) and unbroken < MAX_LINE_MIB:
            unbroken = 0 if b"\n" in block or b"\r" in block else unbroken + 1
    if unbroken == MAX_LINE_MIB:
        refuse(
            f"{path}: has a line of over {MAX_LINE_MIB} MiB. See that it is a table, a row a line."
        )


def _find_header(lines: list[str], names: Collection[str]) -> Header:
    """The row that fits and ends first, so that no row below it has a say, or the nearest miss.

    A library's sniffer goes by all rows, and so would let one change how the others are read.
    """
    wanted, opening = {name_key(name) for name in names}, lines[:_HEADER_LINES]
    delimiters, least = DELIMITERS, 0
    if len(wanted) < 2:
        # Only public rows get here. A title may match so little too, but is narrower than a row.
        delimiters = _steadiest_delimiter(opening)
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


def _given_header(path: Path, lines: list[str], header: Sequence[str]) -> Header:
    delimiter = _steadiest_delimiter(opening := lines[:_HEADER_LINES])
    rows = [(cells, end) for cells, end in _records(opening, delimiter) if cells]
    first, end = rows[0] if rows else (list(header), 0)
    keys, expected = [name_key(cell) for cell in first], [name_key(name) for name in header]
    if set(keys) < set(expected) or keys == expected:
        return first, delimiter, end
    if set(keys) == set(expected) or max(len(cells) for cells, _ in rows) < len(header):
        refuse(
            f"{path}: its columns are not the {len(header)} that `task.header` lists, in that "
            f"order: {', '.join(map(quoted, header))}. Make them so. Rows to predict may instead "
            "start with a header row that leaves the label out."
        )
    return list(header), delimiter, 0


def _steadiest_delimiter(opening: list[str]) -> str:
    """`csv.Sniffer` gives up on a short table under a title, and apostrophes mislead it."""

    def agreeing_rows(delimiter: str) -> int:
        widths = Counter(len(cells or ()) for cells, _ in _records(opening, delimiter))
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    return max(reversed(DELIMITERS), key=agreeing_rows)  # a comma comes last among equals


def _split(path: Path, lines: list[str], header: Header, parse: Parser) -> Sheet:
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
        cells, end = parse(body, start, delimiter)
        if end > start + 1:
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


def _single_line(lines: list[str], start: int, delimiter: str) -> Record:
    cells = next(csv.reader([f"{lines[start]}\n"], _dialect(delimiter)))
    return None if cells and cells[-1].endswith("\n") else cells, start + 1


def _record(lines: list[str], start: int, delimiter: str) -> Record:
    """A cell may run over several lines, if its quote then closes properly."""
    if (single := _single_line(lines, start, delimiter))[0] is not None:
        return single
    rest = (f"{lines[n]}\n" for n in range(start, len(lines)))
    reader = csv.reader(rest, _dialect(delimiter), strict=True)
    try:
        return next(reader), start + reader.line_num
    except csv.Error:
        return single
