"""Making a user's module fit to train in a silo, or saying why it cannot be."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from steelyard.errors import InputError
from steelyard.learning.parameters import trainable
from steelyard.learning.task import Rows, Task

_HALVES = (torch.float16, torch.bfloat16)


def build_for_training(task: Task) -> nn.Module:
    """The task's module, on the accelerator if there is one."""
    module = task.build()
    if not trainable(module):
        raise InputError(
            "task: the model has no trainable parameter. Set `requires_grad` on at least one."
        )
    for name, parameter in trainable(module).items():
        _check_parameter(name, parameter)
    for name, layer in module.named_modules():
        if isinstance(layer, _NormBase) and layer.track_running_stats:
            _hold_statistics(name, layer)
    # Half precision would round small steps away.
    if any(parameter.dtype in _HALVES for parameter in trainable(module).values()):
        module.float()
    return module.to(torch.accelerator.current_accelerator(check_available=True) or "cpu")


def fit_rows(rows: Rows, module: nn.Module) -> Rows:
    """Rows on the module's device, with half precision widened where the module's was."""
    device = next(module.parameters()).device
    widened = not any(parameter.dtype in _HALVES for parameter in module.parameters())

    def fit(tensor: Tensor) -> Tensor:
        return (tensor.float() if widened and tensor.dtype in _HALVES else tensor).to(device)

    return Rows(fit(rows.inputs), fit(rows.targets))


def _check_parameter(name: str, parameter: nn.Parameter) -> None:
    if nn.parameter.is_lazy(parameter):
        raise InputError(
            f"task: parameter `{name}` has no shape until it sees data. Give the layer its "
            "input size, or run one made-up row through the model when you build it."
        )
    if parameter.is_complex():
        raise InputError(
            f"task: parameter `{name}` is complex. Store it as real numbers, with "
            "`torch.view_as_real`."
        )


def _hold_statistics(name: str, layer: _NormBase) -> None:
    """Running statistics cannot leave a silo, so every member keeps the ones it was built with."""
    mean, variance = layer.running_mean, layer.running_var
    if mean is None or variance is None:
        return
    if not mean.any() and bool((variance == 1).all()):
        raise InputError(
            f"task: layer `{name}` is a {type(layer).__name__} with no statistics yet, and it "
            "cannot learn them from the silos, as they would never reach the shared model. "
            "Use nn.GroupNorm or nn.LayerNorm, or load pretrained statistics."
        )
    # A hook, as a task's own training step may call `module.train()`.
    layer.eval().register_forward_pre_hook(_leave_training_mode)


def _leave_training_mode(layer: nn.Module, _inputs: object) -> None:
    layer.eval()
