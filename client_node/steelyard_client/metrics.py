"""A silo's metrics. None of them depends on its data."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from prometheus_client.core import Metric

from steelyard.core.accounting import epsilon_for
from steelyard.core.silo import REASONS
from steelyard.membership.bundle import Bundle
from steelyard.membership.renewal import Renewal
from steelyard.runtime.metrics import counters, gauges
from steelyard.standing.states import ASKED
from steelyard.wire.orders import reason_label
from steelyard_client.clerk import Clerk
from steelyard_client.uplink import Uplink


class Hosted(Protocol):
    bundle: Bundle
    region: str
    uplink: Uplink
    renewal: Renewal
    clerk: Clerk | None
    overruns: int

    @property
    def epsilon_spent(self) -> float: ...


def silo_metrics(hosted: Sequence[Hosted]) -> Iterator[Metric]:
    rows = {}
    for member in hosted:
        silo, ledger = member.uplink.silo, member.uplink.silo.ledger
        delta = member.bundle.federation.privacy.delta
        entries = member.clerk.entries if member.clerk else []
        rows[member.region, silo.name] = {
            "epsilon_spent": member.epsilon_spent,
            "epsilon_budget": round(epsilon_for(ledger.budget, delta), 6),
            "budget_left": max(0, 1 - ledger.spent / ledger.budget**2),
            "studies_unanswered": sum(own.answer == own.standing.state == ASKED for own in entries),
            "round_epsilon": epsilon_for(ledger.last_charge, delta),
            "noise_sigma": silo.sigma or None,
            "round": silo.round,
            "link_up": not member.uplink.outbox.closed,
            "certificate_expiry_timestamp_seconds": member.renewal.expiry.timestamp(),
        }
    for name in next(iter(rows.values())):
        yield gauges(name, ("region", "silo"), {silo: row[name] for silo, row in rows.items()})
    refusals = {
        (*labels, reason_label(reason)): member.uplink.silo.refusals[reason]
        for labels, member in zip(rows, hosted, strict=True)
        for reason in REASONS
    }
    yield counters("refusals", ("region", "silo", "reason"), refusals)
    overruns = {labels: member.overruns for labels, member in zip(rows, hosted, strict=True)}
    yield counters("overruns", ("region", "silo"), overruns)
