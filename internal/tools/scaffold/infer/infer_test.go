package infer

import (
	"crypto/md5"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/sources"
)

const rows = 40

func titled(name, text string) testbed.Table {
	return testbed.Table{Name: name, Columns: []string{"id", "title"}, Rows: rows, Row: func(id int) []string { return []string{title(text, id)} }}
}

func title(text string, id int) string { return fmt.Sprintf("%s %c%c.", text, 'a'+id%26, 'a'+id/26) }

// infer runs on a cache with one key for each id, and on two tables with the same ids.
func infer(t *testing.T, entry func(id int) (key, value string)) Result {
	books, users := titled("books", "Volume"), titled("users", "Reader")
	cache := &testbed.Cache{}
	for id := 1; id <= rows; id++ {
		key, value := entry(id)
		cache.Store(value, key)
	}
	n := Inference{DB: testbed.Database(books, users), Cache: cache, Progress: func(string, int, int) {}}
	for _, info := range []sources.TableInfo{books.Info(), users.Info()} {
		n.Families = append(n.Families, &Family{Table: info.Table, Members: []sources.TableInfo{info}})
	}
	require.NoError(t, n.Prepare(t.Context()))
	result, err := n.Run(t.Context(), cache.Keys())
	require.NoError(t, err)
	return result
}

func TestTheValuesAndNotTheNamesTellWhichTableAKeyIsOf(t *testing.T) {
	for template, key := range map[string]func(id int) string{
		"book:{id}:page": func(id int) string { return fmt.Sprint("book:", id, ":page") },
		"x/{id|md5}":     func(id int) string { return fmt.Sprintf("x/%x", md5.Sum(fmt.Append(nil, id))) },
	} {
		r := infer(t, func(id int) (string, string) { return key(id), "<h1>" + title("Reader", id) })
		require.Len(t, r.Findings, 1, template)
		f := r.Findings[0]
		require.Equal(t, []any{"users", template, rows, "", []string{"title"}}, []any{f.Family.Table.Name, f.Key.Key, f.Keys, f.Doubt, f.ColumnsFound})
		require.Empty(t, r.Left)
	}
}

func TestATemplateThatMayDoHarmOrNothingIsOnlyAGuess(t *testing.T) {
	for _, c := range []struct{ prefix, text, doubt string }{
		{"user:", "Nobody", "not seen to hold"},
		{"session:user:", "Reader", "no cache"},
		{"user:20240101:", "Reader", "generation"},
	} {
		r := infer(t, func(id int) (string, string) { return fmt.Sprint(c.prefix, id), title(c.text, id) })
		require.Len(t, r.Findings, 1, c.prefix)
		require.Contains(t, r.Findings[0].Doubt, c.doubt)
	}
}

func TestKeysThatNoRowSpellsAreLeft(t *testing.T) {
	r := infer(t, func(id int) (string, string) { return fmt.Sprint("token:secret", 1000+id), "1" })
	require.Empty(t, r.Findings)
	require.Len(t, r.Left, rows)
}

func TestAPartThatIsTheSameInEveryKeyIsNoColumn(t *testing.T) {
	flags := testbed.Table{Name: "flags", Columns: []string{"id", "title", "everyone", "testing"}, Rows: rows, Row: func(id int) []string {
		return []string{title("Flag", id), "1", "0"}
	}}
	cache := &testbed.Cache{}
	for id := 2; id <= rows; id++ {
		cache.Store(title("Flag", id), fmt.Sprint(":1:dwf:5.0.0:flag:", id))
		cache.Store(title("Flag", 1), fmt.Sprint(":1:other:", 1000+id))
	}
	family := &Family{Table: flags.Info().Table, Members: []sources.TableInfo{flags.Info()}}
	n := Inference{DB: testbed.Database(flags), Cache: cache, Families: []*Family{family}, Progress: func(string, int, int) {}}
	require.NoError(t, n.Prepare(t.Context()))
	r, err := n.Run(t.Context(), cache.Keys())
	require.NoError(t, err)
	require.Len(t, r.Findings, 1)
	require.Equal(t, ":1:dwf:5.0.0:flag:{id}", r.Findings[0].Key.Key)
}

func TestASessionIsNoCachedRowEvenWhereATableHoldsSessions(t *testing.T) {
	require.NotEmpty(t, Doubt(":1:django.contrib.sessions.cached_db\n", sources.Table{Name: "django_session"}))
	require.NotEmpty(t, Doubt("cart:\n", sources.Table{Name: "goods"}))
	require.Empty(t, Doubt("cart:\n", sources.Table{Name: "carts"}))
}
