# Written by `steelyard render`, which replaces this file.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
- name: alerts
  files:
  - alerts.yml
- name: grafana-datasources
  files:
  - grafana/datasources/prometheus.yml
- name: grafana-providers
  files:
  - grafana/providers/steelyard.yml
- name: grafana-dashboards
  files:
  - grafana/dashboards/operator.json
  - grafana/dashboards/silo.json
  - grafana/dashboards/studies.json
