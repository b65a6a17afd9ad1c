"""YAML with comments, in which a user's names stay text."""

import math
import re
from collections.abc import Mapping

import yaml

_COMMENT_COLUMN = 34


def line(setting: str, comment: str | None) -> str:
    return f"{setting + ' ':{_COMMENT_COLUMN}}# {comment}" if comment else setting


def inline(value: object) -> str:
    """On one line, which is safe inside brackets too."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(inline, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inline(k)}: {inline(v)}" for k, v in value.items()) + "}"
    if isinstance(value, bool | float):
        return str(value).lower().removesuffix(".0")
    text = str(value)
    if re.fullmatch(r"\w([\w ./-]*[\w./-])?", text) and text != "null":
        return text
    return yaml.dump(
        text, default_style='"', allow_unicode=text.isprintable(), width=math.inf
    ).strip()
