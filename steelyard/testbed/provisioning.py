"""All-in-one provisioning, for testbeds: whoever makes a silo's key can play that silo."""

import socket
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path

from steelyard.config import Federation, render_federation
from steelyard.config.loading import render_study
from steelyard.config.task import BaseTask
from steelyard.config.topology import Topology
from steelyard.core.accounting import format_epsilon
from steelyard.core.consent import Approval
from steelyard.core.errors import BudgetError, InputError
from steelyard.core.files import write_file
from steelyard.core.ledger import Ledger
from steelyard.core.ledger_file import create_ledger, read_statement
from steelyard.data.sealed_rows import SEALED_ROWS
from steelyard.data.sealing import SEAL, seal_table
from steelyard.data.slots import Placing
from steelyard.data.sources import hash_sources
from steelyard.membership import bundle
from steelyard.membership.bundle import Bundle
from steelyard.membership.enrolment import (
    Request,
    certify,
    enrol_server,
    enrol_signer,
    found_authority,
)
from steelyard.planning.pacing import ENOUGH, epsilon_that_fits
from steelyard.standing.consenting import table_of
from steelyard.studies.approval import approval_of, seal_bundle, store_sealing
from steelyard.studies.kinds import declare_counts, open_study
from steelyard.testbed.bundling import Bundled, bundle_study, bundles_of
from steelyard.testbed.layout import Layout
from steelyard.testbed.rehearsal import rehearsing
from steelyard.wire.certificates import CLOUD, analysts, members


def free_ports(count: int) -> list[int]:
    """Loopback ports for servers that are about to start.

    A connection that was just closed holds each for a minute (TIME_WAIT). Until then the system
    hands it to nobody else, though a server that asks for it by number gets it.
    """
    ports = []
    for _ in range(count):
        with (
            socket.create_server(("127.0.0.1", 0)) as server,
            socket.create_connection(server.getsockname()),
        ):
            server.accept()[0].close()
            ports.append(server.getsockname()[1])
    return ports


def provision(
    source: Federation, folder: Path, out: Path, study: Federation | None = None
) -> Layout:
    """Make a bundle for every member. Keys and ledgers that exist are never replaced.

    `study` is `source` with the first study in force. Without a task, the counts come from that.
    """
    layout = Layout(out)
    if layout.holds(source, folder):
        upgrade(source, layout)
        return layout
    for section, own in ("regions", source.silos.values()), ("analysts", source.analysts):
        for name in (member.name for member in own if member.key):
            raise InputError(
                f"{section}: `{name}` has a `key`, but a testbed makes all keys itself. Remove it."
            )
    hashes = hash_sources(source, folder, out)  # first, so that an edit meanwhile shows
    first = source if source.task or not study else study
    if first.task:
        open_study(first, folder)
    federation = _with_counts_of(source, declare_counts(first, folder))
    Topology(federation)  # a wrong file or data set leaves nothing behind
    approvals = []
    with ExitStack() as trial:
        if source.task:
            bundled = bundle_study(federation, folder, layout)
            federation = bundled.federation
            approvals.append(approval_of(federation, layout.folder(CLOUD)))
            trial.enter_context(_rehearsing(bundled, federation, approvals[0], layout))
        _, silos = bundles_of(federation, layout)
        if not first.task:
            _seal_tables(federation, folder, layout)
        keys = {name: enrol_signer(silo.folder).public for name, silo in silos.items()}
        data = {name: _data_in_bundle(federation, name, folder) for name in silos}
        federation = _with_addresses(federation.with_silos(key=keys, data=data))
        if asking := analysts(federation):
            signers = {m.name: enrol_signer(layout.folder(m), "analyst") for m in asking}
            listed = [{"name": name, "key": own.public} for name, own in signers.items()]
            federation = federation.changed(analysts=listed)
        topology, text = Topology(federation), render_federation(federation).encode()
        consents = {name: topology.consent_asked_of(name) for name in silos}
    authority = found_authority(out / "authority")
    for member in members(federation):
        path = layout.folder(member)
        if member.role in ("cloud", "aggregator"):
            enrol_server(path, member)
        certify(authority, member, Request.load(path / bundle.REQUEST).key, text, path)
        if member.silo and (path / bundle.LEDGER).exists():
            _approve(silos[member.silo], *approvals)
        elif member.silo:
            create_ledger(
                path / bundle.LEDGER, path / bundle.IDENTITY, consents[member.silo], *approvals
            )
    write_file(layout.folder(CLOUD) / bundle.TESTBED, b"")
    layout.mark_complete(source, hashes)
    return layout


def _seal_tables(federation: Federation, folder: Path, layout: Layout) -> None:
    """All are read before any is written, so that a bad one leaves nothing behind."""
    seals = {
        silo.folder / SEAL: seal_table(federation, name, source, silo.folder, BaseTask())
        for name, silo in bundles_of(federation, layout)[1].items()
        if (source := table_of(federation, name, folder))
    }
    for path, seal in seals.items():
        seal.save(path)


def _data_in_bundle(federation: Federation, silo: str, folder: Path) -> str | None:
    """A table's seal stands in for it. Other data is read for each study that is submitted."""
    if federation.task or not (data := federation.silos[silo].data):
        return None
    return Path(data).name if table_of(federation, silo, folder) else str((folder / data).resolve())


def add_study(study: Federation, folder: Path, layout: Layout) -> None:
    """Seal, check and approve the study in force at every silo, unless that has been done."""
    if layout.holds(study, folder):
        return
    hashes, (cloud, silos) = hash_sources(study, folder, layout.root), bundles_of(study, layout)
    federation = _with_counts_of(study, Bundle(cloud.folder).federation)
    _refuse_unaffordable(Topology(federation), silos)
    bundled = bundle_study(federation, folder, layout)
    text = render_study(bundled.federation).encode()
    for member in cloud, *silos.values():
        write_file(member.study_folder / bundle.STUDY, text)
    approval = approval_of(cloud.federation, cloud.folder)
    with _rehearsing(bundled, cloud.federation, approval, layout):
        pass
    for silo in silos.values():
        _approve(silo, approval)
    layout.mark_complete(study, hashes)


def _rehearsing(
    bundled: Bundled, federation: Federation, approval: Approval, layout: Layout
) -> AbstractContextManager[None]:
    """Stores the sealed rows first. `federation` is as the bundles hold it."""
    cloud, silos = bundles_of(federation, layout)
    for name, silo in silos.items():
        store_sealing(silo, approval.study, Placing.of(federation, name), bundled.sealings[name])
    files = {name: silos[name].study_folder / SEALED_ROWS for name in bundled.to_rehearse}
    return rehearsing(federation, cloud.folder, files)


def _approve(silo: Bundle, *approvals: Approval) -> None:
    for approval in set(approvals) - set(read_statement(silo.ledger_path).approvals):
        with closing(Ledger.open(silo.ledger_path)) as ledger:
            ledger.approve(approval)


def upgrade(source: Federation, layout: Layout) -> None:
    """Bundles of format 1 have no slots and no approval."""
    for name, silo in bundles_of(source, layout)[1].items() if source.task else ():
        if silo.ledger_path.exists() and not (silo.folder / SEALED_ROWS).exists():
            approval = approval_of(silo.federation, silo.folder)
            sealing = seal_bundle(open_study(silo.federation, silo.folder), silo, name)
            _approve(silo, approval)
            store_sealing(silo, approval.study, Placing.of(silo.federation, name), sealing)


def _refuse_unaffordable(topology: Topology, silos: dict[str, Bundle]) -> None:
    """On what is left, a study would give a noisier result than its analyst planned for.

    A silo whose own budget is under the others', and under the study's, takes part with that.
    """
    richest = max(max(pool.epsilons) for pool in topology.kinds)
    for name, silo in silos.items():
        pool, spent = topology.pool_of(name), read_statement(silo.ledger_path).spent
        position = pool.position(name)
        left = max(0.0, pool.lifetime_budgets[position] ** 2 - spent)
        wanted = pool.budgets[position] ** 2 * ENOUGH
        if left < wanted or (pool.study_epsilon or 0) > richest:
            fits = epsilon_that_fits(left, pool.delta)
            raise BudgetError(
                f"{silo.ledger_path}: the study asks for epsilon {pool.study_epsilon:g}, and "
                f"what is left of this silo's budget fits {format_epsilon(fits)}. Lower the "
                "study's `epsilon`. Nothing was spent."
            )


def _with_counts_of(federation: Federation, other: Federation) -> Federation:
    counts = {name: count for name in other.silos if (count := other.declared(name))}
    if all(federation.declared(name) == count for name, count in counts.items()):
        return federation
    return federation.with_silos(**{str(federation.privacy.count_key): counts})


def _with_addresses(federation: Federation) -> Federation:
    """Servers that the file gives no address get free ports on this machine."""
    network = federation.network
    cloud, *others = (f"127.0.0.1:{port}" for port in free_ports(1 + len(federation.regions)))
    aggregators = dict(zip(federation.regions, others, strict=True)) | network.aggregators
    return federation.changed(network={"cloud": network.cloud or cloud, "aggregators": aggregators})
