"""How far one unit really moves a silo's answer, through the real reader, seal, study and unit.

The attacks on the noise assume a sensitivity. This tries to exceed it, on made-up tables that
differ in one unit: added, deleted or, under `replace`, changed to anything.
"""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steelyard.config import Federation
from steelyard.config.analyses import EvaluationTask, GlmTask
from steelyard.config.task import HEADS, TrainingTask
from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Float64
from steelyard.core.clipping import Terms
from steelyard.data.records import Examples
from steelyard.data.records import log as data_log
from steelyard.data.sealing import seal_source
from steelyard.membership.bundle import MODEL
from steelyard.simulation.any_study import AnySilos
from steelyard.simulation.rounds import Rounds
from steelyard.studies.coordinator import Coordinator
from steelyard.studies.kinds import open_study

_UNITS, _SLOTS = 400, 408
"""So many that the reader takes one person's unreadable rows for strays, and refuses nothing."""
_MOST_SEATS = 5
_COLUMNS = {"x": {"range": [0, 10]}, "z": {"range": [0, 10]}, "c": {"categories": ["a", "b"]}}
_CHANGES = {
    "the other extreme": "-1e300,-1e300,b,0",
    "huge values": "1e300,1e300,a,1",
    "NaN": "NaN,NaN,,1",
    "infinity": "inf,-inf,a,0",
    "words": "word,1,unknown,1",
    "no label": "5,5,a,",
}
_MANY_ROWS = 40

_TASKS: dict[str, dict[str, Any]] = {
    "histogram": {"columns": _COLUMNS},
    "describe": {"columns": _COLUMNS | {"z": "number"}, "by": "c", "bins": 3},
    "survival": {"time": "x", "event": "y", "horizon": 8, "by": "c", "columns": _COLUMNS},
    "evaluate": {"of": MODEL, "trained_elsewhere": True},
}
_OUTCOMES: dict[str, dict[str, Any]] = {
    "linear": {"label": "x"},
    "logistic": {"label": "y"},
    "poisson": {"label": "y", "label_range": [0, 5]},
    "hazards": {"time": "x", "event": "y", "horizon": 8},
}
_TRAINING_STEPS = 6
"""They cover the surveys, after which all queries have one form."""
_EPSILON = 50
"""It has no bearing on the sensitivity, and lets so few rows pass every first step."""

Units = dict[int, list[str]]
"""The rows of each, without their id, in the order of the file. The key is the unit's slot."""


class _Query(NamedTuple):
    round: int
    inputs: Float32
    terms: Terms


@dataclass(frozen=True)
class Move:
    change: str
    share: float
    """How far the weighted answer moved, over the sensitivity that the pool is charged for."""


def moves(federation: Federation) -> list[Move]:
    """With the federation's unit and adjacency, and its kind of study, model and schedule."""
    small, level = _small(federation), data_log.level
    data_log.setLevel(logging.CRITICAL)
    try:
        with tempfile.TemporaryDirectory() as folder:
            return list(_moves(small, Path(folder)))
    finally:
        data_log.setLevel(level)


def _moves(federation: Federation, folder: Path) -> Iterator[Move]:
    rng, pool = np.random.default_rng(0), Topology(federation).pools[0]
    seats, slots = pool.unit.seats, rng.permutation(_SLOTS - 2)[:_UNITS] + 1
    units = {int(slot): [_row(rng) for _ in range(rng.integers(1, seats + 1))] for slot in slots}
    if isinstance(federation.task, EvaluationTask):
        trained = _small(federation.changed(task=None))
        _honest_run(trained, folder, units)[0].save(folder)
    queries = list(_queries(_honest_run(federation, folder, units)[1], rng))
    # The first slots may be held out, and the last ones are not.
    plain = _answers(federation, folder, units, queries)
    for place, slot in (0, 0), (_UNITS // 2, _SLOTS - 1), (_UNITS, 0):
        extreme = _with(units, place, slot, [_CHANGES["huge values"]] * seats)
        before = _answers(federation, folder, extreme, queries)
        for change, adds, other in _neighbours(federation, units, place, slot):
            first = plain if adds else before
            gaps = map(np.subtract, _answers(federation, folder, other, queries), first)
            moved = pool.weights[0] * max(map(np.linalg.norm, gaps))
            yield Move(change, float(moved / pool.sensitivities[0]))


def _neighbours(
    federation: Federation, units: Units, place: int, slot: int
) -> Iterator[tuple[str, bool, Units]]:
    """Tables to set against `units` where one is added, and else against it with huge values."""
    many = _MANY_ROWS if federation.unit.id_column else 1
    yield "deleting a unit", False, units
    for what, row in _CHANGES.items():
        other = _with(units, place, slot, [row] * many)
        yield f"adding a unit with {what}", True, other
        if federation.privacy.adjacency == "replace":
            yield f"changing a unit to {what}", False, other
    if federation.unit.is_whole_silo:
        turned = {at: [r[:-1] + str(1 - int(r[-1])) for r in own] for at, own in units.items()}
        yield "turning every label round", False, turned
        yield "deleting every row", False, {}


def _with(units: Units, place: int, slot: int, rows: list[str]) -> Units:
    listed = list(units.items())
    return dict([*listed[:place], (slot, rows), *listed[place:]])


def _honest_run(
    federation: Federation, folder: Path, units: Units
) -> tuple[Coordinator, list[tuple[_Query, int]]]:
    """The first queries of a real coordinator, each with the length of its answer."""
    study, topology = open_study(federation, folder), Topology(federation)
    silos = AnySilos(study, {"silo": _sealed(federation, folder, units)})
    coordinator, asked = study.coordinator(topology), {}
    rounds = Rounds(coordinator, silos, 0)
    steps = _TRAINING_STEPS if federation.training_task else coordinator.rounds
    while coordinator.rounds_done < steps and not coordinator.finished:
        terms = coordinator.terms(topology.pools[0])
        query = _Query(coordinator.rounds_done + 1, coordinator.inputs, terms)
        asked[len(query.inputs), coordinator.length] = query, coordinator.length
        if federation.unit.is_whole_silo:
            break
        rounds.step()
    return coordinator, list(asked.values())


def _queries(honest: list[tuple[_Query, int]], rng: np.random.Generator) -> Iterator[_Query]:
    """With each, two lies: a radius that clips every row, and made-up inputs and reference."""
    for query, length in honest:
        inputs = rng.normal(0, 0.3, len(query.inputs)).astype(np.float32)
        reference = rng.normal(0, 0.02, length).astype(np.float32)
        yield query
        yield _Query(query.round, query.inputs + inputs, Terms(0.01, None, 0.01))
        yield _Query(query.round, inputs, Terms(0.05, reference, 2))


def _answers(
    federation: Federation, folder: Path, units: Units, queries: list[_Query]
) -> list[Float64]:
    rows, unit = _sealed(federation, folder, units), federation.unit
    own, slots = open_study(federation, folder).contribution("silo", rows), len(rows) // unit.seats
    slots = 1 if unit.is_whole_silo else slots
    return [
        np.array(unit.bound(own.at(step), inputs, terms, slots)) for step, inputs, terms in queries
    ]


def _sealed(federation: Federation, folder: Path, units: Units) -> Examples:
    """Sealing draws slots at random. Here each unit is then moved to its own."""
    owners = np.array([slot for slot, rows in units.items() for _ in rows], np.intp)
    lines = [f"p{slot},{row}" for slot, rows in units.items() for row in rows]
    (folder / "rows.csv").write_text("\n".join(["id,x,z,c,y", *lines, ""]))
    sealing = seal_source(open_study(federation, folder).dataset, "silo", folder / "rows.csv", None)
    if federation.unit.is_whole_silo or sealing.seal is None:
        return sealing.examples
    seats, used = federation.unit.seats, sealing.seal.seats >= 0
    drawn, moved = sealing.seal.seats[used], np.full(len(sealing.examples), -1)
    moved[drawn] = owners[used] * seats + drawn % seats
    return sealing.examples.seated(moved, len(moved))


def _row(rng: np.random.Generator) -> str:
    x, z = rng.uniform(0, 10, 2)
    return f"{x:.2f},{z:.2f},{rng.choice(['a', 'b'])},{int(x + rng.normal() > 5)}"


def _small(federation: Federation) -> Federation:
    kind = federation.task.kind if federation.task else "train"
    if isinstance(own := federation.task, GlmTask):
        terms = {"columns": {"z": "number", "c": _COLUMNS["c"]}, "interactions": ["z:c"]}
        task = {"kind": kind, "family": own.family} | terms | _OUTCOMES[own.family]
    else:
        task = {"kind": kind} | (_training(federation) if kind == "train" else _TASKS[kind])
    privacy = federation.privacy
    person = {"person": "id", "rows_per_person": min(privacy.rows_per_person, _MOST_SEATS)}
    return federation.changed(
        task=None,
        regions={"audit": [{"name": "silo", "data": "rows.csv", privacy.count_key: _SLOTS}]},
        privacy={"pools": "regions", "epsilon": _EPSILON} | (person if privacy.person else {}),
        network={"aggregators": {}},
        study=None,
    ).changed(task=task)


def _training(federation: Federation) -> dict[str, Any]:
    own = federation.training_task or TrainingTask()
    task: dict[str, Any] = {
        "label": "y",
        "model": own.model if own.model in HEADS else "mlp",
        "holdout": own.holdout,
    }
    lacks = (not (column.range or column.categories) for column in (own.columns or {}).values())
    surveys = any(lacks) and not federation.unit.is_whole_silo
    task |= {"columns": list(_COLUMNS) if surveys else _COLUMNS}
    task |= {"components": 2} if own.components and not federation.unit.is_whole_silo else {}
    if own.objective == "regression":
        return task | {"objective": "regression", "label_range": None if surveys else [0, 1]}
    return task | {"classes": [0, 1, 2][: len(own.classes or "01")]}
