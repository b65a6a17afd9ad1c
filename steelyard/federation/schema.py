"""The federation file as frozen values."""

import hashlib
import json
from collections import Counter
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from steelyard.federation.channel import Channel
from steelyard.federation.fields import Epsilon, Name, Section, suggest
from steelyard.federation.task import TaskSettings
from steelyard.federation.training import Training

MAX_SILOS = 1_000_000

Unit = Literal["silo", "record"]
Weights = Literal["equal", "rows", "declared", "precision"]
Address = Annotated[str, Field(pattern=r"^(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9._-]+):[0-9]{1,5}$")]


class Silo(Section):
    name: Name
    weight: float = Field(1.0, ge=1e-6, le=1e9)
    """Its say in the mean. Giving one makes `weights: declared` the default."""
    rows: int | None = Field(None, ge=1, le=10**9)
    """The declared row count, which `unit: record` divides by. The silo may hold fewer."""
    epsilon: Epsilon | None = None
    """Its own budget, in place of `privacy.epsilon`."""
    data: str | None = None
    key: Annotated[str, Field(pattern=r"^ed25519:[0-9a-f]{64}$")] | None = None
    """The public identity key that `steelyard keygen` printed."""


def _listed_or_not(given: Any) -> str:
    return "[list]" if isinstance(given, list | tuple) else "[scalar]"


def _bare_name(given: Any) -> Any:
    return {"name": given} if isinstance(given, str) else given


Region = Annotated[
    Annotated[int, Field(ge=1, le=MAX_SILOS), Tag("[scalar]")]
    | Annotated[
        tuple[Annotated[Silo, BeforeValidator(_bare_name)], ...], Field(min_length=1), Tag("[list]")
    ],
    Discriminator(_listed_or_not),
]
Pools = Annotated[
    Annotated[Literal["regions", "federation"], Tag("[scalar]")]
    | Annotated[tuple[Annotated[tuple[Name, ...], Field(min_length=1)], ...], Tag("[list]")],
    Discriminator(_listed_or_not),
]


class Privacy(Section):
    epsilon: Epsilon
    """Each silo's budget, over its whole life."""
    delta: float = Field(1e-5, ge=1e-15, le=0.1)
    unit: Unit = "silo"
    """What the guarantee hides: all of a silo's data, or any one row."""
    colluders: int = Field(1, ge=0, le=MAX_SILOS)
    """How many members of a silo's own pool may side with the servers."""
    pools: Pools = "regions"
    """Whose sum is the smallest thing that anyone sees."""
    allocation: Literal["optimal", "uniform"] = "optimal"
    weights: Weights | None = None
    """Each silo's say in the mean: by default `equal`, or `rows` under `unit: record`."""
    schedule: Literal["constant", "channel"] = "constant"
    channel: Channel | None = None
    disagreement_share: float = Field(0.05, ge=0, le=0.5)
    """The most of mu^2 that is paid to measure disagreement."""

    @model_validator(mode="after")
    def _channel_needs_its_schedule(self) -> Self:
        if self.channel is not None and self.schedule != "channel":
            raise ValueError("`channel` has no effect. Add `schedule: channel`, or remove it")
        return self


class Network(Section):
    """Where the servers are reached. No part of the fingerprint, so that a server can move."""

    cloud: Address | None = None
    aggregators: dict[Name, Address] = Field(default_factory=dict)


class Federation(Section):
    name: Name = "federation"
    regions: dict[Name, Region] = Field(min_length=1)
    """Each region's count of silos, or a list of them."""
    privacy: Privacy
    training: Training = Training()
    task: TaskSettings | None = None
    network: Network = Network()

    @cached_property
    def rounds(self) -> int:
        """Under `unit: record` a round is one gradient step, so it takes more of them."""
        return self.training.rounds or (40 if self.privacy.unit == "record" else 10)

    @cached_property
    def weights(self) -> Weights:
        """With equal weights under `unit: record`, the smallest silo would set everyone's noise."""
        usual: Weights = "rows" if self.privacy.unit == "record" else "equal"
        return self.privacy.weights or ("declared" if self.weighted_silos else usual)

    @property
    def weighted_silos(self) -> list[str]:
        """Those that the file gives a `weight` of their own."""
        return [silo.name for silo in self._listed() if silo.weight != 1]

    @property
    def needs_row_counts(self) -> bool:
        return self.privacy.unit == "record" or self.weights == "rows"

    @property
    def calibrates(self) -> bool:
        """Whether rows are weighted to fit the radius, in place of being clipped to it.

        That takes a loss and labels that are known, and a server rate that is free to follow.
        """
        task, channel = self.task, self.privacy.channel
        known = task is not None and not (task.loss or task.loader)
        fixed = self.training.server_rate or (channel and channel.beta)
        return self.privacy.unit == "record" and known and not fixed

    def size_of(self, region: str) -> int:
        silos = self.regions[region]
        return silos if isinstance(silos, int) else len(silos)

    def silo_names(self, region: str) -> list[str]:
        silos = self.regions[region]
        if isinstance(silos, int):
            return [f"{region}-{number}" for number in range(1, silos + 1)]
        return [silo.name for silo in silos]

    @cached_property
    def silos(self) -> dict[str, Silo]:
        """Every silo by name, region by region, the counted ones included."""
        return {
            silo.name: silo
            for region, silos in self.regions.items()
            for silo in (
                [Silo.model_construct(name=name) for name in self.silo_names(region)]
                if isinstance(silos, int)
                else silos
            )
        }

    @cached_property
    def fingerprint(self) -> bytes:
        """A hash of the file's meaning: comments, spacing and order do not change it."""
        return self._fingerprint_under(self.weights, self.rounds)

    @cached_property
    def first_format_fingerprint(self) -> bytes:
        """The one in checkpoints of format 1, whose defaults were the same under every unit."""
        return self._fingerprint_under(self.privacy.weights or "equal", self.training.rounds or 10)

    def _fingerprint_under(self, weights: Weights, rounds: int) -> bytes:
        """These two defaults follow from other keys, so they are hashed as they come out."""
        content = self.model_dump(mode="json", exclude_defaults=True, exclude={"network"})
        training = content.pop("training", {}) | {"rounds": rounds}
        content["privacy"]["weights"] = weights
        # Stored checkpoints hold hashes that leave these values out.
        if weights == "equal":
            del content["privacy"]["weights"]
        if rounds == 10:
            del training["rounds"]
        content |= {"training": training} if training else {}
        for silos in content["regions"].values():
            if isinstance(silos, list):
                silos.sort(key=lambda silo: silo["name"])
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).digest()

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def changed(self, **sections: Any) -> "Federation":
        """A validated copy: `changed(privacy={"epsilon": 2})` keeps the section's other keys."""
        content = self.model_dump(exclude_unset=True)
        for key, value in sections.items():
            merges = isinstance(value, dict) and key != "regions"
            content[key] = (content.get(key) or {}) | value if merges else value
        return Federation.model_validate(content)

    def with_silos(self, **columns: dict[str, Any]) -> "Federation":
        """A copy that lists every silo, with values set by name: `with_silos(rows={"a": 9})`."""
        regions = {
            region: [
                self.silos[name].model_dump(exclude_unset=True)
                | {key: values[name] for key, values in columns.items() if name in values}
                for name in self.silo_names(region)
            ]
            for region in self.regions
        }
        return self.changed(regions=regions)

    @model_validator(mode="after")
    def _silos_are_distinct(self) -> Self:
        count = sum(map(self.size_of, self.regions))
        if count > MAX_SILOS:
            raise ValueError(f"regions: {count:,} silos is past the limit of {MAX_SILOS:,}")
        names = [silo.name for silo in self._listed()]
        # A counted silo, `region-7`, can only clash with a listed one.
        for region in dict.fromkeys(name.rpartition("-")[0] for name in names):
            if isinstance(self.regions.get(region), int):
                names += self.silo_names(region)
        if repeated := _first_repeat(names):
            raise ValueError(f"regions: two silos are called `{repeated}`. Rename one")
        # One key under two names would count one silo's noise twice.
        if repeated := _first_repeat([silo.key for silo in self._listed() if silo.key]):
            raise ValueError(f"regions: two silos have the key {repeated}. Each needs its own")
        return self

    @model_validator(mode="after")
    def _regions_exist(self) -> Self:
        pools = self.privacy.pools
        pooled = [] if isinstance(pools, str) else [name for group in pools for name in group]
        for key, names in ("privacy.pools", pooled), ("network", self.network.aggregators):
            for name in names:
                if name not in self.regions:
                    hint = suggest(name, list(self.regions))
                    raise ValueError(f"{key}: there is no region `{name}`. {hint}")
        if repeated := _first_repeat(pooled):
            raise ValueError(f"privacy.pools: `{repeated}` is listed twice. Keep one")
        return self

    def _listed(self) -> list[Silo]:
        listed = (silos for silos in self.regions.values() if not isinstance(silos, int))
        return [silo for silos in listed for silo in silos]


def _first_repeat(names: list[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)
