"""`model.safetensors`: the trained parameters, with their public recipe as metadata."""

from pathlib import Path

import safetensors.torch
from pydantic import ValidationError
from torch import Tensor, nn

from steelyard.config.federation import Federation
from steelyard.config.task import HEADS
from steelyard.core.errors import InputError
from steelyard.core.files import write_file
from steelyard.data.features.preprocessing import Preprocessing
from steelyard.data.records import Fitted
from steelyard.studies.train.dataset import TrainingData, layer_widths

_METADATA_KEY = "steelyard"


class Recipe(Fitted):
    preprocessing: Preprocessing
    objective: str
    widths: tuple[int, ...] | None
    """Of the layers of a built-in head. None for the user's own module."""


def save_model(federation: Federation, folder: Path, module: nn.Module, path: Path) -> None:
    """Frozen parameters and buffers are left out: building the module again gives them."""
    dataset = TrainingData(federation, folder)
    settings, preprocessing = dataset.settings, dataset.shared.preprocessing
    widths = layer_widths(settings, preprocessing) if settings.model in HEADS else None
    recipe = Recipe(preprocessing=preprocessing, objective=settings.objective, widths=widths)
    # Copies, as safetensors refuses tensors that share memory: tied weights, or views of a vector.
    tensors = {
        name: tensor.detach().cpu().contiguous().clone()
        for name, tensor in module.named_parameters(remove_duplicate=False)
        if tensor.requires_grad
    }
    write_file(path, safetensors.torch.save(tensors, {_METADATA_KEY: recipe.model_dump_json()}))


def read_model(path: Path) -> tuple[Recipe, dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            recipe = Recipe.model_validate_json((file.metadata() or {}).get(_METADATA_KEY, ""))
        return recipe, safetensors.torch.load_file(path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read. Name a run's model.safetensors.") from error
    except (safetensors.SafetensorError, ValidationError) as error:
        raise InputError(
            f"{path}: is not a model that Steelyard wrote. Name a run's model.safetensors."
        ) from error
