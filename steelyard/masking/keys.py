"""A silo's lasting identity key, and the exchange key that it makes at each start."""

from functools import lru_cache
from pathlib import Path
from typing import Self, TypeVar

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from steelyard.errors import StorageError
from steelyard.federation import Federation
from steelyard.files import PRIVATE, read_file, write_file
from steelyard.masking.digest import digest

KEY_BYTES = 32
SIGNATURE_BYTES = 64
_PREFIX = "ed25519:"

Key = TypeVar("Key", bound=PrivateKeyTypes)


class UntrustedKeyError(Exception):
    """An exchange key is unusable, or was not signed by the silo that it is said to be from."""


def save_private_key(path: Path, key: PrivateKeyTypes) -> None:
    if path.exists():
        raise StorageError(f"{path}: a key is there already, and keys are never overwritten.")
    encoded = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_file(path, encoded, PRIVATE)


def load_private_key(path: Path, kind: type[Key]) -> Key:
    try:
        key = serialization.load_pem_private_key(read_file(path), None)
    except (ValueError, TypeError):
        key = None
    if not isinstance(key, kind):
        raise StorageError(f"{path}: this is not the key that belongs here. Restore a backup.")
    return key


class Identity:
    def __init__(self, key: Ed25519PrivateKey | None = None) -> None:
        self.key = key or Ed25519PrivateKey.generate()
        self.public = _PREFIX + self.key.public_key().public_bytes_raw().hex()
        """As it stands in the federation file."""

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(load_private_key(path, Ed25519PrivateKey))

    def save(self, path: Path) -> None:
        save_private_key(path, self.key)


class ExchangeKey:
    """Lives in memory only, so pair secrets end with the process."""

    def __init__(self, federation: Federation, name: str, identity: Identity) -> None:
        self._federation = federation
        self._private = X25519PrivateKey.generate()
        self._secrets: dict[str, tuple[bytes, bytes]] = {}
        self.public = self._private.public_key().public_bytes_raw()
        self.signature = identity.key.sign(_statement(federation, name, self.public))

    def secret_with(self, peer: str, key: bytes, signature: bytes) -> bytes:
        known = self._secrets.get(peer)
        if known is None or known[0] != key:
            verify_key(self._federation, peer, key, signature)
            secret = self._private.exchange(X25519PublicKey.from_public_bytes(key))
            known = self._secrets[peer] = key, secret
        return known[1]


def verify_key(federation: Federation, name: str, key: bytes, signature: bytes) -> None:
    identity = federation.silos[name].key
    if identity is None or not _is_signed(
        identity, _statement(federation, name, key), signature, key
    ):
        raise UntrustedKeyError(name)


@lru_cache(maxsize=4096)
def _is_signed(identity: str, statement: bytes, signature: bytes, key: bytes) -> bool:
    try:
        signer = Ed25519PublicKey.from_public_bytes(bytes.fromhex(identity.removeprefix(_PREFIX)))
        signer.verify(signature, statement)
        # The exchange fails for a point of low order, whose secret everyone would know.
        X25519PrivateKey.generate().exchange(X25519PublicKey.from_public_bytes(key))
    except (InvalidSignature, ValueError):
        return False
    return True


def _statement(federation: Federation, name: str, key: bytes) -> bytes:
    return digest("exchange key", federation.fingerprint, name, key)
