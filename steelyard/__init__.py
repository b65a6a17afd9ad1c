"""Private hierarchical federated learning.

>>> import steelyard
>>> steelyard.simulate("federation.yaml", seeds=10).scores
>>> steelyard.run("federation.yaml", out="runs/first").load_model().predict("new.csv")
"""

from typing import TYPE_CHECKING

from steelyard.lazy import exporting

if TYPE_CHECKING:
    from steelyard.api import Result, load_federation, plan, run, simulate
    from steelyard.errors import SteelyardError
    from steelyard.federation import Federation
    from steelyard.learning.task import Rows
    from steelyard.learning.tasks.prediction import load_model
else:
    __getattr__ = exporting(
        __name__,
        {
            "api": ["Result", "load_federation", "plan", "run", "simulate"],
            "errors": ["SteelyardError"],
            "federation": ["Federation"],
            "learning.task": ["Rows"],
            "learning.tasks.prediction": ["load_model"],
        },
    )

__all__ = [
    "Federation",
    "Result",
    "Rows",
    "SteelyardError",
    "load_federation",
    "load_model",
    "plan",
    "run",
    "simulate",
]


def __dir__() -> list[str]:
    return __all__
