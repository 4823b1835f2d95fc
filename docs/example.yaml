# Only version, sources, caches and rules are required.
version: 1
name: shop
delete_again_after: [500ms, 2s, 10s]

sources:
  shop:
    type: mysql
    address: "mysql:3306"
    user: invalidator
    password: "${MYSQL_PASSWORD}"
    database: shop
    tls: {ca_file: ca.pem}
    wait_for_replicas: ["mysql-replica:3306"]
  app:
    type: mongodb
    uri: "${MONGODB_URI}"

caches:
  objects:
    type: redis
    mode: cluster
    addresses: ["redis-0:6379", "redis-1:6379"]
    password: "${REDIS_PASSWORD:-}"
  pages:
    type: memcached
    addresses: ["dns+memcached:11211"]
    delete_again_after: [500ms, 5s, 30s]

kafka:
  brokers: ["kafka:9092"]
  sasl: {mechanism: scram-sha-512, user: invalidator, password: "${KAFKA_PASSWORD}"}

rules:
  - name: orders
    source: shop
    table: orders
    cache: objects
    ignore_changed: [view_count]
    keys:
      - {key: "order:{id}", audit: {compare: {status: status}}}
      - "user_orders:{user_id}"
    tests:
      - before: {id: 1, user_id: 7}
        after: {id: 1, user_id: 8}
        keys: ["order:1", "user_orders:7", "user_orders:8"]

  - name: users
    source: app
    collection: app.users
    cache: [objects, pages]
    ignore_gaps: [columns]
    keys:
      - {key: "profile:{_id}", purge_match: "profile:*"}
      - "email:{email|lower|md5}"
