"""What a module's outputs mean. That is declared, or seen in its loss, and never guessed."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from steelyard.config.task import Outputs
from steelyard.core.errors import InputError

Loss = Callable[[Any, Tensor], Tensor]

UNKNOWN = (
    "its loss does not show what its outputs are. Name that in `task.outputs`, or give a "
    "`task.score`"
)

_OF_ONE_CLASS = functional.cross_entropy, functional.nll_loss
_OF_EACH_OUTPUT: dict[object, Outputs] = {
    functional.binary_cross_entropy_with_logits: "logits",
    functional.multilabel_soft_margin_loss: "logits",
    functional.binary_cross_entropy: "probabilities",
    functional.mse_loss: "values",
    functional.l1_loss: "values",
    functional.smooth_l1_loss: "values",
    functional.huber_loss: "values",
}
_LEAST_CHANCE = 1e-7


class Reading(NamedTuple):
    outputs: Tensor
    """Values, or logits: one for each target, or one for each class along the second axis."""
    targets: Tensor
    """A class is negative where the loss ignores it."""
    are_values: bool = False


def read(kind: Outputs | None, loss: Loss, outputs: Any, targets: Tensor) -> Reading | None:
    """With no `kind`, it is what the loss hands to one of torch's own, if it calls just one."""
    if kind:
        return _reading(kind, main_output(outputs), targets)
    with _LossWatch() as watch:
        loss(outputs, targets.clone())
    if len(watch.calls) != 1:
        return None
    function, given = watch.calls[0]
    outputs, targets = given["input"], given["target"]
    if function in _OF_EACH_OUTPUT:
        return _reading(_OF_EACH_OUTPUT[function], outputs, targets)
    if targets.is_floating_point():  # a chance for each class
        return Reading(outputs, targets.argmax(1))
    return Reading(outputs, torch.where(targets == given.get("ignore_index", -100), -1, targets))


def main_output(outputs: Any) -> Tensor:
    if isinstance(outputs, Mapping) and "logits" in outputs:
        outputs = outputs["logits"]
    tensors = [own for own in tree_leaves(outputs) if isinstance(own, Tensor)]
    if len(tensors) != 1:
        raise InputError(
            f"task.model: it gives {len(tensors)} tensors, and none is called `logits`. Return "
            "one, or give a `task.loss` that picks it."
        )
    return tensors[0]


def taking(kind: Outputs | None, loss: Loss) -> Loss:
    """A built-in loss, for outputs of this kind."""

    @wraps(loss, updated=())
    def adapted(outputs: Any, targets: Tensor) -> Tensor:
        found = main_output(outputs)
        return loss(_logarithms(found) if kind == "probabilities" else found, targets)

    return adapted


def _reading(kind: Outputs, outputs: Tensor, targets: Tensor) -> Reading:
    if kind in ("logits", "values"):
        return Reading(outputs, targets, kind == "values")
    chances = outputs if kind == "probabilities" else outputs.exp()
    if outputs.numel() == targets.numel():
        return Reading(chances.logit(_LEAST_CHANCE), targets)
    return Reading(_logarithms(outputs) if kind == "probabilities" else outputs, targets)


def _logarithms(chances: Tensor) -> Tensor:
    return chances.clamp_min(_LEAST_CHANCE).log()


class _LossWatch(TorchFunctionMode):
    def __init__(self) -> None:
        self.calls: list[tuple[object, dict[str, Any]]] = []

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _OF_ONE_CLASS or func in _OF_EACH_OUTPUT:
            self.calls.append((func, inspect.signature(func).bind(*args, **kwargs or {}).arguments))
        return func(*args, **kwargs or {})
