# Written by `steelyard render`, which replaces this file.
apiVersion: 1
providers:
- name: steelyard
  type: file
  options:
    path: /etc/grafana/dashboards
