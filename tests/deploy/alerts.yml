rule_files: [../../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'steelyard_epsilon_spent{pool="asia"}', values: 1 1.7 1.9}
      - {series: 'steelyard_epsilon_budget{pool="asia"}', values: 2 2 2}
      - {series: 'steelyard_epsilon_spent{region="asia",silo="pune"}', values: 0 0.1 0.5}
      - {series: 'steelyard_epsilon_budget{region="asia",silo="pune"}', values: 0.5 0.5 0.5}
    alert_rule_test:
      - {alertname: SteelyardBudgetNearlySpent, eval_time: 1m}
      - alertname: SteelyardBudgetNearlySpent
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, pool: asia}
            exp_annotations: {summary: Pool asia has spent 95% of its epsilon.}
          - exp_labels: {severity: info, region: asia, silo: pune}
            exp_annotations: {summary: Silo pune has spent 100% of its epsilon.}

  - interval: 1m
    input_series:
      - {series: steelyard_round_age_seconds, values: 0+60x12 0 0}
      - {series: steelyard_deadline_seconds, values: 600+0x14}
    alert_rule_test:
      - {alertname: SteelyardRoundStalled, eval_time: 11m} # a round may end at its deadline
      - alertname: SteelyardRoundStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The round has gone on for 12m 0s. The cloud's log says whom it waits for.
      - {alertname: SteelyardRoundStalled, eval_time: 13m}

  - interval: 1m
    input_series:
      - {series: 'steelyard_silos_released{pool="asia"}', values: 2 0 0 0}
      - {series: 'steelyard_silos_released{pool="europe"}', values: 4 4 4 4}
      - {series: steelyard_finished, values: 0 0 0 1}
    alert_rule_test:
      - {alertname: SteelyardPoolSittingOut, eval_time: 1m}
      - alertname: SteelyardPoolSittingOut
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, pool: asia}
            exp_annotations:
              summary: Pool asia is missing from the model's updates. The cloud's log says why.
      - {alertname: SteelyardPoolSittingOut, eval_time: 3m} # the run is over

  - interval: 1m
    input_series:
      - {series: 'steelyard_refusals_total{silo="pune",reason="roster"}', values: 0 0 1+0x15}
      - {series: 'steelyard_refusals_total{silo="pune",reason="budget"}', values: 0+0x17}
    alert_rule_test:
      - {alertname: SteelyardSiloRefusing, eval_time: 1m}
      - alertname: SteelyardSiloRefusing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, silo: pune, reason: roster}
            exp_annotations: {summary: "Silo pune has refused an order, for the reason `roster`."}
      - {alertname: SteelyardSiloRefusing, eval_time: 15m}

  - interval: 1m
    input_series: # 30 days and 90 seconds from the start
      - {series: steelyard_certificate_expiry_timestamp_seconds, values: 2592090+0x2}
    alert_rule_test:
      - {alertname: SteelyardCertificateExpiring, eval_time: 1m}
      - alertname: SteelyardCertificateExpiring
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: >-
                The cloud has under 30 days left on its certificate.
                Renew it with `steelyard certify`.

  - interval: 1m
    input_series:
      - {series: 'steelyard_link_up{region="asia"}', values: 1 0+0x6}
      - {series: 'up{job="cloud",instance="cloud:7401"}', values: 1 0+0x6}
      - {series: 'up{job="unrelated",instance="other"}', values: 0+0x7}
    alert_rule_test:
      - {alertname: SteelyardLinkDown, eval_time: 5m}
      - {alertname: SteelyardMemberDown, eval_time: 5m}
      - alertname: SteelyardLinkDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, region: asia}
            exp_annotations:
              summary: The aggregator of asia has no link to its server. Its log says why.
      - alertname: SteelyardMemberDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: cloud, instance: "cloud:7401"}
            exp_annotations: {summary: "cloud:7401 does not answer Prometheus."}

  - interval: 1m
    input_series:
      - {series: 'steelyard_study_waits_for{study="ages",member="oslo"}', values: 1+0x70}
      - {series: 'steelyard_study_waiting_seconds{study="ages"}', values: 86340+60x70}
      - {series: 'steelyard_studies_unanswered{silo="oslo"}', values: 1+0x70}
      - {series: 'steelyard_study_epsilon{study="risk",state="failed"}', values: 1+0x70}
    alert_rule_test:
      - {alertname: SteelyardStudyWaiting, eval_time: 1m}
      - {alertname: SteelyardStudyUnanswered, eval_time: 4m}
      - {alertname: SteelyardStudyFailed, eval_time: 61m}
      - alertname: SteelyardStudyWaiting
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: info, study: ages, member: oslo}
            exp_annotations: {summary: The study ages has waited over a day for oslo.}
      - alertname: SteelyardStudyUnanswered
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info, silo: oslo}
            exp_annotations: {summary: Silo oslo has been asked for a study. See `steelyard studies`.}
      - alertname: SteelyardStudyFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, study: risk, state: failed}
            exp_annotations: {summary: The study risk has failed. `steelyard studies` says why.}
