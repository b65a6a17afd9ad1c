"""Scores and turnout in words, alike in the terminal and on the report's page."""

from collections.abc import Mapping
from typing import Any

SCORE_NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "log_loss": "log-loss",
    "accuracy": "accuracy",
    "mean_risk": "mean risk",
    "r_squared": "R²",
}
_MOST_NAMED = 5


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_score(name: str, value: float) -> str:
    return f"{value:.1%}" if name in ("accuracy", "mean_risk") else f"{value:.3f}"


def describe_scores(values: Mapping[str, float], majority_share: float | None) -> list[str]:
    """Accuracy never stands without the share that always naming one class gets."""
    return [
        f"{SCORE_NAMES[name]} {format_score(name, value)}"
        + (f" (majority {majority_share:.1%})" if name == "accuracy" else "")
        for name, value in values.items()
        if name != "mean_risk"
    ]


def describe_participation(report: Mapping[str, Any]) -> str:
    found, rounds = report["participation"], len(report["rounds"])
    silos = counted(found["silos"], "silo")
    if not rounds:
        return f"No round has finished, so none of the {silos} has taken part yet."
    if not found["missed"]:
        return f"{silos} took part, each in every round."
    worst = list(found["missed"].items())[:_MOST_NAMED]
    return (
        f"Of {silos}, {found['in_every_round']:,} took part in every round and "
        f"{found['in_any_round']:,} in any. A round held {found['mean_silos']:,.1f} on average, "
        f"with {found['mean_weight']:.0%} of the weight. Rounds missed, of {rounds:,}: "
        + ", ".join(f"{name} {missed:,}" for name, missed in worst)
        + ("." if found["silos"] - found["in_every_round"] <= _MOST_NAMED else ", and others.")
    )
