"""Scores in words, alike in the terminal and on the report's page."""

from collections.abc import Mapping

SCORE_NAMES = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "log_loss": "log-loss",
    "accuracy": "accuracy",
    "mean_risk": "mean risk",
    "r_squared": "R²",
}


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
