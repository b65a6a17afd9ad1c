# Written by `steelyard render`, which replaces this file.
# `docker compose up`, then watch http://127.0.0.1:3000.
# `docker compose down --volumes` starts over.
name: steelyard-demo
services:
  provision:
    build:
      context: .
      target: provisioner
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
        VOLUMES: /testbed/cloud /testbed/aggregators/europe /testbed/aggregators/americas /testbed/aggregators/asia
          /testbed/silos/europe-1 /testbed/silos/europe-2 /testbed/silos/europe-3 /testbed/silos/europe-4
          /testbed/silos/americas-1 /testbed/silos/americas-2 /testbed/silos/americas-3 /testbed/silos/asia-1
          /testbed/silos/asia-2
    command:
    - volume
    - demo
    - /testbed
    - --pace=${STEELYARD_PACE:-5}
    network_mode: none
    volumes:
    - testbed:/testbed
    - cloud:/testbed/cloud
    - aggregator-europe:/testbed/aggregators/europe
    - aggregator-americas:/testbed/aggregators/americas
    - aggregator-asia:/testbed/aggregators/asia
    - silo-europe-1:/testbed/silos/europe-1
    - silo-europe-2:/testbed/silos/europe-2
    - silo-europe-3:/testbed/silos/europe-3
    - silo-europe-4:/testbed/silos/europe-4
    - silo-americas-1:/testbed/silos/americas-1
    - silo-americas-2:/testbed/silos/americas-2
    - silo-americas-3:/testbed/silos/americas-3
    - silo-asia-1:/testbed/silos/asia-1
    - silo-asia-2:/testbed/silos/asia-2
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
  cloud:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - cloud
    - /bundle
    - --out=/bundle/runs/demo
    - --listen=[::]:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - backbone
    depends_on:
      aggregator-europe:
        condition: service_started
      aggregator-americas:
        condition: service_started
      aggregator-asia:
        condition: service_started
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - cloud:/bundle
    restart: on-failure
  aggregator-europe:
    build:
      context: .
      target: aggregator
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - aggregator
    - /bundle
    - --listen=[::]:7400
    - --connect=cloud:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - backbone
    - region-europe
    depends_on:
      silo-europe-1:
        condition: service_started
      silo-europe-2:
        condition: service_started
      silo-europe-3:
        condition: service_started
      silo-europe-4:
        condition: service_started
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - aggregator-europe:/bundle:ro
    restart: on-failure
  aggregator-americas:
    build:
      context: .
      target: aggregator
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - aggregator
    - /bundle
    - --listen=[::]:7400
    - --connect=cloud:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - backbone
    - region-americas
    depends_on:
      silo-americas-1:
        condition: service_started
      silo-americas-2:
        condition: service_started
      silo-americas-3:
        condition: service_started
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - aggregator-americas:/bundle:ro
    restart: on-failure
  aggregator-asia:
    build:
      context: .
      target: aggregator
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - aggregator
    - /bundle
    - --listen=[::]:7400
    - --connect=cloud:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - backbone
    - region-asia
    depends_on:
      silo-asia-1:
        condition: service_started
      silo-asia-2:
        condition: service_started
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - aggregator-asia:/bundle:ro
    restart: on-failure
  silo-europe-1:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - client
    - /bundle
    - --connect=aggregator-europe:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - region-europe
    depends_on:
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - silo-europe-1:/bundle
    restart: on-failure
  silo-europe-2:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - client
    - /bundle
    - --connect=aggregator-europe:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - region-europe
    depends_on:
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - silo-europe-2:/bundle
    restart: on-failure
  silo-europe-3:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - client
    - /bundle
    - --connect=aggregator-europe:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - region-europe
    depends_on:
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - silo-europe-3:/bundle
    restart: on-failure
  silo-europe-4:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - client
    - /bundle
    - --connect=aggregator-europe:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - region-europe
    depends_on:
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - silo-europe-4:/bundle
    restart: on-failure
  silo-americas-1:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - client
    - /bundle
    - --connect=aggregator-americas:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - region-americas
    depends_on:
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - silo-americas-1:/bundle
    restart: on-failure
  silo-americas-2:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - client
    - /bundle
    - --connect=aggregator-americas:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - region-americas
    depends_on:
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - silo-americas-2:/bundle
    restart: on-failure
  silo-americas-3:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - client
    - /bundle
    - --connect=aggregator-americas:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - region-americas
    depends_on:
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - silo-americas-3:/bundle
    restart: on-failure
  silo-asia-1:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - client
    - /bundle
    - --connect=aggregator-asia:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - region-asia
    depends_on:
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - silo-asia-1:/bundle
    restart: on-failure
  silo-asia-2:
    build:
      context: .
      target: trainer
      args:
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
    command:
    - client
    - /bundle
    - --connect=aggregator-asia:7400
    - --stay
    - --metrics-host=0.0.0.0
    - --metrics-port=7401
    - --health-port=7402
    networks:
    - region-asia
    depends_on:
      provision:
        condition: service_completed_successfully
    healthcheck:
      test:
      - CMD
      - steelyard
      - health
      - '7402'
      start_period: 10m
    stop_grace_period: 30s
    init: true
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    volumes:
    - silo-asia-2:/bundle
    restart: on-failure
  prometheus:
    image: prom/prometheus:v3.5.0
    user: 65534:65534
    command:
    - --config.file=/etc/prometheus/prometheus.yml
    - --storage.tsdb.path=/prometheus
    - --storage.tsdb.retention.size=1GB
    - --web.listen-address=prometheus-listener:9090
    - --log.level=warn
    networks:
      monitoring:
        aliases:
        - prometheus-listener
      backbone: {}
      region-europe: {}
      region-americas: {}
      region-asia: {}
    ports:
    - 127.0.0.1:${STEELYARD_PROMETHEUS_PORT:-9090}:9090
    volumes:
    - type: bind
      source: ./monitoring
      target: /etc/prometheus
      read_only: true
      bind:
        create_host_path: false
    - prometheus:/prometheus
    read_only: true
    tmpfs:
    - /tmp
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    restart: on-failure
  grafana:
    image: grafana/grafana:12.3.0
    user: '472'
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: 'true'
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_AUTH_BASIC_ENABLED: 'false'
      GF_AUTH_DISABLE_LOGIN_FORM: 'true'
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/operator.json
      GF_ANALYTICS_REPORTING_ENABLED: 'false'
      GF_ANALYTICS_CHECK_FOR_UPDATES: 'false'
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: 'false'
      GF_PLUGINS_PREINSTALL_DISABLED: 'true'
      GF_LOG_LEVEL: warn
    networks:
    - monitoring
    ports:
    - 127.0.0.1:${STEELYARD_GRAFANA_PORT:-3000}:3000
    volumes:
    - type: bind
      source: ./monitoring/grafana/datasources
      target: /etc/grafana/provisioning/datasources
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ./monitoring/grafana/providers
      target: /etc/grafana/provisioning/dashboards
      read_only: true
      bind:
        create_host_path: false
    - type: bind
      source: ./monitoring/grafana/dashboards
      target: /etc/grafana/dashboards
      read_only: true
      bind:
        create_host_path: false
    read_only: true
    tmpfs:
    - /tmp
    - /var/lib/grafana:uid=472,mode=0700
    cap_drop:
    - ALL
    security_opt:
    - no-new-privileges:true
    logging:
      driver: local
    restart: on-failure
networks:
  backbone:
    internal: true
  region-europe:
    internal: true
  region-americas:
    internal: true
  region-asia:
    internal: true
  monitoring:
    internal: false
volumes:
  testbed: {}
  cloud: {}
  aggregator-europe: {}
  aggregator-americas: {}
  aggregator-asia: {}
  silo-europe-1: {}
  silo-europe-2: {}
  silo-europe-3: {}
  silo-europe-4: {}
  silo-americas-1: {}
  silo-americas-2: {}
  silo-americas-3: {}
  silo-asia-1: {}
  silo-asia-2: {}
  prometheus: {}
