"""The `training` section."""

from pydantic import Field

from steelyard.federation.fields import Section


class Training(Section):
    rounds: int = Field(10, ge=1, le=100_000)
    local_steps: int = Field(10, ge=1, le=100_000)
    clip: float = Field(1.0, ge=1e-6, le=1e6)
    """The radius that bounds an update; the starting radius under `schedule: channel`."""
    fill: bool = True
    """Scale a short update up to the radius. Only under `schedule: constant` with `unit: silo`."""
    quorum: float = Field(0.5, gt=0, le=1)
    """The share of a pool that must be ready at the deadline."""
    deadline: float = Field(600, gt=0, le=30 * 86_400)
    """Seconds that each step of a round may take."""
    grace: float = Field(10, gt=0, le=86_400)
    """Seconds that a round waits for a member whose link is down."""
    pace: float = Field(0, ge=0, le=86_400)
    """The least number of seconds from the start of one round to the start of the next."""
