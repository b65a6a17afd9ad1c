"""Prometheus alert rules."""

from steelyard.deploy.documents import Document

_WHO = (
    "{{ if $labels.silo }}Silo {{ $labels.silo }}"
    "{{ else if $labels.pool }}Pool {{ $labels.pool }}"
    "{{ else if $labels.region }}The aggregator of {{ $labels.region }}"
    "{{ else }}The cloud{{ end }}"
)


def alert_rules() -> Document:
    rules = [
        _rule(
            "BudgetNearlySpent",
            "steelyard_epsilon_spent / steelyard_epsilon_budget >= 0.9",
            "0s",
            "info",
            f"{_WHO} has spent {{{{ $value | humanizePercentage }}}} of its epsilon.",
        ),
        _rule(
            "RoundStalled",
            "steelyard_round_age_seconds > steelyard_deadline_seconds",
            "1m",
            "critical",
            "The round has gone on for {{ $value | humanizeDuration }}. "
            "The cloud's log says whom it waits for.",
        ),
        _rule(
            "PoolSittingOut",
            "steelyard_silos_released == 0 and ignoring (pool) steelyard_finished == 0",
            "1m",
            "warning",
            f"{_WHO} is missing from the model's updates. The cloud's log says why.",
        ),
        _rule(
            "SiloRefusing",
            "increase(steelyard_refusals_total[10m]) > 0",
            "0s",
            "warning",
            f"{_WHO} has refused an order, for the reason `{{{{ $labels.reason }}}}`.",
        ),
        _rule(
            "StudyWaiting",
            "steelyard_study_waits_for and on (study) steelyard_study_waiting_seconds > 86400",
            "0s",
            "info",
            "The study {{ $labels.study }} has waited over a day for {{ $labels.member }}.",
        ),
        _rule(
            "StudyUnanswered",
            "steelyard_studies_unanswered > 0",
            "5m",
            "info",
            f"{_WHO} has been asked for a study. See `steelyard studies`.",
        ),
        _rule(
            "StudyFailed",
            'steelyard_study_epsilon{state="failed"} unless steelyard_study_epsilon offset 1h',
            "0s",
            "warning",
            "The study {{ $labels.study }} has failed. `steelyard studies` says why.",
        ),
        _rule(
            "CertificateExpiring",
            "steelyard_certificate_expiry_timestamp_seconds - time() < 30 * 86400",
            "0s",
            "warning",
            f"{_WHO} has under 30 days left on its certificate. Renew it with `steelyard certify`.",
        ),
        _rule(
            "LinkDown",
            "steelyard_link_up == 0",
            "5m",
            "warning",
            f"{_WHO} has no link to its server. Its log says why.",
        ),
        _rule(
            "MemberDown",
            'up{job=~"cloud|aggregator|silo"} == 0',
            "5m",
            "critical",
            "{{ $labels.instance }} does not answer Prometheus.",
        ),
    ]
    return {"groups": [{"name": "steelyard", "rules": rules}]}


def _rule(name: str, condition: str, lasting: str, severity: str, summary: str) -> Document:
    return {
        "alert": f"Steelyard{name}",
        "expr": condition,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": {"summary": summary},
    }
