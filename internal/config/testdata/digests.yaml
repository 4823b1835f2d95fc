# Every setting that goes into the digest of a rule. Workers have stored these digests, so this file never changes.
version: 1
sources:
  sql: {type: mysql, address: "db:3306", user: u, database: shop, timezone: Europe/Paris}
  documents: {type: mongodb, uri: "mongodb://db", database: shop}
caches:
  objects: {type: redis, mode: sentinel, master_name: main, addresses: ["a:26379", "b:26379"], db: 2, prefix: "app:", encoding: java, field_encoding: java}
  pages: {type: memcached, addresses: ["mc:11211"]}
rules:
  - {name: plain, source: sql, cache: pages, table: orders, keys: ["order:{id}"]}
  - name: everything
    source: sql
    cache: objects
    table: ["shop_*.orders"]
    vars: {lang: [en, fr], page: {from: 1, to: 3}, day: "{placed|date:%F}", generation: {cached: "gen:{id}"}}
    when: state != "draft"
    only_changed: [state]
    keys:
      - {key: "order:{id}", purge_match: "order:*", audit: {compare: {state: state}, contains: [note]}}
      - {key: "orders:{lang}:{page}:{day}", field: "{id}"}
      - {pattern: "list:{id}:{generation}:*"}
      - {members_of: "tag:{id}", member_prefix: "m:"}
      - {bump: "gen:{id}"}
    depends_on:
      - {table: users, match: {id: user_id}, only_changed: [name], max_rows: 7, timeout: 3s}
      - {table: products, through: [{table: lines, match: {order_id: id}}], ignore_changed: [stock]}
  - {name: lookup, source: sql, cache: pages, table: users, ignore_changed: [seen], lookup: {sql: "SELECT id AS o FROM orders WHERE user_id = {id}"}, keys: ["order:{o}"]}
  - {name: found, source: documents, cache: pages, collection: users, lookup: {collection: orders, match: {user: "{_id}", open: true}, fields: {o: _id}}, keys: ["order:{o}"]}
