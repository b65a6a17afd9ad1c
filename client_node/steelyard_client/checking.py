"""Trying everything that a silo needs. Nothing about its data is sent, and nothing is charged."""

import asyncio
import math
import os
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from steelyard.config import Federation
from steelyard.config.fields import suggest
from steelyard.config.loading import load_section
from steelyard.config.policy import Policy
from steelyard.config.topology import Topology
from steelyard.core.accounting import epsilon_for, format_epsilon
from steelyard.core.errors import (
    BudgetError,
    InputError,
    NetworkError,
    SteelyardError,
    StorageError,
)
from steelyard.core.ledger import Ledger
from steelyard.core.ledger_file import blank_ledger, read_statement
from steelyard.core.noise import secure_generator
from steelyard.data.records import Examples
from steelyard.membership.bundle import POLICY, Bundle
from steelyard.studies.approval import approved_rows, seal_bundle
from steelyard.studies.kind import Kind
from steelyard.studies.kinds import declare_counts, open_study
from steelyard.wire.certificates import Member
from steelyard.wire.proxies import proxy_hint

_LINK_SECONDS = 10
_SPENT_UP = 0.999


@dataclass(frozen=True)
class Finding:
    subject: str
    detail: str
    exit_code: int = 0


def check_bundle(bundle: Bundle, address: str | None) -> Iterator[Finding]:
    federation, name = bundle.federation, bundle.silo_name()
    topology = Topology(federation)
    yield Finding(
        "file", f"{name} in {federation.name}, fingerprint {federation.fingerprint.hex()}"
    )
    yield _finding("keys", lambda: _check_keys(bundle, name))
    yield _finding("ledger", lambda: _check_ledger(bundle, topology, name))
    if federation.task:
        yield (approval := _finding("approval", lambda: _check_approval(bundle)))
        if not approval.exit_code:  # code that nobody approved is never run
            rows_of = partial(_rows_of_bundle, bundle)
            yield from _check_study(federation, bundle.folder, [name], rows_of)
    elif (bundle.folder / POLICY).exists():
        yield _finding("policy", lambda: _check_policy(bundle))
    # Last, as the task may fork, and gRPC does not survive that.
    aggregator = Member("aggregator", topology.region_of[name])
    yield _finding("link", lambda: asyncio.run(_check_link(bundle, aggregator, address)))


def check_file(federation: Federation, folder: Path, silo: str | None) -> Iterator[Finding]:
    """Every silo that has its own file, and one of those that get a share of `task.data`."""
    silos = federation.silos
    if silo is not None and silo not in silos:
        raise InputError(f"--silo: there is no silo `{silo}`. {suggest(silo, list(silos))}")
    sharing = [name for name in silos if not silos[name].data]
    names = [silo] if silo else [name for name in silos if silos[name].data] + sharing[:1]
    federation = declare_counts(federation, folder)
    pools = Topology(federation).pools
    yield Finding("file", f"{federation.name}: {len(silos):,} silos in {len(pools):,} pool(s)")
    yield from _check_study(federation, folder, names, _rows_of_file, whole=silo is None)


def _finding(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(subject, check())
    except SteelyardError as error:
        return Finding(subject, str(error), error.exit_code)


def _check_keys(bundle: Bundle, name: str) -> str:
    if bundle.member("silo").silo != name:
        raise NetworkError(f"{bundle.folder}: the certificate is not that of `{name}`.")
    expiry = bundle.certificate.not_valid_after_utc
    return f"the file lists this identity, and its certificate lasts until {expiry:%Y-%m-%d}"


def _check_ledger(bundle: Bundle, topology: Topology, name: str) -> str:
    bundle.check_ledger_stayed()
    path = bundle.ledger_path
    statement = read_statement(path)
    # A copy of the terms, since opening the ledger itself would lock a running silo out.
    with closing(blank_ledger(statement.consent)) as connection:
        terms = Ledger(connection, path)
        terms.limit_to(topology.consent_asked_of(name))
    if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
        raise StorageError(f"{path}: cannot be written. Check the disk and its permissions.")
    if statement.missing:
        raise StorageError(f"{path}: it lacks charges. Add them with `steelyard ledger recover`.")
    mu, delta = math.sqrt(statement.spent), topology.federation.privacy.delta
    budget = round(epsilon_for(terms.budget, delta), 6)
    spent = f"epsilon {format_epsilon(epsilon_for(mu, delta))} of {format_epsilon(budget)} spent"
    if mu >= _SPENT_UP * terms.budget:
        raise BudgetError(f"{path}: {spent}, so this silo can train no more.")
    return spent


def _check_approval(bundle: Bundle) -> str:
    sealed = approved_rows(bundle, read_statement(bundle.ledger_path).approvals)
    return f"study {sealed.study.hex()[:16]}, which must be the same at every member"


def _check_policy(bundle: Bundle) -> str:
    policy = load_section(Policy, bundle.folder / POLICY)
    known = [analyst.name for analyst in bundle.federation.analysts]
    for name in (name for rule in policy.approve for name in rule.analysts if name not in known):
        raise InputError(f"{POLICY}: there is no analyst `{name}`. {suggest(name, known)}")
    return f"{len(policy.approve)} rule(s), for at most epsilon {policy.total:g} in all"


def _rows_of_bundle(bundle: Bundle, study: Kind, name: str) -> Examples:
    """As sealing them now would give."""
    return seal_bundle(study, bundle, name).examples


def _rows_of_file(study: Kind, name: str) -> Examples:
    dataset, rng = study.dataset, secure_generator()
    holding = None if dataset.source_of(name) else dataset.share_out(rng).get(name)
    return dataset.seated(name, holding or dataset.own(name), rng)


def _check_study(
    federation: Federation,
    folder: Path,
    names: list[str],
    rows_of: Callable[[Kind, str], Examples],
    whole: bool = False,
) -> Iterator[Finding]:
    """`whole` says that these silos stand for all of the federation."""
    loaded: dict[str, Examples] = {}
    study = cache(lambda: open_study(federation, folder))

    def data(name: str) -> str:
        loaded[name] = rows_of(study(), name)
        return f"{name}: {study().dataset.summary(loaded[name])}"

    def task() -> str:
        counts = {name: rows.count for name, rows in loaded.items()}
        to_try = study().silos_to_rehearse(counts) if whole else loaded
        return study().rehearse({name: loaded[name] for name in to_try}).summary

    def public() -> str:
        meaning = study().dataset.meaning
        return f"preprocessing {meaning.hex()[:16]}, which must be the same at every member"

    yield (shared := _finding("public", public))
    if shared.exit_code:
        return
    for name in names:
        yield _finding("data", partial(data, name))
    if loaded:
        yield _finding("task", task)


async def _check_link(bundle: Bundle, aggregator: Member, address: str | None) -> str:
    """Says no Hello, which would take the place of the silo's own link."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    import grpc

    from steelyard.wire.links import METHOD, SERVICE, open_channel

    address, federation = address or bundle.address_of(aggregator), bundle.federation
    async with open_channel(address, bundle.credentials, federation, aggregator) as channel:
        call: grpc.aio.StreamStreamCall[bytes, bytes]
        call = channel.stream_stream(f"/{SERVICE}/{METHOD}")(timeout=_LINK_SECONDS)
        with suppress(grpc.aio.AioRpcError):  # the status says why
            await call.wait_for_connection()
            await call.done_writing()
        if await call.code() != grpc.StatusCode.OK:
            raise NetworkError(
                f"no link to the aggregator at {address}: {await call.details()!r:.300}"
                f"{proxy_hint(address)}. See that it runs there, and that "
                "one authority signed both certificates."
            )
        theirs = (await call.initial_metadata()).get("fingerprint")
    if theirs != federation.fingerprint.hex():
        raise NetworkError(
            f"the aggregator at {address} holds another federation file, with fingerprint "
            f"{theirs!r:.70}. Agree on one file."
        )
    return f"the aggregator at {address} admits this certificate, and holds the same file"
