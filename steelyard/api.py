"""The commands for studies, as functions. Bad input raises a `SteelyardError`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from steelyard.config import Federation, loading
from steelyard.config.sources import Location, Source, StudySource, resolve
from steelyard.data.tables.frames import with_frames_saved

if TYPE_CHECKING:
    from steelyard.report.result import Result
    from steelyard.simulation.any_study import Results
    from steelyard.simulation.simulator import Simulation
    from steelyard.standing.analyst import Analyst
    from steelyard.studies.plan import Plan


def load_federation(path: Location) -> Federation:
    """Paths in the result still start from the file's folder: pass that on as `folder`."""
    return loading.load_federation(Path(path))


def plan(
    federation: Source, *, study: StudySource | None = None, folder: Location | None = None
) -> "Plan":
    """The noise, the saving and the guarantee, before anything is spent."""
    from steelyard.studies.plan import make_plan

    with _resolved(federation, folder, study) as (parsed, start):
        return make_plan(parsed, start)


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
    with _resolved(federation, folder, study) as (parsed, start):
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
) -> "Result":
    """Run as real processes on this machine, or resume the run that `out` holds.

    With `study`, that runs on the members and ledgers of `out`, and writes `out/studies/NAME`.
    """
    from steelyard.report.result import Result
    from steelyard.testbed.launcher import run_testbed
    from steelyard.testbed.layout import Layout

    federation, study = with_frames_saved([federation, study], Path(out) / "tables")
    base, start = resolve(federation, folder)
    parsed = resolve(base, start, study)[0] if study else base
    report = run_testbed(base, start, Path(out), metrics_port, study=parsed if study else None)
    results = Layout(Path(out).absolute()).results(parsed)
    return Result(results, report["accuracy"], report["epsilon"], report, parsed, start)


def connect(bundle: Location, *, address: str | None = None) -> "Analyst":
    """To a standing federation, as the analyst whose folder this is.

    >>> steelyard.connect("analyst").submit("ages.yaml").wait().result
    """
    from steelyard.membership.bundle import Bundle
    from steelyard.standing.analyst import Analyst

    return Analyst.of(Bundle(Path(bundle)), address)


@contextmanager
def _resolved(
    federation: Source, folder: Location | None, study: StudySource | None
) -> Iterator[tuple[Federation, Path]]:
    """Tables that are given in memory are private files while this lasts."""
    with TemporaryDirectory() as scratch:
        federation, study = with_frames_saved([federation, study], Path(scratch))
        yield resolve(federation, folder, study)
