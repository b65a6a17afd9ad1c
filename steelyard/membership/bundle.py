"""A member's folder: its copy of the federation file, its keys and, for a silo, its ledger."""

import datetime
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

from steelyard.config import Federation, parse_federation
from steelyard.config.loading import with_study_file
from steelyard.core.digest import digest
from steelyard.core.errors import InputError, NetworkError, StorageError
from steelyard.core.files import read_file
from steelyard.core.keys import Identity, load_private_key
from steelyard.wire.certificates import (
    CLOUD,
    Credentials,
    Member,
    Role,
    members_by_certificate_name,
    pem,
)
from steelyard.wire.proxies import is_loopback

FEDERATION = "federation.yaml"
STUDIES, STUDY = "studies", "study.yaml"
AUTHORITY = "ca.pem"
AUTHORITY_KEY = "ca.key"
CERTIFICATE = "tls.pem"
REQUEST = "request.pem"
TLS_KEY = "tls.key"
IDENTITY = "identity.key"
PUBLIC_IDENTITY = "identity.pub"
LEDGER = "ledger.sqlite"
MOVING, MOVED = f"{LEDGER}.moving", f"{LEDGER}.moved"
"""What is left of a ledger while, and after, it is sent to a cluster."""
RECEIPTS = "receipts.sqlite"
MODEL = "model.safetensors"
REPORT = "report.json"
RESULTS = "results.csv"
PAGE = "report.html"
POLICY = "policy.yaml"
TESTBED = "testbed"
"""Marks the cloud's bundle of a testbed."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    study: str | None = None
    """The name of the study in force. With none, that is the federation file's own."""

    @cached_property
    def federation(self) -> Federation:
        path = self.folder / FEDERATION
        if not path.is_file():
            raise InputError(
                f"{self.folder}: a bundle holds a {FEDERATION}, and this has none. "
                "Name one member's folder, with what `steelyard certify` wrote for it."
            )
        study = self.study_folder / STUDY
        content = read_file(path), read_file(study) if self.study else b""
        # Silos in one process hold equal copies, which need parsing only once.
        if (parsed := _PARSED.get(content)) is None:
            parsed = parse_federation(content[0], str(path))
            parsed = with_study_file(parsed, self.folder, study) if self.study else parsed
            _PARSED.clear()  # a standing federation has no end of studies
            _PARSED[content] = parsed
        return parsed

    @property
    def study_folder(self) -> Path:
        return self.folder / STUDIES / self.study if self.study else self.folder

    @cached_property
    def credentials(self) -> Credentials:
        key = read_file(self.folder / TLS_KEY)
        return Credentials(pem(self.authority), pem(self.certificate), key)

    @cached_property
    def certificate(self) -> x509.Certificate:
        return load_certificate(self.folder / CERTIFICATE)

    @cached_property
    def authority(self) -> x509.Certificate:
        return load_certificate(self.folder / AUTHORITY)

    @property
    def expiry(self) -> datetime.datetime:
        return min(self.certificate.not_valid_after_utc, self.authority.not_valid_after_utc)

    @cached_property
    def identity(self) -> Identity:
        return Identity.load(self.folder / IDENTITY)

    @property
    def ledger_path(self) -> Path:
        return self.folder / LEDGER

    @property
    def revision(self) -> str:
        """Changes whenever the member must restart to see its folder's public files."""
        files = (read_file(self.folder / name) for name in (FEDERATION, AUTHORITY, CERTIFICATE))
        return digest("revision", *files).hex()[:16]

    def check_ledger_stayed(self) -> None:
        """Two ledgers for one silo would be two budgets."""
        if left := next((n for n in (MOVING, MOVED) if (self.folder / n).exists()), None):
            raise StorageError(
                f"{self.ledger_path}: this silo's ledger was moved to a cluster. To use one here "
                f"again, stop the silo there, put its newest ledger here, and delete {left}."
            )

    def silo_name(self) -> str:
        """The silo under which the federation file lists this bundle's identity key."""
        public = self.identity.public
        for silo in self.federation.silos.values():
            if silo.key == public:
                return silo.name
        raise InputError(
            f"{self.folder / FEDERATION}: regions: no silo has this bundle's key. "
            f"Add `key: {public}` to its entry."
        )

    def analyst_name(self) -> str:
        name = self.member("analyst").analyst
        if self.federation.analyst_with(self.identity.public) != name:
            raise InputError(
                f"{self.folder / FEDERATION}: analysts: `{name}` does not have this bundle's key. "
                f"Add `key: {self.identity.public}` to that entry."
            )
        return name

    def member(self, role: Role) -> Member:
        """The holder, who must have this role."""
        if self.holder.role != role:
            path = self.folder / CERTIFICATE
            raise NetworkError(f"{path}: this bundle's role is {self.holder.role}, not {role}.")
        return self.holder

    @cached_property
    def holder(self) -> Member:
        """Who the certificate says that this is."""
        members = members_by_certificate_name(self.federation)
        self._check_certificate()
        names = [
            name
            for extension in self.certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value.get_values_for_type(x509.DNSName)
        ]
        found = next((members[name] for name in names if name in members), None)
        if found is None:
            raise NetworkError(
                f"{self.folder / CERTIFICATE}: it names no member of {self.folder / FEDERATION}. "
                "A member that was renamed or moved to another region needs `steelyard certify`."
            )
        return found

    def listen_address(self, given: str | None) -> str:
        """The file's address may lead to a proxy or a service, so only its port is bound."""
        if given:
            return given
        address = self.address_of(self.holder)
        return address if is_loopback(address) else f"[::]:{address.rpartition(':')[2]}"

    def dial_address(self, server: Member, given: Sequence[str]) -> str:
        """Each of `given` is HOST:PORT, or REGION=HOST:PORT."""
        routes = dict(route.rpartition("=")[::2] for route in given)
        return routes.get(server.region) or routes.get("") or self.address_of(server)

    def address_of(self, server: Member) -> str:
        network = self.federation.network
        address = network.cloud if server == CLOUD else network.aggregators.get(server.region)
        if address is None:
            key = "cloud" if server == CLOUD else f"aggregators.{server.region}"
            raise InputError(f"{self.folder / FEDERATION}: add `network.{key}`, as host:port.")
        return address

    def _check_certificate(self) -> None:
        """Each of these would otherwise show only as a handshake that keeps failing."""
        path, now = self.folder / CERTIFICATE, datetime.datetime.now(datetime.UTC)
        key = load_private_key(self.folder / TLS_KEY, EllipticCurvePrivateKey)
        if self.certificate.public_key() != key.public_key():
            raise NetworkError(
                f"{path}: it certifies another key than {TLS_KEY}. "
                f"Have this folder's {REQUEST} signed, with `steelyard certify`."
            )
        try:
            self.certificate.verify_directly_issued_by(self.authority)
        except (InvalidSignature, ValueError, TypeError) as error:
            raise NetworkError(
                f"{path}: the authority in {AUTHORITY} did not sign it. "
                "Copy both files from what `steelyard certify` wrote."
            ) from error
        if self.authority.not_valid_after_utc < now:
            raise NetworkError(
                f"{self.folder / AUTHORITY}: it has expired. Have a new authority certify everyone."
            )
        if self.expiry < now:
            raise NetworkError(
                f"{path}: it expired on {self.expiry:%Y-%m-%d}. Renew it with `steelyard certify`."
            )
        if (start := self.certificate.not_valid_before_utc) > now:
            raise NetworkError(
                f"{path}: it is valid from {start:%Y-%m-%d %R} UTC. Check the clock."
            )


@dataclass(frozen=True)
class Layout:
    """Where each member's folder lies, among those of a whole federation."""

    root: Path

    def folder(self, member: Member) -> Path:
        if member == CLOUD:
            return self.root / "cloud"
        return self.root / f"{member.role}s" / slug(member.name)


def slug(name: str) -> str:
    """A DNS label, and so a safe file name, that differs for different names."""
    if re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?", name) and "--" not in name:
        return name
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    readable = "-".join(re.findall("[a-z0-9]+", letters))[:28].rstrip("-") or "x"
    return f"{readable}--{digest('slug', name).hex()[:10]}"


def load_certificate(path: Path) -> x509.Certificate:
    if not path.exists():
        raise NetworkError(f"{path}: this is missing. Copy it from what `steelyard certify` wrote.")
    try:
        return x509.load_pem_x509_certificate(read_file(path))
    except ValueError as error:
        raise NetworkError(f"{path}: this is no certificate. Copy it again.") from error


_PARSED: dict[tuple[bytes, bytes], Federation] = {}
