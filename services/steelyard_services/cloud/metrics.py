"""The cloud's metrics. They are worked out when scraped, so rounds do not pay for them."""

import time
from collections.abc import Iterator

from prometheus_client.core import Metric

from steelyard.core.accounting import epsilon_for
from steelyard.core.silo import REASONS
from steelyard.membership.renewal import Renewal
from steelyard.planning.allocation import closed_form_saving
from steelyard.runtime.metrics import counters, gauge, gauges
from steelyard.wire.orders import reason_label
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.report import epsilon_budget, epsilon_spent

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
    last = cloud.history.last
    for name in _FROM_THE_REPORT:
        yield gauge(name, last.get(name))
    for name in "auroc", "auprc", "log_loss":
        yield gauge(name, last.get("scores", {}).get(name))
    yield gauge("round", len(cloud.history))
    yield gauge("rounds", cloud.coordinator.rounds)
    yield gauge("finished", cloud.finished)
    yield gauge("round_age_seconds", time.monotonic() - cloud.round_started if cloud.pools else 0)
    yield gauge("deadline_seconds", cloud.topology.federation.training.deadline)
    yield gauge("noise_saving", closed_form_saving(cloud.topology))
    yield gauge("epsilon_bound", cloud.coordinator.epsilon_bound)
    yield gauge("certificate_expiry_timestamp_seconds", renewal.expiry.timestamp())
    steps = last.get("step_seconds", {})
    yield gauges("step_seconds", ("step",), {(step,): steps[step] for step in steps})
    yield from _pool_metrics(cloud)


def _pool_metrics(cloud: Cloud) -> Iterator[Metric]:
    directory, pools = cloud.directory, cloud.topology.pools
    delta = cloud.topology.federation.privacy.delta
    rows = {}
    for pool in pools:
        entry = cloud.history.last.get("pools", {}).get(pool.name, {})
        rows[pool.name,] = {
            "epsilon_spent": epsilon_spent(directory, pool),
            "epsilon_budget": epsilon_budget(directory, pool),
            "round_epsilon": epsilon_for(entry.get("mu", 0.0), delta),
            "noise_sigma": entry.get("sigma"),
            "silos": len(pool.silos),
            "silos_online": sum(silo.online for silo in directory.by_pool[pool]),
            "silos_released": entry.get("silos"),
        }
    for name in next(iter(rows.values())):
        yield gauges(name, ("pool",), {pool: row[name] for pool, row in rows.items()})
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
