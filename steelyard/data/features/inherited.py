"""The features of the model that `task.start_from` names. Its weights fit no others."""

import json
from pathlib import Path

import safetensors
from pydantic import ValidationError

from steelyard.config.task import TrainingTask
from steelyard.core.errors import InputError
from steelyard.data.features.preprocessing import AnyReader, Preprocessing
from steelyard.data.tables.reader import TableReader

METADATA_KEY = "steelyard"
"""Under which a model's file holds its recipe."""


def inherited(settings: TrainingTask, folder: Path, reader: AnyReader) -> Preprocessing | None:
    """None where there is no such file, or Steelyard did not write it."""
    if not settings.start_from:
        return None
    path = folder / settings.start_from
    try:
        with safetensors.safe_open(path, "numpy") as file:
            if (recipe := (file.metadata() or {}).get(METADATA_KEY)) is None:
                return None
        old = Preprocessing.model_validate(json.loads(recipe)["preprocessing"])
    except (OSError, safetensors.SafetensorError, ValidationError, ValueError, KeyError) as error:
        raise InputError(
            f"task.start_from: {path} cannot be read as safetensors. Save the weights with "
            "`safetensors.torch.save_model`, as other formats can run code."
        ) from error
    if cause := _difference(settings, reader, old):
        raise InputError(f"task.start_from: {path} was trained with {cause}. Name the same.")
    own = old.reader
    if isinstance(own, TableReader) and isinstance(reader, TableReader):
        # What a file is read with is this study's to say.
        keys = {"id_column", "encoding", "header", "decimal", "date_order"}
        own = own.model_copy(update={k: v for k, v in vars(reader).items() if k in keys})
    return old.model_copy(update={"reader": own, "made_public": 0})


def _difference(settings: TrainingTask, reader: AnyReader, old: Preprocessing) -> str | None:
    """An operator approves by what the study says, so the file may read nothing else."""
    if old.reader.kind != reader.kind:
        return "another kind of data"
    encoders = (
        getattr(getattr(own, "encoder", None), "name", None) for own in (reader, old.reader)
    )
    if len(set(encoders)) > 1:
        return "another encoder"
    if (old.labels.kind == "quantity") != (settings.objective == "regression"):
        return "another objective"
    if settings.classes and tuple(settings.classes) != getattr(old.labels, "names", None):
        return "other classes"
    if isinstance(own := old.reader, TableReader):
        names = {column.name for column in own.columns}
        barred = {*settings.ignore, getattr(reader, "id_column", None)}
        if own.label != settings.label or names != set(settings.columns or names) - barred:
            return "another label, or other columns"
    return None
