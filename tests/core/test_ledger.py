import math
import stat
from contextlib import closing

import pytest

from steelyard.config.topology import Topology
from steelyard.core.consent import Approval
from steelyard.core.errors import BudgetError, StorageError
from steelyard.core.keys import Identity
from steelyard.core.ledger import Entry, Ledger, RepeatError
from steelyard.core.ledger_file import create_ledger, read_statement
from tests.harness import STUDY, federation_of, with_keys

FEDERATION, IDENTITIES = with_keys(federation_of({"a": 3, "b": 2}))
RUN, SEED = bytes(16), b"s" * 32


def asked(federation=FEDERATION, **privacy):
    return Topology(federation.changed(privacy=privacy)).consent_asked_of("a-1")


@pytest.fixture
def path(tmp_path):
    IDENTITIES["a-1"].save(tmp_path / "key")
    create_ledger(tmp_path / "ledger.sqlite", tmp_path / "key", asked(), Approval(STUDY))
    return tmp_path / "ledger.sqlite"


@pytest.fixture
def ledger(path):
    with closing(Ledger.open(path)) as ledger:
        yield ledger


def entry(round):
    return Entry("f", STUDY, RUN, round)


def pay(ledger, round, mu):
    ledger.record(b"%d" % round, entry(round), SEED, mu)
    return ledger.debit(b"%d" % round).seed


def test_an_upload_is_free_until_opened_and_is_charged_once(ledger):
    ledger.record(b"c", entry(1), SEED, 0.1)
    assert ledger.spent == 0
    assert [ledger.debit(b"c").seed, ledger.debit(b"c").seed] == [SEED, SEED]
    assert 0.1**2 <= ledger.spent == pytest.approx(0.01)
    assert ledger.debit(b"unknown") is None


def test_reading_never_changes_the_ledger(ledger, path):
    pay(ledger, 1, 0.1)
    before = path.read_bytes()
    assert read_statement(path) == read_statement(path)
    assert ledger.can_pay(STUDY, 0.1)
    assert not ledger.can_pay(STUDY, 1)
    assert read_statement(path).spent == ledger.spent == pytest.approx(0.01)
    assert path.read_bytes() == before


def test_uploads_that_fit_alone_cannot_all_be_opened(ledger):
    for round in 1, 2:
        ledger.record(b"%d" % round, entry(round), SEED, 0.8 * ledger.budget)
    assert ledger.debit(b"1").seed == SEED
    with pytest.raises(BudgetError):
        ledger.debit(b"2")
    assert math.sqrt(ledger.spent) == pytest.approx(0.8 * ledger.budget)


def test_a_context_is_built_once_and_a_round_is_paid_once(ledger):
    for context in b"first", b"second":
        ledger.record(context, entry(1), SEED, 0.01)
    with pytest.raises(RepeatError):
        ledger.record(b"first", entry(1), SEED, 0.01)
    ledger.debit(b"first")
    with pytest.raises(RepeatError):
        ledger.debit(b"second")


def test_charges_outlive_the_process_and_the_federation_file(ledger, path):
    pay(ledger, 1, 0.2)
    ledger.close()
    with closing(Ledger.open(path)) as reopened:
        reopened.limit_to(asked(epsilon=0.5))
        with pytest.raises(BudgetError):
            pay(reopened, 2, 0.01)


def test_a_ledger_is_private_and_never_overwritten(path):
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with pytest.raises(StorageError, match="never overwritten"):
        create_ledger(path, path.with_name("key"), asked())


SWAPPED_PEER = FEDERATION.with_silos(key={"a-2": Identity().public})


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        (asked(epsilon=2), "raises epsilon from 1 to 2"),
        (asked(delta=1e-3), "raises epsilon"),
        (asked(colluders=0), "lowers `colluders`"),
        (asked(pools="federation"), "adds 2"),
        (asked(SWAPPED_PEER), "adds 1"),
    ],
)
def test_weaker_terms_need_consent_which_keeps_every_charge(ledger, terms, words):
    pay(ledger, 1, 0.1)
    with pytest.raises(BudgetError, match=words):
        ledger.limit_to(terms)
    ledger.agree_to(terms)
    ledger.limit_to(terms)
    assert ledger.spent == pytest.approx(0.01)


def test_the_unit_and_the_owner_never_change(ledger):
    with_rows = FEDERATION.with_silos(rows=dict.fromkeys(FEDERATION.silos, 9))
    with pytest.raises(BudgetError, match="unit"):
        ledger.agree_to(asked(with_rows, unit="record"))
    with pytest.raises(StorageError, match="another identity"):
        ledger.agree_to(Topology(FEDERATION).consent_asked_of("a-2"))
