"""Which members a deployment runs and how each is started, on any platform."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from steelyard.config import Federation
from steelyard.core.errors import InputError
from steelyard.membership import bundle
from steelyard.membership.bundle import Bundle, slug
from steelyard.wire.certificates import CLOUD, Member, aggregators, members, silos_in
from steelyard.wire.proxies import is_loopback

LINK_PORT, METRICS_PORT, HEALTH_PORT = 7400, 7401, 7402
USER = 10001
"""As in the Dockerfile."""
BUNDLE, TESTBED = "/bundle", "/testbed"
"""Folders inside a container."""
STOP_SECONDS = 30  # the cloud takes in what was paid for before it stops

_COMMANDS = {"cloud": "cloud", "aggregator": "aggregator", "silo": "client"}


@dataclass(frozen=True)
class Stack:
    name: str
    """Of the Compose project or the Kubernetes namespace."""
    federation: Federation
    bundles: Mapping[Member, Bundle]
    """Empty for the demo, which makes its bundles when it starts."""
    registry: str = ""
    answer_after: float = 0
    afresh: bool = False

    @cached_property
    def members(self) -> dict[Member, str]:
        """Those that run here, with their host names."""
        serving = (member for member in members(self.federation) if member.role != "analyst")
        here = (member for member in serving if member in self.bundles or not self.bundles)
        return {member: host_name(member) for member in here}

    def server_of(self, member: Member) -> Member | None:
        return {"cloud": None, "aggregator": CLOUD, "silo": Member("aggregator", member.region)}[
            member.role
        ]

    def clients_of(self, member: Member) -> list[Member]:
        if member == CLOUD:
            return aggregators(self.federation)
        return silos_in(self.federation, member.region) if member.role == "aggregator" else []

    def outward_port(self, member: Member) -> int | None:
        """The port that it dials, if its server runs elsewhere."""
        server = self.server_of(member)
        return None if server is None or server in self.members else self._port(member, server)

    def inward_port(self, member: Member) -> int | None:
        """The port at which it is dialled, if any of its clients runs elsewhere."""
        all_here = all(client in self.members for client in self.clients_of(member))
        return None if all_here else self._port(member, member)

    def image(self, member: Member) -> str:
        name = f"steelyard-{image_stage(member)}:{version('steelyard')}"
        return f"{self.registry.rstrip('/')}/{name}" if self.registry else name

    def arguments(self, member: Member) -> list[str]:
        words = [_COMMANDS[member.role], BUNDLE]
        if member == CLOUD:
            words.append(f"--out={BUNDLE}/{self.run_folder}")
            words += ["--afresh"] if self.afresh else []
        if member.role != "silo":
            words.append(f"--listen=[::]:{LINK_PORT}")
        elif self.answer_after:
            words.append(f"--answer-after={self.answer_after}")
        if (server := self.server_of(member)) in self.members:
            words.append(f"--connect={self.members[server]}:{LINK_PORT}")
        ports = f"--metrics-port={METRICS_PORT}", f"--health-port={HEALTH_PORT}"
        return [*words, "--stay", "--metrics-host=0.0.0.0", *ports]

    @property
    def run_folder(self) -> str:
        """Inside the cloud's bundle. A changed federation file starts a new run beside the old."""
        # Stored runs are named by this hash, which no change of a default moves.
        name = self.federation.file_hash.hex()[:12]
        return f"runs/{name if self.bundles else 'demo'}"

    def _port(self, member: Member, server: Member) -> int:
        address = self.bundles[member].address_of(server)
        if is_loopback(address):
            raise InputError(
                f"{self.bundles[member].folder / bundle.FEDERATION}: network: {server} is at "
                f"{address}, which in a container is the container itself. Give the address by "
                "which other machines reach it, or render it together with all who dial it."
            )
        return int(address.rpartition(":")[2])


def host_name(member: Member) -> str:
    return "cloud" if member == CLOUD else f"{member.role}-{slug(member.name)}"


def image_stage(member: Member) -> str:
    return "aggregator" if member.role == "aggregator" else "trainer"


def default_name(federation: Federation) -> str:
    return f"steelyard-{slug(federation.name)}"


def stack_of(folders: Sequence[Path], name: str | None, registry: str) -> Stack:
    bundles: dict[Member, Bundle] = {}
    federation = Bundle(folders[0]).federation
    for found in map(Bundle, folders):
        if found.federation.fingerprint != federation.fingerprint:
            raise InputError(f"{found.folder}: its federation file differs from {folders[0]}'s.")
        if (twin := bundles.setdefault(found.holder, found)) is not found:
            raise InputError(f"{found.folder}: {twin.folder} is also {found.holder}. Name it once.")
        _check_self_contained(found)
    return Stack(name or default_name(federation), federation, bundles, registry)


def _check_self_contained(found: Bundle) -> None:
    """A container sees its member's folder and nothing else of this machine."""
    member, task = found.holder, found.federation.task
    foreign = chain(
        found.folder.rglob(bundle.AUTHORITY_KEY), found.folder.glob(f"*/**/{bundle.TLS_KEY}")
    )
    if key_file := next(foreign, None):
        raise InputError(
            f"{key_file}: {member} would see this key, which is not its own. "
            f"Move it out of {found.folder}."
        )
    if task is None or member.role == "aggregator":
        return
    paths = {
        f"task.{key}": getattr(task, key, None) for key in ("data", "public", "test", "prepared")
    }
    paths |= {f"task.{key}": name.rpartition(":")[0] for key, name in task.functions.items()}
    if member.silo:
        paths[f"the `data` of `{member.silo}`"] = found.federation.silos[member.silo].data
    for key, path in paths.items():
        inside = (found.folder / (path or ".")).resolve().is_relative_to(found.folder.resolve())
        if path and (Path(path).is_absolute() or not inside):
            raise InputError(
                f"{found.folder / bundle.FEDERATION}: {key}: a container cannot reach `{path}`, "
                "as it sees only this folder. Put the file in it, under a relative path."
            )
