"""Filling the page's template from the content of `report.json`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Any

import jinja2

from steelyard.core.accounting import format_epsilon, mu_for
from steelyard.data.thinning import even_picks
from steelyard.report import charts
from steelyard.report.charts import Point, line_chart
from steelyard.report.wording import counted, describe_participation
from steelyard.studies.kinds import KINDS
from steelyard.studies.score_names import SCORE_NAMES, format_score

PAGE = "report.html"

MOST_ROUNDS = 200
_MOST_POOLS = 100

Entry = Mapping[str, Any]


@dataclass(frozen=True)
class PoolNoise:
    """In the last round that the pool released, for updates of length 1."""

    name: str
    silos: int
    own: float

    @property
    def in_mean(self) -> float:
        return self.own / math.sqrt(self.silos)


def render_page(report: Entry, rounds: Sequence[Entry] | None = None) -> str:
    """Every name in `report` is escaped, and so stays text. `rounds` are those to draw."""
    planned = report["rounds_planned"]
    pools = report["pools"][:_MOST_POOLS]
    result = report["result"]
    mu = mu_for(report["study_epsilon"], report["delta"]) if report["study_epsilon"] else 0
    if rounds is None:
        rounds = [report["rounds"][at] for at in even_picks(len(report["rounds"]), MOST_ROUNDS)]
    lead = next(iter(result.get("scores", ())), None) if result else None
    scores, epsilons, disagreement, noise = [], [], [], {}
    for entry in rounds:
        number, stderr = entry["round"], entry["disagreement_stderr"] or 0
        scores.append(Point(number, entry.get("scores", {}).get(lead)))
        epsilons.append(Point(number, entry["epsilon"]))
        disagreement.append(Point(number, entry["disagreement"], stderr))
        for name in (pool["name"] for pool in pools):
            if (released := entry["pools"][name])["sigma"] is not None:
                noise[name] = PoolNoise(name, released["silos"], released["sigma"])
    return _template().render(
        report=report,
        frame=charts,
        lead=lead,
        lines=KINDS[report["kind"]].describe(result),
        score=format_score,
        score_names=SCORE_NAMES,
        participation=describe_participation(report),
        silos=sum(pool["silos"] for pool in report["pools"]),
        regions=sum(len(pool["regions"]) for pool in report["pools"]),
        pools=pools,
        noise=[noise[pool["name"]] for pool in pools if pool["name"] in noise],
        # The best test between two equally likely data sets, under mu-Gaussian privacy.
        best_guess=math.ceil(1000 * NormalDist().cdf(mu / 2)) / 10,
        score_chart=line_chart(scores, planned, "{:.3g}".format),
        epsilon_chart=line_chart(epsilons, planned, limit=report["epsilon_budget"]),
        disagreement_chart=line_chart(disagreement, planned),
        listed=rounds,
    )


def _percent(share: float) -> str:
    return f"{round(100 * share, 1):g}%"


def _rounded_up(epsilon: float) -> str:
    """A privacy cost is never shown as smaller than it is."""
    return format_epsilon(epsilon, 4).rstrip("0").rstrip(".")


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(up=_rounded_up, counted=counted, percent=_percent)
    return environment.get_template("page.html.jinja")
