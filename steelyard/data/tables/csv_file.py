"""Splitting a CSV file into cells, with Arrow. A malformed row is skipped without its neighbours.

Arrow cannot pad a short row, skip a space before a quote, or keep a stray quote from swallowing the
rows below. Only such rows go to the `csv` module, which is several times slower.
"""

import csv
import io
from collections.abc import Collection, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from steelyard.core.arrays import Flags, Indices
from steelyard.core.errors import InputError
from steelyard.data.records import log, tolerate
from steelyard.data.tables.csv_records import SPACE, filled, record, records
from steelyard.data.tables.header_search import HEADER_LINES, Header, find_header, given_header
from steelyard.data.tables.sheet import MAX_COLUMNS, Sheet

_SWALLOWED_ROWS = 3


def lines_of(text: str) -> list[str]:
    text = io.IncrementalNewlineDecoder(None, True).decode(text, final=True)
    return text.removesuffix("\n").split("\n")


def split_lines(
    path: Path,
    lines: list[str],
    wanted: Collection[str],
    header: Sequence[str] | None,
    delimiters: str,
) -> Sheet:
    if header:
        return _split(path, lines, given_header(path, lines, header, delimiters))
    return _split(path, lines, find_header(lines, wanted, delimiters))


def _split(path: Path, lines: list[str], header: Header) -> Sheet:
    names, delimiter, skipped = header
    if not any(names):
        raise InputError(f"{path}: is empty. Even a table with no rows needs its header row.")
    if (width := len(names)) > MAX_COLUMNS:
        raise InputError(f"{path}: has over {MAX_COLUMNS:,} columns. Save it as .npz instead.")
    body = lines[skipped:]
    is_spaced = delimiter == SPACE
    table, starts = _spaced_rows(body, width) if is_spaced else _plain_rows(body, delimiter, width)
    is_plain = np.bincount(starts, minlength=len(body)) > 0
    odd: list[str] = []
    odd_starts, malformed, end, padding = [], [], 0, [""] * width
    for start in np.flatnonzero(~is_plain).tolist():
        if start < end:
            continue
        cells, end = record(body, start, delimiter)
        if end > start + 1:
            counts = np.array([line.count(delimiter) for line in body[start + 1 : end - 1]])
            _check_long_cell(path, skipped + start + 1, counts == max(1, width - 1))
            is_plain[start:end] = False  # a cell's later lines may have looked like rows
        # Between spaces, nothing shows which cell a short row lacks.
        if (
            cells is None
            or "".join(cells[width:]).strip()
            or (is_spaced and 0 < len(cells) < width)
        ):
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
            f"{path}, line {skipped + malformed[0] + 1}: the row has "
            f"{'fewer or more' if is_spaced else 'more'} cells than the {width} in the header, "
            "or a quote that does not close",
            "left out",
            f"Put quotes around a cell that holds {delimiter!r}, and double a quote inside it.",
        )
    above = [filled(cells) for cells, _ in records(lines[:skipped], delimiter)][:-1]
    follows_rows = max(above, default=0) >= max(2, filled(names) - 1)
    if titles := sum(map(bool, above)):
        log.info("%s: %s line(s) above the header, on line %s: left out.", path, titles, skipped)
    return Sheet(names, table.columns, starts + skipped + 1, delimiter, skipped, follows_rows)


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


def _spaced_rows(lines: list[str], width: int) -> tuple[pa.Table, Indices]:
    """The lines that are one full row, between runs of spaces or else between single ones."""
    rows = {}
    for start, line in enumerate(lines):
        cells = record([line], 0, SPACE)[0]
        if cells and len(cells) < width:  # pandas writes nothing for a missing cell
            cells = next(csv.reader([line], delimiter=SPACE))
        if cells and len(cells) == width:
            rows[start] = cells
    columns = {str(n): pa.array([row[n] for row in rows.values()], "string") for n in range(width)}
    return pa.table(columns), np.array(list(rows), np.intp)


def _plain_rows(lines: list[str], delimiter: str, width: int) -> tuple[pa.Table, Indices]:
    """The lines that are each one full row with tidy quotes, and their positions."""
    tidy, cell = np.ones(len(lines), bool), f'([^"{delimiter}]*|("[^"]*")+)'
    if any('"' in line for line in lines):
        tidy = np.asarray(pc.match_substring_regex(lines, f"^{cell}([{delimiter}]{cell})*$"), bool)
    if any(line.count(delimiter) != width - 1 for line in lines[:HEADER_LINES]):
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
