"""The `privacy.channel` section."""

import math
from typing import Annotated, Literal

from pydantic import Field

from steelyard.config.fields import Section

Sigma = Annotated[float, Field(ge=0, le=1e9)]


class Channel(Section):
    """Settings of `schedule: channel`. Noise is that in a pool's weighted sum of updates."""

    reference: Literal["global", "pool"] = "global"
    """What silos subtract before they clip: the last global update, or their own pool's mean."""
    radius: Literal["adaptive", "fixed"] = "adaptive"
    """Whether the radius follows the released disagreement."""
    contraction: float | None = Field(None, gt=0, lt=1)
    """rho: after k rounds the radius is at most `training.clip` times rho^k."""
    floor: Sigma = 0
    """The least noise, as a standard deviation."""
    tx: Sigma = 0
    """A sender's noise, as a standard deviation. It is drawn with the floor."""
    rx: Sigma = 0
    """A receiver's noise, likewise."""
    alpha: float = Field(0, ge=0, le=1e12)
    """The variance grows by alpha d^p, for the released disagreement d."""
    p: float = Field(2, gt=0, le=8)
    beta: float | None = Field(None, gt=0, le=1)
    """Damps the server step: the model becomes (1 - beta) model + beta update."""

    @property
    def whole_floor(self) -> float:
        return math.hypot(self.tx, self.rx, self.floor)

    def variance(self, distance: float) -> float:
        """The channel rule. It is private only if `distance` comes from released values."""
        return float(self.whole_floor**2 + self.alpha * (distance + 1e-6) ** self.p)
