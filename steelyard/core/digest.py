"""Hashing several values so that no two lists of them collide."""

import hashlib
import struct


def digest(label: str, *parts: bytes | str | int | float) -> bytes:
    hasher = hashlib.sha256()
    for part in (f"steelyard/1/{label}", *parts):
        if isinstance(part, float):
            part = struct.pack("<d", part)
        elif not isinstance(part, bytes):
            part = str(part).encode()
        hasher.update(len(part).to_bytes(8, "little") + part)
    return hasher.digest()
