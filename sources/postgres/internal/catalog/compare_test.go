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

func stored(t *testing.T, file string) *Catalog {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(golden.Read(t, file))
	require.NoError(t, errors.Join(err, w.Close()))
	c := Decode(packed.Bytes())
	require.NotNil(t, c)
	return c
}

func TestAStoredCatalogueOpensWhole(t *testing.T) {
	again, err := json.Marshal(Decode(stored(t, "catalog.v2.json").Encode()))
	require.NoError(t, err)
	require.JSONEq(t, string(golden.Read(t, "catalog.v2.json")), string(again))
	require.Nil(t, Decode([]byte("damaged")))
}

func TestVersion1IsComparedByWhatItHas(t *testing.T) {
	older, newer := stored(t, "catalog.v1.json"), stored(t, "catalog.v2.json")
	require.Empty(t, Compare(older, newer, withRows(true)))
	newer.Tables[0].Members[1].JoinedAtXID++
	require.Len(t, Compare(older, newer, withRows(true)), 1)
}

// withRows is the Rows of tables that have, or have no, rows from before.
type withRows bool

func (r withRows) Count(m Member) Census {
	c := Census{OID: m.OID, Known: true, Snapshot: "900:900:"}
	if r {
		c.Rows = 2
	}
	return c
}
func (r withRows) AnyOlder(Member) bool { return bool(r) }
func (withRows) Repacked(Member) bool   { return false }
func (withRows) Exists(uint32) bool     { return false }

func addPartition(_ *Catalog, e *Table) { e.Members = append(e.Members, Member{OID: 3, Kind: Plain}) }

func TestEachDifferenceIsTheGapThatItCanHide(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Catalog, *Table)
		rows   withRows
		want   string
	}{
		"nothing":                {func(*Catalog, *Table) {}, true, ""},
		"VACUUM FULL":            {func(_ *Catalog, e *Table) { e.Members[1].File++ }, true, ""},
		"a silent TRUNCATE":      {func(_ *Catalog, e *Table) { e.Members[1].File++ }, false, "truncate"},
		"a listed table's file":  {func(_ *Catalog, e *Table) { e.Members[1].File, e.Members[1].Listed = 9, true }, false, ""},
		"a rewrite":              {func(_ *Catalog, e *Table) { e.Members[1].File, e.Columns[0].AlteredAtXID = 9, 800 }, false, "alter:id"},
		"a new default":          {func(_ *Catalog, e *Table) { e.Columns[0].AlteredAtXID++ }, true, ""},
		"a type with no rewrite": {func(_ *Catalog, e *Table) { e.Columns[0].Type.Base = 26 }, true, "alter:id"},
		"a new attribute":        {func(_ *Catalog, e *Table) { e.Columns[1].Composition = "other" }, true, "alter:moods"},
		"a new expression":       {func(_ *Catalog, e *Table) { e.Members[1].Expressions["moods"]++ }, true, "alter:moods"},
		"a new owner":            {func(_ *Catalog, e *Table) { e.Members[0].JoinedAtXID, e.Members[0].Owner = 800, 11 }, true, ""},
		"a name that came back":  {func(_ *Catalog, e *Table) { e.Members[0].JoinedAtXID++ }, true, "rename"},
		"an empty partition":     {addPartition, false, ""},
		"a full partition":       {addPartition, true, "rename"},
		"a detached partition":   {func(_ *Catalog, e *Table) { e.Members = e.Members[:1] }, true, "truncate"},
		"one that came back":     {func(_ *Catalog, e *Table) { e.Members[1].JoinedAtXID++ }, true, "rename"},
		"a new entry":            {func(_ *Catalog, e *Table) { e.Members[1].Entry = "other" }, true, "history"},
		"an unlogged partition":  {func(_ *Catalog, e *Table) { e.Members[1].Omission = Unlogged }, true, "history"},
		"a new label":            {func(c *Catalog, _ *Table) { c.Labels[50][52] = "glad" }, true, ""},
		"a renamed label":        {func(c *Catalog, _ *Table) { c.Labels[50][51] = "glad" }, true, "alter:moods"},
		"a renamed column":       {func(_ *Catalog, e *Table) { e.Columns[0].Name = "key" }, true, "alter:id columns:id alter:key columns:key"},
		"a drop":                 {func(c *Catalog, _ *Table) { c.Tables = nil }, true, "truncate"},
		"a rule that has gone":   {func(c *Catalog, _ *Table) { c.Tables, c.Watched = nil, nil }, true, ""},
		"a rule that is new": {func(c *Catalog, e *Table) {
			c.Tables = append(c.Tables, &Table{Name: sources.Table{DB: "t", Name: "other"}, Members: e.Members})
		}, true, ""},
	} {
		newer := stored(t, "catalog.v2.json")
		newer.Tables[0].Columns[1].Enums = []uint32{50}
		c.change(newer, newer.Tables[0])
		var kinds []string
		for _, f := range Compare(stored(t, "catalog.v2.json"), newer, c.rows) {
			kinds = append(kinds, strings.TrimSuffix(string(f.Kind)+":"+f.Column, ":"))
		}
		assert.Equal(t, c.want, strings.Join(kinds, " "), name)
	}
}

func TestANewPartitionIsNoGapOnlyIfTheLogCarriedJustItsRows(t *testing.T) {
	for name, c := range map[string]struct {
		carried   []Tally
		explained bool
	}{
		"none":                       {nil, false},
		"one of two":                 {[]Tally{{3, 850, 1, 0}}, false},
		"both":                       {[]Tally{{3, 850, 1, 0}, {3, 851, 1, 0}}, true},
		"both, and one that went":    {[]Tally{{3, 850, 3, 1}}, true},
		"both, and a later one":      {[]Tally{{3, 850, 2, 0}, {3, 900, 1, 0}}, true},
		"one, and a later one":       {[]Tally{{3, 850, 1, 0}, {3, 900, 1, 0}}, false},
		"those of another partition": {[]Tally{{2, 850, 2, 0}}, false},
	} {
		newer := stored(t, "catalog.v2.json")
		addPartition(newer, newer.Tables[0])
		found := Compare(stored(t, "catalog.v2.json"), newer, withRows(true))
		l := newLedger()
		l.expect(found)
		l.carried(c.carried)
		assert.Equal(t, c.explained, l.explains(found[0]), name)
		l.forget(found)
		assert.Empty(t, l.arrivals)
	}
}

func TestAPartitionThatLeavesIsNoGapOnlyIfNothingCameAfterItWasSeenEmpty(t *testing.T) {
	for name, c := range map[string]struct {
		during, after func(*Watcher)
		explained     bool
	}{
		"nothing":                        {func(*Watcher) {}, func(*Watcher) {}, true},
		"an insert while it is examined": {func(w *Watcher) { w.Carried([]Tally{{2, 850, 1, 0}}) }, func(*Watcher) {}, false},
		"a later insert":                 {func(*Watcher) {}, func(w *Watcher) { w.Carried([]Tally{{2, 850, 1, 0}}) }, false},
		"one that is read too late":      {func(*Watcher) {}, func(w *Watcher) { w.Strayed(2) }, false},
	} {
		w := &Watcher{ledger: newLedger()}
		fresh, _ := w.ledger.beginExamining(stored(t, "catalog.v2.json"))
		require.Equal(t, []uint32{2}, fresh)
		c.during(w)
		w.ledger.endExamining(2, true)
		c.after(w)
		assert.Equal(t, c.explained, w.ledger.explains(Finding{Left: 2}), name)
	}
}
