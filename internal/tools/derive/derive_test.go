package derive

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/sources"
)

// A shop is a dictionary of a few tables. In their lists, ! marks NOT NULL, $ text, ~ text that ignores case, and . a decimal.
type shop struct{ sources.Dictionary }

var (
	shopTables = map[string]string{
		"orders": "id! customer_id status$ total. note$", "customers": "id! name$ email~ city_id", "cities": "id! name$ mayor$",
		"items": "id! order_id! goods_id count", "goods": "id! title$ price. slug~", "areas": "id! parent_id name$ size", "notes": "id! order_id text$",
	}
	shopViews = map[string]string{
		"totals": "select `items`.`order_id` AS `id`,sum(`items`.`count`) AS `n` from `shop`.`items` group by `items`.`order_id`",
		"recent": "select `id`, now() from `shop`.`orders`",
	}
)

func (shop) Relation(_ context.Context, home string, name sources.Table) (sources.Relation, bool, error) {
	r := sources.Relation{Table: sources.Table{DB: home, Name: name.Name}, PrimaryKey: []string{"id"}, View: shopViews[name.Name]}
	columns := shopTables[name.Name]
	if r.View != "" {
		columns = "id n"
	}
	for c := range strings.FieldsSeq(columns) {
		kind := map[byte]sources.Kind{'$': sources.Text, '~': sources.Text, '.': sources.Decimal}[c[len(c)-1]]
		r.Columns = append(r.Columns, sources.Attribute{
			Column:  sources.Column{Name: strings.TrimRight(c, "!$~."), Kind: max(kind, sources.Integer)},
			NotNull: strings.HasSuffix(c, "!"), Caseless: strings.HasSuffix(c, "~"),
		})
	}
	return r, columns != "", nil
}

func (shop) Function(_ context.Context, _, name string, _ int) (sources.Function, error) {
	return sources.Function{Unsteady: map[string]string{"now": sources.UnsteadyBuiltIn, "discount": sources.UnsteadyStored}[name]}, nil
}

func derived(t *testing.T, key, sql string) ([]ruletext.Rule, error) {
	return (&Deriver{Dictionary: shop{}, Home: "shop"}).Derive(t.Context(), Request{Key: key, Queries: []string{sql}})
}

// outline has a line for each rule.
func outline(rules []ruletext.Rule) (lines []string) {
	for _, r := range rules {
		line := fmt.Sprint(r.Tables[0].Name, " ", ruletext.Key(r.Keys[0]), " ", r.OnlyChanged)
		if r.When != "" {
			line += " when " + r.When
		}
		for _, d := range r.DependsOn {
			line += " " + ruletext.Dependency("table", d)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestEachTableIsTiedToTheKeyAsNarrowlyAsIsSafe(t *testing.T) {
	const own, all = `orders "k:{id}" `, `{pattern: "k:[-0-9]*"} `
	for sql, want := range map[string][]string{
		"SELECT * FROM orders WHERE id = {id}":                                                   {own + "[]"},
		"select total from orders where id = '{id}';\r\n":                                        {own + "[id total]"},
		"SELECT total FROM orders WHERE id = #{id} AND status = 'paid'":                          {own + `[id status total] when status == "paid"`},
		"SELECT 1 FROM orders WHERE id = {id} AND status IN ('a', 'b')":                          {own + `[id status] when (status == "a" or status == "b")`},
		"SELECT 1 FROM orders WHERE id = {id} AND 5 < total AND note IS NULL":                    {own + "[id total note] when total > 5 and note == nil"},
		"SELECT 1 FROM orders WHERE id = {id} AND NOT (status = 'a')":                            {own + "[id status]"},
		"SELECT 1 FROM orders WHERE id = {id} OR status = 'a'":                                   {"orders " + all + "[id status]"},
		"SELECT 1 FROM orders WHERE {id} IN (id, customer_id)":                                   {own + "[id customer_id]", `orders "k:{customer_id}" [id customer_id]`},
		"SELECT n FROM totals WHERE id = {id}":                                                   {`items "k:{order_id}" [order_id count]`},
		"SELECT id FROM totals WHERE n = {id}":                                                   {`items {pattern: "k:*"} [order_id count]`},
		"SELECT 1 FROM (SELECT * FROM orders LIMIT 3) o WHERE id = {id}":                         {`orders {pattern: "k:*"} [id]`},
		"SELECT 1 FROM orders JOIN (SELECT order_id id FROM notes) n USING (id) WHERE id = {id}": {own + "[id]", `notes "k:{order_id}" [order_id]`},

		"SELECT c.name, y.name FROM orders o JOIN customers c ON c.id = o.customer_id LEFT JOIN cities y ON y.id = c.city_id WHERE o.id = {id}": {
			own + "[id customer_id] {table: cities, match: {id: city_id}, through: [{table: customers, match: {id: customer_id}, only_changed: [id, name, city_id]}], only_changed: [id, name]}",
		},
		"SELECT 1 FROM orders o LEFT JOIN notes n ON n.order_id = o.id AND o.id = {id}":                      {"orders " + all + "[id]", `notes {pattern: "k:[-0-9]*"} [order_id]`},
		"SELECT 1 FROM orders o LEFT JOIN notes n ON n.order_id = o.id WHERE o.id = {id} AND n.text IS NULL": {own + "[id]", `notes "k:{order_id}" [order_id text]`},
		"SELECT 1 FROM orders WHERE id = {id} AND total > (SELECT AVG(price) FROM goods)":                    {own + "[id total]", "goods " + all + "[price]"},
		"SELECT 1 FROM orders WHERE id = {id} AND id NOT IN (SELECT order_id FROM items)":                    {own + "[id]", `items "k:{order_id}" [order_id]`},
		"SELECT 1 FROM orders WHERE id = {id} AND id NOT IN (SELECT order_id FROM notes)":                    {own + "[id]", "notes " + all + "[order_id]"},
		"SELECT title FROM goods g WHERE EXISTS (SELECT * FROM items WHERE goods_id = g.id AND order_id = {id})": {
			`items "k:{order_id}" [order_id goods_id] {table: goods, match: {id: goods_id}, only_changed: [id, title]}`,
		},
		"SELECT title FROM goods g WHERE EXISTS (SELECT COUNT(*) FROM items WHERE goods_id = g.id AND order_id = {id})": {
			"goods " + all + "[id title]", `items "k:{order_id}" [order_id goods_id]`,
		},
		"WITH x AS (SELECT order_id o FROM items UNION SELECT order_id FROM notes) SELECT COUNT(*) FROM x WHERE o = {id}": {
			`items "k:{order_id}" [order_id]`, `notes "k:{order_id}" [order_id]`,
		},
		"SELECT 1 FROM (SELECT order_id, RANK() OVER (PARTITION BY order_id ORDER BY count) r FROM items) x WHERE r = 1 AND order_id = {id}": {`items "k:{order_id}" [order_id count]`},
		"SELECT 1 FROM (SELECT order_id, RANK() OVER (ORDER BY count) r FROM items) x WHERE r = 1 AND order_id = {id}":                       {`items {pattern: "k:*"} [order_id count]`},
		"WITH RECURSIVE p AS (SELECT parent_id, name FROM areas WHERE id = {id} UNION SELECT a.parent_id, a.name FROM areas a JOIN p ON a.id = p.parent_id) SELECT name FROM p": {
			`areas "k:{id}" [id parent_id name] {ancestors: parent_id, only_changed: [id, parent_id, name]}`,
		},
	} {
		rules, err := derived(t, "k:{id}", sql)
		require.NoError(t, err, sql)
		require.Equal(t, want, outline(rules), sql)
		require.NoError(t, ruletext.AddTests(rules, &config.Source{}, &config.Cache{}), sql)
		require.Contains(t, rules[0].String(), "tests:", sql)
	}
}

func TestTheKeyKeepsItsFiltersAndSaysWhatItCannotSpell(t *testing.T) {
	for _, c := range []struct{ key, sql, want, says string }{
		{"s:{o}:{g|pad:4}", "SELECT 1 FROM items WHERE order_id = {o} AND goods_id = {g}", `"s:{order_id}:{goods_id|pad:4}"`, ""},
		{"s*{{{o}}}:{page}", "SELECT 1 FROM items WHERE order_id = {o} LIMIT {page}, 5", `{pattern: "s\\*{{{order_id}}}:*"}`, "no equality ties"},
		{"s:{o}:{lang}", "SELECT 1 FROM items WHERE order_id = {o}", `{pattern: "s:{order_id}:*"}`, "the query has no {lang}"},
		{"g:{slug}", "SELECT 1 FROM goods WHERE slug = {slug}", `{key: "g:{slug}", ignore_case: true}`, "in any case"},
		{"g:{s|lower|md5}", "SELECT 1 FROM goods WHERE slug = {s}", `"g:{slug|lower|md5}"`, ""},
		{"g:{s|md5}", "SELECT 1 FROM goods WHERE slug = {s}", `"g:{slug|md5}"`, "add |lower"},
		{"g:{t}", "SELECT 1 FROM goods WHERE LOWER(title) = {t}", `"g:{title|lower}"`, ""},
		{"g:{t}", "SELECT 1 FROM goods WHERE UPPER(title) = UPPER({t})", `{key: "g:{title|upper}", ignore_case: true}`, "in any case"},
		{"g:{p}", "SELECT 1 FROM goods WHERE price = {p}", `{pattern: "g:*"}`, "more than one way"},
		{"menu", "SELECT title FROM goods", `"menu"`, ""},
	} {
		rules, err := derived(t, c.key, c.sql)
		require.NoError(t, err, c.sql)
		require.Equal(t, c.want, ruletext.Key(rules[0].Keys[0]), c.sql)
		require.Equal(t, c.says == "", rules[0].Notes == nil, c.sql)
		require.Contains(t, strings.Join(rules[0].Notes, " "), c.says)
	}
}

func TestWhatCanHaveNoRuleIsRefusedWithItsPlace(t *testing.T) {
	doubling := "WITH t0 AS (SELECT id FROM orders)"
	for i := 1; i < 40; i++ {
		doubling += fmt.Sprintf(", t%d AS (SELECT a.id FROM t%d a, t%[2]d b)", i, i-1)
	}
	for sql, want := range map[string]string{
		"":                               "the query is empty",
		"\n UPDATE orders SET total = 1": `line 2, column 2 of the query: it starts with "UPDATE", and is no SELECT`,
		"SELECT 1 FROM orders; DELETE FROM orders":      "line 1, column 21 of the query: it is not one plain SELECT",
		"SELECT id FROM orders INTO OUTFILE 'x'":        "line 1, column 23 of the query: it is not one plain SELECT",
		"SELECT id\nFROM orders WHERE WHERE id = {id}":  `line 2, column 19 of the query: it does not parse at "WHERE id = {id}"`,
		"SELECT 'é', totl FROM orders":                  `line 1, column 13 of the query: there is no column totl; did you mean "total"?`,
		"SELECT o.name FROM orders o":                   "line 1, column 8 of the query: o has no column name",
		"SELECT id FROM orders, items":                  "the column id is in more than one table",
		"SELECT 1 FROM\n  ordrs":                        "line 2, column 3 of the query: there is no table ordrs",
		"SELECT 1 FROM orders WHERE id = {di}":          "line 1, column 33 of the query: the key has no placeholder {di}",
		"SELECT 1 FROM orders WHERE id = ?":             "line 1, column 33 of the query: write each parameter as a placeholder",
		"SELECT 1 FROM orders WHERE note = 'open":       "is not closed",
		"SELECT NOW() FROM orders":                      "line 1, column 8 of the query: no rule can be right, since NOW() gives another result",
		"SELECT discount(total) FROM orders":            "DISCOUNT() is a stored function",
		"SELECT 1 FROM orders WHERE id = @me":           "@me changes while no row does",
		"SELECT n FROM recent":                          "in the view shop.recent: no rule can be right",
		"SELECT 1":                                      "reads no table",
		"SELECT 1" + strings.Repeat(" ", MaxQueryBytes): "longer than 1 MiB",
		"SELECT " + strings.Repeat("(", 1000):           "nest deeper",
		doubling + " SELECT 1 FROM t39":                 "more than 2000 SELECTs",
	} {
		_, err := derived(t, "k:{id}", sql)
		require.ErrorContains(t, err, want)
	}
	_, err := derived(t, "{id}", "SELECT COUNT(*) FROM orders")
	require.ErrorContains(t, err, "would take the keys of other programs")
}

func TestALongQueryCostsNoMoreThanItsLength(t *testing.T) {
	nested := "total = 0"
	for i := range 80 {
		nested = fmt.Sprintf("(%s AND id > %d OR total = %[2]d)", nested, i)
	}
	for _, condition := range []string{nested, "1" + strings.Repeat(" AND total > 1", 30_000), "total" + strings.Repeat(" + total", 60_000)} {
		rules, err := derived(t, "k:{id}", "SELECT 1 FROM orders O WHERE o.id = {id} AND "+condition)
		require.NoError(t, err)
		require.Equal(t, "k:{id}", rules[0].Keys[0].Key)
	}
}
