"""What a federation learns: a module, its loss and, optionally, its own local training."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True, eq=False)
class Rows:
    """One silo's data, or the public test rows. The first axis of both tensors counts rows."""

    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)


@dataclass(frozen=True, eq=False)
class Task:
    build: Callable[[], nn.Module]
    """A new module, holding the starting weights."""
    loss: Callable[[Tensor, Tensor], Tensor] = nn.functional.cross_entropy
    """The mean loss of a batch, from the module's outputs and the targets."""
    train: Callable[[nn.Module, Rows], None] | None = None
    """Trains the module in place for one round. The default is SGD on `loss`."""
