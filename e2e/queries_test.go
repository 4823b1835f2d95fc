//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// A querySmith makes up a schema and queries on it. Each table has the columns id, a, b, n, code and unread.
type querySmith struct {
	*rand.Rand
	postgres bool
	// lateral says that the server has LATERAL.
	lateral bool
	tables  []string
	aliases int
}

// domain is how many values an id, a reference and a placeholder have.
const domain = 8

var codes = []string{"'aa'", "'AA'", "'bb'", "'cc'", "'dd'", "'ee'", "'ff'"}

func (g *querySmith) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *querySmith) table() string { return g.pick(g.tables...) }

func (g *querySmith) alias() string {
	g.aliases++
	return fmt.Sprint("x", g.aliases)
}

func (g *querySmith) reference() string { return g.pick("id", "a", "b") }

func (g *querySmith) schema() (statements []string) {
	for i := range 3 + g.IntN(2) {
		g.tables = append(g.tables, fmt.Sprint("t", i))
		statements = append(statements, fmt.Sprintf("CREATE TABLE t%d (id INT PRIMARY KEY, a %s, b INT NOT NULL, n INT NOT NULL, code VARCHAR(9), unread INT)", i, g.pick("INT", "BIGINT")))
	}
	return append(statements,
		"CREATE VIEW sums AS SELECT a AS id, SUM(n) AS n FROM "+g.table()+" WHERE code IN ('aa', 'bb', 'cc', 'dd', 'ee') GROUP BY a",
		"CREATE VIEW pairs AS SELECT l.id, r.n FROM "+g.table()+" l LEFT JOIN "+g.table()+" r ON r.id = l.b")
}

// value returns a literal for a column.
func (g *querySmith) value(column string) string {
	switch {
	case (column == "a" || column == "code") && g.IntN(8) == 0:
		return "NULL"
	case column == "code":
		return g.pick(codes...)
	case column == "n" || column == "unread":
		return fmt.Sprint(g.IntN(100) - 10)
	}
	return fmt.Sprint(1 + g.IntN(domain))
}

// A draftQuery is a SELECT that grows by a table at a time.
type draftQuery struct {
	with, items, where []string
	from               string
	// rows are the aliases that have all the columns.
	rows []string
}

func (q *draftQuery) String() string {
	return "SELECT " + strings.Join(q.items, ", ") + " FROM " + q.from + " WHERE " + strings.Join(q.where, " AND ")
}

// query returns one for the key k:{k}, or k:{k}:{m} if it has {m}. Unless it is loose, equalities tie every table to the key.
func (g *querySmith) query(loose bool) string {
	own := g.alias()
	q := &draftQuery{from: g.table() + " " + own, items: []string{own + ".n"}, where: []string{own + "." + g.reference() + " = {k}"}, rows: []string{own}}
	if g.IntN(6) == 0 {
		q.where = append(q.where, own+".code = {m}")
	}
	for range 1 + g.IntN(2) {
		g.addTied(q)
	}
	if loose {
		g.addLoose(q)
	}
	text := g.finish(q)
	if q.with != nil {
		return "WITH RECURSIVE " + strings.Join(q.with, ", ") + " " + text
	}
	return text
}

func (g *querySmith) finish(q *draftQuery) string {
	places := make([]string, len(q.items))
	for i := range places {
		places[i] = fmt.Sprint(i + 1)
	}
	switch g.IntN(7) {
	case 0:
		for i, item := range q.items {
			q.items[i] = "SUM(" + item + ")"
		}
	case 1:
		return q.String() + " ORDER BY " + strings.Join(places, ", ") + " LIMIT 3"
	case 2:
		return q.String() + " UNION SELECT n" + strings.Repeat(", 0", len(q.items)-1) + " FROM " + g.table() + " WHERE b = {k}"
	case 3:
		q.items = append(q.items, q.rows[0]+".*")
	}
	return q.String()
}

func (g *querySmith) addTied(q *draftQuery) {
	near, x, t := g.pick(q.rows...), g.alias(), g.table()
	ours, its := near+"."+g.reference(), x+"."+g.reference()
	on := its + " = " + ours
	switch g.IntN(13) {
	case 0, 1, 2:
		q.from += g.pick(" JOIN ", " LEFT JOIN ") + t + " " + x + " ON " + on
		q.items, q.rows = append(q.items, x+".n"), append(q.rows, x)
	case 3:
		q.from += fmt.Sprintf(" LEFT JOIN %s %s ON %[2]s.code = %s.code", t, x, near)
		q.items = append(q.items, x+".n")
	case 4:
		q.items = append(q.items, fmt.Sprintf("(SELECT SUM(%s.n) FROM %s %[1]s WHERE %[3]s AND %[1]s.n > -5)", x, t, on))
	case 5:
		q.where = append(q.where, fmt.Sprintf("%s (SELECT * FROM %s %s WHERE %s)", g.pick("EXISTS", "NOT EXISTS"), t, x, on))
	case 6:
		q.where = append(q.where, fmt.Sprintf("%s IN (SELECT %s FROM %s %s)", ours, its, t, x))
	case 7:
		q.from += fmt.Sprintf(" LEFT JOIN (SELECT b, MAX(n) AS n FROM %s GROUP BY b) %s ON %[2]s.b = %s", t, x, ours)
		q.items = append(q.items, x+".n")
	case 8:
		q.with = append(q.with, fmt.Sprintf("c%s AS (SELECT a, n FROM %s UNION ALL SELECT b, n FROM %s)", x, t, g.table()))
		q.from += fmt.Sprintf(" LEFT JOIN c%s ON c%[1]s.a = %s", x, ours)
		q.items = append(q.items, "c"+x+".n")
	case 9:
		q.from += fmt.Sprintf(" LEFT JOIN %s %s ON %[2]s.id = %s", g.pick("sums", "pairs"), x, ours)
		q.items = append(q.items, x+".n")
	case 10:
		step := g.pick("s.id = p.a", "s.a = p.id")
		q.with = append(q.with, fmt.Sprintf("c%s AS (SELECT id, a, n FROM %s WHERE id = {k} UNION SELECT s.id, s.a, s.n FROM %[2]s s JOIN c%[1]s p ON %[3]s)", x, t, step))
		q.items = append(q.items, "(SELECT SUM(n) FROM c"+x+")")
	case 11:
		q.from += fmt.Sprintf(" LEFT JOIN %s %s ON %[2]s.a = %[3]s OR %[2]s.b = %[3]s", t, x, ours)
		q.items = append(q.items, x+".n")
	default:
		q.where = append(q.where, q.rows[0]+g.pick(".n >= 0", ".n > -3", ".code IN ('aa', 'bb', 'cc', 'dd')", ".a IS NOT NULL", ".n <> 7"))
	}
}

// addLoose adds what tempts an analysis to be too narrow.
func (g *querySmith) addLoose(q *draftQuery) {
	near, x, t := g.pick(q.rows...), g.alias(), g.table()
	ours, its := near+"."+g.reference(), x+"."+g.reference()
	join := func(format string, args ...any) {
		q.from += fmt.Sprintf(format, args...)
		q.items = append(q.items, x+".n")
	}
	where := func(format string, args ...any) { q.where = append(q.where, fmt.Sprintf(format, args...)) }
	switch g.IntN(14) {
	case 0:
		where("%s.n > (SELECT AVG(n) - 20 FROM %s)", near, t)
	case 1:
		where("%s NOT IN (SELECT %s FROM %s %s WHERE %[4]s.n > 50)", ours, its, t, x)
	case 2:
		q.where[0] = fmt.Sprintf("(%s OR %s.n > 70)", q.where[0], near)
	case 3:
		join(" %s JOIN %s %s ON %s = %s AND %s", g.pick("LEFT", "RIGHT", map[bool]string{true: "FULL", false: "RIGHT"}[g.postgres]), t, x, its, ours, q.where[0])
		q.where[0] = "1 = 1"
	case 4:
		join(" JOIN (SELECT * FROM %s ORDER BY n, id LIMIT 4) %s ON %s = %s", t, x, its, ours)
	case 5:
		join(" JOIN (SELECT id, a, b, RANK() OVER (%s ORDER BY w.n) AS n FROM %s w) %s ON %s = %s", g.pick("", "PARTITION BY b"), t, x, its, ours)
	case 6:
		join(" LEFT JOIN %s %s ON %s = %s", t, x, its, ours)
		where("%s.%s IS NULL", x, g.pick("a", "code", "id"))
	case 7:
		where("%s.n %s (SELECT n FROM %s %s WHERE %s = %s)", near, g.pick("> ALL", "< ANY"), t, x, its, ours)
	case 8:
		q.items = append(q.items, fmt.Sprintf("CASE WHEN (%s IN (SELECT %s FROM %s %s WHERE %[4]s.n > 40)) IS NULL THEN 1 ELSE 0 END", ours, its, t, x))
	case 9:
		where("EXISTS (SELECT COUNT(*) FROM %s %s WHERE %s = %s AND %[2]s.b = {k})", t, x, its, ours)
		q.where[0] = "1 = 1"
	case 10:
		where("%s %s (SELECT %s FROM %s %s WHERE %[5]s.b = {k})", ours, g.pick("IN", "NOT IN"), its, t, x)
		q.where[0] = "1 = 1"
	case 11:
		where("%s = (SELECT MAX(%s) FROM %s %s WHERE %[4]s.b = {k})", ours, its, t, x)
		q.where[0] = "1 = 1"
	case 12:
		join(" JOIN (SELECT b AS n FROM %s %s SELECT a FROM %s) %s ON %[4]s.n = %s", t, g.pick("EXCEPT", "INTERSECT"), g.table(), x, ours)
	default:
		if g.lateral {
			join(" LEFT JOIN LATERAL (SELECT n FROM %s l WHERE l.b = %s ORDER BY n LIMIT 1) %s ON TRUE", t, ours, x)
		} else {
			join(" JOIN (SELECT b AS code2, n FROM %s) %s ON %[2]s.code2 < %s", t, x, ours)
		}
	}
}
