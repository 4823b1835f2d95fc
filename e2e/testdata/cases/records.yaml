# Values, old rows and DDL that are misread. The PostgreSQL rows are as Debezium 3.6.1 writes them; the other records
# are written after the encoders of Canal, Maxwell, Debezium and TiCDC.

- name: maxwell-update-without-an-old-row-is-a-gap
  source: maxwell
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  rules: [{name: r, table: t.members, keys: ["m:{id}", "by-handle:{handle}"]}]
  steps:
    - 'event {"database":"t","table":"members","type":"update","ts":1767225600,"xid":9,"commit":true,"data":{"handle":"new_name","id":4}}'
  gone: ["m:4", "by-handle:new_name"]
  parked: [incomplete]

- name: canal-init-rows-count-as-inserts
  source: canal
  rules: [{name: r, table: t.members, keys: ["m:{id}"]}]
  steps:
    - 'event {"type":"INIT","isDdl":false,"database":"t","table":"members","es":1767225600000,"sql":"","pkNames":["id"],"mysqlType":{"id":"int"},"data":[{"id":"4"}],"old":null}'
    - await 6s
  gone: ["m:4"]

- name: canal-truncate-typed-in-another-case-is-a-gap
  source: canal
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  rules: [{name: r, table: t.members, keys: ["m:{id}"]}]
  steps:
    - 'event {"type":"INSERT","database":"t","table":"members","es":1767225600000,"mysqlType":{"id":"int"},"data":[{"id":"4"}]}'
    - 'event {"type":"TRUNCATE","isDdl":true,"database":"t","table":"MEMBERS","es":1767225601000,"sql":"TRUNCATE TABLE MEMBERS","data":null}'
  gone: ["m:4"]
  parked: [truncate]

- name: canal-a-table-moved-to-another-database-is-a-gap
  source: canal
  rules: [{name: r, table: t.members, keys: ["m:{id}"]}]
  steps:
    - 'event {"type":"RENAME","isDdl":true,"database":"attic","table":"members","es":1767225601000,"sql":"RENAME TABLE members TO attic.members","data":null}'
  free_text: [r]
  gaps: [rename]

- name: ticdc-debezium-truncate-is-a-gap
  source: debezium
  rules: [{name: r, table: t.members, keys: ["m:{id}"]}]
  steps:
    - 'event {"payload":{"source":{"connector":"TiCDC","ts_ms":1767225600000,"snapshot":"false","db":"t","table":"members"},"ts_ms":1767225600100,"databaseName":"t","schemaName":null,"ddl":"TRUNCATE TABLE `members`","tableChanges":[]}}'
  free_text: [r]
  gaps: [truncate]

- name: ticdc-debezium-index-changes-are-no-gap
  source: debezium
  rules: [{name: r, table: t.members, keys: ["m:{id}"]}]
  steps:
    - 'event {"payload":{"source":{"connector":"TiCDC","ts_ms":1767225600000,"snapshot":"false","db":"t","table":"members"},"databaseName":"t","ddl":"ALTER TABLE `members` ADD INDEX `by_team`(`team_id`)","tableChanges":[{"type":"ALTER","id":"\"t\".\"members\""}]}}'
    - 'event {"payload":{"source":{"connector":"TiCDC","ts_ms":1767225601000,"snapshot":"false","db":"t","table":"members"},"databaseName":"t","ddl":"DROP INDEX `by_team` ON `members`","tableChanges":[{"type":"DROP","id":"\"t\".\"members\""}]}}'
    - sleep 2s

- name: ticdc-debezium-values-are-spelt-as-mysql-does
  source: debezium
  rules: [{name: r, table: t.slots, keys: ["id:{id}", "at:{starts}", "open:{open}"]}]
  steps:
    - 'event {"payload":{"source":{"connector":"TiCDC","ts_ms":1767225600000,"db":"t","table":"slots"},"op":"c","before":null,"after":{"id":-2,"starts":1767225600500,"open":true}},"schema":{"type":"struct","fields":[{"type":"struct","field":"after","fields":[{"type":"int64","optional":false,"field":"id"},{"type":"int64","optional":false,"name":"io.debezium.time.Timestamp","field":"starts"},{"type":"boolean","optional":false,"field":"open"}]}]}}'
    - await 6s
  gone: ["id:18446744073709551614", "at:2026-01-01 00:00:00.500", "open:1"]

- name: debezium-declared-bytes-that-come-as-base64-text
  source: debezium
  source_settings: {columns: {t.devices.id: "binary(16)"}}
  rules: [{name: r, table: t.devices, keys: ["d:{id|uuid}"]}]
  steps:
    - 'event {"payload":{"source":{"connector":"mysql","ts_ms":1767225600000,"db":"t","table":"devices"},"op":"c","before":null,"after":{"id":"AAECAwQFBgcICQoLDA0ODw=="}},"schema":{"type":"struct","fields":[{"type":"struct","field":"after","fields":[{"type":"string","optional":false,"field":"id"}]}]}}'
    - await 6s
  gone: ["d:00010203-0405-0607-0809-0a0b0c0d0e0f"]

- name: mongo-join-where-we-hold-the-objectid-as-text
  source: mongodb
  setup:
    - '{"insert":"teachers","documents":[{"_id":{"$oid":"650000000000000000000001"},"name":"a"}]}'
    - '{"insert":"courses","documents":[{"_id":10,"teacher_id":"650000000000000000000001"}]}'
  rules: [{name: r, collection: t.courses, keys: ["course:{_id}"], depends_on: [{collection: teachers, match: {_id: teacher_id}}]}]
  steps: ['{"update":"teachers","updates":[{"q":{},"u":{"$set":{"name":"b"}}}]}']
  gone: ["course:10"]

- name: join-by-a-json-array-of-ids-in-our-row
  source: mysql
  setup:
    - "CREATE TABLE agents (id INT PRIMARY KEY, name VARCHAR(9))"
    - "CREATE TABLE grids (id INT PRIMARY KEY, agent_ids JSON)"
    - "INSERT INTO agents VALUES (1,'a'),(2,'b')"
    - "INSERT INTO grids VALUES (10,'[1,2]'),(11,'[2]')"
  rules: [{name: r, table: t.grids, keys: ["grid:{id}"], depends_on: [{table: agents, match: {id: agent_ids}}]}]
  steps: [invalidator check, "UPDATE agents SET name='c' WHERE id=1"]
  gone: ["grid:10"]
  kept: ["grid:11"]

- name: pt-osc-a-child-is-written-before-its-constraint-is-rebuilt
  source: mysql
  settings: {ignore_gaps: [rename]}
  why: The purge for the swap of tables would hide a key that the cascade missed
  setup:
    - "CREATE TABLE phones (id INT PRIMARY KEY)"
    - "CREATE TABLE calls (id INT PRIMARY KEY, phone INT, secs INT, CONSTRAINT fk FOREIGN KEY (phone) REFERENCES phones(id))"
    - "INSERT INTO phones VALUES (1)"
    - "INSERT INTO calls VALUES (10,1,0)"
  rules: [{name: phones, table: t.phones, keys: ["phone:{id}"], depends_on: [calls]}]
  steps:
    - "CREATE TABLE _phones_new (id INT PRIMARY KEY, note INT)"
    - "INSERT INTO _phones_new (id) SELECT id FROM phones"
    - "RENAME TABLE phones TO _phones_old, _phones_new TO phones"
    - sleep 1s
    - "UPDATE calls SET secs=1 WHERE id=10"
    - sleep 1s
    - "ALTER TABLE calls DROP FOREIGN KEY fk, ADD CONSTRAINT _fk FOREIGN KEY (phone) REFERENCES phones(id)"
  gone: ["phone:1"]

- name: canal-adding-a-column-to-a-table-with-a-primary-key-is-no-alter-gap
  source: canal
  settings: {ignore_gaps: [columns]}
  why: The purge for a new column would hide which keys the rows name
  rules: [{name: r, table: t.members, keys: ["m:{id}"]}]
  steps:
    - 'event {"type":"INSERT","isDdl":false,"database":"t","table":"members","es":1767225600000,"pkNames":["id"],"mysqlType":{"id":"int"},"data":[{"id":"4"}]}'
    - await
    - 'event {"type":"ALTER","isDdl":true,"database":"t","table":"members","es":1767225601000,"sql":"ALTER TABLE members ADD COLUMN city VARCHAR(32)"}'
    - sleep 2s
  gone: ["m:4"]

- name: mariadb-a-json-array-gives-a-key-for-each-element
  source: mariadb-full
  setup: ["CREATE TABLE grids (id INT PRIMARY KEY, agent_ids JSON)"]
  rules: [{name: r, table: t.grids, keys: ["agent:{agent_ids}"]}]
  steps: ["INSERT INTO grids VALUES (10,'[1,2]')"]
  gone: ["agent:1", "agent:2"]

- name: postgres-a-default-in-a-hollow-row-without-schemas
  source: debezium
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  rules:
  - name: r
    table: public.u
    keys: ['u:{id}', 'u:{email}']
  steps: ['key {"id":1}', 'event {"before":{"id":1,"email":"","status":"new"},"after":null,"source":{"connector":"postgresql","db":"shop","schema":"public","table":"u","snapshot":"false","ts_ms":1767225600000},"op":"d"}']
  gone: ['u:1']
  parked: [incomplete]

- name: postgres-replica-identity-using-index
  source: debezium
  rules:
  - name: r
    table: public.u
    keys: ['u:{id}']
  steps: ['key {"id":0}', 'event {"before":{"id":0,"email":"c@example.org","name":null},"after":null,"source":{"connector":"postgresql","db":"shop","schema":"public","table":"u","snapshot":"false","ts_ms":1767225600000},"op":"d"}']
  gaps: [incomplete]

- name: postgres-message-key-columns
  source: debezium
  rules:
  - name: r
    table: public.u
    keys: ['u:{email}']
  steps: ['key {"tenant":0}', 'event {"before":{"id":5,"tenant":0,"email":""},"after":null,"source":{"connector":"postgresql","db":"shop","schema":"public","table":"u","snapshot":"false","ts_ms":1767225600000},"op":"d"}']
  free_text: [r]
  gaps: [incomplete]

- name: postgres-a-purge-takes-keys-with-a-boolean
  source: debezium
  rules:
  - name: r
    table: public.u
    keys: ['u:{id}:{active}']
    on_gap: purge
  steps: ['key {"id":1}', 'event {"schema":{"type":"struct","fields":[{"type":"struct","field":"after","fields":[{"type":"int32","optional":false,"parameters":{"__debezium.source.column.type":"INT4"},"field":"id"},{"type":"boolean","optional":false,"parameters":{"__debezium.source.column.type":"BOOL"},"field":"active"}]}]},"payload":{"before":{"id":1,"active":true},"after":null,"source":{"connector":"postgresql","db":"shop","schema":"public","table":"u","snapshot":"false","ts_ms":1767225600000},"op":"d"}}', 'event {"schema":{"type":"struct","fields":[{"type":"struct","field":"after","fields":[{"type":"int32","optional":false,"parameters":{"__debezium.source.column.type":"INT4"},"field":"id"},{"type":"boolean","optional":false,"parameters":{"__debezium.source.column.type":"BOOL"},"field":"active"}]}]},"payload":{"before":null,"after":null,"source":{"connector":"postgresql","db":"shop","schema":"public","table":"u","snapshot":"false","ts_ms":1767225600000},"op":"t"}}']
  gone: ['u:1:true', 'u:2:true']
  gaps: [truncate]

- name: debezium-a-declared-decimal-sent-as-a-string
  source: debezium
  source_settings:
    columns: {public.u.id: 'decimal(20,0)'}
  rules:
  - name: r
    table: public.u
    keys: ['u:{id}']
  steps: ['key {"id":"12345678"}', 'event {"before":{"id":"12345678","n":5},"after":null,"source":{"connector":"postgresql","db":"shop","schema":"public","table":"u","snapshot":"false","ts_ms":1767225600000},"op":"d"}']
  gone: ['u:12345678']

- name: postgres-a-timestamp-declared-as-datetime
  source: debezium
  source_settings:
    columns: {public.u.born: datetime}
  rules:
  - name: r
    table: public.u
    keys: ['u:{born}']
  steps: ['key {"id":1}', 'event {"before":{"id":1,"born":1767323045000000},"after":null,"source":{"connector":"postgresql","db":"shop","schema":"public","table":"u","snapshot":"false","ts_ms":1767225600000},"op":"d"}']
  gone: ['u:2026-01-02 03:04:05']

- name: canal-replace-logged-as-a-statement-is-a-gap
  source: canal
  rules:
  - name: r
    table: t.u
    keys: ['u:{id}']
  steps: ['event {"data":null,"database":"t","es":1767225600000,"id":3,"isDdl":true,"mysqlType":null,"old":null,"pkNames":null,"sql":"REPLACE INTO u (id, name) VALUES (1, 2)","sqlType":null,"table":"","ts":1767225600100,"type":"QUERY"}']
  free_text: [r]
  gaps: [statement]

- name: debezium-a-new-snapshot-hides-deletes
  source: debezium
  rules:
  - name: r
    table: t.u
    keys: ['u:{id}']
  steps: ['event {"before":null,"after":{"id":1},"source":{"connector":"mysql","db":"t","table":"u","snapshot":"false","ts_ms":1767225600000},"op":"c"}', 'event {"before":null,"after":{"id":2},"source":{"connector":"mysql","db":"t","table":"u","snapshot":"first","ts_ms":1767325600000},"op":"r"}', 'event {"before":null,"after":{"id":3},"source":{"connector":"mysql","db":"t","table":"u","snapshot":"last","ts_ms":1767325600000},"op":"r"}']
  gaps: [history]

- name: sql-server-an-unchanged-max-column-is-no-gap
  source: debezium
  rules:
  - name: r
    table: dbo.u
    keys: ['u:{email}']
  steps: ['key {"id":1}', 'event {"before":{"id":1,"email":"__debezium_unavailable_value","n":1},"after":{"id":1,"email":"a@example.org","n":2},"source":{"connector":"sqlserver","db":"shop","schema":"dbo","table":"u","ts_ms":1767225600000},"op":"u"}']
  gone: ['u:a@example.org']

- name: debezium-a-lookup-that-finds-no-document-is-no-gap
  source: debezium
  rules:
  - name: r
    collection: app.u
    keys: ['u:{email}']
  steps: ['key {"id":"1"}', 'event {"before":"{\"_id\": 1,\"email\": \"a@example.org\",\"n\": 1}","after":null,"updateDescription":{"removedFields":null,"updatedFields":"{\"n\": 2}","truncatedArrays":null},"source":{"connector":"mongodb","db":"app","collection":"u","ts_ms":1767225600000},"op":"u"}']
  gone: ['u:a@example.org']

- name: mariadb-cascade-after-a-rollback-to-a-savepoint
  source: mariadb
  setup: [CREATE TABLE p (id INT PRIMARY KEY), 'CREATE TABLE c (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES p(id) ON DELETE CASCADE)', 'INSERT INTO p VALUES (1),(2)', 'INSERT INTO c VALUES (10,1)']
  rules:
  - name: r
    table: t.c
    only_changed: [id]
    keys: ['c:{id}']
  steps: [sleep 1s, BEGIN, INSERT INTO p VALUES (3), SAVEPOINT s, UPDATE c SET p=2 WHERE id=10, CREATE TEMPORARY TABLE tmp (n INT), ROLLBACK TO SAVEPOINT s, COMMIT, DELETE FROM p WHERE id=1]
  gone: ['c:10']

- name: a-char-parent-pads-its-varchar-child
  source: mysql-stock
  setup: [CREATE TABLE p (id CHAR(5) PRIMARY KEY) CHARSET latin1, 'CREATE TABLE c (id INT PRIMARY KEY, p VARCHAR(5), FOREIGN KEY (p) REFERENCES p(id) ON UPDATE CASCADE) CHARSET latin1', INSERT INTO p VALUES ('a'), 'INSERT INTO c VALUES (10,''a'')']
  rules:
  - name: r
    table: t.c
    keys: ['c:{p|hex}']
  steps: [sleep 1s, UPDATE p SET id='b']
  gone: ['c:61', 'c:6220202020']

- name: mariadb-two-phase-alter-is-applied-once
  source: mariadb
  settings: {ignore_gaps: [columns]}
  why: The purge for a new column would hide which keys the rows name
  setup: ['CREATE TABLE u (id INT PRIMARY KEY, a INT, b INT, c INT)', 'INSERT INTO u VALUES (1,10,20,0),(2,11,21,0)', SET SESSION binlog_alter_two_phase=ON]
  rules:
  - name: r
    table: t.u
    keys: ['u:{a}']
  steps: [sleep 1s, stop, ALTER TABLE u ADD x INT FIRST, DELETE FROM u WHERE id=1, ALTER TABLE u DROP b, DELETE FROM u WHERE id=2, ALTER TABLE u MODIFY a BIGINT, start]
  gone: ['u:10', 'u:11']

- name: check-refuses-a-join-whose-types-never-match
  source: mysql
  setup: ["CREATE TABLE a (id BINARY(16) PRIMARY KEY)", "CREATE TABLE b (id INT PRIMARY KEY, a CHAR(36), KEY (a))"]
  rules: [{name: r, table: t.b, keys: ["b:{id}"], depends_on: [{table: a, match: {id: a}}]}]
  steps: [fails check, says never finds a row]

- name: check-refuses-a-join-of-an-objectid-with-a-number
  source: mongodb
  setup:
    - '{"insert":"a","documents":[{"_id":{"$oid":"650000000000000000000001"}}]}'
    - '{"insert":"b","documents":[{"_id":1,"a":7},{"_id":2,"a":8}]}'
  rules: [{name: r, collection: t.b, keys: ["b:{_id}"], depends_on: [{collection: a, match: {_id: a}}]}]
  steps: [fails check, says never finds a row]
