"""All-in-one provisioning, for testbeds: whoever makes a silo's key can play that silo."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path

from steelyard import bundle
from steelyard.enrolment import Request, certify, enrol_server, enrol_silo, found_authority
from steelyard.errors import InputError, StorageError
from steelyard.federation import Federation, parse_federation, render_federation
from steelyard.federation.topology import Topology
from steelyard.files import PRIVATE, make_folder, read_file, write_file
from steelyard.learning import tasks
from steelyard.privacy.consent import Consent
from steelyard.privacy.ledger import create_ledger
from steelyard.testbed.rehearsal import rehearsing
from steelyard.wire.certificates import CLOUD, members

SOURCE = "provisioned.yaml"
"""The file as it was given. It is written last, and so marks the folder as complete."""
HASHES = "sources.json"
"""Of the data and code that the bundles were made from."""


class Layout(bundle.Layout):
    """A testbed's folder."""

    def holds(self, federation: Federation, folder: Path) -> bool:
        """Whether `federation` has been provisioned here. Another file, data or code is an error.

        Staging them anew would give a model that is part old and part new, on a part-spent budget.
        """
        if not (self.root / SOURCE).exists():
            return False
        before = parse_federation(read_file(self.root / SOURCE), str(self.root / SOURCE))
        if before.fingerprint != federation.fingerprint:
            raise InputError(
                f"{self.root}: this holds a federation whose file differs in "
                f"{', '.join(_differences(before, federation)[:8])}. Undo that to go on with it "
                f"(see {self.root / SOURCE}), or choose another --out."
            )
        then, now = self._hashes(), tasks.hash_sources(federation, folder, self.root)
        if changed := [name for name in now if then.get(name, now[name]) != now[name]]:
            raise InputError(
                f"{self.root}: this was made before {', '.join(f'`{n}`' for n in changed[:8])} "
                "changed, and holds the data and code as they were. Choose another --out to use "
                "the new ones, or undo the change to go on with this run."
            )
        return True

    def _hashes(self) -> dict[str, str]:
        path = self.root / HASHES
        try:
            return dict(json.loads(read_file(path))) if path.exists() else {}
        except (ValueError, TypeError) as error:
            raise StorageError(
                f"{path}: is damaged. Delete it, if the data and code have not changed."
            ) from error


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [server.getsockname()[1] for server in sockets]


def provision(source: Federation, folder: Path, out: Path) -> Layout:
    """Make a bundle for every member. Keys and ledgers that exist are never replaced."""
    layout = Layout(out)
    if layout.holds(source, folder):
        return layout
    if source.task is None:
        raise InputError("task: training needs this section. Add it, with `data:` for one file.")
    if keyed := next((silo for silo in source.silos.values() if silo.key), None):
        raise InputError(
            f"regions: `{keyed.name}` has a `key`, but a testbed makes all keys itself. Remove it."
        )
    hashes = tasks.hash_sources(source, folder, out)  # first, so that an edit meanwhile shows
    everyone = members(source)
    silo_folders = {m.name: layout.folder(m) for m in everyone if m.role == "silo"}
    Topology(tasks.declare_rows(source, folder))  # a wrong file or data set leaves nothing behind
    for member in everyone:
        make_folder(layout.folder(member))
    federation, to_try = tasks.stage(source, folder, layout.folder(CLOUD), silo_folders)
    with rehearsing(
        federation, layout.folder(CLOUD), {name: silo_folders[name] for name in to_try}
    ):
        keys = {name: enrol_silo(path).public for name, path in silo_folders.items()}
        federation = _with_addresses(federation.with_silos(key=keys))
        topology, text = Topology(federation), render_federation(federation).encode()
        consents = {name: Consent.asked_by(topology, name) for name in silo_folders}
    authority = found_authority(out / "authority")
    for member in everyone:
        path = layout.folder(member)
        if member.role != "silo":
            enrol_server(path, member)
        certify(authority, member, Request.load(path / bundle.REQUEST).key, text, path)
        if member.role == "silo" and not (path / bundle.LEDGER).exists():
            create_ledger(path / bundle.LEDGER, consents[member.name])
    write_file(out / HASHES, json.dumps(hashes, indent=1).encode(), PRIVATE)
    write_file(out / SOURCE, render_federation(source).encode())
    return layout


def _with_addresses(federation: Federation) -> Federation:
    """Servers that the file gives no address get free ports on this machine."""
    network = federation.network
    cloud, *others = (f"127.0.0.1:{port}" for port in free_ports(1 + len(federation.regions)))
    aggregators = dict(zip(federation.regions, others, strict=True)) | network.aggregators
    return federation.changed(network={"cloud": network.cloud or cloud, "aggregators": aggregators})


def _differences(before: Federation, after: Federation) -> list[str]:
    old, new = (f.model_dump(exclude={"network"}) for f in (before, after))
    found = []
    for section in old:
        a, b = old[section], new[section]
        if isinstance(a, dict) and isinstance(b, dict):
            found += [f"`{section}.{key}`" for key in a | b if a.get(key) != b.get(key)]
        elif a != b:
            found.append(f"`{section}`")
    return found
