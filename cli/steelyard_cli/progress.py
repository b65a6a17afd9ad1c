"""What a run shows on the terminal."""

import math
from collections.abc import Mapping
from typing import Any

from steelyard.federation import Federation


def score(federation: Federation, value: float) -> str:
    name = federation.task.score_name if federation.task else "accuracy"
    return f"{name} {value:.1%}" if name == "accuracy" else f"{name} {value:.3f}"


def round_line(federation: Federation, entry: Mapping[str, Any]) -> str:
    rounds = str(federation.training.rounds)
    parts = [f"round {entry['round']:>{len(rounds)}}/{rounds}", f"{entry['silos']} silos"]
    if entry["accuracy"] is not None:
        parts.append(score(federation, entry["accuracy"]))
    parts.append(f"epsilon {_rounded_up(entry['epsilon'])}")
    if entry["disagreement"] is not None:
        parts.append(
            f"disagreement {entry['disagreement']:.2f} +- {entry['disagreement_stderr']:.2f}"
        )
    return "   ".join([*parts, f"{entry['seconds']:.1f} s"])


def guarantee(report: Mapping[str, Any]) -> str:
    hidden = "all of a silo's data" if report["unit"] == "silo" else "any one row of a silo"
    return (
        f"{hidden} is hidden at epsilon {_rounded_up(report['epsilon'])}, "
        f"delta {report['delta']:g},\n          even if every server, every silo outside its pool "
        f"and {report['colluders']} inside it cheat together"
    )


def _rounded_up(epsilon: float) -> str:
    return f"{math.ceil(epsilon * 1000) / 1000:.3f}"
