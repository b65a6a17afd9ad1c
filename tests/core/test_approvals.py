"""Nothing runs or is paid without an approval, and a ledger that lacks charges pays nothing."""

import dataclasses
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from steelyard.config.topology import Topology
from steelyard.core.clipping import Terms
from steelyard.core.consent import Approval
from steelyard.core.errors import BudgetError, InputError, StorageError
from steelyard.core.keys import Identity
from steelyard.core.ledger import Entry, Ledger
from steelyard.core.ledger_file import audited, blank_ledger
from steelyard.core.query import Query
from steelyard.core.receipts import Receipt
from steelyard.core.secure_aggregation.context import Attempt
from steelyard.core.silo import SPARE_QUERIES, Reason, RefusedError, UploadOrder
from steelyard.report.statement import describe_statement, summarise
from steelyard_services.cloud.checkpoint import Store
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.report import epsilon_spent, study_epsilon
from tests.harness import (
    LAYOUT,
    STUDY,
    FixedUpdate,
    InMemory,
    federation_of,
    silo_of,
    spend_elsewhere,
    with_keys,
)

FEDERATION, IDENTITIES = with_keys(federation_of({"a": 3, "b": 2}, {"rounds": 2}))
TOPOLOGY, RUN, PATH = Topology(FEDERATION), bytes(16), Path("ledger")


def disk(*approvals):
    return blank_ledger(TOPOLOGY.consent_asked_of("a-1"), *approvals or [Approval(STUDY)])


def copy_of(connection):
    copy = sqlite3.connect(":memory:", isolation_level=None)
    copy.deserialize(connection.serialize())
    return copy


def pay(ledger, round, mu, study=STUDY):
    """Returns the receipt."""
    context = study + b"%d" % round
    ledger.record(context, Entry("f", study, study.ljust(16), round), bytes(32), mu)
    return Receipt.signed(IDENTITIES["a-1"], *ledger.debit(context)[1:])


def started(connection):
    work = FixedUpdate(np.ones(3))
    return silo_of(TOPOLOGY, "a-1", IDENTITIES["a-1"], Ledger(connection, PATH), work), work


def refusal(silo, weight, study=STUDY, run=RUN):
    query = Query(study, run, 1, LAYOUT, np.full(3, weight, np.float32), Terms(1))
    try:
        silo.answer(query.digest(), query)
    except RefusedError as error:
        return error.reason
    return None


def test_a_study_that_is_not_approved_is_neither_computed_nor_paid():
    silo, work = started(disk(Approval(b"another")))
    assert [refusal(silo, 0), refusal(silo, 0, b"another")] == [Reason.STUDY] * 2
    assert work.calls == 0
    with pytest.raises(BudgetError):
        pay(silo.ledger, 1, 0.01)


def test_no_study_passes_its_cap_even_with_uploads_that_fit_alone():
    stored = disk(Approval(STUDY, "one", 0.1), Approval(b"other", "two", 0.1))
    ledger = Ledger(stored, PATH)
    for round in 1, 2:
        ledger.record(b"%d" % round, Entry("f", STUDY, RUN, round), bytes(32), 0.08)
    ledger.debit(b"1")
    ledger = Ledger(stored, PATH)
    ledger.approve(Approval(STUDY, "one", 0.2))
    with pytest.raises(BudgetError):
        ledger.debit(b"2")
    pay(ledger, 1, 0.09, b"other")
    assert ledger.spent == pytest.approx(0.08**2 + 0.09**2)


def test_a_name_binds_to_its_first_digest_for_good():
    ledger = Ledger(disk(Approval(STUDY, "deaths", 0.1)), PATH)
    with pytest.raises(InputError, match="`deaths` is that of another study"):
        ledger.approve(Approval(b"changed", "deaths", 0.1))
    ledger.approve(Approval(b"the file's own"))
    ledger.approve(Approval(b"and its edit"))


def test_a_repeated_query_is_computed_once():
    silo, work = started(disk())
    assert [refusal(silo, w) for w in (0, 0, 1, 1, 0)] == [None] * 4 + [Reason.REPEAT]
    assert work.calls == 2
    assert [refusal(silo, 1, run=bytes(range(16))), refusal(silo, 1)] == [None, None]


def test_token_payments_buy_no_more_queries():
    silo, work = started(disk())
    pool, key = TOPOLOGY.pool_of("a-1"), silo.key
    with pytest.raises(RefusedError, match="unpaid"):
        for run in range(100):
            query = Query(STUDY, b"%16d" % run, 1, LAYOUT, np.zeros(3, np.float32), Terms(1))
            silo.answer(query.digest(), query)
            given = query.digest(), 1, 1e7, np.array([0]), key.public, key.signature
            context = Attempt(FEDERATION.fingerprint, pool, *given).context
            silo.upload(UploadOrder(context, *given))
            silo.open(context)
    assert work.calls == FEDERATION.rounds + SPARE_QUERIES


def test_unpaid_queries_are_bounded_over_restarts_until_the_operator_agrees_again():
    stored, calls = disk(), 0
    for start in range(5):
        silo, work = started(stored)
        reasons = [refusal(silo, 100 * start + n) for n in range(10)]
        calls += work.calls
    assert calls == FEDERATION.rounds + SPARE_QUERIES
    assert set(reasons) == {Reason.UNPAID}
    silo.ledger.approve(Approval(STUDY))
    assert refusal(silo, -1) is None


def test_paid_rounds_use_up_no_spare_query(tmp_path):
    federation = federation_of({"a": 2}, {"rounds": 6})
    world = InMemory(federation, dict.fromkeys(federation.silos, np.ones(3)), tmp_path).run()
    assert world.ledgers["a-1"].unpaid == {STUDY: 1}


@pytest.mark.parametrize("case", ["a backup from the same start", "a second copy"])
def test_a_ledger_that_lacks_charges_stops_until_they_are_added(case):
    stored = disk()
    ledger = Ledger(stored, PATH)
    old = pay(ledger, 1, 0.1)
    stale = copy_of(stored)
    latest = pay(ledger if case.startswith("a backup") else Ledger(stored, PATH), 2, 0.2)
    silo, work = started(stale)
    silo.ledger.record(b"open", Entry("f", STUDY, RUN, 9), bytes(32), 0.01)
    silo.compare([old, latest, latest])
    for _ in "at once", "after a restart, with the receipt withheld":
        assert (refusal(silo, 0), work.calls) == (Reason.LEDGER, 0)
        with pytest.raises(StorageError, match="ledger recover"):
            silo.ledger.debit(b"open")
        silo, work = started(stale)
    silo.ledger.recover()
    silo, _ = started(stale)
    silo.compare([old, latest])
    assert silo.ledger.spent == silo.ledger.spent_on[STUDY] == pytest.approx(0.05)
    assert refusal(silo, 0) is None


def test_no_server_can_forge_a_receipt():
    silo, _ = started(disk())
    real = pay(silo.ledger, 1, 0.1)
    forged = [dataclasses.replace(real, spent=spent) for spent in (1, np.inf, np.nan)]
    forged.append(dataclasses.replace(real, account=real.account._replace(start=b"other")))
    forged.append(dataclasses.replace(real, spent=1, signature=b""))
    silo.compare([*forged, Receipt.signed(Identity(), real.account, 1), real])
    assert not silo.ledger.missing


def test_a_lifetime_figure_names_every_peer_and_the_lowest_colluders():
    stored = disk()
    ledger = Ledger(stored, PATH)
    pay(ledger, 1, 0.1)
    pooled = FEDERATION.changed(privacy={"pools": "federation", "colluders": 2})
    ledger.agree_to(Topology(pooled).consent_asked_of("a-1"))
    pay(ledger, 2, 0.1)
    alone = FEDERATION.changed(regions={"a": [FEDERATION.silos["a-1"]]}, privacy={"colluders": 3})
    ledger.agree_to(Topology(alone).consent_asked_of("a-1"))
    words = describe_statement(PATH, summarise(audited(stored, PATH)))
    assert "never in this silo's pool, and any 1 of the 4 peers that it has had" in words
    assert "earlier terms" not in words


@pytest.mark.parametrize("change", [{"adjacency": "add_remove"}, {"id_column": "other"}])
def test_the_adjacency_and_the_id_column_never_change(change):
    ledger = Ledger(disk(), PATH)
    with pytest.raises(BudgetError, match="mean nothing"):
        ledger.agree_to(dataclasses.replace(ledger.consent, **change))


def test_honest_payments_from_the_last_of_a_budget_count_as_paid(tmp_path):
    federation = federation_of({"a": 2}, {"rounds": 6})
    world = InMemory(federation, dict.fromkeys(federation.silos, np.ones(3)), tmp_path)
    for ledger in world.ledgers.values():
        spend_elsewhere(ledger, 0.95 * ledger.budget)
    assert world.run().ledgers["a-1"].unpaid[STUDY] == 1
    assert len(world.cloud.history) == 6


def test_a_report_counts_what_a_silo_that_is_absent_now_has_signed_for(tmp_path):
    federation = federation_of({"a": 2}, {"rounds": 2})
    world = InMemory(federation, dict.fromkeys(federation.silos, np.ones(3)), tmp_path).run()
    for study, cost in (STUDY, 1), (b"a later study", 0):
        (tmp_path / study.hex()).mkdir()
        store = Store(tmp_path / study.hex(), world.topology, study)
        cloud = Cloud(world.coordinator, study, store, float, receipts=world.receipts)
        assert epsilon_spent(cloud.directory) == pytest.approx(1, abs=1e-3)
        assert study_epsilon(cloud.directory) == pytest.approx(cost, abs=1e-3)
