"""Masks and integer encoding, by which only a pool's whole noisy sum can be read."""
