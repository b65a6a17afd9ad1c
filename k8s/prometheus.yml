# Written by `steelyard render`, which replaces this file.
global:
  scrape_interval: 2s
  scrape_timeout: 2s
  evaluation_interval: 10s
rule_files:
- alerts.yml
scrape_configs:
- job_name: steelyard
  kubernetes_sd_configs:
  - role: pod
    namespaces:
      own_namespace: true
  relabel_configs:
  - source_labels:
    - __meta_kubernetes_pod_container_port_name
    regex: metrics
    action: keep
  - source_labels:
    - __meta_kubernetes_pod_label_app_kubernetes_io_component
    target_label: job
  - source_labels:
    - __meta_kubernetes_pod_label_app_kubernetes_io_name
    target_label: instance
