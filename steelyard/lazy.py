"""Packages whose public names are imported on first use, as some of them need torch."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def exporting(package: str, modules: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """A module-level `__getattr__`, given the names that each submodule holds."""

    def find(name: str) -> Any:
        for module, names in modules.items():
            if name in names:
                return getattr(importlib.import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
