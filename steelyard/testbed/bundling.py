"""Putting into each bundle of a testbed only what that member may hold of a study."""

import json
import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from steelyard.config import Federation
from steelyard.core.digest import digest
from steelyard.core.files import PRIVATE, make_folder, read_file, write_file
from steelyard.core.noise import secure_generator
from steelyard.data.dataset import Dataset
from steelyard.data.sealing import Sealing, seal_source
from steelyard.data.sources import hash_path
from steelyard.membership.bundle import Bundle, Layout
from steelyard.studies.kinds import open_study
from steelyard.wire.certificates import CLOUD, members

_SEED = "partition.seed"
"""Secret, and kept, so that studies of the same rows find each in the same slot."""


@dataclass(frozen=True, eq=False)
class Bundled:
    federation: Federation
    """Its task's paths hold inside the study's folder of every bundle."""
    sealings: dict[str, Sealing]
    """By silo. They are not on disk yet."""
    to_rehearse: list[str]


def bundles_of(federation: Federation, layout: Layout) -> tuple[Bundle, dict[str, Bundle]]:
    """The cloud's, and each silo's by name, with the federation's study in force."""
    study = federation.study.name if federation.study else None
    silos = {m.silo: Bundle(layout.folder(m), study) for m in members(federation) if m.silo}
    return Bundle(layout.folder(CLOUD), study), silos


def bundle_study(federation: Federation, folder: Path, layout: Layout) -> Bundled:
    """Everything is read before anything is written, so that bad input leaves nothing half made."""
    study, (cloud, silos) = open_study(federation, folder), bundles_of(federation, layout)
    dataset, seed_file = study.dataset, layout.root / _SEED
    seed = read_file(seed_file) if seed_file.exists() else secrets.token_bytes(32)
    rng = np.random.default_rng(list(seed))
    shares, sealings = dataset.share_out(rng), {}
    source_hash = _hash_of_shared(dataset) if shares else ""
    for name, bundle in silos.items():
        if source := dataset.source_of(name):
            sealings[name] = seal_source(dataset, name, source, bundle.folder)
        elif holding := shares.get(name):
            seats = dataset.seats(name, holding, rng)
            placing = digest("shared", source_hash, holding.units.tobytes(), seats.tobytes())
            rows = dataset.in_seats(name, holding.examples, seats[holding.kept])
            sealings[name] = Sealing(rows, id=placing.hex()[:16])
        else:
            sealings[name] = Sealing(dataset.seated(name, dataset.own(name), secure_generator()))
        study.check_seal(bundle, sealings[name].id)
    counts = {name: sealing.examples.count for name, sealing in sealings.items()}
    to_rehearse = study.silos_to_rehearse(counts)

    folders = [make_folder(bundle.study_folder) for bundle in (cloud, *silos.values())]
    changes = study.bundle(folders[0], folders[1:])
    if shares:
        write_file(seed_file, seed, PRIVATE)
    return Bundled(federation.changed(task={"data": None} | changes), sealings, to_rehearse)


def _hash_of_shared(dataset: Dataset) -> str:
    """Of `task.data`, and of which of its rows are shared out."""
    source = hash_path(dataset.folder / str(dataset.task.data), dataset.task.reads_images)
    return digest("rows", source, json.dumps(dataset.to_share[0].locations()[1].tolist())).hex()
