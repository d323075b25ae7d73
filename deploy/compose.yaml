# Kafka, rssentry, Prometheus and Grafana on one machine. Every port is published on loopback only.
#
#   rssentry train survey.csv --out models/model
#   MODELS=$PWD/models GRAFANA_PASSWORD=... docker compose --file deploy/compose.yaml up
#
# The console on 127.0.0.1:8470 asks for the contents of api.token, which is in the volume `rssentry`.
services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_NUM_PARTITIONS: "6"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: /opt/kafka/bin/kafka-cluster.sh cluster-id --bootstrap-server kafka:19092
      interval: 15s
      timeout: 15s
      retries: 8

  rssentry:
    build: { context: .., dockerfile: deploy/Dockerfile }
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      - 127.0.0.1:8470:8470
      # Aruba's RTLS feed. Set ARUBA_ADDRESS to an address of this machine that the APs can reach.
      - ${ARUBA_ADDRESS:-127.0.0.1}:8471:8471/udp
    read_only: true
    cap_drop: [ALL]
    depends_on:
      kafka: { condition: service_healthy }
    environment:
      RSSENTRY_KAFKA__BROKERS: kafka:19092
      # History is stored under the instance name. Its default is the host name, which changes
      # with each new container.
      RSSENTRY_KAFKA__INSTANCE: compose
    volumes:
      # Mount the model's parent directory, because `train` replaces the model directory itself.
      - ${MODELS:?set MODELS to the directory that contains model/}:/models:ro
      # The pseudonym key, the API tokens and the history.
      - rssentry:/var/lib/rssentry

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD}
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/rssentry.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/rssentry.json:ro

volumes: { kafka: {}, rssentry: {}, prometheus: {} }
