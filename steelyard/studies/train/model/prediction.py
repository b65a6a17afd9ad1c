"""Applying a finished model to new rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from steelyard.config.sources import Location, Source, StudySource, resolve
from steelyard.config.task import TrainingTask
from steelyard.core.arrays import Float32
from steelyard.core.errors import InputError
from steelyard.data.features.labels import Classes, Quantity
from steelyard.data.features.preprocessing import Preprocessing, usable_rows
from steelyard.data.readers.loaders import LoaderReader
from steelyard.data.records import Array, Records
from steelyard.studies.glm.model import RegressionModel
from steelyard.studies.train.model.building import build_head, make_task, outputs_of
from steelyard.studies.train.model.model_file import read_model
from steelyard.studies.train.model.modules import build_for_training
from steelyard.studies.train.recipe import Recipe, is_regression


@dataclass(frozen=True, eq=False)
class Predictions:
    records: Records
    """The rows that could be read, in the order of the file."""
    values: Array
    """For each row a class's name, a number, or the outputs of a module that has neither."""
    classes: tuple[str, ...] = ()
    probabilities: Float32 | None = None
    """A column for each of `classes`."""


@dataclass(frozen=True, eq=False)
class TrainedModel:
    module: nn.Module
    preprocessing: Preprocessing
    objective: str

    def predict(self, path: Location) -> Predictions:
        """`path` holds the kind of data that the model was trained on. It needs no labels."""
        records = self.preprocessing.reader.read(Path(path))
        if not len(records):
            raise InputError(f"{path}: holds no rows to predict.")
        features = self.preprocessing.features(records)
        if not (usable := usable_rows(records, features)).any():
            raise InputError(f"{path}: {records.unusable}.")
        if not usable.all():
            records, features = records.take(usable), features[usable]
        outputs = outputs_of(self.module, torch.from_numpy(features))
        labels = self.preprocessing.labels
        if isinstance(labels, Quantity) and labels.scale:
            scaled = outputs.reshape(len(records)).double().numpy()
            return Predictions(records, scaled * labels.scale.deviation + labels.scale.mean)
        if outputs.numel() == len(records) and self.objective == "classification":
            outputs = nn.functional.pad(outputs.reshape(-1, 1), (1, 0))
        if self.objective == "regression" or outputs.ndim != 2:
            flat = outputs.reshape(len(records), -1)
            return Predictions(records, flat.squeeze(1).numpy())
        named = labels.names if isinstance(labels, Classes) else ()
        classes = (*named, *map(str, range(len(named), outputs.shape[1])))
        chosen = np.array(classes, object)[outputs.argmax(1).numpy()]
        return Predictions(records, chosen, classes, outputs.softmax(1).numpy())


@dataclass(frozen=True, eq=False)
class FittedRegression:
    """What `kind: glm` leaves."""

    model: RegressionModel

    def predict(self, path: Location) -> Predictions:
        """A class, an expected label, or a hazard ratio against the cohort's average row."""
        table = self.model.read_rows(Path(path))
        if not len(table):
            raise InputError(f"{path}: holds no rows to predict.")
        means, classes = self.model.means(table), self.model.classes
        if not classes:
            return Predictions(table, means)
        chances = np.column_stack([1 - means, means]).astype(np.float32)
        return Predictions(table, np.array(classes, object)[chances.argmax(1)], classes, chances)


def load_model(
    path: Location,
    federation: Source | None = None,
    *,
    folder: Location | None = None,
    study: StudySource | None = None,
) -> TrainedModel | FittedRegression:
    """A module of the user's own is built by the code that the `federation` file, or the
    `study` in it, names.

    A model file alone never makes code run.
    """
    if is_regression(Path(path)):
        return FittedRegression(RegressionModel.read(Path(path)))
    recipe, tensors = read_model(Path(path))
    parsed, start = (
        resolve(federation, folder, study) if federation and not recipe.widths else (None, Path())
    )
    return rebuild(Path(path), recipe, tensors, parsed.training_task if parsed else None, start)


def rebuild(
    path: Path,
    recipe: Recipe,
    tensors: dict[str, Tensor],
    settings: TrainingTask | None,
    start: Path,
) -> TrainedModel:
    """`settings` name the code of a module of the user's own, from `start`."""
    preprocessing = recipe.preprocessing
    if recipe.widths:
        with torch.device("meta"):  # the file's own tensors fill it, whatever size it claims
            module = build_head(recipe.widths)
    else:
        if not (settings and "model" in settings.functions):
            raise InputError(
                f"{path}: holds the weights of a module of your own. Name the federation file "
                "whose `task.model` builds it, with --federation."
            )
        module = build_for_training(make_task(settings, preprocessing, start))
        if preprocessing.reader.kind == "loader":
            reader = LoaderReader(loader=settings.loader).within(start)
            preprocessing = preprocessing.model_copy(update={"reader": reader})
    own = module.named_parameters(remove_duplicate=False)
    shapes = {name: tensor.shape for name, tensor in own if tensor.requires_grad}
    if differing := set(shapes.items()) ^ {(name, t.shape) for name, t in tensors.items()}:
        raise InputError(
            f"{path}: the parameter `{min(differing)[0]}` differs from that of the module built "
            "here. Use the code that the model was trained with."
        )
    module.load_state_dict(tensors, strict=False, assign=bool(recipe.widths))
    return TrainedModel(module.eval(), preprocessing, recipe.objective)
