"""The `training` section."""

import math
from typing import Literal, Self

from pydantic import Field, model_validator

from steelyard.config.fields import Section


class Training(Section):
    rounds: int | None = Field(None, ge=1, le=100_000)
    """How many releases share the budget: by default 10, or 40 under `unit: record`."""
    local_steps: int = Field(10, ge=1, le=100_000)
    """A silo's steps of SGD in a round. Under `unit: record` a round is one step on all rows."""
    batch_size: int = Field(64, ge=1, le=10**9)
    """The rows in one local step, or all that the silo has."""
    local_rate: float | None = Field(None, gt=0, le=1e6)
    """Plain SGD at this rate, in place of one that follows the noise and backs off by itself."""
    server_step: Literal["sgd", "adam"] = "sgd"
    """How the model follows the mean update. Under `adam`, `server_rate` is Adam's."""
    server_rate: float | None = Field(None, gt=0, le=1e9)
    """The model moves by this times the mean update, in place of a rate that tunes itself."""
    server_momentum: float = Field(0, ge=0, lt=1)
    """With `server_rate`: the share of the last step that is added to the next."""
    server_decay: float = Field(0, ge=0, le=1)
    """With `server_rate`: the share of the model that is forgotten each round."""
    clip: float = Field(1.0, ge=1e-6, le=1e6)
    """The radius that bounds an update; the starting radius under `schedule: channel`."""
    fill: bool = True
    """Scale a short update up to the radius. Only under `schedule: constant` with `unit: silo`."""
    quorum: float = Field(0.5, gt=0, le=1)
    """The share of a pool that must be ready at the deadline. A round also waits for this share,
    up to half, of the federation's weight."""
    deadline: float = Field(600, gt=0, le=30 * 86_400)
    """Seconds that each step of a round may take."""
    grace: float = Field(10, gt=0, le=86_400)
    """Seconds that a round waits for a member whose link is down."""
    pace: float = Field(0, ge=0, le=86_400)
    """The least number of seconds from the start of one round to the start of the next."""

    def least_roster(self, able: int) -> int:
        """How many silos make a quorum, of `able` that still have budget."""
        return max(1, math.ceil(self.quorum * able - 1e-9))

    @model_validator(mode="after")
    def _extras_need_a_rate(self) -> Self:
        for key in "server_momentum", "server_decay":
            if getattr(self, key) and self.server_step == "adam":
                raise ValueError(f"`{key}` has no effect under `server_step: adam`. Remove one")
            if getattr(self, key) and self.server_rate is None:
                raise ValueError(f"`{key}` needs a fixed rate. Add `server_rate`, or remove it")
        return self
