package main

import (
	"fmt"

	"github.com/invalidator/invalidator/e2e/lab"
)

// join compares a plain rule with those whose every key takes a query to name. The
// changed rows are neighbours by id, and none are by the column apart.
func (b *bench) join(db *database, rows int) {
	db.mysql.Exec("CREATE TABLE owners (id BIGINT PRIMARY KEY, item BIGINT, apart BIGINT, KEY (item), KEY (apart))")
	db.mysql.Exec("ALTER TABLE items ADD apart BIGINT AS (2 * id) VIRTUAL INVISIBLE")
	defer db.mysql.Exec("ALTER TABLE items DROP apart")
	joined := func(match lab.Map) *database {
		return db.with(lab.Map{"name": "owners", "table": "owners", "keys": "item:{id}", "depends_on": []lab.Map{{"table": "items", "match": match}}})
	}
	looked := db.with(lab.Map{"name": "owners", "table": "items", "keys": "item:{found}", "lookup": lab.Map{"sql": "SELECT id AS found FROM t.owners WHERE item = {id}"}})
	contestants := []contestant{
		{"plain", b.worker(db, false, b.redis)},
		{"depends_on, neighbours", b.worker(joined(lab.Map{"id": "item"}), false, b.redis)},
		{"depends_on, apart", b.worker(joined(lab.Map{"apart": "apart"}), false, b.redis)},
		{"lookup", b.worker(looked, false, b.redis)},
	}
	l, t := b.write(db, rows, 100), catchUpTable("MySQL, a join with one row for each change")
	db.mysql.InSession("SET sql_log_bin = 0", fmt.Sprint("INSERT INTO owners SELECT id, id, apart FROM items WHERE id >= ", l.from), "ANALYZE TABLE owners")
	for range *runs {
		for _, c := range contestants {
			b.race(c, l, b.redisTarget(), &t)
		}
	}
	t.print("plain")
}
