"""How far one unit really moves a silo's answer, through the real reader, seal, study and unit.

The attacks on the noise assume a sensitivity. This tries to exceed it, on made-up tables that
differ in one unit: added, deleted or, under `replace`, changed to anything.
"""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from steelyard.config import Federation
from steelyard.config.task import HEADS
from steelyard.config.topology import Topology
from steelyard.core.arrays import Float32, Float64
from steelyard.core.clipping import Terms
from steelyard.data.records import log as data_log
from steelyard.data.sealing import seal_source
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

Units = list[list[str]]
"""The rows of each, without their id."""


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
    seats, study = pool.unit.seats, open_study(federation, folder)
    coordinator = study.coordinator(Topology(federation))
    inputs = rng.normal(0, 0.3, len(coordinator.inputs)).astype(np.float32)
    # A small radius clips every row, and the reference is as a cloud might lie.
    reference = rng.normal(0, 0.02, coordinator.length).astype(np.float32)
    queries = [coordinator.terms(pool), Terms(0.01, None, 0.01), Terms(0.05, reference, 2)]
    units = [[_row(rng) for _ in range(rng.integers(1, seats + 1))] for _ in range(_UNITS)]
    for place in 0, _UNITS // 2, _UNITS - 1:
        units[place] = [_CHANGES["huge values"]] * seats
        before = _answers(federation, folder, units, inputs, queries)
        for change, other in _neighbours(federation, units, place):
            gaps = _answers(federation, folder, other, inputs, queries) - before
            moved = pool.weights[0] * np.linalg.norm(gaps, axis=1).max()
            yield Move(change, float(moved / pool.sensitivities[0]))


def _neighbours(federation: Federation, units: Units, place: int) -> Iterator[tuple[str, Units]]:
    many = _MANY_ROWS if federation.unit.id_column else 1
    yield "deleting a unit", units[:place] + units[place + 1 :]
    for what, row in _CHANGES.items():
        yield f"adding a unit with {what}", [*units[:place], [row] * many, *units[place:]]
        if federation.privacy.adjacency == "replace":
            yield f"changing a unit to {what}", [*units[:place], [row] * many, *units[place + 1 :]]
    if federation.unit.is_whole_silo:
        yield (
            "turning every label round",
            [[r[:-1] + str(1 - int(r[-1])) for r in u] for u in units],
        )
        yield "deleting every row", []


def _answers(
    federation: Federation, folder: Path, units: Units, inputs: Float32, queries: list[Terms]
) -> Float64:
    lines = [f"p{number},{row}" for number, rows in enumerate(units) for row in rows]
    (folder / "rows.csv").write_text("\n".join(["id,x,z,c,y", *lines, ""]))
    study, unit = open_study(federation, folder), federation.unit
    rows = seal_source(study.dataset, "silo", folder / "rows.csv", None).examples
    own, slots = study.contribution("silo", rows), 1 if unit.is_whole_silo else _SLOTS
    return np.array([unit.bound(own, inputs, terms, slots) for terms in queries])


def _row(rng: np.random.Generator) -> str:
    x, z = rng.uniform(0, 10, 2)
    return f"{x:.2f},{z:.2f},{rng.choice(['a', 'b'])},{int(x + rng.normal() > 5)}"


def _small(federation: Federation) -> Federation:
    task: dict[str, Any] = {"kind": federation.task.kind if federation.task else "train"}
    if task["kind"] == "train":
        own = federation.training_task
        task |= {"label": "y", "model": own.model if own and own.model in HEADS else "mlp"}
        regresses = own and own.objective == "regression"
        task |= (
            {"objective": "regression", "label_range": [0, 1]} if regresses else {"classes": [0, 1]}
        )
    privacy = federation.privacy
    person = {"person": "id", "rows_per_person": min(privacy.rows_per_person, _MOST_SEATS)}
    return federation.changed(
        task=None,
        regions={"audit": [{"name": "silo", "data": "rows.csv", privacy.count_key: _SLOTS}]},
        privacy={"pools": "regions"} | (person if privacy.person else {}),
        network={"aggregators": {}},
    ).changed(task=task | {"columns": _COLUMNS})
