- name: column-types
  source: mysql
  setup:
    - >-
      CREATE TABLE v (id BIGINT UNSIGNED PRIMARY KEY, d DECIMAL(8,2), e ENUM('new','paid'), s SET('a','b','c'),
      b BINARY(4), l VARCHAR(8) CHARSET latin1, ts TIMESTAMP NULL, n INT)
  rules: [{name: r, table: t.v, keys: ["id:{id}", "d:{d}", "e:{e}", "s:{s}", "b:{b|hex}", "l:{l}", "ts:{ts}", "n:{n}"]}]
  steps: ["INSERT INTO v VALUES (18446744073709551615, 10.5, 'paid', 'c,a', x'01020000', 'é€', '2026-03-01 22:30:00', NULL)"]
  gone: ["id:18446744073709551615", "d:10.50", "e:paid", "s:a,c", "b:01020000", "l:é€", "ts:2026-03-01 22:30:00"]
  kept: ["n:", "n:0", "id:-1"]

- name: stock-server-resumes
  source: mysql-stock
  setup: ["CREATE TABLE p (id INT UNSIGNED PRIMARY KEY, e ENUM('x','y'))"]
  rules: [{name: r, table: t.p, keys: ["p:{id}:{e}"]}]
  steps: [kill, "FLUSH BINARY LOGS", "INSERT INTO p VALUES (4294967295,'y')", start]
  gone: ["p:4294967295:y"]

- name: column-moves-during-an-outage
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, uid INT)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: [kill, "INSERT INTO p VALUES (1,500)", "ALTER TABLE p MODIFY uid INT FIRST", "INSERT INTO p (id,uid) VALUES (2,600)", start]
  gone: ["p:1", "p:2"]
  kept: ["p:500", "p:600"]

- name: stock-server-column-moves-during-an-outage
  source: mysql-stock
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, uid INT)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: [kill, "INSERT INTO p VALUES (1,500)", "ALTER TABLE p MODIFY uid INT FIRST", "INSERT INTO p (id,uid) VALUES (2,600)", start]
  gone: ["p:1", "p:2"]
  kept: ["p:count"]

- name: compressed-and-partial-json
  not: [mariadb]
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, j JSON)", "INSERT INTO p VALUES (1, JSON_OBJECT('a', REPEAT('x',200), 'b', 1))"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["SET binlog_transaction_compression=ON, binlog_row_value_options=PARTIAL_JSON", "UPDATE p SET j=JSON_SET(j,'$.b',2)"]
  gone: ["p:1"]

- name: xa-deletes-after-the-commit
  source: mysql
  settings: {delete_again_after: 500ms}
  why: A later repeat would take the key that is filled again, and so hide a missing delete
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["XA START 'a'", "INSERT INTO p VALUES (1)", "XA END 'a'", "XA PREPARE 'a'", sleep 1500ms, fill, "XA COMMIT 'a'"]
  gone: ["p:1"]

- name: truncate-purges-only-what-fits
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.p, keys: ["user:{id}"]}]
  steps: ["TRUNCATE /* nightly */ p"]
  gone: ["user:1", "user:-1"]
  kept: ["user:count", "user:1:settings", "lock:user:1"]
  gaps: [truncate]

- name: lost-history-waits-among-the-dead-letters
  source: mysql
  settings: {on_gap: park}
  why: It tests the command that resolves a parked gap
  cache: memcached
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: [kill, "INSERT INTO p VALUES (1)", "FLUSH BINARY LOGS", sleep 1s, PURGE OLD LOGS, start, sleep 2s, invalidator dead-letters retry]
  gone: ["p:1"]
  kept: ["session:1"]

- name: cascade
  source: mysql
  setup:
    - "CREATE TABLE a (id INT PRIMARY KEY)"
    - "CREATE TABLE b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a(id) ON DELETE CASCADE)"
    - "INSERT INTO a VALUES (1)"
    - "INSERT INTO b VALUES (10,1)"
  rules: [{name: r, table: t.b, keys: ["b:{id}"]}]
  steps: ["DELETE FROM a"]
  gone: ["b:10"]
  kept: ["a:1"]

- name: replay-beside-the-live-worker
  source: mongodb
  settings: {delete_again_after: 500ms}
  why: A later repeat would take the key that is filled again, and so hide a missing delete
  setup: ['{"create":"u"}']
  rules: [{name: r, collection: t.u, keys: ["u:{_id}"]}]
  steps: [sleep 16s, '{"insert":"u","documents":[{"_id":1}]}', await, sleep 1s, fill, invalidator replay --source db --from 15s]
  gone: ["u:1"]
  kept: ["u:2"]

- name: mongo-id-types
  source: mongodb
  setup: ['{"create":"u"}']
  rules: [{name: r, collection: t.u, keys: ["u:{_id}"]}]
  steps:
    - >-
      {"insert":"u","documents":[{"_id":{"$numberLong":"9007199254740993"}},{"_id":{"$numberDouble":"2000000.0"}},
      {"_id":{"$uuid":"550e8400-e29b-41d4-a716-446655440000"}},{"_id":"张三"}]}
  gone: ["u:9007199254740993", "u:2000000", "u:550e8400-e29b-41d4-a716-446655440000", "u:张三"]

- name: mongo-out-replaces-the-collection
  source: mongodb
  setup: ['{"insert":"u","documents":[{"_id":1}]}', '{"insert":"next","documents":[{"_id":2}]}']
  rules: [{name: r, collection: t.u, keys: [{key: "u:{_id}", purge_match: "u:*"}]}]
  steps: ['{"aggregate":"next","pipeline":[{"$out":"u"}],"cursor":{}}']
  gone: ["u:1", "u:2"]
  kept: ["next:2"]
  gaps: [rename]
