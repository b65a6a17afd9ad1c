"""An invented cohort at three sites of unequal size, and a federation of them."""

import numpy as np
import pandas as pd
from scipy.special import expit

import steelyard
from steelyard.config.sources import resolve
from steelyard.config.topology import Topology
from steelyard.simulation.any_study import AnySilos
from steelyard.simulation.holdings import Holdings
from steelyard.simulation.rounds import Rounds
from steelyard.studies.kinds import open_study

COLUMNS = {
    "age": {"range": [18, 100]},
    "lab": {"range": [0, 20]},
    "ward": {"categories": ["heart", "lung", "skin"]},
}
FOLLOW_UP = {"kind": "survival", "time": "days", "event": "died", "horizon": 1000}
EXACT = {"epsilon": 1000, "adjacency": "add_remove"}
PERSON = {"unit": "person", "person": "id", "rows_per_person": 2}


def cohort(count, seed=0):
    """`risk`, the log-odds of `ill`, is highest at both ends of age."""
    rng = np.random.default_rng(seed)
    age, lab = rng.normal(60, 12, count).round().clip(18, 100), rng.lognormal(1, 0.6, count)
    ward = rng.choice(COLUMNS["ward"]["categories"], count, p=[0.6, 0.3, 0.1])
    lacks_lab = rng.random(count) < 0.2
    risk = np.abs(age - 60) / 7 + 0.3 * lab + (ward == "lung") + lacks_lab - 4
    days, leaves = rng.exponential(900 / (1 + (ward == "lung"))), rng.uniform(0, 3000, count)
    columns = {
        "id": np.arange(count),
        "age": age,
        "lab": np.where(lacks_lab, np.nan, lab.round(2)),
        "ward": ward,
        "risk": risk.round(3),
        "ill": 1 * (rng.random(count) < expit(risk)),
        "stage": np.digitize(risk + rng.logistic(0, 0.3, count), [-1.5, 0]),
        "cost": (5000 + 800 * (risk + rng.normal(0, 0.5, count))).round(),
        "days": np.minimum(days, leaves).round(1),
        "died": 1 * (days <= leaves),
    }
    return pd.DataFrame(columns)


def federation(folder, rows, task, privacy=()):
    """It writes each site's file. The two smaller sites are one pool."""
    privacy, silos = {"epsilon": 1, "unit": "record"} | dict(privacy), {}
    for name, own in rows.groupby(np.array(list("aaaaaabbbc"))[rows.id % 10]):
        own.to_csv(folder / f"{name}.csv", index=False)
        count = {"people": own.id.nunique() + 5} if "person" in privacy else {"rows": len(own) + 5}
        silos[name] = {"name": name, "data": f"{name}.csv"} | count
    regions = {"north": [silos["a"]], "south": [silos["b"], silos["c"]]}
    return {"regions": regions, "privacy": privacy} | ({"task": task} if task else {})


def results(folder, rows, task, privacy=(), seeds=1):
    content = federation(folder, rows, task, privacy)
    return steelyard.simulate(content, seeds, folder=folder).results


def started(folder, content, dropout=0):
    """The study, its coordinator and its rounds, on the code that silos and the cloud run."""
    kind = open_study(*resolve(content, folder))
    coordinator = kind.coordinator(Topology(kind.federation))
    silos = AnySilos(kind, Holdings(kind.dataset).rows(0))
    return kind, coordinator, Rounds(coordinator, silos, 0, dropout)


def trained(folder, rows, task, privacy=()):
    """The result, and the model as it was saved."""
    _, coordinator, rounds = started(folder, federation(folder, rows, task, privacy))
    rounds.finish()
    coordinator.save(folder)
    return coordinator.result(), steelyard.load_model(folder / "model.safetensors")


def predicted(folder, model, rows):
    rows.to_csv(folder / "new.csv", index=False)
    return model.predict(folder / "new.csv")


def covers(interval, exact):
    return interval.low - 1e-9 <= exact <= interval.high + 1e-9
