"""A member's folder: its copy of the federation file, its keys and, for a silo, its ledger."""

import datetime
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cryptography import x509

from steelyard.errors import InputError, NetworkError
from steelyard.federation import Federation, parse_federation
from steelyard.files import read_file
from steelyard.masking.keys import Identity
from steelyard.wire.certificates import (
    CLOUD,
    Credentials,
    Member,
    Role,
    members_by_certificate_name,
)

FEDERATION = "federation.yaml"
AUTHORITY = "ca.pem"
CERTIFICATE = "tls.pem"
TLS_KEY = "tls.key"
IDENTITY = "identity.key"
LEDGER = "ledger.sqlite"
MODEL = "model.safetensors"
REPORT = "report.json"


@dataclass(frozen=True)
class Bundle:
    folder: Path

    @cached_property
    def federation(self) -> Federation:
        path = self.folder / FEDERATION
        if not path.is_file():
            raise InputError(f"{self.folder}: a bundle holds a {FEDERATION}, and this has none.")
        content = read_file(path)
        # Silos in one process hold equal copies, which need parsing only once.
        if content not in _PARSED:
            _PARSED[content] = parse_federation(content, str(path))
        return _PARSED[content]

    @cached_property
    def credentials(self) -> Credentials:
        names = AUTHORITY, CERTIFICATE, TLS_KEY
        return Credentials(*(read_file(self.folder / name) for name in names))

    @cached_property
    def certificate(self) -> x509.Certificate:
        try:
            return x509.load_pem_x509_certificate(self.credentials.certificate)
        except ValueError as error:
            raise NetworkError(f"{self.folder / CERTIFICATE}: this is no certificate.") from error

    @cached_property
    def identity(self) -> Identity:
        return Identity.load(self.folder / IDENTITY)

    @property
    def ledger_path(self) -> Path:
        return self.folder / LEDGER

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

    def member(self, role: Role) -> Member:
        """Who the certificate says that this is."""
        path, certificate = self.folder / CERTIFICATE, self.certificate
        if certificate.not_valid_after_utc < datetime.datetime.now(datetime.UTC):
            expiry = certificate.not_valid_after_utc
            raise NetworkError(f"{path}: it expired on {expiry:%Y-%m-%d}. Renew it.")
        names = [
            name
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value.get_values_for_type(x509.DNSName)
        ]
        members = members_by_certificate_name(self.federation)
        found = next((members[name] for name in names if name in members), None)
        if found is None:
            raise NetworkError(f"{path}: it names no member of {self.folder / FEDERATION}.")
        if found.role != role:
            raise NetworkError(f"{path}: this bundle's role is {found.role}, not {role}.")
        return found

    def address_of(self, server: Member) -> str:
        network = self.federation.network
        address = network.cloud if server == CLOUD else network.aggregators.get(server.region)
        if address is None:
            key = "cloud" if server == CLOUD else f"aggregators.{server.region}"
            raise InputError(f"{self.folder / FEDERATION}: add `network.{key}`, as host:port.")
        return address


_PARSED: dict[bytes, Federation] = {}
