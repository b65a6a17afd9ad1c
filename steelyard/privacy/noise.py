"""The generator of all privacy noise in the services."""

import secrets

import numpy as np


def secure_generator() -> "np.random.Generator":
    """AES in counter mode under a new key from the operating system. Nothing can seed it."""
    from randomgen import AESCounter  # here, since it would cost every aggregator 8 MB

    return np.random.Generator(AESCounter(key=secrets.randbits(128)))
