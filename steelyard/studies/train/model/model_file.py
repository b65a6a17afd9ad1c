"""`model.safetensors`: the trained parameters, with their public recipe as metadata."""

from pathlib import Path

import safetensors.torch
from torch import Tensor, nn

from steelyard.config.federation import Federation
from steelyard.config.task import HEADS
from steelyard.core.files import write_file
from steelyard.data.features.preprocessing import Preprocessing
from steelyard.data.sources import study_digest
from steelyard.studies.train.dataset import TrainingData, layer_widths
from steelyard.studies.train.recipe import METADATA_KEY, Provenance, Recipe, read_recipe, short_key


def save_model(
    federation: Federation,
    folder: Path,
    module: nn.Module,
    preprocessing: Preprocessing,
    holdout: float,
    path: Path,
) -> None:
    """Frozen parameters and buffers are left out: building the module again gives them."""
    settings = TrainingData(federation, folder).settings
    silos = [short_key(key) for key in federation.keyring.keys.values()]
    study = study_digest(federation, folder).hex()
    recipe = Recipe(
        preprocessing=preprocessing,
        objective=settings.objective,
        widths=layer_widths(settings, preprocessing) if settings.model in HEADS else None,
        provenance=Provenance(study=study, holdout=holdout, silos=silos if holdout else []),
    )
    # Copies, as safetensors refuses tensors that share memory: tied weights, or views of a vector.
    tensors = {
        name: tensor.detach().cpu().contiguous().clone()
        for name, tensor in module.named_parameters(remove_duplicate=False)
        if tensor.requires_grad
    }
    write_file(path, safetensors.torch.save(tensors, {METADATA_KEY: recipe.model_dump_json()}))


def read_model(path: Path) -> tuple[Recipe, dict[str, Tensor]]:
    return read_recipe(path), safetensors.torch.load_file(path)
