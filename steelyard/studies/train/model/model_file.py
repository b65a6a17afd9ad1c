"""`model.safetensors`: the trained parameters, with their public recipe as metadata."""

from contextlib import suppress
from pathlib import Path
from typing import cast, get_args

import safetensors.torch
import torch
from torch import Tensor, nn

from steelyard.config.federation import Federation
from steelyard.config.task import HEADS, Outputs
from steelyard.core.errors import InputError
from steelyard.core.files import write_file
from steelyard.data.features.inherited import METADATA_KEY
from steelyard.data.features.preprocessing import Preprocessing
from steelyard.data.sources import study_digest
from steelyard.studies.train.dataset import TrainingData, layer_widths
from steelyard.studies.train.model.building import make_task
from steelyard.studies.train.model.outputs import read
from steelyard.studies.train.model.spectral import spectral_vectors
from steelyard.studies.train.model.testing import outputs_of, reading_of
from steelyard.studies.train.model.warm_start import read_tensors
from steelyard.studies.train.recipe import Provenance, Recipe, read_recipe, short_key
from steelyard.studies.train.task import Task


def save_model(
    federation: Federation,
    folder: Path,
    module: nn.Module,
    preprocessing: Preprocessing,
    holdout: float,
    path: Path,
) -> None:
    """Frozen parameters and buffers are left out, where building the module again gives them."""
    settings = TrainingData(federation, folder).settings
    task = make_task(settings, preprocessing, folder)
    silos = [short_key(key) for key in federation.keyring.keys.values()]
    study = study_digest(federation, folder).hex()
    recipe = Recipe(
        preprocessing=preprocessing,
        objective=settings.objective,
        outputs=task.outputs or _seen_in_loss(task, module, preprocessing),
        widths=layer_widths(settings, preprocessing) if settings.model in HEADS else None,
        provenance=Provenance(study=study, holdout=holdout, silos=silos if holdout else []),
    )
    loaded = read_tensors(folder / settings.start_from) if settings.start_from else {}
    found = spectral_vectors(module)
    # Copies, as safetensors refuses tensors that share memory: tied weights, or views of a vector.
    tensors = {
        name: tensor.detach().cpu().contiguous().clone()
        for name, tensor in module.state_dict(keep_vars=True).items()
        if isinstance(tensor, Tensor)
        and (tensor.requires_grad or name in loaded or id(tensor) in found)
    }
    write_file(path, safetensors.torch.save(tensors, {METADATA_KEY: recipe.model_dump_json()}))


def read_model(path: Path) -> tuple[Recipe, dict[str, Tensor]]:
    return read_recipe(path), read_tensors(path)


def _seen_in_loss(task: Task, module: nn.Module, fitted: Preprocessing) -> Outputs | None:
    """For a study that scores the model later, and has no loss to ask."""
    if not fitted.shape:
        return None
    inputs, targets = (
        torch.linspace(-1, 1, 2 * fitted.width).view(2, *fitted.shape),
        torch.arange(2),
    )
    with suppress(InputError):
        outputs = outputs_of(module, inputs)
        wanted = reading_of(task, outputs, targets)
        for kind in get_args(Outputs):
            own = read(kind, task.loss, outputs, targets)
            if not (own and wanted and own.are_values == wanted.are_values):
                continue
            if torch.equal(own.outputs.flatten(), wanted.outputs.flatten()):
                return cast(Outputs, kind)
    return None
