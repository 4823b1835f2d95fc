package ddl

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func TestTablesShareOnlyEqualColumnsAndAreStillAlteredApart(t *testing.T) {
	pool, schema := Pool{}, Schema{}
	define := func(name, columns string) *Table {
		table := sources.Table{DB: "shop", Name: name}
		schema[table] = Define("CREATE TABLE "+name+" ("+columns+")", table, Context{})
		pool.Add(schema[table])
		return schema[table]
	}
	a, b, c := define("a", "id INT, n INT"), define("b", "id INT, n INT"), define("c", "id INT, n INT UNSIGNED")
	require.Same(t, &a.Columns[0], &b.Columns[0])
	require.True(t, c.Columns[1].Unsigned)

	schema.Apply("ALTER TABLE a RENAME COLUMN n TO m, DROP COLUMN id", Context{DB: "shop"})
	require.Equal(t, "m", schema[sources.Table{DB: "shop", Name: "a"}].Columns[0].Name)
	require.Equal(t, []Column{{Name: "id", Type: "int"}, {Name: "n", Type: "int"}}, b.Columns)
}
