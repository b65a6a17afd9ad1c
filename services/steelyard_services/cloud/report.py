"""`report.json`: made only of public and released values."""

import json
import math
from typing import BinaryIO

from steelyard.core.accounting import epsilon_for
from steelyard.core.pool import Pool
from steelyard.planning.allocation import closed_form_saving
from steelyard.planning.guarantee import guarantee
from steelyard.studies.coordinator import Coordinator, Outcome
from steelyard.studies.release import Estimate
from steelyard_services.cloud.directory import Directory
from steelyard_services.cloud.history import Entry, History
from steelyard_services.cloud.participation import Participation
from steelyard_services.cloud.pool_round import PoolRound


def epsilon_spent(directory: Directory, *pools: Pool) -> float:
    """The worst silo's total, in these pools or else in all."""
    worst = max(float(directory.spent[pool].max()) for pool in pools or directory.spent)
    return epsilon_for(math.sqrt(worst), directory.topology.federation.privacy.delta)


def study_epsilon(directory: Directory) -> float:
    """What this study has cost the silo that paid most for it, taken alone."""
    worst = max(float(spent.max()) for spent in directory.study_spent.values())
    return epsilon_for(math.sqrt(worst), directory.topology.federation.privacy.delta)


def epsilon_budget(directory: Directory, *pools: Pool) -> float:
    """The largest budget, in these pools or else in all."""
    federation = directory.topology.federation
    names = [pool.silos[pool.lifetime_budgets.argmax()] for pool in pools or directory.spent]
    return max(federation.silos[name].epsilon or federation.privacy.epsilon for name in names)


def describe_round(
    directory: Directory,
    rounds: list[PoolRound],
    outcome: Outcome,
    figures: Entry,
    seconds: float,
) -> Entry:
    pools = {r.pool.name: _describe_pool(r, outcome) for r in rounds}
    worst_mu = max(pool["mu"] for pool in pools.values())
    return {
        "round": rounds[0].query.round,
        "silos": sum(pool["silos"] for pool in pools.values()),
        "epsilon": epsilon_spent(directory),
        "round_epsilon": epsilon_for(worst_mu, directory.topology.federation.privacy.delta),
        **_estimate("disagreement", outcome.measured),
        **{"scores": {}, "accuracy": None, "majority_share": None} | figures,
        "seconds": round(seconds, 4),
        "upload_bytes": max((r.upload_bytes for r in rounds if r.upload_bytes), default=None),
        "radius": outcome.radius,
        **_estimate("disagreement_smoothed", outcome.smoothed),
        **_estimate("disagreement_between_pools", outcome.between_pools),
        "step_seconds": {
            step.value: round(max(r.seconds[step] for r in rounds), 4) for step in rounds[0].seconds
        },
        "pools": pools,
    }


def build_report(
    directory: Directory,
    history: History,
    participation: Participation,
    coordinator: Coordinator,
    study: bytes,
    run: bytes,
    status: str,
) -> Entry:
    topology = directory.topology
    federation, privacy = topology.federation, topology.federation.privacy
    return {
        "name": federation.name,
        "fingerprint": federation.fingerprint.hex(),
        "study": federation.study.name if federation.study else None,
        "study_digest": study.hex(),
        "kind": federation.task.kind if federation.task else "train",
        "run": run.hex(),
        "status": status,
        "participation": participation.summary(len(history)),
        "result": (found := coordinator.result()) and found.model_dump(mode="json"),
        "public_rows": coordinator.public_rows,
        "accuracy": history.last.get("accuracy"),
        "score_name": task.score_name if (task := federation.training_task) else "accuracy",
        "epsilon": epsilon_spent(directory),
        "study_epsilon": study_epsilon(directory),
        "delta": privacy.delta,
        "epsilon_budget": epsilon_budget(directory),
        "unit": privacy.unit,
        "adjacency": privacy.adjacency,
        "guarantee": guarantee(federation, study_epsilon(directory)),
        "colluders": privacy.colluders,
        "schedule": privacy.schedule,
        "allocation": privacy.allocation,
        "saving": closed_form_saving(topology),
        "rounds_planned": coordinator.rounds,
        "pools": [
            {
                "name": pool.name,
                "silos": len(pool.silos),
                "regions": {region: federation.size_of(region) for region in pool.regions},
                "epsilon": epsilon_spent(directory, pool),
                "epsilon_budget": epsilon_budget(directory, pool),
            }
            for pool in topology.pools
        ],
        "rounds": history,
    }


def write_report(file: BinaryIO, report: Entry) -> None:
    """Line by line, so that a long run's history is never copied."""
    summary = {key: value for key, value in report.items() if key != "rounds"}
    file.write(json.dumps(summary, indent=1).removesuffix("\n}").encode() + b',\n "rounds": [')
    for number, line in enumerate(report["rounds"].lines()):
        file.write((b",\n  " if number else b"\n  ") + line.rstrip())
    file.write(b"\n ]\n}\n")


def _describe_pool(pool_round: PoolRound, outcome: Outcome) -> Entry:
    attempt, release = pool_round.attempt, pool_round.release
    paid = attempt if pool_round.charged else None
    return {
        "silos": len(release.roster) if release else 0,
        "mu": float(paid.charges.max()) if paid else 0.0,
        "sigma": pool_round.sigma if release else None,
        "failure": pool_round.failure,
        "left_out": pool_round.left_out,
        **_estimate("disagreement", outcome.by_pool.get(pool_round.pool.name)),
    }


def _estimate(name: str, estimate: Estimate | None) -> Entry:
    return {name: estimate and estimate.value, f"{name}_stderr": estimate and estimate.stderr}
