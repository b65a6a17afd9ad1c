"""Who is missing from a step, and why, in words for the operator."""

from dataclasses import dataclass, field

_SHOWN = 5


@dataclass
class Absences:
    by_cause: dict[str, list[str]] = field(default_factory=dict)

    def add(self, cause: str, name: str) -> None:
        self.by_cause.setdefault(cause, []).append(name)

    def count(self, cause: str) -> int:
        return len(self.by_cause.get(cause, ()))

    def __bool__(self) -> bool:
        return bool(self.by_cause)

    def __str__(self) -> str:
        return "; ".join(f"{some(names)}: {cause}" for cause, names in self.by_cause.items())


def some(names: list[str]) -> str:
    """The first few, so that a line stays short in a large federation."""
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more
