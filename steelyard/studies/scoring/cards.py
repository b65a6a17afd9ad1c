"""Which scorecard a model gets."""

from steelyard.core.units import Unit
from steelyard.data.features.labels import Classes, Labels
from steelyard.studies.scoring.class_card import ClassCard
from steelyard.studies.scoring.quantity_card import QuantityCard
from steelyard.studies.scoring.scorecard import Scorecard

_UNKNOWN_CLASSES = 100
"""What is counted of a loader's labels, whose classes nobody has named."""


def scorecard_for(unit: Unit, objective: str, labels: Labels, sharpness: float) -> Scorecard:
    if objective == "regression":
        return QuantityCard(unit, sharpness)
    classes = labels.outputs if isinstance(labels, Classes) else _UNKNOWN_CLASSES
    return ClassCard(unit, sharpness, classes)
