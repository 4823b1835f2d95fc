# These manifests are for Kafka and the default shutdown_timeout. For anything
# else, use the chart.
version: 1
kafka: {brokers: ["kafka:9092"]}
sources:
  shop: {type: mysql, address: "mysql:3306", user: invalidator, password_file: /etc/invalidator-secret/MYSQL_PASSWORD, database: shop}
caches:
  objects: {type: redis, addresses: ["redis:6379"]}
rules:
  - name: orders
    table: orders
    keys: ["order:{id}", "user_orders:{user_id}"]
