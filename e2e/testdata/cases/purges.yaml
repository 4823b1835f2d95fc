# A purge's shape is narrower than the keys that the rule spells, and the gap closes all the same
- name: pg-a-purge-takes-the-key-of-an-endless-date
  source: postgres
  setup: ["CREATE TABLE prices (sku int, until date, PRIMARY KEY (sku, until))", "INSERT INTO prices VALUES (1, '2026-01-31'), (1, 'infinity')"]
  rules: [{name: r, table: t.prices, keys: ["price:{sku}:{until}"]}]
  steps: ["TRUNCATE prices", sleep 2s]
  gone: ["price:1:2026-01-31", "price:1:infinity"]
  gaps: [truncate]

# A purge's shape is narrower than the keys that the rule spells, and the gap closes all the same
- name: mongo-a-purge-takes-keys-that-hold-a-date
  source: mongodb
  setup:
    - '{"insert":"sales","documents":[{"_id":1,"day":{"$date":"2026-03-01T00:00:00Z"},"n":2}]}'
    - '{"insert":"totals","documents":[{"_id":{"$date":"2026-03-01T00:00:00Z"},"n":1}]}'
  rules: [{name: r, collection: t.totals, keys: ["total:{_id}"]}]
  steps: [sleep 1s, '{"aggregate":"sales","pipeline":[{"$group":{"_id":"$day","n":{"$sum":"$n"}}},{"$out":"totals"}],"cursor":{}}', sleep 2s]
  gone: ["total:2026-03-01T00:00:00.000Z"]
  gaps: [rename]

# A purge's shape is narrower than the rule's keys: a validator is believed of documents that are older than it
- name: mongo-a-purge-takes-values-from-before-the-validator
  source: mongodb
  setup:
    - '{"create":"o","changeStreamPreAndPostImages":{"enabled":true}}'
    - '{"insert":"o","documents":[{"_id":1,"user":7},{"_id":2,"user":{"$oid":"650000000000000000000001"}}]}'
    - '{"collMod":"o","validationLevel":"moderate","validator":{"$jsonSchema":{"properties":{"user":{"bsonType":"objectId"}}}}}'
  rules: [{name: r, collection: t.o, keys: ["orders:{user}"]}]
  steps: [sleep 2s, '{"drop":"o"}', sleep 1s]
  gone: ["orders:7", "orders:650000000000000000000001"]
  gaps: [truncate]

# A purge's shape is wider than the keys that the rule can spell: the digest of a known text is taken for any digest
- name: a-purge-of-one-tags-digest-leaves-other-tags
  source: mysql
  setup: ["CREATE TABLE users (id INT PRIMARY KEY)", "INSERT INTO users VALUES (7)"]
  rules: [{name: r, table: t.users, vars: {tag: "tag:users:key"}, keys: ["{tag|sha1}:{id}"]}]
  steps: ["TRUNCATE users", sleep 1s]
  gone: ["63cddad539c4e3d77bf317838e2776131e9c9984:7"]
  kept: ["7da76ad3899066f204da77291d17741b844cfea9:7"]
  gaps: [truncate]

# A purge's shape is wider than the keys that the rule can spell: the digest of a known text is taken for any digest
- name: a-purge-of-a-tables-digest-leaves-other-digests
  source: postgres
  setup: ["CREATE TABLE shop_item (id int PRIMARY KEY); CREATE TABLE shop_cart (id int PRIMARY KEY)"]
  rules: [{name: r, table: "t.shop_*", vars: {name: "default:{$table}"}, keys: [":1:{name|sha1}"]}]
  steps: ["ALTER TABLE shop_item ADD colour text", sleep 2s]
  gone: [":1:af9d09128ad6a0166727b861833e9dc21b0493a2"]
  kept: [":1:adf7025954adeb9541450ea7b48bca55132f6bbd", ":1:91068bfe0f68735649b353bee5e98142200130a0"]
  gaps: [columns]

# A purge's shape is wider than the rule's keys: a remainder is taken for any integer
- name: a-purge-of-sixteen-shards-leaves-larger-numbers
  source: mysql
  setup: ["CREATE TABLE m (uid INT PRIMARY KEY)"]
  rules: [{name: r, table: t.m, keys: ["roles:{uid|mod:16}"]}]
  steps: ["TRUNCATE m", sleep 1s]
  gone: ["roles:3"]
  kept: ["roles:4711"]
  gaps: [truncate]

# A purge gives up on a shape that is known: `?` in a pattern
- name: a-pattern-that-starts-with-a-wildcard-is-purged
  source: mysql
  setup: ["CREATE TABLE dict (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.dict, keys: [{pattern: "t??:dict:{id}"}]}]
  steps: ["TRUNCATE dict", sleep 1s]
  gone: ["t01:dict:1", "t02:dict:2"]
  kept: ["t01:dict:count"]
  gaps: [truncate]

# A purge gives up on a shape that is known: the elements of an array of integers or labels count as free text
- name: pg-a-purge-knows-the-elements-of-an-integer-array
  source: postgres
  setup: ["CREATE TABLE posts (id int PRIMARY KEY, tag_ids int[]); ALTER TABLE posts REPLICA IDENTITY FULL", "INSERT INTO posts VALUES (1, '{3,4}')"]
  rules: [{name: r, table: t.posts, keys: ["tagged:{tag_ids}"]}]
  steps: [sleep 2s, "TRUNCATE posts", sleep 2s]
  gone: ["tagged:3", "tagged:4"]
  kept: ["tagged:count"]
  gaps: [truncate]

# A gap concerns only the templates that could not be spelt
- name: a-missing-old-value-purges-only-its-own-template
  source: postgres
  setup: ["CREATE TABLE o (id int PRIMARY KEY, owner int)", "INSERT INTO o VALUES (1, 7), (2, 9)"]
  rules: [{name: r, table: t.o, keys: ["order:{id}", "user_orders:{owner}"]}]
  steps: ["UPDATE o SET owner = 8 WHERE id = 1"]
  gone: ["order:1", "user_orders:7", "user_orders:8"]
  kept: ["order:2"]
  gaps: [incomplete]

# A digest hides which kind of key it is; the key that stays is the md5 of "session/1"
- name: a-purge-leaves-the-digests-of-other-kinds
  source: mysql
  setup: ["CREATE TABLE o (id INT PRIMARY KEY)", "INSERT INTO o VALUES (1)"]
  rules: [{name: r, table: t.o, vars: {plain: "order/{id}"}, keys: ["app:{plain|md5}"]}]
  steps: ["ALTER TABLE o ADD note INT"]
  gone: ["app:a216c748aaedf1413eba2031cc6bffb6"]
  kept: ["app:4aa9123d4c415b20c82bd136d558a942"]
  parked: [columns]

# A late reader stores the key after the shorter repeats have ended
- name: a-key-that-two-rules-name-gets-the-repeats-of-both
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)"]
  rules: [{name: short, table: t.p, delete_again_after: [], keys: ["p:{id}"]}, {name: long, table: t.p, keys: ["p:{id}"]}]
  steps: ["INSERT INTO p VALUES (1)", await, fill]
  gone: ["p:1"]
  kept: ["p:2"]
