"""One thing that a survey learns, in a few steps: roughly, and then finely."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from steelyard.core.arrays import Flags, Float64
from steelyard.core.vectors import Batch
from steelyard.data.features.learned import Learned
from steelyard.data.records import Examples
from steelyard.studies.release import Sum
from steelyard.studies.summing.steps import Step


class Stage(ABC):
    """A step's `radius` is how long a row's vector is before it is scaled to that of the query."""

    steps: tuple[Step, ...]
    size: int
    """How many numbers tell a silo what it found."""
    sought: str | None
    """What it must find, in words. None where the study declares enough to do without."""
    noise_factor: float
    """A count's noise, over that in a row's vector of length 1."""

    @abstractmethod
    def batch(self, step: int, inputs: Float64, rows: Examples, held: Flags) -> Batch:
        """Nothing that a seat or `inputs` holds may make this raise."""

    @abstractmethod
    def inputs_after(self, sums: Sequence[Sum]) -> Float64:
        """Of the next step, from this stage's earlier ones. The first has none."""

    @abstractmethod
    def found(self, sums: Sequence[Sum]) -> Float64:
        """`size` numbers."""

    @abstractmethod
    def added_to(self, learned: Learned, found: Float64) -> Learned:
        """From numbers that a silo cannot trust."""

    @abstractmethod
    def has_failed(self, first: Sum) -> bool:
        """Whether next to nothing stands clear of the noise, so that training would be in vain."""
