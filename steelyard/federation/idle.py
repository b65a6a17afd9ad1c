"""Settings that a valid file may hold, but that change nothing under its other settings."""

from collections.abc import Iterator

from steelyard.federation.schema import Federation
from steelyard.federation.training import Training


def idle_settings(federation: Federation) -> Iterator[str]:
    """A sentence for each, that says why."""
    if (weighted := federation.weighted_silos) and federation.weights != "declared":
        yield (
            f"regions: the `weight` of `{weighted[0]}` has no effect under `weights: "
            f"{federation.weights}`. To use it, set `privacy.weights: declared`."
        )
    task, by_record = federation.task, federation.privacy.unit == "record"
    if by_record or (task and task.train):
        reason = "under `unit: record`" if by_record else "beside `task.train`"
        for key in "local_steps", "batch_size", "local_rate":
            if getattr(federation.training, key) != Training.model_fields[key].default:
                yield f"training: `{key}` has no effect {reason}. Remove it."
    if task and task.skew and not (task.data or task.prepared):
        yield "task: `skew` has no effect without `data` to deal out. Remove it."
