"""What a federation learns: a module, its loss and, optionally, its own local training."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from steelyard.learning.defaults import Widths
from steelyard.learning.tasks.records import EMPTY_SEAT


@dataclass(frozen=True, eq=False)
class Rows:
    """One silo's data, or the public test rows. The first axis of both tensors counts rows."""

    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def present(self) -> Tensor:
        """Which seats hold a row. Under `unit: record` an unusable row leaves its seat empty."""
        targets = self.targets
        empty = targets.isnan() if targets.is_floating_point() else targets == EMPTY_SEAT
        return ~(empty.flatten(1).all(1) if empty.ndim > 1 else empty)

    @property
    def count(self) -> int:
        """Of the seats that hold a row."""
        return int(self.present.sum())


def accuracy(outputs: Tensor, targets: Tensor) -> float | None:
    """From one logit a class along the second axis, or a single logit for two classes."""
    if outputs.numel() == targets.numel():
        chosen = outputs.reshape(targets.shape) > 0
    elif outputs.shape[:1] + outputs.shape[2:] == targets.shape:
        chosen = outputs.argmax(1)
    else:
        return None
    return (chosen == targets).double().mean().item()


def r_squared(outputs: Tensor, targets: Tensor) -> float | None:
    """1 for a perfect fit, 0 for one that is no better than the mean, and below 0 for worse."""
    if outputs.numel() != targets.numel():
        return None
    truth = targets.double()
    error = (outputs.double().reshape(truth.shape) - truth).square().sum()
    score = 1 - error / (truth - truth.mean(0)).square().sum()
    return score.item() if score.isfinite() else None


def squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return (outputs.reshape(targets.shape) - targets).square().mean() / 2


@dataclass(frozen=True, eq=False)
class Task:
    build: Callable[[], nn.Module]
    """A new module, holding the starting weights."""
    loss: Callable[[Tensor, Tensor], Tensor] = nn.functional.cross_entropy
    """The mean loss of a batch, from the module's outputs and the targets."""
    train: Callable[[nn.Module, Rows], None] | None = None
    """Trains the module in place for one round. The default is SGD on `loss`."""
    score: Callable[[Tensor, Tensor], float | None] = accuracy
    """How good the outputs are on the public test rows."""
    meaning: bytes = b""
    """A hash of what the module's inputs and outputs stand for, on which members must agree."""
    widths: Widths | None = None
    """What the default rates go by, where it is known."""
