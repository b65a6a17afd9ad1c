# Written by `steelyard render`, which replaces this file.
global:
  scrape_interval: 2s
  scrape_timeout: 2s
  evaluation_interval: 10s
rule_files:
- alerts.yml
scrape_configs:
- job_name: cloud
  static_configs:
  - targets:
    - cloud:7401
- job_name: aggregator
  static_configs:
  - targets:
    - aggregator-europe:7401
    - aggregator-americas:7401
    - aggregator-asia:7401
- job_name: silo
  static_configs:
  - targets:
    - silo-europe-1:7401
    - silo-europe-2:7401
    - silo-europe-3:7401
    - silo-europe-4:7401
    - silo-americas-1:7401
    - silo-americas-2:7401
    - silo-americas-3:7401
    - silo-asia-1:7401
    - silo-asia-2:7401
