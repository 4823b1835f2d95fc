- name: in-counts-as-true-for-text-against-a-number
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, state INT)"]
  rules: [{name: r, table: t.p, when: "state in ['1', '2']", keys: ["p:{id}"]}]
  steps: ["INSERT INTO p VALUES (1,1)"]
  gone: ["p:1"]

- name: in-still-narrows-when-the-types-agree
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, state INT, kind VARCHAR(8))"]
  rules: [{name: r, table: t.p, when: "state in [1, 2] and kind in ['post']", keys: ["p:{id}"]}]
  steps: ["INSERT INTO p VALUES (2,3,'post'),(3,1,'page'),(1,1,'post')"]
  gone: ["p:1"]
  kept: ["p:2", "p:3"]

- name: mariadb-uuid-is-its-printed-text
  source: mariadb
  setup: ["CREATE TABLE u (id UUID PRIMARY KEY)"]
  rules: [{name: r, table: t.u, keys: ["u:{id}"]}]
  steps: ["INSERT INTO u VALUES ('550e8400-e29b-41d4-a716-446655440000')"]
  gone: ["u:550e8400-e29b-41d4-a716-446655440000"]

- name: mariadb-inet6-is-its-printed-text
  source: mariadb-full
  setup: ["CREATE TABLE bans (ip INET6 PRIMARY KEY)"]
  rules: [{name: r, table: t.bans, keys: ["ban:{ip}"]}]
  steps: ["INSERT INTO bans VALUES ('2001:db8::7')"]
  gone: ["ban:2001:db8::7"]

- name: mariadb-binary-16-stays-bytes
  source: mariadb-full
  setup: ["CREATE TABLE u (id BINARY(16) PRIMARY KEY)"]
  rules: [{name: r, table: t.u, keys: ["hex:{id|hex}", "u:{id|uuid}"]}]
  steps: ["INSERT INTO u VALUES (x'550e8400e29b41d4a716446655440000')"]
  gone: ["hex:550e8400e29b41d4a716446655440000", "u:550e8400-e29b-41d4-a716-446655440000"]

- name: text-after-a-vector-keeps-its-character-set
  source: mysql-9
  setup: ["CREATE TABLE d (id INT PRIMARY KEY, embedding VECTOR(2), city VARCHAR(20) CHARSET latin1, slug VARCHAR(20))"]
  rules: [{name: r, table: t.d, keys: ["city:{city}", "slug:{slug}"]}]
  steps: ["INSERT INTO d VALUES (1, STRING_TO_VECTOR('[1,2]'), 'Zürich', 'café')"]
  gone: ["city:Zürich", "slug:café"]

# Most drivers hand a ZEROFILL column over as a number; an application that keeps the zeros uses pad.
- name: zerofill-is-plain-digits
  source: mysql-stock
  setup: ["CREATE TABLE inv (no INT(6) ZEROFILL PRIMARY KEY)"]
  rules: [{name: r, table: t.inv, keys: ["inv:{no}", "printed:{no|pad:6}"]}]
  steps: ["INSERT INTO inv VALUES (42)"]
  gone: ["inv:42", "printed:000042"]

# SELECT j->>'$.day' gives 2026-03-01.
- name: a-date-in-json-has-no-time
  source: mysql
  setup: ["CREATE TABLE e (id INT PRIMARY KEY, j JSON)"]
  rules: [{name: r, table: t.e, keys: ["day:{j.day}"]}]
  steps: ["INSERT INTO e VALUES (1, JSON_OBJECT('day', DATE '2026-03-01'))"]
  gone: ["day:2026-03-01"]

# Tables made before MariaDB 10.1 keep this format until they are rebuilt.
- name: mariadb-old-format-datetime-with-a-fraction
  source: mariadb
  setup:
    - "SET GLOBAL mysql56_temporal_format=OFF"
    - "CREATE TABLE e (id INT PRIMARY KEY, at DATETIME(6))"
    - "SET GLOBAL mysql56_temporal_format=ON"
  rules: [{name: r, table: t.e, keys: ["at:{at}"]}]
  steps: ["INSERT INTO e VALUES (1, '2026-03-01 10:20:30.123456')"]
  gone: ["at:2026-03-01 10:20:30.123456"]

# The log shows this DELETE as an update of the row's end time.
- name: delete-from-a-system-versioned-table-is-a-delete
  source: mariadb-full
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, name VARCHAR(9), views INT) WITH SYSTEM VERSIONING", "INSERT INTO p VALUES (1,'a',0),(2,'b',0)"]
  rules: [{name: r, table: t.p, only_changed: [name], keys: ["p:{id}"]}]
  steps: ["DELETE FROM p WHERE id=1"]
  gone: ["p:1"]
  kept: ["p:2"]

- name: mariadb-compressed-column-beside-the-key
  source: mariadb
  setup: ["CREATE TABLE a (body TEXT COMPRESSED, id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.a, keys: ["a:{id}"]}]
  steps: ["INSERT INTO a VALUES (REPEAT('text ',200), 1)"]
  gone: ["a:1"]

- name: mariadb-compressed-column-in-a-key
  source: mariadb-full
  setup: ["CREATE TABLE a (id INT PRIMARY KEY, slug VARCHAR(200) COMPRESSED)"]
  rules: [{name: r, table: t.a, keys: ["slug:{slug}"]}]
  steps: ["INSERT INTO a VALUES (1,'short')"]
  gone: ["slug:short"]

- name: mariadb-hidden-column-of-a-long-unique-key
  source: mariadb
  setup: ["CREATE TABLE links (id INT PRIMARY KEY, target TEXT, UNIQUE (target))"]
  rules: [{name: r, table: t.links, keys: ["link:{id}"]}]
  steps: ["INSERT INTO links VALUES (1,'/home')"]
  gone: ["link:1"]

- name: mixed-case-rule-on-a-server-that-folds-names
  source: mysql-lower
  setup: ["CREATE TABLE UserProfiles (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.UserProfiles, keys: ["profile:{id}"]}]
  steps: ["INSERT INTO UserProfiles VALUES (1)"]
  gone: ["profile:1"]

- name: case-tells-tables-apart-on-other-servers
  source: mysql
  setup: ["CREATE TABLE Users (id INT PRIMARY KEY)", "CREATE TABLE users (id INT PRIMARY KEY)"]
  rules: [{name: r, table: t.Users, keys: ["u:{id}"]}]
  steps: ["INSERT INTO users VALUES (2)", "TRUNCATE users", "INSERT INTO Users VALUES (1)"]
  gone: ["u:1"]
  kept: ["u:2"]

- name: merge-table-changes-with-the-tables-under-it
  source: mysql-stock
  setup:
    - "CREATE TABLE log_2026 (id INT PRIMARY KEY, v INT) ENGINE=MyISAM"
    - "CREATE TABLE logs (id INT PRIMARY KEY, v INT) ENGINE=MERGE UNION=(log_2026) INSERT_METHOD=LAST"
    - "INSERT INTO log_2026 VALUES (1,0)"
  rules: [{name: r, table: t.logs, keys: ["log:{id}"]}]
  steps: ["UPDATE log_2026 SET v=1"]
  gone: ["log:1"]

# A rule has no other way to name such a field.
- name: mongo-field-name-with-a-dot
  source: mongodb
  setup: ['{"create":"hosts","changeStreamPreAndPostImages":{"enabled":true}}']
  rules: [{name: r, collection: t.hosts, keys: ["app:{app.name}"]}]
  steps: ['{"insert":"hosts","documents":[{"_id":1,"app.name":"shop"},{"_id":2,"app":{"name":"blog"}}]}']
  gone: ["app:shop", "app:blog"]

- name: mongo-id-of-a-dbref
  source: mongodb
  setup: ['{"create":"posts","changeStreamPreAndPostImages":{"enabled":true}}']
  rules: [{name: r, collection: t.posts, keys: ["posts_by:{author.$id}"]}]
  steps: ['{"insert":"posts","documents":[{"_id":1,"author":{"$ref":"users","$id":7}}]}']
  gone: ["posts_by:7"]

- name: mariadb-uuid-keeps-its-filtered-keys
  source: mariadb-full
  setup: ["CREATE TABLE u (id UUID PRIMARY KEY)"]
  rules: [{name: r, table: t.u, keys: ["hex:{id|hex}", "u:{id|uuid}", "s:{id|uuid_swapped}"]}]
  steps: ["INSERT INTO u VALUES ('550e8400-e29b-11d4-a716-446655440000')"]
  gone: ["hex:550e8400e29b11d4a716446655440000", "u:550e8400-e29b-11d4-a716-446655440000", "s:e29b11d4-8400-550e-a716-446655440000"]

- name: a-versioned-table-without-column-names
  source: mariadb
  setup:
    - "CREATE TABLE p (id INT PRIMARY KEY, name VARCHAR(9), views INT, url TEXT UNIQUE) WITH SYSTEM VERSIONING"
    - "INSERT INTO p VALUES (1,'a',0,'x'),(2,'b',0,'y')"
  rules: [{name: r, table: t.p, only_changed: [name], keys: ["p:{id}"]}]
  steps: ["UPDATE p SET views=1 WHERE id=2", "DELETE FROM p WHERE id=1"]
  gone: ["p:1"]
  kept: ["p:2"]

- name: dates-deep-in-a-large-json-document
  source: mysql
  not: [mariadb]
  setup: ["CREATE TABLE e (id INT PRIMARY KEY, j JSON)"]
  rules: [{name: r, table: t.e, keys: ["at:{j.days.at}", "n:{j.n}:{j.price}"]}]
  steps:
    - "INSERT INTO e VALUES (1, JSON_OBJECT('pad', REPEAT('x', 70000), 'n', 70000, 'days', JSON_ARRAY(JSON_OBJECT('at', DATE '2026-03-01'), JSON_OBJECT('at', TIMESTAMP '2026-03-02 00:00:00')), 'price', 10.50))"
  gone: ["at:2026-03-01", "at:2026-03-02 00:00:00.000000", "n:70000:10.50"]
  kept: ["at:2026-03-02"]

- name: a-mixed-case-glob-and-its-gaps-on-a-server-that-folds-names
  source: mysql-lower
  setup: ["CREATE TABLE Users_EU (id INT PRIMARY KEY)", "CREATE TABLE Users_US (id INT PRIMARY KEY)"]
  rules: [{name: r, table: "T.Users_*", keys: ["u:{$1}:{id}"]}]
  steps: ["INSERT INTO users_us VALUES (1)", "TRUNCATE USERS_EU"]
  gone: ["u:us:1", "u:eu:5"]
  kept: ["u:us:5"]
  gaps: [truncate]

- name: a-write-through-a-merge-table
  source: mysql
  setup:
    - "CREATE TABLE log_2026 (id INT PRIMARY KEY) ENGINE=MyISAM"
    - "CREATE TABLE logs (id INT PRIMARY KEY) ENGINE=MERGE UNION=(log_2026) INSERT_METHOD=LAST"
  rules: [{name: r, table: t.log_2026, keys: ["log:{id}"]}]
  steps: ["INSERT INTO logs VALUES (1)"]
  gone: ["log:1"]

- name: in-counts-as-true-for-a-number-against-text
  source: mysql
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, code VARCHAR(4))"]
  rules: [{name: r, table: t.p, when: "code in [1, 2]", keys: ["p:{id}"]}]
  steps: ["INSERT INTO p VALUES (1,'1')"]
  gone: ["p:1"]

- name: mariadb-inet6-keeps-its-bytes-under-hex
  source: mariadb
  setup: ["CREATE TABLE bans (ip INET6 PRIMARY KEY)"]
  rules: [{name: r, table: t.bans, keys: ["ban:{ip|hex}"]}]
  steps: ["INSERT INTO bans VALUES ('2001:db8::')"]
  gone: ["ban:20010db8000000000000000000000000"]
