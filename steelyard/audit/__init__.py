"""Attacking the real release path, to bound epsilon from below."""
