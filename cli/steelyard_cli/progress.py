"""What a run shows on the terminal."""

from collections.abc import Mapping
from typing import Any

from steelyard.federation import Federation
from steelyard.privacy.accounting import format_epsilon


def score(federation: Federation, value: float) -> str:
    name = federation.task.score_name if federation.task else "accuracy"
    return f"{name} {value:.1%}" if name == "accuracy" else f"{name} {value:.3f}"


def round_line(federation: Federation, entry: Mapping[str, Any], rounds: int) -> str:
    parts = [f"round {entry['round']:>{len(str(rounds))}}/{rounds}", f"{entry['silos']} silos"]
    if entry["accuracy"] is not None:
        parts.append(score(federation, entry["accuracy"]))
    parts.append(f"epsilon {format_epsilon(entry['epsilon'])}")
    if entry["disagreement"] is not None:
        parts.append(
            f"disagreement {entry['disagreement']:.2f} +- {entry['disagreement_stderr']:.2f}"
        )
    return "   ".join([*parts, f"{entry['seconds']:.1f} s"])


def guarantee(report: Mapping[str, Any]) -> str:
    hidden = "all of a silo's data" if report["unit"] == "silo" else "any one row of a silo"
    promised = format_epsilon(max(report["epsilon_budget"], report["epsilon"]))
    return (
        f"{hidden} is hidden at epsilon {promised}, delta {report['delta']:g},\n"
        "          even if every server, every silo outside its pool "
        f"and {report['colluders']} inside it cheat together"
    )
