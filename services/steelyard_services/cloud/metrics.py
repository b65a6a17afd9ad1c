"""The cloud's metrics. They are worked out when scraped, so rounds do not pay for them."""

import time
from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import Metric

from steelyard.config.topology import Topology
from steelyard.core.accounting import epsilon_for
from steelyard.core.pool import Pool
from steelyard.core.silo import REASONS
from steelyard.membership.renewal import Renewal
from steelyard.planning.allocation import closed_form_saving
from steelyard.runtime.metrics import counters, gauge, gauges
from steelyard.standing.states import ASKED, OPEN, WORDS
from steelyard.wire.orders import reason_label
from steelyard_services.cloud.directory import Directory
from steelyard_services.cloud.host import Host
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.report import epsilon_budget, epsilon_spent

_MOST_AWAITED, _MOST_STUDIES = 50, 20
"""So that the count of series stays small."""
_FROM_THE_REPORT = [
    "accuracy",
    "majority_share",
    "radius",
    "upload_bytes",
    *(
        f"disagreement{kind}{part}"
        for kind in ("", "_smoothed", "_between_pools")
        for part in ("", "_stderr")
    ),
]


def cloud_metrics(cloud: Cloud, renewal: Renewal) -> Iterator[Metric]:
    yield from _run_metrics(cloud)
    yield from _member_metrics(cloud.directory, renewal)


def standing_metrics(host: Host, renewal: Renewal) -> Iterator[Metric]:
    run, last, queue = host.run, host.last, host.queue
    yield from _run_metrics(last, has_left=not run) if last else ()
    yield from _member_metrics(run.cloud.directory if run else host.directory, renewal)
    studies = list(queue.open.values())
    states = Counter(map(queue.state_of, studies))
    yield gauges("studies", ("state",), {(WORDS[own],): states[own] for own in OPEN})
    asked = [own for own in studies if queue.state_of(own) == ASKED]
    waiting = {(own.name,): time.time() - own.asked_at for own in asked}
    yield gauges("study_waiting_seconds", ("study",), waiting)
    awaited = {
        (own.name, name): 1
        for own in asked
        for name in [*["cloud"] * queue.waits_for_cloud(own), *queue.silent(own)][:_MOST_AWAITED]
    }
    yield gauges("study_waits_for", ("study", "member"), awaited)
    latest = {own.standing.name: own.standing for own in queue.docket.latest(_MOST_STUDIES)}
    shown = {
        (own.name, own.analyst, WORDS[queue.state_of(own)]): own
        for own in (latest | {own.name: own for own in studies}).values()
    }
    labels = "study", "analyst", "state"
    yield gauges("study_epsilon", labels, {key: own.epsilon for key, own in shown.items()})
    yield gauges("study_epsilon_spent", labels, {key: own.cost for key, own in shown.items()})


def _member_metrics(directory: Directory, renewal: Renewal) -> Iterator[Metric]:
    yield gauge("noise_saving", closed_form_saving(directory.topology))
    yield gauge("certificate_expiry_timestamp_seconds", renewal.expiry.timestamp())
    yield from _by_pool(
        directory.topology,
        lambda pool: {
            "epsilon_spent": epsilon_spent(directory, pool),
            "epsilon_budget": epsilon_budget(directory, pool),
            "budget_left": max(0, 1 - (directory.spent[pool] / pool.lifetime_budgets**2).max()),
            "silos": len(pool.silos),
            "silos_online": sum(silo.online for silo in directory.by_pool[pool]),
        },
    )


def _run_metrics(cloud: Cloud, has_left: bool = False) -> Iterator[Metric]:
    last = cloud.history.last
    for name in _FROM_THE_REPORT:
        yield gauge(name, last.get(name))
    for name in "auroc", "auprc", "log_loss":
        yield gauge(name, last.get("scores", {}).get(name))
    yield gauge("round", len(cloud.history))
    yield gauge("rounds", cloud.coordinator.rounds)
    yield gauge("finished", cloud.finished or has_left)
    is_in_round = cloud.pools and not has_left
    yield gauge("round_age_seconds", time.monotonic() - cloud.round_started if is_in_round else 0)
    yield gauge("deadline_seconds", cloud.topology.federation.training.deadline)
    yield gauge("epsilon_bound", cloud.coordinator.epsilon_bound)
    steps = last.get("step_seconds", {})
    yield gauges("step_seconds", ("step",), {(step,): steps[step] for step in steps})
    yield from _pool_metrics(cloud)


def _pool_metrics(cloud: Cloud) -> Iterator[Metric]:
    directory, pools = cloud.directory, cloud.topology.pools
    delta = cloud.topology.federation.privacy.delta

    def of_last_round(pool: Pool) -> dict[str, float | None]:
        entry = cloud.history.last.get("pools", {}).get(pool.name, {})
        takes_part = any(name not in directory.outside for name in pool.silos)
        return {
            "round_epsilon": epsilon_for(entry.get("mu", 0.0), delta),
            "noise_sigma": entry.get("sigma"),
            "silos_released": entry.get("silos") if takes_part else None,
        }

    yield from _by_pool(cloud.topology, of_last_round)
    received = {(p.name,): sum(cloud.received_bytes[r] for r in p.regions) for p in pools}
    yield counters("received_bytes", ("pool",), received)
    yield counters(
        "spoiled_sums", ("pool",), {(p.name,): cloud.spoiled_sums[p.name] for p in pools}
    )
    refusals = {
        (pool.name, reason_label(reason)): directory.refusals[pool.name, reason]
        for pool in pools
        for reason in REASONS
    }
    yield counters("refusals", ("pool", "reason"), refusals)


def _by_pool(
    topology: Topology, figures: Callable[[Pool], dict[str, float | None]]
) -> Iterator[Metric]:
    rows = {(pool.name,): figures(pool) for pool in topology.pools}
    for name in next(iter(rows.values())):
        yield gauges(name, ("pool",), {pool: row[name] for pool, row in rows.items()})
