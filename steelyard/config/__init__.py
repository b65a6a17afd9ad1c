"""The federation file, which says who takes part, and the study file, which says what is asked."""

from steelyard.config.federation import Federation
from steelyard.config.loading import load_federation, parse_federation, render_federation

__all__ = ["Federation", "load_federation", "parse_federation", "render_federation"]
