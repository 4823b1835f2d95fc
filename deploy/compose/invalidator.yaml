version: 1
kafka: {brokers: ["kafka:9092"]}
sources:
  shop: {type: mysql, address: "mysql:3306", user: invalidator, password: "${MYSQL_PASSWORD}"}
  app: {type: mongodb, uri: "mongodb://mongodb:27017/?replicaSet=rs"}
caches:
  objects: {type: redis, addresses: ["redis:6379"]}
  pages: {type: memcached, addresses: ["memcached:11211"]}
rules:
  - {name: orders, source: shop, table: shop.orders, cache: objects, keys: ["order:{id}", "user_orders:{user_id}"]}
  - {name: users, source: app, collection: app.users, cache: pages, keys: ["user:{_id}", "email:{email|lower|md5}"]}
