- name: tagged-gtids-across-an-outage
  source: mysql
  not: [mariadb, mysql-8.0]
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps:
    - "SET gtid_next='AUTOMATIC:red'; INSERT INTO p VALUES (1); INSERT INTO p VALUES (2); SET gtid_next=AUTOMATIC"
    - settle
    - kill
    - "INSERT INTO p VALUES (3); SET gtid_next='AUTOMATIC:blue'; INSERT INTO p VALUES (4)"
    - start
  gone: ["p:1", "p:2", "p:3", "p:4"]

- name: savepoints-myisam-and-create-select
  source: mysql
  setup: ["CREATE TABLE p_a (id INT PRIMARY KEY)", "CREATE TABLE p_b (id INT PRIMARY KEY) ENGINE=MyISAM"]
  rules: [{name: r, table: "t.p_*", keys: ["{$table}:{id}"]}]
  steps:
    - "BEGIN; INSERT INTO p_a VALUES (1); SAVEPOINT s; INSERT INTO p_a VALUES (2); ROLLBACK TO s; INSERT INTO p_a VALUES (3); COMMIT"
    - "BEGIN; INSERT INTO p_b VALUES (4); ROLLBACK"
    - "CREATE TABLE p_c SELECT id FROM p_a"
  gone: ["p_a:1", "p_a:3", "p_b:4", "p_c:1", "p_c:3"]
  kept: ["p_a:2"]

- name: generated-and-invisible-columns
  source: mysql
  not: [mariadb]
  setup: &generated
    - SET sql_generate_invisible_primary_key=ON
    - CREATE TABLE p (n INT, j JSON, v INT AS (j->>'$.a') VIRTUAL, s INT AS (n*2) STORED, h INT INVISIBLE DEFAULT 9, INDEX ((n+1)))
  rules: &generated-rules [{name: r, table: t.p, keys: ["row:{my_row_id}", "v:{v}", "s:{s}", "h:{h}", "tag:{j.tags}"]}]
  steps: &generated-steps ['INSERT INTO p (n, j) VALUES (4, ''{"a": 7, "tags": ["x", 2]}'')']
  gone: &generated-keys ["row:1", "v:7", "s:8", "h:9", "tag:x", "tag:2"]

- name: stock-server-generated-and-invisible-columns
  source: mysql-stock
  not: [mariadb]
  setup: *generated
  rules: *generated-rules
  steps: *generated-steps
  gone: *generated-keys

- name: minimal-image-names-what-it-can
  source: mysql
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, uid INT, n INT)", "INSERT INTO p VALUES (1,7,0)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}", "u:{uid}"]}]
  steps: ["SET binlog_row_image=MINIMAL", "UPDATE p SET n=1"]
  gone: ["p:1"]
  kept: ["u:7", "u:0", "u:"]
  parked: [incomplete]

- name: minimal-image-is-enough-for-the-primary-key
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, body TEXT)", "INSERT INTO p VALUES (1,''),(2,''),(3,'')"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["SET binlog_row_image=MINIMAL", "UPDATE p SET body='x' WHERE id=1", "SET binlog_row_image=NOBLOB", "UPDATE p SET id=4 WHERE id=2"]
  gone: ["p:1", "p:2", "p:4"]
  kept: ["p:3"]

- name: a-key-from-partial-json-is-a-gap
  source: mysql
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  not: [mariadb]
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, j JSON)", "INSERT INTO p VALUES (1, JSON_OBJECT('a', REPEAT('x',200), 'b', 1))"]
  rules: [{name: r, table: t.p, keys: ["b:{j.b}"]}]
  steps: ["SET binlog_row_value_options=PARTIAL_JSON", "UPDATE p SET j=JSON_SET(j,'$.b',2)"]
  gone: ["b:1"]
  parked: [incomplete]

- name: xa-one-phase-and-rollback
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps:
    - "XA START 'a'; INSERT INTO p VALUES (1); XA END 'a'; XA PREPARE 'a'; XA ROLLBACK 'a'"
    - "XA START 'b'; INSERT INTO p VALUES (2); XA END 'b'; XA COMMIT 'b' ONE PHASE"
  gone: ["p:2"]
  kept: ["p:1"]

- name: xa-prepared-before-a-restart-is-a-gap
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["XA START 'a'; INSERT INTO p VALUES (1); XA END 'a'; XA PREPARE 'a'", settle, stop, start, "XA COMMIT 'a'"]
  gaps: [incomplete]

- name: a-write-logged-as-a-statement
  source: mysql
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)", "CREATE VIEW v AS SELECT * FROM p"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["SET binlog_format=STATEMENT", "INSERT INTO v VALUES (1)"]
  kept: ["p:1"]
  parked: [statement]

- name: triggers-replace-and-key-changes
  source: mysql
  setup:
    - CREATE TABLE p (id INT PRIMARY KEY, u INT UNIQUE)
    - CREATE TABLE other (id INT)
    - CREATE TRIGGER copy AFTER INSERT ON other FOR EACH ROW INSERT INTO p VALUES (NEW.id, NEW.id)
    - INSERT INTO p VALUES (1,10),(2,20),(9,90)
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["REPLACE INTO p VALUES (1,20)", "INSERT INTO other VALUES (5)"]
  gone: ["p:1", "p:2", "p:5"]
  kept: ["p:9"]

- name: harmless-ddl-is-no-gap
  source: mysql-stock
  settings: {ignore_gaps: [columns]}
  why: The purge for a new column would hide which keys the rows name
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)", "CREATE TABLE q (id INT)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps:
    - ALTER TABLE p ADD COLUMN n INT FIRST, ADD INDEX (n), COMMENT 'DROP TABLE p'
    - "CREATE INDEX i ON p (n, id); DROP INDEX i ON p; ANALYZE TABLE p; OPTIMIZE TABLE p"
    - "TRUNCATE q; ALTER TABLE q MODIFY id BIGINT; RENAME TABLE q TO q2; DROP TABLE q2"
    - "CREATE USER u; GRANT SELECT ON t.* TO u; CREATE DATABASE elsewhere; DROP DATABASE elsewhere"
    - INSERT INTO p VALUES (5, 1)
  gone: ["p:1"]
  kept: ["p:5"]

- name: ddl-that-changes-rows
  source: mysql
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup:
    - CREATE TABLE p (id INT PRIMARY KEY, d DECIMAL(8,2)) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (5), PARTITION b VALUES LESS THAN (9))
    - CREATE TABLE shadow LIKE p
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["ALTER TABLE p MODIFY d DECIMAL(8,1)", "ALTER TABLE p TRUNCATE PARTITION a", "RENAME /* swap */ TABLE p TO old, shadow TO p"]
  kept: ["p:1"]
  parked: [alter, rename, truncate]

- name: ddl-in-ansi-quotes-and-latin1
  source: mysql
  setup: ["CREATE TABLE café (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.café, keys: ["p:{id}"]}]
  steps: ["SET sql_mode=ANSI_QUOTES; SET NAMES latin1; SET @q=CONCAT(_latin1'DROP TABLE \"caf', _latin1 x'e9', _latin1'\"'); PREPARE s FROM @q; EXECUTE s"]
  gone: ["p:1"]
  gaps: [truncate]

- name: an-ignored-gap-is-not-stored
  source: mysql
  settings: {ignore_gaps: [rename]}
  why: It tests the setting
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)", "CREATE TABLE shadow LIKE p"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["RENAME TABLE p TO old, shadow TO p", "INSERT INTO p VALUES (2)"]
  gone: ["p:2"]
  kept: ["p:1"]

- name: free-text-stays-parked
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, name VARCHAR(9))"]
  rules: [{name: r, table: t.p, keys: ["p:{id}", "name:{name}"]}]
  steps: ["DROP DATABASE t"]
  gone: ["p:1"]
  kept: ["name:bob"]
  parked: [truncate]

- name: cascade-at-the-second-level
  source: mysql
  setup:
    - CREATE TABLE a (id INT PRIMARY KEY, n INT)
    - CREATE TABLE b (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES a(id) ON UPDATE CASCADE)
    - CREATE TABLE c (id INT PRIMARY KEY, b INT, FOREIGN KEY (b) REFERENCES b(id) ON UPDATE SET NULL)
    - "INSERT INTO a VALUES (1,0); INSERT INTO b VALUES (1); INSERT INTO c VALUES (7,1)"
  rules: [{name: r, table: t.c, keys: ["c:{id}"]}]
  steps: ["UPDATE a SET id=2"]
  gone: ["c:7"]

- name: a-parent-write-that-cannot-cascade-is-no-gap
  source: mysql
  setup:
    - CREATE TABLE a (id INT PRIMARY KEY, n INT)
    - CREATE TABLE b (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES a(id) ON UPDATE CASCADE ON DELETE NO ACTION)
    - INSERT INTO a VALUES (1,0),(2,0)
  rules: [{name: r, table: t.b, keys: ["b:{id}"]}]
  steps: ["UPDATE a SET n=2", "DELETE FROM a WHERE id=2", "INSERT INTO b VALUES (3,1)"]
  gone: ["b:3"]

- name: a-reset-log-is-a-gap
  source: mysql
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  not: [mariadb, mysql-8.0]
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps:
    - INSERT INTO p VALUES (1)
    - settle
    - stop
    - sleep 1s
    - RESET BINARY LOGS AND GTIDS
    - "INSERT INTO p VALUES (2); INSERT INTO p VALUES (3); INSERT INTO p VALUES (4); INSERT INTO p VALUES (5)"
    - start
    - INSERT INTO p VALUES (6)
  gone: ["p:1", "p:6"]
  parked: [history]

- name: writes-while-gtids-were-off
  source: mysql
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  not: [mariadb]
  setup: ["CREATE TABLE p (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps:
    - INSERT INTO p VALUES (1)
    - settle
    - stop
    - "SET GLOBAL gtid_mode=ON_PERMISSIVE; SET GLOBAL gtid_mode=OFF_PERMISSIVE; INSERT INTO p VALUES (2)"
    - "SET GLOBAL gtid_mode=ON_PERMISSIVE; SET GLOBAL gtid_mode=ON; INSERT INTO p VALUES (3)"
    - start
    - INSERT INTO p VALUES (4)
  gone: ["p:1", "p:4"]
  parked: [history]

- name: a-column-that-the-table-lacks-or-a-float
  source: mysql
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, f DOUBLE)"]
  rules: [{name: r, table: t.p, keys: ["x:{nope}", "f:{f}", "p:{ID}"]}]
  steps: ["INSERT INTO p VALUES (1, 0.5)"]
  gone: ["p:1"]
  kept: ["f:0.5", "x:"]
  parked: [incomplete]

- name: timezone-and-dates
  source: mysql
  source_settings: {timezone: America/New_York}
  setup: ["CREATE TABLE p (ts TIMESTAMP(3) NULL, dt DATETIME)"]
  rules: [{name: r, table: p, keys: ["ts:{ts}", "day:{ts|date:%Y%m%d}", "unix:{ts|unix}", "dt:{dt}"]}]
  steps: ["INSERT INTO p VALUES ('2026-03-01 02:30:00.5', '2026-03-01 02:30:00')"]
  gone: ["ts:2026-02-28 21:30:00.500", "day:20260228", "unix:1772332200", "dt:2026-03-01 02:30:00"]

- name: a-lookup-keeps-text-as-text-and-has-a-limit
  source: mysql
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup:
    - CREATE TABLE tags (name VARCHAR(40) PRIMARY KEY)
    - CREATE TABLE posts (id INT PRIMARY KEY, tag VARCHAR(40))
    - INSERT INTO posts VALUES (1,'x'' OR ''1''=''1'),(2,'go'),(3,'big'),(4,'big'),(5,'big')
  rules: [{name: r, table: tags, lookup: {sql: "SELECT id FROM posts WHERE tag = {name}", max_rows: 2}, keys: ["post:{id}"]}]
  steps: ["INSERT INTO tags VALUES ('x'' OR ''1''=''1'),('big')"]
  gone: ["post:1"]
  kept: ["post:2"]
  parked: [incomplete]

- name: patterns-on-memcached
  source: mysql
  cache: memcached
  setup: ["CREATE TABLE g (id INT PRIMARY KEY)"]
  rules: [{name: r, table: g, keys: ["g:{id}", {pattern: "g:{id}:page:*"}]}]
  steps: ["INSERT INTO g VALUES (1),(2)"]
  gone: ["g:1", "g:1:page:1", "g:1:page:2", "g:2:page:é"]
  kept: ["g:11:page:1", "g:1:other"]

- name: purge-match-with-a-placeholder
  source: mysql
  rules: [{name: r, table: "users_*", keys: [{key: "{$1}:user:{name}", purge_match: "{$1}:user:*"}]}]
  setup: ["CREATE TABLE users_a (name VARCHAR(9) PRIMARY KEY)"]
  steps: ["TRUNCATE users_a"]
  gone: ["a:user:ann"]
  kept: ["other:user:ann", "a:session:1"]
  gaps: [truncate]
