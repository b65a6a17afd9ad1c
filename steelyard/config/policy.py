"""A silo's policy file: the studies that it approves with no word from its operator."""

from typing import Annotated, Literal

from pydantic import Field

from steelyard.config.fields import Epsilon, Name, Section

KindName = Literal["train", "describe", "survival", "glm", "evaluate", "histogram"]


class Rule(Section):
    analysts: Annotated[tuple[Name, ...], Field(min_length=1)]
    kinds: Annotated[tuple[KindName, ...], Field(min_length=1)]
    columns: tuple[str, ...] | Literal["any"]
    """All that a study may read, for its cohort and its outcome too."""
    epsilon: Epsilon
    """The most that one study may cost."""


class Policy(Section):
    total: Epsilon
    """The most that all studies which it approves may cost together."""
    approve: tuple[Rule, ...]
