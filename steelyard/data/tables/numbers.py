"""Numbers as people and spreadsheets write them.

A cell is read from its own text. Only the likes of 1.234 need more, and get it from public things.
The other cells can have a file with such a number refused, but never change how it is read.
"""

import math
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from steelyard.config.task import Mark
from steelyard.core.arrays import Float64
from steelyard.data.words import MISSING, key_of

OTHER: dict[Mark, Mark] = {".": ",", ",": "."}

_DECORATION = re.compile(r"[$€£¥₹]|\s(?=\d{3}(?!\d))|(?<=\d)['\u2019_](?=\d{3}(?!\d))|^'")
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_LIMIT = re.compile(r"(?P<sign>[<>]=?|[≤≥])(?P<after>.+)|(?P<before>.+)\+")
_FEW_WORDS = 5
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{2,3}})*\{other}\d{{3}}(\{mark}\d*)?")
    for mark, other in OTHER.items()
}


def read_numbers(cells: pa.ChunkedArray, mark: Mark) -> Float64:
    """NaN for a missing cell, and infinity for one that holds no number."""
    cells = pc.ascii_trim_whitespace(cells)
    plain = pc.match_substring_regex(cells, rf"^-?[0-9]+(\{mark}[0-9]+)?([eE][-+]?[0-9]+)?$")
    digits = cells if mark == "." else pc.replace_substring(cells, mark, ".")
    is_plain, values = np.asarray(plain, bool), np.empty(len(cells))
    values[is_plain] = (digits if is_plain.all() else digits.filter(plain)).cast(pa.float64())
    rest = cells.filter(pc.invert(plain)).combine_chunks().dictionary_encode()
    parsed = np.array([read_number(cell, mark) for cell in rest.dictionary.to_pylist()])
    values[~is_plain] = parsed[np.asarray(rest.indices)]
    return values


def read_number(cell: str, mark: Mark) -> float:
    if key_of(cell) in MISSING:
        return math.nan
    text = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip()
    text = _DECORATION.sub("", text).strip()
    factor = 1.0
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1].strip(), -1.0
    elif text.endswith("-"):
        text, factor = text[:-1], -1.0
    if text.endswith("%"):
        text, factor = text[:-1].strip(), factor / 100
    if _GROUPED[mark].fullmatch(text):
        text = text.replace(OTHER[mark], "")
    elif _GROUPED[OTHER[mark]].fullmatch(text) and text.count(".") + text.count(",") > 1:
        text = text.replace(mark, "")
    text = text.replace(",", ".")
    return float(text) * factor if _PLAIN.fullmatch(text) else math.inf


def read_limit(cell: str, mark: Mark) -> float:
    """`<0.5`, `≥90` or `90+` as the nearest number that it allows. Infinity for any other cell."""
    if not (found := _LIMIT.fullmatch(cell.strip())):
        return math.inf
    limit = read_number(found["after"] or found["before"], mark)
    if not math.isfinite(limit):
        return math.inf
    return math.nextafter(limit, {"<": -math.inf, ">": math.inf}.get(found["sign"], limit))


def are_few_words(cells: Iterable[str]) -> bool:
    """Such as `refused` and `not done`, which stand for a number that is lacking."""
    keys = set(map(key_of, cells))
    return len(keys) <= _FEW_WORDS and not any(re.search(r"\d", key) for key in keys)


def could_be_thousands(cells: pa.ChunkedArray, marks: str) -> pa.ChunkedArray:
    """Which cells, like 1.234, have one of `marks` either as a decimal mark or to group digits."""
    return pc.match_substring_regex(
        cells, rf"^[^\pL\d.,]*[1-9]\d{{0,2}}[{marks}]\d{{3}}[^\pL\d.,]*$"
    )


def surely_decimal(columns: Iterable[pa.ChunkedArray], mark: Mark) -> int:
    """How many cells hold a number in which `mark` can only be the decimal mark."""
    pattern = rf"^[^\pL\d.,]*[\d\{OTHER[mark]} ]*\{mark}\d+[^\pL\d.,]*$"
    count = 0
    for cells in columns:
        marked = cells.filter(pc.match_substring(cells, mark))
        sure = pc.and_not(
            pc.match_substring_regex(marked, pattern), could_be_thousands(marked, mark)
        )
        count += pc.sum(sure, min_count=0).as_py()
    return count
