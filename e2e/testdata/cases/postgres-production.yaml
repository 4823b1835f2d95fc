- name: pg-a-row-with-no-columns-does-not-stop-the-stream
  source: postgres
  setup: ["CREATE TABLE p (id int PRIMARY KEY)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["CREATE TABLE ticks ()", "INSERT INTO ticks DEFAULT VALUES", "INSERT INTO p VALUES (1)", await]
  gone: ["p:1"]

- name: pg-a-rule-on-a-partition-that-is-published-under-its-root
  source: postgres
  setup:
    - "CREATE TABLE orders (id int, region text, PRIMARY KEY (id, region)) PARTITION BY LIST (region)"
    - "CREATE TABLE orders_eu PARTITION OF orders FOR VALUES IN ('eu')"
    - "ALTER PUBLICATION invalidator SET (publish_via_partition_root = true)"
  rules: [{name: r, table: t.orders_eu, keys: ["order:{id}"]}]
  steps: ["INSERT INTO orders VALUES (1, 'eu')", sleep 3s]
  gone: ["order:1"]

- name: pg-a-row-filter-on-a-partition-of-a-published-root
  source: postgres
  setup:
    - "CREATE TABLE e (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE e_1 PARTITION OF e FOR VALUES FROM (0) TO (100)"
    - "DROP PUBLICATION invalidator; CREATE PUBLICATION invalidator FOR TABLE e, e_1 WHERE (id > 50)"
  rules: [{name: r, table: t.e, keys: ["e:{id}"]}]
  steps: [sleep 3s, fill, "INSERT INTO e VALUES (1)", "SELECT pg_stat_force_next_flush()", await]
  gone: ["e:1"]
  gaps: [history]

- name: pg-a-schema-that-is-renamed-into-a-glob
  source: postgres
  setup: ["CREATE SCHEMA t_a; CREATE TABLE t_a.items (id int PRIMARY KEY)"]
  rules: [{name: r, table: "t_*.items", keys: ["{$1}:item:{id}"]}]
  steps:
    - "CREATE SCHEMA importing; CREATE TABLE importing.items (id int PRIMARY KEY)"
    - "INSERT INTO importing.items VALUES (1)"
    - sleep 1s
    - "ALTER SCHEMA importing RENAME TO t_b"
    - sleep 3s
  gone: ["b:item:1"]
  kept: ["a:item:1"]
  gaps: [rename]

- name: pg-a-partition-filled-under-a-savepoint-and-then-attached
  source: postgres
  setup:
    - "CREATE TABLE e (id int PRIMARY KEY) PARTITION BY RANGE (id)"
    - "DROP PUBLICATION invalidator; CREATE PUBLICATION invalidator FOR TABLE e"
  rules: [{name: r, table: t.e, keys: ["e:{id}"]}]
  steps:
    - "BEGIN; CREATE TABLE e_1 (LIKE e INCLUDING ALL); SAVEPOINT s; INSERT INTO e_1 VALUES (1); RELEASE s; ALTER TABLE e ATTACH PARTITION e_1 FOR VALUES FROM (0) TO (10); COMMIT"
    - sleep 3s
  gone: ["e:1"]
  gaps: [rename]

- name: pg-a-new-expression-for-a-virtual-column-is-a-gap
  source: postgres
  not: [postgres-15]
  setup:
    - "CREATE TABLE p (id int PRIMARY KEY, net int, gross int GENERATED ALWAYS AS (net * 119 / 100))"
    - "INSERT INTO p VALUES (1, 100)"
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["ALTER TABLE p ALTER gross SET EXPRESSION AS (net * 107 / 100)", sleep 3s]
  gone: ["p:1"]
  gaps: [alter]

- name: pg-a-composite-type-that-loses-an-attribute-is-a-gap
  source: postgres
  setup:
    - "CREATE TYPE place AS (city text, phone text)"
    - "CREATE TABLE shops (id int PRIMARY KEY, at place)"
    - "INSERT INTO shops VALUES (1, ('Oslo', '555'))"
  rules: [{name: r, table: t.shops, keys: ["shop:{id}"]}]
  steps: ["ALTER TYPE place DROP ATTRIBUTE phone", sleep 3s]
  gone: ["shop:1"]
  gaps: [alter]

- name: pg-a-join-by-citext-from-a-schema-of-extensions
  source: postgres
  setup:
    - "CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions"
    - "CREATE TABLE teams (slug extensions.citext PRIMARY KEY, motto text)"
    - "CREATE TABLE players (id int PRIMARY KEY, team extensions.citext REFERENCES teams)"
    - "INSERT INTO teams VALUES ('reds'); INSERT INTO players VALUES (1, 'REDS')"
  rules: [{name: r, table: t.players, keys: ["player:{id}"], depends_on: [teams]}]
  steps: ["UPDATE teams SET motto = 'x'", sleep 1s]
  gone: ["player:1"]

- name: pg-a-join-from-varchar-to-a-padded-char
  source: postgres
  setup:
    - "CREATE TABLE depots (code char(6) PRIMARY KEY, name text)"
    - "CREATE TABLE vans (id int PRIMARY KEY, depot varchar(6) REFERENCES depots)"
    - "INSERT INTO depots VALUES ('OSL', 'a'); INSERT INTO vans VALUES (1, 'OSL')"
  rules: [{name: r, table: t.vans, keys: ["van:{id}"], depends_on: [depots]}]
  steps: ["UPDATE depots SET name = 'b'", sleep 1s]
  gone: ["van:1"]

- name: pg-a-join-by-a-foreign-key-with-a-period
  source: postgres
  not: [postgres-15]
  setup:
    - "CREATE EXTENSION btree_gist SCHEMA public"
    - "CREATE TABLE rates (room int, valid daterange, price int, PRIMARY KEY (room, valid WITHOUT OVERLAPS))"
    - "CREATE TABLE stays (id int PRIMARY KEY, room int, nights daterange, FOREIGN KEY (room, PERIOD nights) REFERENCES rates (room, PERIOD valid))"
    - "INSERT INTO rates VALUES (5, '[2026-01-01,2027-01-01)', 90); INSERT INTO stays VALUES (1, 5, '[2026-03-01,2026-03-05)')"
  rules: [{name: r, table: t.stays, keys: ["stay:{id}"], depends_on: [rates]}]
  steps: ["UPDATE rates SET price = 95", sleep 1s]
  gone: ["stay:1"]

- name: pg-a-chunk-that-its-first-row-makes-is-no-gap
  source: postgres
  setup:
    - "CREATE SCHEMA chunks"
    - "CREATE TABLE readings (device int, at int, PRIMARY KEY (device, at))"
  rules: [{name: r, table: t.readings, keys: ["latest:{device}"]}]
  steps:
    - "BEGIN; CREATE TABLE chunks.c1 (PRIMARY KEY (device, at)) INHERITS (readings); INSERT INTO chunks.c1 VALUES (1, 100); COMMIT"
    - sleep 2s
  gone: ["latest:1"]
  kept: ["latest:2"]

- name: pg-a-tenant-made-and-seeded-in-one-transaction-is-no-gap
  source: postgres
  setup: ["CREATE SCHEMA t_a; CREATE TABLE t_a.plans (id uuid PRIMARY KEY)"]
  rules: [{name: r, table: "t_*.plans", keys: ["plan:{id}"]}]
  steps:
    - "BEGIN; CREATE SCHEMA t_b; CREATE TABLE t_b.plans (id uuid PRIMARY KEY); INSERT INTO t_b.plans VALUES ('00000000-0000-4000-8000-000000000002'); COMMIT"
    - sleep 2s
  gone: ["plan:00000000-0000-4000-8000-000000000002"]

- name: pg-another-owner-is-no-gap
  source: postgres
  setup: ["CREATE TABLE p (id int PRIMARY KEY)", "INSERT INTO p VALUES (1)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: ["ALTER TABLE p OWNER TO pg_database_owner", sleep 2s]
  kept: ["p:1"]

- name: pg-rewriting-a-column-that-a-narrow-rule-ignores-is-no-gap
  source: postgres
  setup:
    - "CREATE TYPE st AS ENUM ('new')"
    - "CREATE TABLE p (id int PRIMARY KEY, price int, s st); ALTER TABLE p REPLICA IDENTITY FULL"
    - "INSERT INTO p VALUES (1, 5, 'new')"
  rules: [{name: r, table: t.p, keys: ["price:{id}"], only_changed: [price]}]
  steps:
    - "BEGIN; ALTER TYPE st RENAME TO st_old; CREATE TYPE st AS ENUM ('new', 'held'); ALTER TABLE p ALTER s TYPE st USING s::text::st; DROP TYPE st_old; COMMIT"
    - sleep 2s
  kept: ["price:1"]

- name: pg-a-column-list-with-all-that-the-keys-need-is-no-gap
  source: postgres
  setup:
    - "CREATE TABLE people (id int PRIMARY KEY, nick text, tax_number text)"
    - "INSERT INTO people VALUES (1, 'a', 'x'), (2, 'b', 'y')"
    - "DROP PUBLICATION invalidator; CREATE PUBLICATION invalidator FOR TABLE people (id, nick)"
  rules: [{name: r, table: t.people, keys: ["person:{id}"]}]
  steps: ["UPDATE people SET tax_number = 'z' WHERE id = 1", "SELECT pg_stat_force_next_flush()", sleep 3s]
  gone: ["person:1"]
  kept: ["person:2"]

- name: pg-a-scratch-table-is-no-partition
  source: postgres
  setup:
    - "CREATE TABLE e (id int, owner int, PRIMARY KEY (id, owner)) PARTITION BY RANGE (id); CREATE TABLE e_1 PARTITION OF e FOR VALUES FROM (0) TO (10)"
    - "CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1)"
  rules: [{name: r, table: t.e, keys: ["events:{owner}"]}]
  steps: ["BEGIN; CREATE TABLE scratch AS SELECT id FROM users; DROP TABLE scratch; COMMIT", sleep 2s]

- name: pg-an-heir-by-two-ways-is-no-gap
  source: postgres
  setup:
    - "CREATE TABLE things (id int PRIMARY KEY); CREATE TABLE cars () INHERITS (things); CREATE TABLE boats () INHERITS (things)"
    - "CREATE TABLE ducks (PRIMARY KEY (id)) INHERITS (cars, boats); INSERT INTO ducks VALUES (2)"
  rules: [{name: r, table: t.things, keys: ["thing:{id}"]}]
  steps: ["INSERT INTO things VALUES (1)", sleep 2s]
  gone: ["thing:1"]

- name: pg-a-restart-is-no-gap-for-a-view-that-was-not-refreshed
  source: postgres
  setup: ["CREATE MATERIALIZED VIEW m AS SELECT 1 AS id; SELECT pg_stat_force_next_flush()"]
  rules: [{name: r, table: t.m, keys: ["m:{id}"]}]
  steps: [sleep 2s, stop, start, sleep 2s]

- name: pg-a-lookup-by-a-range-is-no-gap
  source: postgres
  setup:
    - "CREATE TABLE stays (id int PRIMARY KEY, nights daterange)"
    - "CREATE TABLE closures (day date PRIMARY KEY)"
    - "INSERT INTO stays VALUES (1, '[2026-03-01,2026-03-05)'), (2, '[2026-04-01,2026-04-05)')"
  rules:
    - {name: r, table: t.closures, lookup: {sql: "SELECT id AS stay FROM t.stays WHERE nights @> {day}"}, keys: ["stay:{stay}"]}
  steps: [invalidator check, "INSERT INTO closures VALUES ('2026-03-02')"]
  gone: ["stay:1"]
  kept: ["stay:2"]

- name: pg-a-lookup-takes-an-interval-from-a-timestamp
  source: postgres
  setup:
    - "CREATE TABLE digests (id int PRIMARY KEY, made timestamp)"
    - "CREATE TABLE notes (id int PRIMARY KEY, at timestamp)"
    - "INSERT INTO digests VALUES (1, '2026-03-02 09:00')"
  rules:
    - {name: r, table: t.notes, lookup: {sql: "SELECT id AS digest FROM t.digests WHERE made > {at} - interval '1 day'"}, keys: ["digest:{digest}"]}
  steps: ["INSERT INTO notes VALUES (1, '2026-03-02 10:00')", sleep 1s]
  gone: ["digest:1"]

- name: pg-an-empty-partition-that-is-dropped-is-no-gap
  source: postgres
  setup:
    - "CREATE TABLE e (id int PRIMARY KEY) PARTITION BY RANGE (id)"
    - "CREATE TABLE e_1 PARTITION OF e FOR VALUES FROM (0) TO (10); CREATE TABLE e_2 PARTITION OF e FOR VALUES FROM (10) TO (20)"
    - "CREATE TABLE e_3 PARTITION OF e FOR VALUES FROM (20) TO (30); INSERT INTO e VALUES (11), (21)"
  rules: [{name: r, table: t.e, keys: ["e:{id}"]}]
  steps: ["DROP TABLE e_1", "DELETE FROM e WHERE id = 11", settle, "ALTER TABLE e DETACH PARTITION e_2", sleep 2s]
  gone: ["e:11"]
  kept: ["e:21"]

- name: pg-a-partition-that-was-empty-until-just-before-its-drop-is-a-gap
  source: postgres
  setup: ["CREATE TABLE e (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE e_1 PARTITION OF e FOR VALUES FROM (0) TO (10)"]
  rules: [{name: r, table: t.e, keys: ["e:{id}"]}]
  steps: ["INSERT INTO e VALUES (1)", "DROP TABLE e_1"]
  gone: ["e:1", "e:2"]
  gaps: [truncate]

- name: pg-files-that-are-swapped-as-by-pg-repack-are-no-gap
  source: postgres
  setup: ["CREATE TABLE p (id int PRIMARY KEY); CREATE SCHEMA repack"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps:
    - "INSERT INTO p VALUES (1)"
    - "CREATE TABLE repack.copy (LIKE p INCLUDING ALL); INSERT INTO repack.copy TABLE p"
    - sleep 3s
    - "SELECT pg_current_xact_id()"
    - sleep 2s
    - |
      UPDATE pg_class a SET relfilenode = b.relfilenode FROM pg_class b
      WHERE (a.relname, b.relname) IN (('p', 'copy'), ('copy', 'p'), ('p_pkey', 'copy_pkey'), ('copy_pkey', 'p_pkey'))
    - sleep 2s
  gone: ["p:1"]
  kept: ["p:2"]

- name: pg-a-table-that-was-unlogged-for-a-moment-is-a-gap
  source: postgres
  setup: ["CREATE TABLE p (id int PRIMARY KEY, n int); INSERT INTO p VALUES (1, 0)"]
  rules: [{name: r, table: t.p, keys: ["p:{id}"]}]
  steps: [stop, "ALTER TABLE p SET UNLOGGED", "UPDATE p SET n = 1", "ALTER TABLE p SET LOGGED", "GRANT SELECT ON p TO PUBLIC", start]
  gone: ["p:1"]
  gaps: [truncate]

- name: pg-a-partition-that-gets-its-rows-while-no-worker-runs-is-no-gap
  source: postgres
  setup:
    - "CREATE TABLE e (id int PRIMARY KEY) PARTITION BY RANGE (id)"
    - "DROP PUBLICATION invalidator; CREATE PUBLICATION invalidator FOR TABLE e"
  rules: [{name: r, table: t.e, keys: ["e:{id}"]}]
  steps:
    - stop
    - "BEGIN; CREATE TABLE e_1 PARTITION OF e DEFAULT; SAVEPOINT s; INSERT INTO e VALUES (1), (2); COMMIT"
    - "DELETE FROM e WHERE id = 2; SELECT pg_stat_force_next_flush()"
    - start
  gone: ["e:1", "e:2"]

- name: pg-a-table-that-was-filled-and-emptied-before-it-was-published-is-a-gap
  source: postgres
  setup: ["CREATE PUBLICATION invalidator"]
  rules: [{name: r, table: "t.p_*", keys: ["p:{id}"]}]
  steps:
    - "CREATE TABLE p_0 (id int PRIMARY KEY); ALTER PUBLICATION invalidator ADD TABLE p_0"
    - settle
    - stop
    - "CREATE TABLE p_1 (id int PRIMARY KEY); INSERT INTO p_1 VALUES (1)"
    - "DELETE FROM p_1; SELECT pg_stat_force_next_flush()"
    - "ALTER PUBLICATION invalidator ADD TABLE p_1"
    - start
  gone: ["p:1"]
  gaps: [rename]

- name: pg-a-label-within-a-composite-type-is-a-gap
  source: postgres
  setup:
    - "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE entry AS (mood mood); CREATE DOMAIN diary AS entry[]"
    - "CREATE TABLE p (id int PRIMARY KEY, d diary); CREATE TABLE q (id int PRIMARY KEY, e entry)"
  rules:
    - {name: r, table: t.p, keys: ["p:{id}"]}
    - {name: narrow, table: t.q, keys: ["q:{id}"], ignore_changed: [e]}
  steps: ["ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'"]
  gone: ["p:1"]
  kept: ["q:1"]
  gaps: [alter]

- name: pg-a-join-takes-the-collation-of-either-column
  source: postgres
  not: [postgres-15] # whose build lacks ICU
  setup:
    - "CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    - "CREATE TABLE teams (slug text COLLATE caseless PRIMARY KEY, motto text); CREATE TABLE players (id int PRIMARY KEY, team text)"
    - "INSERT INTO teams VALUES ('reds'); INSERT INTO players VALUES (1, 'REDS'), (2, 'blues')"
  rules: [{name: r, table: t.players, keys: ["player:{id}"], depends_on: [{table: teams, match: {slug: team}}]}]
  steps: ["UPDATE teams SET motto = 'x'"]
  gone: ["player:1"]
  kept: ["player:2"]

- name: pg-lookups-with-the-operator-question-mark-and-with-a-number-as-text
  source: postgres
  setup:
    - "CREATE TABLE tags (name text PRIMARY KEY, n int); CREATE TABLE posts (id int PRIMARY KEY, tags jsonb, ref text)"
    - "INSERT INTO posts VALUES (1, '[\"go\"]', '7'), (2, '[\"c\"]', '8'), (3, '[\"sql\"]', '9')"
  rules:
    - {name: r, table: t.tags, lookup: {sql: "SELECT id AS post FROM t.posts WHERE tags?{name} OR tags ?| ARRAY['c', '?']"}, keys: ["post:{post}"]}
    - {name: s, table: t.tags, lookup: {sql: "SELECT id AS post FROM t.posts WHERE ref = {n}"}, keys: ["ref:{post}"]}
  steps: [invalidator check, "INSERT INTO tags VALUES ('go', 9), ('rust', 10)"]
  gone: ["post:1", "post:2", "ref:3"]
  kept: ["post:3", "ref:1"]

- name: pg-check-names-bypassrls-for-a-join-and-for-a-lookup
  source: postgres
  setup:
    - "CREATE TABLE teams (id int PRIMARY KEY); CREATE TABLE players (id int PRIMARY KEY, team int REFERENCES teams)"
    - "ALTER TABLE players ENABLE ROW LEVEL SECURITY; INSERT INTO teams VALUES (1)"
  rules:
    - {name: r, table: t.players, keys: ["player:{id}"], depends_on: [teams]}
    - {name: s, table: t.teams, lookup: {sql: "SELECT id AS player FROM t.players WHERE team = {id}"}, keys: ["card:{player}"]}
  steps:
    - fails check
    - 'says error: source db: rule "r": its join cannot read t.players'
    - 'says (SQLSTATE 42501); row-level security hides rows from the worker''s role; give that role BYPASSRLS'

- name: pg-a-watched-row-with-no-columns-gives-its-key
  source: postgres
  setup: ["CREATE TABLE ticks ()"]
  rules: [{name: r, table: t.ticks, keys: [ticks]}]
  steps: ["INSERT INTO ticks DEFAULT VALUES"]
  gone: [ticks]
