"""`task.start_from`: weights to begin with."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from steelyard.core.errors import InputError
from steelyard.data.records import quoted
from steelyard.studies.train.model.modules import COMPILED


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Under the names that they have in a module which is not compiled."""
    try:
        tensors = safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path}: cannot be read as safetensors ({error}). Save the weights with "
            "`safetensors.torch.save_model`, as other formats can run code."
        ) from error
    return {name.replace(f"{COMPILED}.", ""): tensor for name, tensor in tensors.items()}


def load_start(module: nn.Module, path: Path) -> None:
    if name := misfit(module, tensors := read_tensors(path)):
        raise InputError(
            f"task.start_from: {quoted(name)} is in only one of {path} and the model, or has "
            "another shape there. To load a part of a model, do so in `task.model`."
        )
    module.load_state_dict(tensors, strict=False)


def misfit(module: nn.Module, tensors: Mapping[str, Tensor]) -> str | None:
    """A name that shows them to be another module's. They need hold only what is trained."""
    own = {n: t for n, t in module.state_dict(keep_vars=True).items() if isinstance(t, Tensor)}
    wrong = [name for name, t in tensors.items() if name not in own or own[name].shape != t.shape]
    given = {id(own[name]) for name in tensors.keys() & own.keys()}
    lacking = [name for name, t in own.items() if t.requires_grad and id(t) not in given]
    return min(wrong + lacking, default=None)
