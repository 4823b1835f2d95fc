# The whole stack, for trying things out. Only the status page is published.
#   docker compose -f deploy/compose/compose.yaml up --build
name: invalidator
services:
  invalidator:
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    volumes: ["./invalidator.yaml:/etc/invalidator/invalidator.yaml:ro"]
    environment: {MYSQL_PASSWORD: example}
    ports: ["127.0.0.1:9480:9480"]
    stop_grace_period: 30s
    depends_on: [mysql, mongodb, redis, memcached, kafka]
  mysql:
    image: mysql:8.4
    command: [--gtid-mode=ON, --enforce-gtid-consistency=ON, --binlog-row-metadata=FULL]
    environment: {MYSQL_ROOT_PASSWORD: example}
    volumes: ["./shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro"]
  mongodb:
    image: mongo:8.0
    command: [--replSet, rs, --bind_ip_all]
    healthcheck: # also makes the replica set and the collection
      test:
        - CMD
        - mongosh
        - app
        - --eval
        - >-
          try { rs.status() } catch { rs.initiate({_id: "rs", members: [{_id: 0, host: "mongodb:27017"}]}) };
          db.createCollection("users", {changeStreamPreAndPostImages: {enabled: true}})
      interval: 5s
  redis: {image: "redis:8"}
  memcached: {image: "memcached:1.6"}
  kafka:
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
