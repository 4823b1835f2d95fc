package catalog

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/golden"
	"github.com/invalidator/invalidator/sources"
)

func stored(t *testing.T) Reading {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(golden.Read(t, "catalog.v1.json"))
	require.NoError(t, errors.Join(err, w.Close()))
	c := Decode(packed.Bytes())
	require.NotNil(t, c)
	return Reading{Catalog: c}
}

func TestAStoredCatalogueOpensWhole(t *testing.T) {
	again, err := json.Marshal(Decode(stored(t).Encode()))
	require.NoError(t, err)
	require.JSONEq(t, string(golden.Read(t, "catalog.v1.json")), string(again))
	require.Nil(t, Decode([]byte("damaged")))
}

// oldRows is the Rows of tables that have, or have no, rows from before.
type oldRows bool

func (r oldRows) AllNewer(Member) bool { return !bool(r) }
func (r oldRows) AnyOlder(Member) bool { return bool(r) }
func (oldRows) Exists(uint32) bool     { return false }

func TestEachDifferenceIsTheGapThatItCanHide(t *testing.T) {
	partition := func(c *Catalog, e *Table) {
		e.Members = append(e.Members, Member{OID: 3, Kind: Plain, Born: 800, Entry: c.Publication.Entries[0]})
	}
	for name, c := range map[string]struct {
		change func(*Catalog, *Table)
		old    oldRows
		want   string
	}{
		"nothing":               {func(*Catalog, *Table) {}, true, ""},
		"VACUUM FULL":           {func(_ *Catalog, e *Table) { e.Members[1].File++ }, true, ""},
		"a silent TRUNCATE":     {func(_ *Catalog, e *Table) { e.Members[1].File++ }, false, "truncate"},
		"a rewrite":             {func(_ *Catalog, e *Table) { e.Members[1].File, e.Columns[0].Altered = 9, 800 }, false, "alter"},
		"a new default":         {func(_ *Catalog, e *Table) { e.Columns[0].Altered++ }, true, ""},
		"an empty partition":    {partition, false, ""},
		"a full partition":      {partition, true, "rename"},
		"a detached partition":  {func(_ *Catalog, e *Table) { e.Members = e.Members[:1] }, true, "truncate"},
		"one that came back":    {func(_ *Catalog, e *Table) { e.Members[1].Joined++ }, true, "rename"},
		"a new entry":           {func(_ *Catalog, e *Table) { e.Members[1].Entry = "other" }, true, "history"},
		"an unlogged partition": {func(_ *Catalog, e *Table) { e.Members[1].Blind = Unlogged }, true, "history"},
		"a new label":           {func(c *Catalog, _ *Table) { c.Labels[50][52] = "glad" }, true, ""},
		"a renamed label":       {func(c *Catalog, _ *Table) { c.Labels[50][51] = "glad" }, true, "alter"},
		"a renamed column":      {func(_ *Catalog, e *Table) { e.Columns[0].Name = "key" }, true, "alter columns alter columns"},
		"a drop":                {func(c *Catalog, _ *Table) { c.Tables = nil }, true, "truncate"},
		"a rule that has gone":  {func(c *Catalog, _ *Table) { c.Tables, c.Watched = nil, nil }, true, ""},
		"a rule that is new": {func(c *Catalog, e *Table) {
			c.Tables = append(c.Tables, &Table{Name: sources.Table{DB: "t", Name: "other"}, Members: e.Members})
		}, true, ""},
	} {
		newer := stored(t)
		c.change(newer.Catalog, newer.Tables[0])
		var kinds []string
		for _, f := range Compare(stored(t), newer, c.old) {
			kinds = append(kinds, string(f.Kind))
		}
		assert.Equal(t, c.want, strings.Join(kinds, " "), name)
	}
}
