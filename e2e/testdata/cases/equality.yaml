# Where the database, a tool or the application takes two things for the same, and the worker must do so too.

- name: mongo-a-join-by-a-field-with-a-dot-in-its-name
  source: mongodb
  setup:
    - '{"create":"runs","changeStreamPreAndPostImages":{"enabled":true}}'
    - '{"insert":"apps","documents":[{"_id":7},{"_id":8}]}'
    - '{"insert":"runs","documents":[{"_id":1,"app.id":7},{"_id":2,"app":{"id":7}},{"_id":3,"app.id":8}]}'
  rules: [{name: r, collection: t.runs, keys: ["run:{_id}"], depends_on: [{collection: apps, match: {_id: app.id}}]}]
  steps: ['{"update":"apps","updates":[{"q":{"_id":7},"u":{"$set":{"name":"x"}}}]}']
  gone: ["run:1", "run:2"]
  kept: ["run:3"]

- name: mongo-a-join-by-nested-arrays
  source: mongodb
  setup:
    - '{"create":"runs","changeStreamPreAndPostImages":{"enabled":true}}'
    - '{"insert":"apps","documents":[{"_id":7},{"_id":8}]}'
    - '{"insert":"runs","documents":[{"_id":1,"steps":[[{"app":7}]]},{"_id":2,"steps":[{"app":[[8,7]]}]},{"_id":3,"steps":[[{"app":8}]]}]}'
  rules: [{name: r, collection: t.runs, keys: ["run:{_id}"], depends_on: [{collection: apps, match: {_id: steps.app}}]}]
  steps: ['{"update":"apps","updates":[{"q":{"_id":7},"u":{"$set":{"name":"x"}}}]}']
  gone: ["run:1", "run:2"]
  kept: ["run:3"]

- name: a-condition-on-a-column-that-ignores-case-and-accents
  source: mysql
  setup: ["CREATE TABLE o (id INT PRIMARY KEY, status VARCHAR(10) CHARACTER SET utf8mb4 COLLATE utf8mb4_general_ci)"]
  rules: [{name: r, table: t.o, when: 'status == "paid"', keys: ["paid:{id}"]}]
  steps: ["INSERT INTO o VALUES (1, 'PAID'), (2, 'paid  '), (3, 'païd'), (4, 'open')"]
  gone: ["paid:1", "paid:2", "paid:3"]
  kept: ["paid:4"]

- name: pg-a-condition-on-a-padded-char
  source: postgres
  setup: ["CREATE TABLE c (id int PRIMARY KEY, segment char(10)); ALTER TABLE c REPLICA IDENTITY FULL"]
  rules: [{name: r, table: t.c, when: 'segment == "RETAIL"', keys: ["retail:{id}"]}]
  steps: ["INSERT INTO c VALUES (1, 'RETAIL'), (2, 'TRADE')"]
  gone: ["retail:1"]
  kept: ["retail:2"]

- name: pg-a-condition-on-citext
  source: postgres
  setup:
    - "CREATE EXTENSION citext SCHEMA t"
    - "CREATE TABLE u (id int PRIMARY KEY, role t.citext); ALTER TABLE u REPLICA IDENTITY FULL"
    - "INSERT INTO u VALUES (1, 'Admin'), (2, 'Guest')"
  rules: [{name: r, table: t.u, when: 'role in ["admin", "owner"]', keys: ["admin:{id}"]}]
  steps: ["DELETE FROM u"]
  gone: ["admin:1"]
  kept: ["admin:2"]

- name: a-generation-that-is-missing-counts-as-zero
  source: postgres
  setup: ["CREATE TABLE hosts (id int PRIMARY KEY)"]
  rules: [{name: r, table: t.hosts, keys: [{bump: "host:{id}:gen", create: 1h}]}]
  steps: ["INSERT INTO hosts VALUES (7)", "differs host:7:gen 0"]

- name: a-generation-that-is-missing-from-memcached-counts-as-zero
  source: postgres
  cache: memcached
  setup: ["CREATE TABLE hosts (id int PRIMARY KEY)"]
  rules: [{name: r, table: t.hosts, keys: [{bump: "host:{id}:gen", create: 1h}]}]
  steps: ["INSERT INTO hosts VALUES (7)", "differs host:7:gen 0"]

- name: canal-text-that-it-could-not-decode-is-a-gap
  source: canal
  rules: [{name: r, table: t.p, keys: [{key: "p:{name}", purge_match: "p:*"}]}]
  steps: ['event {"type":"INSERT","database":"t","table":"p","es":1767225600000,"isDdl":false,"mysqlType":{"name":"varchar(20)"},"pkNames":["name"],"data":[{"name":"caf\ufffd"}]}']
  gone: ["p:café"]
  gaps: [incomplete]

- name: maxwell-a-gap-heals-by-the-types-that-records-have-shown
  source: maxwell
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps:
    - 'event {"type":"insert","database":"t","table":"p","ts":1767225600,"data":{"id":1}}'
    - 'event {"type":"table-drop","database":"t","table":"p","ts":1767225601000,"sql":"DROP TABLE p"}'
  gone: ["p:1", "p:2"]
  kept: ["p:settings"]
  gaps: [truncate]

- name: a-key-that-ignores-case-goes-in-every-spelling
  source: mysql
  rules: [{name: r, table: t.p, keys: [{key: "p*:{slug}", ignore_case: true}]}]
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, slug VARCHAR(20))"]
  steps: ["INSERT INTO p VALUES (1, 'Zoë?')"]
  gone: ["p*:Zoë?", "p*:ZOË?", "p*:zoë?"]
  kept: ["P*:zoë?", "px:zoë?", "p*:zoë!"]

- name: a-purge-of-a-key-that-ignores-case-takes-every-spelling
  source: mysql
  cache: memcached
  rules: [{name: r, table: t.p, keys: [{key: "p:{size}", ignore_case: true}]}]
  setup: ["CREATE TABLE p (id INT PRIMARY KEY, size ENUM('Small', 'Large'))"]
  steps: ["TRUNCATE p"]
  gone: ["p:Small", "p:sMALL", "p:LARGE"]
  kept: ["p:medium"]
  gaps: [truncate]
