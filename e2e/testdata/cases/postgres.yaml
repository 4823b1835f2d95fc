- name: pg-both-owners-of-a-moved-row-lose-their-lists
  source: postgres
  setup: ["CREATE TABLE o (id int PRIMARY KEY, owner int)", "ALTER TABLE o REPLICA IDENTITY FULL", "INSERT INTO o VALUES (1,7),(2,9),(3,NULL)"]
  rules: [{name: r, table: o, keys: ["o:{id}", "of:{owner}"]}]
  steps: [invalidator check, kill, "UPDATE o SET owner = 8 WHERE id = 1", "DELETE FROM o WHERE id = 3", start]
  gone: ["o:1", "o:3", "of:7", "of:8"]
  kept: ["o:2", "of:9"]

- name: pg-an-old-value-outside-the-identity-heals
  source: postgres
  setup: ["CREATE TABLE o (id int PRIMARY KEY, owner int)", "INSERT INTO o VALUES (1,7)"]
  rules: [{name: r, table: o, keys: ["of:{owner}"]}]
  steps: [invalidator check, 'says ALTER TABLE "t"."o" REPLICA IDENTITY FULL', "UPDATE o SET owner = 8"]
  gone: ["of:7", "of:8"]
  kept: ["of:all"]
  gaps: [incomplete]

- name: pg-an-index-as-the-identity-and-large-values
  source: postgres
  setup:
    - "CREATE TABLE o (id int PRIMARY KEY, owner int NOT NULL, n int); CREATE UNIQUE INDEX i ON o (id, owner); ALTER TABLE o REPLICA IDENTITY USING INDEX i"
    - "CREATE TABLE d (id int PRIMARY KEY, j jsonb, n int); ALTER TABLE d REPLICA IDENTITY FULL, ALTER j SET STORAGE EXTERNAL"
    - "INSERT INTO o VALUES (1,7,0),(2,5,0); INSERT INTO d VALUES (1, jsonb_build_object('city', 'Oslo', 'pad', repeat('x', 9000)), 0)"
  rules:
    - {name: o, table: o, keys: ["of:{owner}"]}
    - {name: d, table: d, keys: ["city:{j.city}"]}
    - {name: j, table: d, only_changed: [j], keys: ["j:{id}"]}
  steps: ["UPDATE o SET owner = 8 WHERE id = 1", "UPDATE o SET n = 1 WHERE id = 2", "UPDATE d SET n = 1"]
  gone: ["of:7", "of:8", "of:5", "city:Oslo"]
  kept: ["j:1"]

- name: pg-a-large-value-that-is-left-out-is-not-null
  source: postgres
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup: ["CREATE TABLE d (id int PRIMARY KEY, body text, n int); ALTER TABLE d ALTER body SET STORAGE EXTERNAL", "INSERT INTO d VALUES (1, repeat('x', 9000), 0)"]
  rules: [{name: r, table: d, keys: ["d:{id}", "body:{body|md5}"]}]
  steps: ["UPDATE d SET n = 1", "INSERT INTO d VALUES (2, repeat('x', 34000000), 0), (3, '', 0)"]
  gone: ["d:1", "d:3"]
  parked: [incomplete]

- name: pg-conditions-globs-and-quoted-names
  source: postgres
  setup:
    - 'CREATE SCHEMA s_a; CREATE TABLE s_a."User" ("Id" int PRIMARY KEY, live boolean, seen int); ALTER TABLE s_a."User" REPLICA IDENTITY FULL'
    - 'INSERT INTO s_a."User" VALUES (1,true,0),(2,false,0),(3,true,0)'
  rules: [{name: r, table: "s_*.User", when: "live == true", ignore_changed: [seen], keys: ["{$1}:{id}"]}]
  steps:
    - 'UPDATE s_a."User" SET live = false WHERE "Id" = 1; DELETE FROM s_a."User" WHERE "Id" = 2; UPDATE s_a."User" SET seen = 1 WHERE "Id" = 3'
    - 'CREATE SCHEMA s_b; CREATE TABLE s_b."User" (LIKE s_a."User" INCLUDING ALL)'
    - 'INSERT INTO s_b."User" VALUES (4,true,0)'
    - sleep 2s
  gone: ["a:1", "b:4"]
  kept: ["a:2", "a:3"]

- name: pg-joins-arrays-trees-and-lookups
  source: postgres
  setup:
    - "CREATE TABLE kind (id uuid PRIMARY KEY, name text); CREATE TABLE tag (id bigint PRIMARY KEY); CREATE TABLE area (id int PRIMARY KEY, parent int REFERENCES area, name text)"
    - "CREATE TABLE item (id int PRIMARY KEY, kind uuid REFERENCES kind ON DELETE CASCADE, tags int[], more jsonb); ALTER TABLE item REPLICA IDENTITY FULL; ALTER TABLE area REPLICA IDENTITY FULL"
    - "INSERT INTO kind SELECT md5(n::text)::uuid FROM generate_series(1, 3) n; INSERT INTO area VALUES (1,NULL),(2,1),(3,2),(4,NULL)"
    - "INSERT INTO item VALUES (1,md5('1')::uuid,NULL,NULL),(2,md5('2')::uuid,NULL,NULL),(3,NULL,'{5,6}',NULL),(4,NULL,NULL,'[\"5\"]'),(5,md5('3')::uuid,'{7}','[7]')"
  rules:
    - {name: item, table: item, keys: ["item:{id}"], depends_on: [kind, {table: tag, match: {id: tags}}, {table: tag, match: {id: more}}]}
    - {name: area, table: area, keys: ["path:{id}"], depends_on: [{ancestors: parent}]}
    - name: lookup
      table: tag
      keys: ["found:{found}"]
      lookup: {sql: "SELECT \"id\" AS found /* a /* nested */ ? */ FROM Item WHERE {id}::bigint = ANY (tags) AND (more #>> '{{a}}') IS DISTINCT FROM $$?\\$$"}
  steps:
    - "UPDATE kind SET name = 'x' WHERE id = md5('1')::uuid; DELETE FROM kind WHERE id = md5('2')::uuid; INSERT INTO tag VALUES (5), (99999999999), (8)"
    - "UPDATE area SET name = 'x' WHERE id = 1"
  gone: ["item:1", "item:2", "item:3", "item:4", "path:1", "path:2", "path:3", "found:3"]
  kept: ["item:5", "path:4", "found:5"]

- name: pg-a-lookup-cannot-write
  source: postgres
  settings: {on_gap: park}
  why: It shows which keys the log names, which a purge would hide
  setup: ["CREATE TABLE p (id int PRIMARY KEY); CREATE SEQUENCE s; GRANT ALL ON s TO invalidator"]
  rules: [{name: r, table: p, keys: ["n:{n}"], lookup: {sql: "SELECT nextval('s') AS n FROM p WHERE id = {id}"}}]
  steps: ["INSERT INTO p VALUES (1)"]
  kept: ["n:1"]
  parked: [incomplete]

- name: pg-partitions-come-under-their-root
  source: postgres
  settings: {delete_again_after: 500ms}
  why: A later repeat would take the key that is filled again, and so hide a missing delete
  setup:
    - "CREATE TABLE e (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE e_1 PARTITION OF e FOR VALUES FROM (0) TO (10)"
    - "CREATE PUBLICATION invalidator FOR TABLE e"
  rules: [{name: r, table: e, keys: ["e:{id}"]}]
  steps:
    - "INSERT INTO e VALUES (1)"
    - "CREATE TABLE e_2 PARTITION OF e FOR VALUES FROM (10) TO (20)"
    - "UPDATE e SET id = 11"
    - await
    - fill
    - stop
    - "CREATE TABLE e_3 PARTITION OF e FOR VALUES FROM (20) TO (30)"
    - "UPDATE e SET id = 21; INSERT INTO e VALUES (1)"
    - "DROP TABLE e_3"
    - start
  gone: ["e:1", "e:11"]
  kept: ["e:2"]

- name: pg-false-nulls-under-a-root-are-a-gap
  source: postgres
  setup:
    - "CREATE TABLE e (id int PRIMARY KEY, owner int) PARTITION BY RANGE (id); CREATE TABLE e_1 PARTITION OF e DEFAULT; ALTER TABLE e REPLICA IDENTITY FULL"
    - "INSERT INTO e VALUES (1,9),(2,8)"
    - "CREATE PUBLICATION invalidator FOR TABLE e WITH (publish_via_partition_root)"
  rules: [{name: r, table: e, keys: ["of:{owner}"], on_gap: purge}, {name: s, table: e, keys: ["e:{id}"]}]
  steps: ["DELETE FROM e WHERE id = 1", await, settle, fill, "UPDATE e SET owner = 7", "INSERT INTO e VALUES (1,1)"]
  gone: ["of:9", "of:8", "e:1"]
  kept: ["e:3"]
  gaps: [incomplete]

- name: pg-maintenance-is-no-gap
  source: postgres
  setup: ["CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE p (id int PRIMARY KEY, name varchar(5), m mood)", "INSERT INTO p VALUES (1,'a')"]
  rules: [{name: r, table: p, keys: ["p:{id}"], on_gap: purge}]
  steps:
    - "VACUUM (FREEZE, ANALYZE)"
    - "CREATE INDEX CONCURRENTLY ON p (name)"
    - "ALTER TABLE p ALTER name TYPE varchar(50), ALTER name SET DEFAULT 'x'; GRANT SELECT ON p TO PUBLIC; ALTER TYPE mood ADD VALUE 'glad'"
    - sleep 2s
    - "VACUUM FULL p"
    - sleep 2s
    - stop
    - "CLUSTER p USING p_pkey"
    - "REINDEX TABLE p"
    - start
    - "INSERT INTO p VALUES (2)"
  gone: ["p:2"]
  kept: ["p:1"]

- name: pg-generated-columns
  source: postgres
  not: [postgres-15]
  setup:
    - "CREATE TABLE p (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED); ALTER TABLE p REPLICA IDENTITY FULL"
    - "CREATE PUBLICATION invalidator FOR TABLE p"
  rules: [{name: r, table: p, keys: ["twice:{twice}"], ignore_gaps: [history]}]
  steps:
    - fails check
    - says UPDATE and DELETE on t.p fail
    - says publish_generated_columns = stored
    - "ALTER PUBLICATION invalidator SET (publish_generated_columns = stored)"
    - invalidator check
    - "INSERT INTO p VALUES (1, 2); UPDATE p SET n = 3"
  gone: ["twice:4", "twice:6"]
