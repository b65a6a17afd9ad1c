"""What a run shows on the terminal."""

from collections.abc import Mapping
from typing import Any

from steelyard.privacy.accounting import format_epsilon
from steelyard.wording import describe_scores


def round_line(entry: Mapping[str, Any], rounds: int, silos: int) -> str:
    parts = [
        f"round {entry['round']:>{len(str(rounds))}}/{rounds}",
        f"{entry['silos']} silos"
        if entry["silos"] == silos
        else f"{entry['silos']} of {silos} silos",
        *describe_scores(entry["scores"], entry["majority_share"]),
    ]
    parts.append(f"epsilon {format_epsilon(entry['epsilon'])}")
    if entry["disagreement"] is not None:
        parts.append(
            f"disagreement {entry['disagreement']:.2f} +- {entry['disagreement_stderr']:.2f}"
        )
    return "  ".join([*parts, f"{entry['seconds']:.1f} s"])


def learned(result: Mapping[str, Any]) -> str:
    values, guess = {name: s["value"] for name, s in result["scores"].items()}, result["guess"]
    lines = [", ".join(describe_scores(values, guess.get("accuracy"))) + " on the public test rows"]
    if "mean_risk" in values:
        lines.append(
            f"mean risk {values['mean_risk']:.1%}, where the rate is {guess['mean_risk']:.1%}"
        )
    return "\n          ".join([*lines, *result["warnings"]])


def guarantee(report: Mapping[str, Any]) -> str:
    hidden = "all of a silo's data" if report["unit"] == "silo" else "any one row of a silo"
    promised = format_epsilon(max(report["epsilon_budget"], report["epsilon"]))
    return (
        f"{hidden} is hidden at epsilon {promised}, delta {report['delta']:g},\n"
        "          even if every server, every silo outside its pool "
        f"and {report['colluders']} inside it cheat together"
    )
