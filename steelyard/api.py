"""The commands `plan`, `simulate` and `up` as functions. Bad input raises a `SteelyardError`."""

import os
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steelyard.config import Federation, loading
from steelyard.config.sources import Location, Source, StudySource, resolve

if TYPE_CHECKING:
    from steelyard.simulation.any_study import Results
    from steelyard.simulation.simulator import Simulation
    from steelyard.studies.plan import Plan
    from steelyard.studies.results.findings import Findings
    from steelyard.studies.train.model.prediction import FittedRegression, TrainedModel


@dataclass(frozen=True)
class Result:
    """A finished run."""

    out: Path
    accuracy: float | None
    """On the public test rows, or else privately on held-out ones. R^2 under regression."""
    epsilon: float
    """The most that any silo spent."""
    report: dict[str, Any] = field(repr=False)
    """The content of `report.json`."""
    federation: Federation = field(repr=False)
    folder: Path = field(repr=False)

    @property
    def result(self) -> "Findings | None":
        """What the study found, as typed values. It prints as a table, in a notebook too."""
        from steelyard.studies.kinds import findings_of

        return findings_of(self.report)

    @property
    def scores(self) -> dict[str, float]:
        """A model's, by name, but for those that noise drowns. `result` has their intervals."""
        found = (self.report["result"] or {}).get("scores", {})
        return {name: own["value"] for name, own in found.items() if own["value"] is not None}

    def _repr_html_(self) -> str:
        from steelyard.report.wording import describe_cost

        cost = escape(" ".join(describe_cost(self.report)))
        return f"{found._repr_html_() if (found := self.result) else ''}<p>Privacy: {cost}</p>"

    def load_model(self) -> "TrainedModel | FittedRegression":
        from steelyard.membership.bundle import MODEL
        from steelyard.studies.train.model.prediction import load_model

        return load_model(self.out / MODEL, self.federation, folder=self.folder)


def load_federation(path: Location) -> Federation:
    """Paths in the result still start from the file's folder: pass that on as `folder`."""
    return loading.load_federation(Path(path))


def plan(
    federation: Source, *, study: StudySource | None = None, folder: Location | None = None
) -> "Plan":
    """The noise, the saving and the guarantee, before anything is spent."""
    from steelyard.studies.plan import make_plan

    return make_plan(*resolve(federation, folder, study))


def simulate(
    federation: Source,
    seeds: int | range = 10,
    *,
    dropout: float = 0,
    study: StudySource | None = None,
    folder: Location | None = None,
) -> "Simulation | Results":
    """The same study in this process, once for each seed. It spends no budget.

    Training gives a `Simulation`. Other kinds give only `results`, `epsilon` and `delta`.
    """
    # As the command does. It has an effect only if torch is not loaded yet.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    parsed, start = resolve(federation, folder, study)
    if parsed.analysis:
        from steelyard.simulation.any_study import simulate_study

        return simulate_study(parsed, start, seeds, dropout)
    from steelyard.simulation import simulator

    return simulator.simulate(parsed, start, seeds, dropout)


def run(
    federation: Source,
    out: Location,
    *,
    metrics_port: int | None = None,
    study: StudySource | None = None,
    folder: Location | None = None,
) -> Result:
    """Run as real processes on this machine, or resume the run that `out` holds.

    With `study`, that runs on the members and ledgers of `out`, and writes `out/studies/NAME`.
    """
    from steelyard.testbed.launcher import run_testbed
    from steelyard.testbed.layout import Layout

    base, start = resolve(federation, folder)
    parsed = resolve(base, start, study)[0] if study else base
    report = run_testbed(base, start, Path(out), metrics_port, study=parsed if study else None)
    results = Layout(Path(out).absolute()).results(parsed)
    return Result(results, report["accuracy"], report["epsilon"], report, parsed, start)
