"""Columns that name rows or people, and so are nothing to learn from."""

import re
from typing import TYPE_CHECKING

import numpy as np

from steelyard.data.words import MISSING, key_of, name_key

if TYPE_CHECKING:
    from steelyard.data.tables.table import Table

MOST_ROWS_OF_AN_ID = 40
"""On average. An id with more names a site, a ward or the like."""

_NUMBERED = r"\W*(id|nbr|no|nr|num|number|code|key)"
_IDENTIFIER = re.compile(r"(.*[ .-])?(id|key|uuid)|((row|record) )?index|unnamed: \d+")
_SERIAL = re.compile(
    rf"(.* )?(row|record|case|study|sample|serial|account|encounter){_NUMBERED}\W*"
)
_PERSON = re.compile(
    r"(patient|pat|pt|person|subject|subj|participant|respondent|customer|client|member|user"
    rf"|student|employee)({_NUMBERED})?\W*|(nhs|medical record|social security){_NUMBERED}"
    r"|pid|eid|mrn|ssn|usubjid"
)
_PHONE = re.compile(rf"(.* )?((tele|cell)?phone|telefon|tel|mobile|fax)({_NUMBERED})?\W*")
_LONG_CODE = re.compile(r"\+?\d{9,15}")
_FEWEST_COUNTED, _JUDGED_ROWS = 20, 1_000


def names_an_id(name: str) -> bool:
    return names_a_code(name) or names_a_person(name) or bool(_SERIAL.fullmatch(name_key(name)))


def names_a_code(name: str) -> bool:
    """With few values, it is a category even where those are numbers."""
    return bool(_IDENTIFIER.fullmatch(name_key(name))) or name.endswith(("Id", "_ID"))


def names_a_person(name: str) -> bool:
    return bool(_PERSON.fullmatch(name_key(name)))


def is_measured(table: "Table", name: str) -> bool:
    """Whether it holds fractions, as no id does."""
    keys = _keys(table, name)
    return 2 * sum(bool(re.fullmatch(r"-?\d+\.\d+", key)) for key in keys) > len(keys)


def why_an_id(table: "Table", name: str) -> str | None:
    """In words, if the column seems to be one."""
    is_phone = _PHONE.fullmatch(name_key(name))
    if (is_phone or names_an_id(name)) and not is_measured(table, name):
        values = len(table.distinct(name)[0])
        if values <= 2 or len(table) > MOST_ROWS_OF_AN_ID * values:
            return None
        return f"its name is that of {'a phone number' if is_phone else 'an id'}"
    keys = _keys(table, name)
    if len(set(keys)) < _FEWEST_COUNTED:
        return None
    if all(key.isdecimal() and len(key) < 16 for key in keys) and _counts_up(keys):
        return "it counts up, as an id does. If it names people, say so with --person"
    digits = [re.sub(r"[ ()]", "", key) for key in keys]
    lengths = np.unique(
        [len(own) for own in digits if _LONG_CODE.fullmatch(own)], return_counts=True
    )
    if lengths[1].max(initial=0) >= 0.95 * len(keys):
        return "it holds long numbers of one length, as phone numbers and ids are"
    return None


def _keys(table: "Table", name: str) -> list[str]:
    keys = map(key_of, table.cells(name)[:_JUDGED_ROWS].to_pylist())
    return [key for key in keys if key not in MISSING]


def _counts_up(keys: list[str]) -> bool:
    """In a file that is sorted by its label, such a column would give that away."""
    numbers = np.array(list(map(int, keys)))
    steps = np.diff(numbers)
    if (steps < 0).any():
        return False
    # Where numbers repeat, they could also be the years or ages that the file is sorted by.
    rises = steps[steps > 0]
    starts_low = numbers[0] % 1000 <= 10 and not 1900 < numbers[0] < 2100
    is_dense = len(numbers) <= 10 * len(rises) and np.median(rises) <= 5
    return bool(steps.all() or (starts_low and is_dense))
