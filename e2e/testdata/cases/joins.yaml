- name: a-parent-by-its-foreign-key
  source: mysql
  setup:
    - "CREATE TABLE categories (id INT PRIMARY KEY, name TEXT, views INT)"
    - "CREATE TABLE goods (id INT PRIMARY KEY, slug VARCHAR(20), category_id INT, FOREIGN KEY (category_id) REFERENCES categories(id))"
    - "INSERT INTO categories VALUES (1,'a',0),(2,'b',0)"
    - "INSERT INTO goods VALUES (10,'pen',1),(11,'ink',1),(12,'cup',2)"
  rules: [{name: r, table: t.goods, keys: ["g:{id}", "s:{slug}"], depends_on: [{table: categories, ignore_changed: [views]}]}]
  steps: ["UPDATE categories SET views=1", "UPDATE categories SET name='c' WHERE id=1"]
  gone: ["g:10", "g:11", "s:pen", "s:ink"]
  kept: ["g:12", "s:cup", "g:1"]

- name: a-child-that-moves-clears-both-owners
  source: mysql-stock
  setup:
    - "CREATE TABLE goods (id INT PRIMARY KEY, slug VARCHAR(20))"
    - "CREATE TABLE reviews (id INT PRIMARY KEY, goods_id INT)"
    - "INSERT INTO goods VALUES (10,'pen'),(11,'ink'),(12,'cup')"
    - "INSERT INTO reviews VALUES (12,10)"
  rules: [{name: r, table: t.goods, keys: ["s:{slug}"], depends_on: [{table: reviews, match: {goods_id: id}}]}]
  steps: ["UPDATE reviews SET goods_id=11"]
  gone: ["s:pen", "s:ink"]
  kept: ["s:cup"]

- name: many-to-many
  source: mysql
  setup:
    - "CREATE TABLE goods (id INT PRIMARY KEY)"
    - "CREATE TABLE tags (id INT PRIMARY KEY, name TEXT)"
    - "CREATE TABLE goods_tags (g INT, tag INT, FOREIGN KEY (g) REFERENCES goods(id), FOREIGN KEY (tag) REFERENCES tags(id))"
    - "INSERT INTO goods VALUES (10),(11),(12)"
    - "INSERT INTO tags VALUES (1,'a'),(2,'b')"
    - "INSERT INTO goods_tags VALUES (10,1),(11,2),(12,2)"
  rules: [{name: r, table: t.goods, keys: ["g:{id}"], depends_on: [{table: tags, through: goods_tags}]}]
  steps: ["UPDATE tags SET name='c' WHERE id=1", "DELETE FROM goods_tags WHERE g=11"]
  gone: ["g:10", "g:11"]
  kept: ["g:12"]

- name: a-truncated-dependency-is-purged-by-the-type-of-the-key
  source: mysql
  setup: ["CREATE TABLE goods (id INT PRIMARY KEY)", "CREATE TABLE reviews (goods_id INT)"]
  rules: [{name: r, table: t.goods, keys: ["g:{id}"], depends_on: [{table: reviews, match: {goods_id: id}}]}]
  steps: ["TRUNCATE reviews"]
  gone: ["g:10"]
  kept: ["g:count"]
  gaps: [truncate]

- name: references-in-an-array
  source: mongodb
  setup:
    - '{"insert":"users","documents":[{"_id":1},{"_id":2}]}'
    - '{"insert":"posts","documents":[{"_id":10,"author_ids":[1,2]},{"_id":11,"author_ids":[2]}]}'
  rules: [{name: r, collection: t.posts, keys: ["p:{_id}"], depends_on: [{collection: users, match: {_id: author_ids}}]}]
  steps: ['{"update":"users","updates":[{"q":{"_id":1},"u":{"$set":{"name":"a"}}}]}']
  gone: ["p:10"]
  kept: ["p:11"]

- name: a-locked-lookup-holds-up-no-other-rule
  source: mysql
  setup: ["CREATE TABLE a (id INT PRIMARY KEY)", "CREATE TABLE b (id INT PRIMARY KEY, a INT)", "CREATE TABLE c (id INT PRIMARY KEY)"]
  rules:
    - {name: joined, table: t.a, lookup: {sql: "SELECT id AS b_id FROM t.b WHERE a = {id}", timeout: 1h}, keys: ["b:{b_id}"]}
    - {name: plain, table: t.c, keys: ["c:{id}"]}
  steps: ["other LOCK TABLES b WRITE", "INSERT INTO a VALUES (1),(2)", sleep 200ms, "INSERT INTO c VALUES (1)", await, "other UNLOCK TABLES"]
  gone: ["c:1"]

- name: a-kill-while-lookups-wait-loses-nothing
  source: mysql
  settings: {delete_again_after: 500ms}
  why: A later repeat would take the key that is filled again, and so hide a missing delete
  setup:
    - "CREATE TABLE categories (id INT PRIMARY KEY, name TEXT)"
    - "CREATE TABLE goods (id INT PRIMARY KEY, category_id INT, FOREIGN KEY (category_id) REFERENCES categories(id))"
    - "CREATE TABLE news (id INT PRIMARY KEY)"
    - "CREATE TABLE pages (id INT PRIMARY KEY, news_id INT)"
    - "INSERT INTO categories VALUES (1,'a'),(2,'b')"
    - "INSERT INTO goods VALUES (10,1),(11,2)"
    - "INSERT INTO pages VALUES (20,1),(21,2)"
  rules:
    - {name: goods, table: t.goods, keys: ["g:{id}"], depends_on: [{table: categories, timeout: 1h}]}
    - {name: news, table: t.news, lookup: {sql: "SELECT id AS page FROM t.pages WHERE news_id = {id}", timeout: 1h}, keys: ["p:{page}"]}
  steps:
    - "other LOCK TABLES pages WRITE"
    - "INSERT INTO news VALUES (1)"
    - "UPDATE categories SET name='c' WHERE id=1"
    - sleep 2500ms
    - kill
    - "other UNLOCK TABLES"
    - fill
    - start
  gone: ["g:10", "p:20"]
  kept: ["g:11", "p:21"]

- name: joins-stay-within-a-tenant
  source: mysql-stock
  setup:
    - "CREATE DATABASE t_a"
    - "CREATE DATABASE t_b"
    - "CREATE TABLE t_a.categories (id INT PRIMARY KEY, name TEXT)"
    - "CREATE TABLE t_a.goods (id INT PRIMARY KEY, c INT, FOREIGN KEY (c) REFERENCES categories(id))"
    - "CREATE TABLE t_a.notes (g INT)"
    - "CREATE TABLE brands (id INT PRIMARY KEY, name TEXT)"
    - "INSERT INTO brands VALUES (7,'x')"
    - "INSERT INTO t_a.categories VALUES (1,'a')"
    - "INSERT INTO t_a.goods VALUES (10,1),(7,NULL)"
  rules:
    - name: r
      table: "t_*.goods"
      keys: ["g:{$1}:{id}"]
      depends_on: [categories, {table: "t_{$1}.notes", match: {g: id}}, {table: t.brands, match: {id: id}}]
  steps:
    # A tenant that is being set up has nothing to join yet.
    - "CREATE TABLE t_b.categories (id INT PRIMARY KEY, name TEXT)"
    - "INSERT INTO t_b.categories VALUES (1,'a'),(2,'b')"
    - "CREATE TABLE t_b.goods (id INT PRIMARY KEY, c INT, FOREIGN KEY (c) REFERENCES categories(id))"
    - "CREATE TABLE t_b.notes (g INT)"
    - "INSERT INTO t_b.goods VALUES (10,1),(11,2),(12,NULL),(7,NULL)"
    - settle
    - fill
    - "UPDATE t_b.categories SET name='c' WHERE id=1"
    - "INSERT INTO t_b.notes VALUES (12)"
    - "UPDATE brands SET name='y'"
  gone: ["g:b:10", "g:b:12", "g:a:7", "g:b:7"]
  kept: ["g:a:10", "g:a:12", "g:b:11"]

- name: a-tenants-truncated-dependency-costs-only-its-keys
  source: mysql
  setup:
    - "CREATE DATABASE t_a"
    - "CREATE DATABASE t_b"
    - "CREATE TABLE t_a.goods (id INT PRIMARY KEY)"
    - "CREATE TABLE t_b.goods (id INT PRIMARY KEY)"
    - "CREATE TABLE t_a.reviews (id BIGINT, g INT)"
    - "CREATE TABLE t_b.reviews (id BIGINT, g INT)"
  rules: [{name: r, table: "t_*.goods", keys: ["g:{$1}:{id}"], depends_on: [{table: reviews, match: {g: id}}]}]
  steps: ["DROP TABLE t_a.reviews"]
  gone: ["g:a:1"]
  kept: ["g:b:1", "g:a:count"]
  gaps: [truncate]

- name: a-cascade-through-link-tables
  source: mysql
  setup:
    - "CREATE TABLE goods (id INT PRIMARY KEY, slug VARCHAR(9), shown BOOL)"
    - "CREATE TABLE topics (id INT PRIMARY KEY, name TEXT)"
    - "CREATE TABLE tags (a INT, b VARCHAR(9), topic INT, PRIMARY KEY (a, b), FOREIGN KEY (topic) REFERENCES topics(id) ON DELETE CASCADE)"
    - "CREATE TABLE links (g INT, a INT, b VARCHAR(9), FOREIGN KEY (g) REFERENCES goods(id), FOREIGN KEY (a, b) REFERENCES tags(a, b) ON DELETE CASCADE)"
    - "INSERT INTO goods VALUES (1,'pen',1),(2,'ink',1),(3,'cup',1),(4,'hat',0)"
    - "INSERT INTO topics VALUES (1,'a'),(2,'b'),(3,'c')"
    - "INSERT INTO tags VALUES (1,'x',1),(1,'y',2),(2,'x',3)"
    - "INSERT INTO links VALUES (1,1,'X'),(2,1,'y'),(3,2,'x'),(4,1,'x')"
  rules: [{name: r, table: t.goods, when: shown, keys: ["s:{slug}"], depends_on: [{table: topics, through: [links, tags]}]}]
  steps: ["DELETE FROM topics WHERE id=1", "UPDATE topics SET name='d' WHERE id=2"]
  gone: ["s:pen", "s:ink"]
  kept: ["s:cup", "s:hat"]

- name: children-that-went-with-their-owner-during-an-outage-are-no-gap
  source: mysql
  setup:
    - "CREATE TABLE goods (id INT PRIMARY KEY)"
    - "CREATE TABLE reviews (id INT PRIMARY KEY, g INT, FOREIGN KEY (g) REFERENCES goods(id) ON DELETE CASCADE)"
    - "INSERT INTO goods VALUES (1),(2)"
    - "INSERT INTO reviews VALUES (2,1)"
  rules: [{name: r, table: t.goods, keys: ["g:{id}"], depends_on: [reviews]}]
  steps: [settle, kill, "DELETE FROM goods WHERE id=1", start]
  gone: ["g:1"]
  kept: ["g:2"]

- name: a-joining-column-always-counts
  source: mysql
  setup:
    - "CREATE TABLE categories (id INT PRIMARY KEY)"
    - "CREATE TABLE goods (id INT PRIMARY KEY, name TEXT, views INT, c INT, FOREIGN KEY (c) REFERENCES categories(id))"
    - "CREATE TABLE reviews (g INT, stars INT, likes INT, FOREIGN KEY (g) REFERENCES goods(id))"
    - "INSERT INTO categories VALUES (1),(2)"
    - "INSERT INTO goods VALUES (1,'',0,1),(2,'',0,1),(3,'',0,1),(4,'',0,1),(5,'',0,1)"
    - "INSERT INTO reviews VALUES (3,1,1),(5,1,1)"
  rules: [{name: r, table: t.goods, keys: ["g:{id}"], only_changed: [name], depends_on: [categories, {table: reviews, only_changed: [stars]}]}]
  steps:
    - "UPDATE goods SET views=1"
    - "UPDATE goods SET c=2 WHERE id=1"
    - "UPDATE reviews SET likes=2"
    - "UPDATE reviews SET g=4 WHERE g=3"
    - "ALTER TABLE reviews MODIFY likes TINYINT, ADD note TEXT"
  gone: ["g:1", "g:3", "g:4"]
  kept: ["g:2", "g:5"]

- name: a-key-is-spelt-as-its-own-row-has-it
  source: mysql
  setup:
    - "CREATE TABLE goods (code VARCHAR(9) PRIMARY KEY, n INT(5) ZEROFILL, d DECIMAL(6,2) ZEROFILL, b BIT(9), at DATETIME(3), y YEAR)"
    - "CREATE TABLE reviews (code VARCHAR(9))"
    - "INSERT INTO goods VALUES ('Pen', 7, 0.5, 300, '2020-01-02 03:04:05', 2024)"
  rules: [{name: r, table: t.goods, keys: ["g:{code}", "v:{n}:{d}:{b}:{at}:{y}"], depends_on: [{table: reviews, match: {code: code}}]}]
  steps: ["INSERT INTO reviews VALUES ('PEN'), (NULL)"]
  gone: ["g:Pen", "v:7:0.50:300:2020-01-02 03:04:05.000:2024"]
  kept: ["g:PEN"]

- name: a-table-that-refers-to-itself-is-joined-both-ways
  source: mysql
  setup:
    - "CREATE TABLE n (id INT PRIMARY KEY, up INT, name TEXT, FOREIGN KEY (up) REFERENCES n(id))"
    - "INSERT INTO n VALUES (1,NULL,''),(2,1,''),(3,2,''),(4,3,''),(5,1,'')"
  rules: [{name: r, table: t.n, keys: ["n:{id}"], depends_on: [n]}]
  steps: ["UPDATE n SET name='x' WHERE id=2"]
  gone: ["n:1", "n:2", "n:3"]
  kept: ["n:4", "n:5"]

- name: a-join-that-is-ambiguous-is-a-gap
  source: mysql
  setup:
    - "CREATE TABLE users (id INT PRIMARY KEY)"
    - "CREATE TABLE mail (id INT PRIMARY KEY, a INT, b INT, FOREIGN KEY (a) REFERENCES users(id), FOREIGN KEY (b) REFERENCES users(id))"
  rules: [{name: r, table: t.mail, keys: ["m:{id}"], depends_on: [users]}]
  steps: ["INSERT INTO users VALUES (1)"]
  gaps: [incomplete]

- name: max-rows-counts-for-each-changed-row
  source: mysql
  setup:
    - "CREATE TABLE c (id INT PRIMARY KEY)"
    - "CREATE TABLE g (id INT PRIMARY KEY, c INT)"
    - "INSERT INTO g VALUES (1,1),(2,1),(3,2),(4,2),(5,3),(6,3),(7,4)"
  rules:
    - {name: r, table: t.g, keys: ["g:{id}"], depends_on: [{table: c, match: {id: c}, max_rows: 2}]}
    - {name: l, table: t.c, keys: ["l:{id}:{g}"], lookup: {sql: "SELECT id AS g FROM t.g WHERE c = {id} ORDER BY id DESC LIMIT 1 -- the last", max_rows: 1}}
  steps: ["INSERT INTO c VALUES (1),(2),(3)"]
  gone: ["g:1", "g:2", "g:3", "g:4", "g:5", "g:6", "l:1:2", "l:2:4", "l:3:6"]
  kept: ["g:7", "l:1:1", "l:1:4", "l:2:6"]

- name: a-lookups-keys-are-purged-by-their-type
  source: mysql
  setup: ["CREATE TABLE c (id INT PRIMARY KEY)", "CREATE TABLE g (id INT PRIMARY KEY, c INT)"]
  rules: [{name: l, table: t.c, keys: ["g:{g}"], lookup: {sql: "SELECT id AS g FROM t.g WHERE c = {id}"}}]
  steps: ["TRUNCATE c"]
  gone: ["g:1"]
  kept: ["g:count"]
  gaps: [truncate]

- name: collections-of-one-tenant
  source: mongodb
  setup:
    - '{"insert":"a_posts","documents":[{"_id":10,"by":1},{"_id":11,"by":[1,2]},{"_id":12,"by":3}]}'
    - '{"insert":"b_posts","documents":[{"_id":13,"by":1}]}'
    - '{"create":"a_users"}'
  rules:
    - {name: l, collection: "t.*_users", lookup: {collection: "t.{$1}_posts", match: {by: "{_id}"}, fields: {post: _id}}, keys: ["l:{$1}:{_id}:{post}"]}
    - {name: d, collection: "t.*_posts", depends_on: [{collection: "{$1}_users", match: {_id: by}}], keys: ["d:{$1}:{_id}"]}
  steps: ['{"insert":"a_users","documents":[{"_id":1},{"_id":2}]}']
  gone: ["l:a:1:10", "l:a:1:11", "l:a:2:11", "d:a:10", "d:a:11"]
  kept: ["l:a:2:10", "l:a:1:13", "l:b:1:13", "d:a:12", "d:b:13"]

- name: documents-through-a-link-collection
  source: mongodb
  setup:
    - '{"insert":"posts","documents":[{"_id":10},{"_id":11},{"_id":12},{"_id":13}]}'
    - '{"create":"links","changeStreamPreAndPostImages":{"enabled":true}}'
    - '{"insert":"links","documents":[{"_id":1,"tag":"$x","posts":[10,11]},{"_id":2,"tag":"y","posts":[12]},{"_id":3,"tag":"y","posts":13}]}'
  rules:
    - name: r
      collection: t.posts
      keys: ["p:{_id}"]
      depends_on: [{collection: tags, match: {_id: tag}, through: {collection: links, match: {posts: _id}}}]
  steps: ['{"insert":"tags","documents":[{"_id":"$x"}]}', '{"delete":"links","deletes":[{"q":{"_id":2},"limit":1}]}']
  gone: ["p:10", "p:11", "p:12"]
  kept: ["p:13"]
