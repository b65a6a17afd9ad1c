"""The commands `plan`, `simulate` and `up` as functions. Bad input raises a `SteelyardError`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from steelyard.federation import Federation, loading

if TYPE_CHECKING:
    from steelyard.learning.simulator import Simulation
    from steelyard.learning.tasks.prediction import TrainedModel
    from steelyard.planning import Plan

Location: TypeAlias = str | PathLike[str]
Source: TypeAlias = Location | Mapping[str, Any] | Federation
"""A federation file's path, or its content. Paths in the content start from `folder`."""


@dataclass(frozen=True)
class Result:
    """A finished run."""

    out: Path
    accuracy: float | None
    """On the public test rows. R^2 under regression."""
    epsilon: float
    """The most that any silo spent."""
    report: dict[str, Any] = field(repr=False)
    """The content of `report.json`."""
    federation: Federation = field(repr=False)
    folder: Path = field(repr=False)

    @property
    def scores(self) -> dict[str, float]:
        """On the public test rows, by name. `report["result"]` has their intervals too."""
        found = (self.report["result"] or {}).get("scores", {})
        return {name: score["value"] for name, score in found.items()}

    def load_model(self) -> "TrainedModel":
        from steelyard.bundle import MODEL
        from steelyard.learning.tasks.prediction import load_model

        return load_model(self.out / MODEL, self.federation, folder=self.folder)


def load_federation(path: Location) -> Federation:
    """Paths in the result still start from the file's folder: pass that on as `folder`."""
    return loading.load_federation(Path(path))


def plan(federation: Source, *, folder: Location | None = None) -> "Plan":
    """The noise, the saving and the guarantee, before any training."""
    from steelyard.planning import make_plan

    return make_plan(*resolve(federation, folder))


def simulate(
    federation: Source,
    seeds: int | range = 10,
    *,
    dropout: float = 0,
    folder: Location | None = None,
) -> "Simulation":
    """The same training in this process, once for each seed. It spends no budget."""
    os.environ.setdefault(
        "OMP_WAIT_POLICY", "PASSIVE"
    )  # as the command does, if torch is not loaded
    from steelyard.learning import simulator

    return simulator.simulate(*resolve(federation, folder), seeds, dropout)


def run(
    federation: Source,
    out: Location,
    *,
    metrics_port: int | None = None,
    folder: Location | None = None,
) -> Result:
    """Train as real processes on this machine, or resume the run that `out` holds."""
    from steelyard.testbed.launcher import run_testbed

    parsed, start = resolve(federation, folder)
    report = run_testbed(parsed, start, Path(out), metrics_port)
    return Result(
        Path(out).absolute(), report["accuracy"], report["epsilon"], report, parsed, start
    )


def resolve(source: Source, folder: Location | None) -> tuple[Federation, Path]:
    """`folder` defaults to the file's own, or else to the working directory."""
    if isinstance(source, Mapping):
        source = loading.validate_federation(_plain(source), "federation")
    if isinstance(source, Federation):
        return loading.warn_of_idle_settings(source, "federation"), Path(folder or ".").absolute()
    return load_federation(source), Path(folder or Path(source).parent).absolute()


def _plain(value: Any) -> Any:
    """As a file would give it, so that a `Path` can stand for its text."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value
