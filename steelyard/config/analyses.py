"""The `task` section of each kind of study but training, and the closed list of all kinds."""

from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from steelyard.config.fields import suggest
from steelyard.config.task import (
    MAX_CLASSES,
    BaseTask,
    ClassGroups,
    ColumnEntry,
    Columns,
    Function,
    Range,
    TrainingTask,
    Words,
)

EVERYONE = "all"
"""The group of all rows."""
MOST_GROUPS = 50
MOST_DESCRIBED_CATEGORIES = 1000

_SPELT_OUT = "`{range: [low, high]}` or `{categories: [a, b]}`"


class AnalysisTask(BaseTask):
    """Every row weighs the same in it, and the kind fixes its rounds."""

    counts = True

    @model_validator(mode="after")
    def _has_no_skew(self) -> Self:
        if self.skew:
            raise ValueError("`skew` has an effect only in training. Remove it")
        return self


class HistogramTask(AnalysisTask):
    kind: Literal["histogram"]
    columns: Annotated[dict[str, ColumnEntry], Field(min_length=1, max_length=1000)]
    """Each has a `range`, which is cut into `bins`, or `categories`."""
    bins: int = Field(10, ge=1, le=MAX_CLASSES)
    """Of equal width. A number outside its range counts in the nearest."""

    @model_validator(mode="after")
    def _bins_are_public(self) -> Self:
        for name, column in self.columns.items():
            if not (column.range or column.categories):
                raise ValueError(
                    f"columns.{name}: bins may not come from a silo's rows. Give it {_SPELT_OUT}"
                )
        return self


class GroupedTask(AnalysisTask):
    columns: dict[str, ColumnEntry] = Field(default_factory=dict)
    """Where `by` has its `categories`."""
    by: str | None = None
    """The column whose `categories` are the groups."""

    @property
    def groups(self) -> tuple[str, ...]:
        return (self.columns[self.by].categories or ()) if self.by else ()

    @model_validator(mode="after")
    def _groups_are_listed(self) -> Self:
        if self.by and not (self.by in self.columns and self.groups):
            hint = f"{suggest(self.by, list(self.columns))} Else add" if self.columns else "Add"
            raise ValueError(
                f"by: the groups must be listed. {hint} `{self.by}: {{categories: [a, b]}}` to "
                "`columns`"
            )
        if EVERYONE in self.groups:
            raise ValueError(f"by: `{EVERYONE}` names the whole cohort. Write that category `All`")
        if len(self.groups) > MOST_GROUPS:
            raise ValueError(f"by: there may be at most {MOST_GROUPS} groups. List fewer")
        return self


class DescriptionTask(GroupedTask):
    kind: Literal["describe"]
    columns: Annotated[Columns, Field(max_length=1000)]
    """Each has `categories` or a `range`, or is a `number`, whose range a first step finds."""
    bins: int = Field(10, ge=2, le=100)
    """Of each number's histogram."""

    @model_validator(mode="after")
    def _columns_can_be_described(self) -> Self:
        for name, column in self.columns.items():
            if not (column.is_number or column.categories):
                raise ValueError(
                    f"columns.{name}: a table needs the names of categories, which may not come "
                    f"from a silo's rows. Make it `number`, or give it {_SPELT_OUT}"
                )
            if len(column.categories or ()) > MOST_DESCRIBED_CATEGORIES:
                raise ValueError(
                    f"columns.{name}: list at most {MOST_DESCRIBED_CATEGORIES:,} categories, or "
                    "use `kind: histogram`"
                )
        return self


class SurvivalTask(GroupedTask):
    kind: Literal["survival"]
    time: str
    """The column of how long each row was followed."""
    since: str | None = None
    """The column of the date when that began. `time` is then the date when it ended."""
    event: str
    """The column that is 1 where that ended in the event, and 0 where it was censored."""
    horizon: float = Field(gt=0)
    """The last time on the curve, in the unit of `time`, or in days with `since`."""
    bins: int = Field(20, ge=1, le=200)
    """How many times the curve has, at even steps."""

    @model_validator(mode="after")
    def _columns_differ(self) -> Self:
        if len({self.time, self.event, self.by}) < 3:
            raise ValueError("`time`, `event` and `by` must be different columns. Change one")
        if self.since and self.since in (self.time, self.event, self.by):
            raise ValueError("`since` must be a column of its own. Change it")
        return self


FamilyName = Literal["linear", "logistic", "poisson", "hazards"]

_OUTCOME_KEYS = {
    "linear": (("label",), ("label_range",)),
    "logistic": (("label",), ("classes",)),
    "poisson": (("label",), ("label_range",)),
    "hazards": (("time", "event", "horizon"), ("since",)),
}
"""Those that each family needs, and those that it may have."""


class GlmTask(AnalysisTask):
    kind: Literal["glm"]
    family: FamilyName = "logistic"
    """For a number, one of two classes, a count, or the time to an event."""
    columns: Columns
    """Each has a `range`, is a `number`, or has `categories`, the first being the reference."""
    interactions: Words = ()
    """Products of two `columns`, each written `a:b`."""
    label: str | None = None
    """The column of the outcome, in every family but `hazards`."""
    classes: ClassGroups | None = None
    """Logistic: the two classes, the later being the positive one. By default 0 and 1."""
    label_range: Range | None = None
    """Linear and Poisson: the label is clipped to this. Without it, a first step finds a scale."""
    time: str | None = None
    """Hazards: the column of how long each row was followed."""
    since: str | None = None
    """Hazards: the column of the date when that began. `time` is then the date when it ended."""
    event: str | None = None
    """Hazards: the column that is 1 where that ended in the event, and 0 where it was censored."""
    horizon: float | None = Field(None, gt=0)
    """Hazards: the time at which all who are still followed are censored."""

    counts = False

    @property
    def outcome_columns(self) -> list[str]:
        return [name for name in (self.label, self.time, self.since, self.event) if name]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The two columns of each interaction."""
        return [self._pair(written) for written in self.interactions]

    def _pair(self, written: str) -> tuple[str, str]:
        # A column's own name may hold a colon.
        for at in (at for at, mark in enumerate(written) if mark == ":"):
            first, second = written[:at].strip(), written[at + 1 :].strip()
            if first != second and {first, second} <= self.columns.keys():
                return first, second
        raise ValueError(
            f"interactions: `{written}` does not name two different columns. Write `a:b`, with no "
            "spaces, and list both in `columns`"
        )

    @model_validator(mode="after")
    def _outcome_suits_the_family(self) -> Self:
        needed, allowed = _OUTCOME_KEYS[self.family]
        for key in "label", "classes", "label_range", "time", "since", "event", "horizon":
            if key in needed and not getattr(self, key):
                raise ValueError(f"`family: {self.family}` needs `{key}`. Add it")
            if key not in needed + allowed and getattr(self, key) is not None:
                raise ValueError(
                    f"`{key}` has no effect under `family: {self.family}`. Change one of them"
                )
        if self.classes and len(self.classes) != 2:
            raise ValueError(
                "classes: a logistic model has two. List two, or group the labels, as in "
                "`{well: [a], ill: [b, c]}`"
            )
        if self.family == "poisson" and self.label_range and self.label_range[0] < 0:
            raise ValueError("label_range: a count is never negative. Start it at 0")
        if len(set(self.outcome_columns)) < len(self.outcome_columns):
            raise ValueError("`time`, `since` and `event` must be different columns. Change one")
        return self

    @model_validator(mode="after")
    def _terms_can_be_named(self) -> Self:
        for name, column in self.columns.items():
            if name in self.outcome_columns:
                raise ValueError(f"columns.{name}: this is the outcome. Remove it from `columns`")
            if not (column.is_number or column.categories):
                raise ValueError(
                    f"columns.{name}: coefficients need the names of categories, which may not "
                    f"come from a silo's rows. Make it `number`, or give it {_SPELT_OUT}"
                )
            if len(column.categories or ()) == 1:
                raise ValueError(
                    f"columns.{name}: list the reference category and at least one more"
                )
        if len(set(map(frozenset, self.pairs))) < len(self.interactions):
            raise ValueError("interactions: a pair is listed twice. Keep one")
        return self


class EvaluationTask(AnalysisTask):
    kind: Literal["evaluate"]
    of: str
    """The name of an earlier study, or a model file."""
    trained_elsewhere: bool = False
    """Declares that none of the silos' rows trained the model. All of them then score it."""
    model: Function | None = None
    """The function that builds the module, where that is one of your own."""

    @property
    def names_a_file(self) -> bool:
        return self.of.endswith(".safetensors") or "/" in self.of

    @property
    def model_file(self) -> str:
        return self.of if self.names_a_file else f"studies/{self.of}/model.safetensors"

    @property
    def public_files(self) -> dict[str, str]:
        return {"of": self.model_file}

    @property
    def functions(self) -> dict[str, str]:
        return {"model": self.model} if self.model else {}


def _kind_of(given: Any) -> str:
    kind = given.get("kind") if isinstance(given, dict) else getattr(given, "kind", None)
    return f"[{kind or 'train'}]"


AnyTask = Annotated[
    Annotated[TrainingTask, Tag("[train]")]
    | Annotated[DescriptionTask, Tag("[describe]")]
    | Annotated[SurvivalTask, Tag("[survival]")]
    | Annotated[GlmTask, Tag("[glm]")]
    | Annotated[EvaluationTask, Tag("[evaluate]")]
    | Annotated[HistogramTask, Tag("[histogram]")],
    Discriminator(
        _kind_of,
        custom_error_type="kind",
        custom_error_message=(
            "there is no such `kind`. Use one of: train, describe, survival, glm, evaluate, "
            "histogram"
        ),
    ),
]
