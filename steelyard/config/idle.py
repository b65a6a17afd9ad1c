"""Settings that a valid file may hold, but that change nothing under its other settings."""

from collections.abc import Iterator

from steelyard.config.federation import Federation
from steelyard.config.training import Training


def idle_settings(federation: Federation) -> Iterator[str]:
    """A sentence for each, that says why."""
    if (weighted := federation.weighted_silos) and federation.weights != "declared":
        yield (
            f"regions: the `weight` of `{weighted[0]}` has no effect under `weights: "
            f"{federation.weights}`. To use it, set `privacy.weights: declared`."
        )
    task, privacy, trained = federation.task, federation.privacy, federation.training_task
    if not privacy.hides_whole_silos or (trained and trained.train):
        reason = (
            "beside `task.train`" if privacy.hides_whole_silos else f"under `unit: {privacy.unit}`"
        )
        for key in "local_steps", "batch_size", "local_rate":
            if getattr(federation.training, key) != Training.model_fields[key].default:
                yield f"training: `{key}` has no effect {reason}. Remove it."
    if task and federation.analysis and federation.training.rounds:
        yield f"training: `rounds` has no effect under `kind: {task.kind}`."
    if privacy.weights not in (None, federation.weights):
        yield "privacy: `weights` has an effect only in training. Here every row weighs the same."
    if task and task.skew and not (task.data or task.prepared):
        yield "task: `skew` has no effect without `data` to share out. Remove it."
