"""The study file: what is asked of a federation, and the most that it may cost."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from steelyard.config.analyses import AnyTask
from steelyard.config.channel import Channel
from steelyard.config.fields import Epsilon, Name, PublicKey, Section
from steelyard.config.training import Training

Weights = Literal["equal", "rows", "declared", "precision"]


class StudyPrivacy(Section):
    """The keys of `privacy` that a study may set. None of them can weaken a silo's guarantee."""

    allocation: Literal["optimal", "uniform"] = "optimal"
    weights: Weights | None = None
    """Each silo's say in the mean: `equal` by default under `unit: silo`, and else `rows`."""
    schedule: Literal["constant", "channel"] = "constant"
    channel: Channel | None = None
    disagreement_share: float = Field(0.05, ge=0, le=0.5)
    """The most of mu^2 that is paid to measure disagreement."""

    @model_validator(mode="after")
    def _channel_needs_its_schedule(self) -> Self:
        if self.channel is not None and self.schedule != "channel":
            raise ValueError("`channel` has no effect. Add `schedule: channel`, or remove it")
        return self


def _fit_for_a_folder(name: str) -> str:
    if name.startswith(".") or set(name) & set("/\\:") or len(name.encode()) > 200:
        raise ValueError(
            "it names the study's folder, so keep it short, with no /, \\ or : and no leading dot"
        )
    return name


StudyName = Annotated[Name, AfterValidator(_fit_for_a_folder)]


class StudyHeading(Section):
    name: StudyName
    epsilon: Epsilon
    """The most that the study may cost each silo, taken alone."""
    analyst: SkipJsonSchema[PublicKey | None] = None
    """Set by `submit`."""


class StudyFile(StudyHeading):
    """What it does not set of `training` and `privacy`, it takes from the federation file."""

    task: AnyTask
    training: Training = Training()
    privacy: StudyPrivacy = StudyPrivacy()
