"""The generator of all privacy noise in the services."""

import secrets

import numpy as np
from randomgen import AESCounter


def secure_generator() -> np.random.Generator:
    """AES in counter mode under a new key from the operating system. Nothing can seed it."""
    return np.random.Generator(AESCounter(key=secrets.randbits(128)))
