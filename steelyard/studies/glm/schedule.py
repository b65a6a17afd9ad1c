"""The steps of a regression, and what each may spend."""

from enum import Enum, auto
from typing import NamedTuple

from steelyard.config.analyses import FamilyName
from steelyard.studies.glm.query import Parts


class Purpose(Enum):
    MARGINS = auto()
    EARLY = auto()
    RESIDUALS = auto()
    """A histogram of their sizes, where the label does not bound them closely."""
    LATE = auto()
    RISKS = auto()
    PAIRS = auto()


class Stage(NamedTuple):
    purpose: Purpose
    cost: float


SHARES = {Purpose.EARLY: Parts(0.45, 0.55, 0), Purpose.LATE: Parts(0.66, 0.26, 0.08)}
"""Of a step's cost."""


def stages(family: FamilyName) -> list[Stage]:
    early = [Stage(Purpose.EARLY, cost) for cost in (3, 3, 4, 5, 6)]
    if family in ("linear", "poisson"):
        early.insert(2, Stage(Purpose.RESIDUALS, 1.5))
        early.append(Stage(Purpose.RESIDUALS, 3))
    late = [Stage(Purpose.LATE, 12)] * 6
    scoring = [Stage(Purpose.RISKS, 3), Stage(Purpose.PAIRS, 4)] * (family == "hazards")
    return [Stage(Purpose.MARGINS, 6), *early, *late, *scoring]
