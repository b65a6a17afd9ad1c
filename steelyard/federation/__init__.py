"""The federation file: who takes part, at what budget, to learn what."""

from steelyard.federation.loading import load_federation, parse_federation, render_federation
from steelyard.federation.schema import Federation

__all__ = ["Federation", "load_federation", "parse_federation", "render_federation"]
