# Written by `steelyard render`, which replaces this file.
groups:
- name: steelyard
  rules:
  - alert: SteelyardBudgetNearlySpent
    expr: steelyard_epsilon_spent / steelyard_epsilon_budget >= 0.9
    for: 0s
    labels:
      severity: info
    annotations:
      summary: '{{ if $labels.silo }}Silo {{ $labels.silo }}{{ else if $labels.pool }}Pool {{ $labels.pool
        }}{{ else if $labels.region }}The aggregator of {{ $labels.region }}{{ else }}The cloud{{
        end }} has spent {{ $value | humanizePercentage }} of its epsilon.'
  - alert: SteelyardRoundStalled
    expr: steelyard_round_age_seconds > steelyard_deadline_seconds
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: The round has gone on for {{ $value | humanizeDuration }}. The cloud's log says whom
        it waits for.
  - alert: SteelyardPoolSittingOut
    expr: steelyard_silos_released == 0 and ignoring (pool) steelyard_finished == 0
    for: 1m
    labels:
      severity: warning
    annotations:
      summary: '{{ if $labels.silo }}Silo {{ $labels.silo }}{{ else if $labels.pool }}Pool {{ $labels.pool
        }}{{ else if $labels.region }}The aggregator of {{ $labels.region }}{{ else }}The cloud{{
        end }} is missing from the model''s updates. The cloud''s log says why.'
  - alert: SteelyardSiloRefusing
    expr: increase(steelyard_refusals_total[10m]) > 0
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ if $labels.silo }}Silo {{ $labels.silo }}{{ else if $labels.pool }}Pool {{ $labels.pool
        }}{{ else if $labels.region }}The aggregator of {{ $labels.region }}{{ else }}The cloud{{
        end }} has refused an order, for the reason `{{ $labels.reason }}`.'
  - alert: SteelyardStudyWaiting
    expr: steelyard_study_waits_for and on (study) steelyard_study_waiting_seconds > 86400
    for: 0s
    labels:
      severity: info
    annotations:
      summary: The study {{ $labels.study }} has waited over a day for {{ $labels.member }}.
  - alert: SteelyardStudyUnanswered
    expr: steelyard_studies_unanswered > 0
    for: 5m
    labels:
      severity: info
    annotations:
      summary: '{{ if $labels.silo }}Silo {{ $labels.silo }}{{ else if $labels.pool }}Pool {{ $labels.pool
        }}{{ else if $labels.region }}The aggregator of {{ $labels.region }}{{ else }}The cloud{{
        end }} has been asked for a study. See `steelyard studies`.'
  - alert: SteelyardStudyFailed
    expr: steelyard_study_epsilon{state="failed"} unless steelyard_study_epsilon offset 1h
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: The study {{ $labels.study }} has failed. `steelyard studies` says why.
  - alert: SteelyardCertificateExpiring
    expr: steelyard_certificate_expiry_timestamp_seconds - time() < 30 * 86400
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: '{{ if $labels.silo }}Silo {{ $labels.silo }}{{ else if $labels.pool }}Pool {{ $labels.pool
        }}{{ else if $labels.region }}The aggregator of {{ $labels.region }}{{ else }}The cloud{{
        end }} has under 30 days left on its certificate. Renew it with `steelyard certify`.'
  - alert: SteelyardLinkDown
    expr: steelyard_link_up == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: '{{ if $labels.silo }}Silo {{ $labels.silo }}{{ else if $labels.pool }}Pool {{ $labels.pool
        }}{{ else if $labels.region }}The aggregator of {{ $labels.region }}{{ else }}The cloud{{
        end }} has no link to its server. Its log says why.'
  - alert: SteelyardMemberDown
    expr: up{job=~"cloud|aggregator|silo"} == 0
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }} does not answer Prometheus.'
