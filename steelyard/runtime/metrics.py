"""Building Prometheus metrics from public or already released values."""

from collections.abc import Mapping
from typing import Any

from prometheus_client.core import Metric

_HELP = {
    "epsilon_spent": "Privacy loss so far, of the silo that has lost most.",
    "epsilon_budget": "The most privacy loss that a silo allows.",
    "epsilon_bound": "The most that this run's schedule can cost any silo.",
    "budget_left": "The share of mu squared that is left, at the silo that has least.",
    "studies": "Studies that have not ended, by state.",
    "studies_unanswered": "Studies that wait for this silo's answer.",
    "study_waiting_seconds": "How long a study has waited for answers.",
    "study_waits_for": "1 for each member whose answer a study waits for.",
    "study_epsilon": "The most that a study may cost a silo, taken alone.",
    "study_epsilon_spent": "What a study has cost the silo that paid most, taken alone.",
    "round_epsilon": "Privacy loss of the last round taken alone. These do not add up.",
    "disagreement": "Mean squared distance of updates from the reference, on a 0-to-1 scale.",
    "disagreement_stderr": "Standard error of the disagreement.",
    "disagreement_smoothed": "Disagreement averaged over recent rounds.",
    "disagreement_smoothed_stderr": "Standard error of the smoothed disagreement.",
    "disagreement_between_pools": "Noise-corrected disagreement between the pools' means.",
    "disagreement_between_pools_stderr": "Standard error of the disagreement between pools.",
    "noise_sigma": "Noise on one silo's own update in the last round, at radius 1.",
    "noise_saving": "Share of noise variance that per-pool allocation saves over one level.",
    "radius": "The clipping radius.",
    "round": "Rounds finished, on the cloud; the current round elsewhere.",
    "rounds": "Rounds that the run will have.",
    "finished": "1 once the run has ended.",
    "auroc": "Area under the ROC curve on the public test rows. A guess gets 0.5.",
    "auprc": "Area under precision against recall on the public test rows.",
    "log_loss": "Mean negative log-likelihood on the public test rows.",
    "accuracy": "Accuracy on the public test rows; R squared in regression.",
    "majority_share": "The accuracy of always naming the commonest class of the public test rows.",
    "silos": "Silos in the federation file.",
    "silos_online": "Silos whose link is up.",
    "silos_released": "Silos in the last round's sum; 0 if the pool sat it out.",
    "step_seconds": "How long each step of the last round took.",
    "round_age_seconds": "How long the current round has been going on.",
    "deadline_seconds": "How long each step of a round may take.",
    "upload_bytes": "Size of one silo's upload in the last round.",
    "link_up": "1 while the link to this member's server is up.",
    "certificate_expiry_timestamp_seconds": "When its own or its authority's certificate ends.",
    "received_bytes": "Bytes of vectors received from below.",
    "refusals": "Orders that silos refused.",
    "overruns": "Answers that took longer than the first rung of the ladder of times.",
    "spoiled_sums": "Sums discarded because they did not cancel or were too long.",
}

Samples = Mapping[Any, float | None]
"""By tuple of label values."""


def gauge(name: str, value: float | None) -> Metric:
    return gauges(name, (), {(): value})


def gauges(name: str, labels: tuple[str, ...], samples: Samples) -> Metric:
    """A value of None is left out."""
    return _family("gauge", name, "", labels, samples)


def counters(name: str, labels: tuple[str, ...], samples: Samples) -> Metric:
    return _family("counter", name, "_total", labels, samples)


def _family(kind: str, name: str, suffix: str, labels: tuple[str, ...], samples: Samples) -> Metric:
    family = Metric(f"steelyard_{name}", _HELP[name], kind)
    for values, value in samples.items():
        if value is not None:
            family.add_sample(family.name + suffix, dict(zip(labels, values, strict=True)), value)
    return family
