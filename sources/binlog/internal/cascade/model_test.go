package cascade

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A link is the one foreign key of a model's table: its column up refers to the id of parent.
type link struct {
	parent             string
	onDelete, onUpdate ddl.Action
}

// A record is a row. Its ids are texts whose case does not count, and "" is NULL.
type record struct{ id, up string }

// rows holds the records of each table, by their ids in lower case.
type rows map[string]map[string]record

func (r rows) clone() rows {
	c := rows{}
	for table, records := range r {
		c[table] = maps.Clone(records)
	}
	return c
}

// A write is a change to one row. A zero record is none.
type write struct {
	table         string
	before, after record
}

// A logged write is what the log shows, and the writes that the server made for it unlogged.
type logged struct {
	write
	cascaded []write
}

// A model is a server with a map for its tables. It is a Server, and a schema.Catalog.
type model struct {
	*rand.Rand
	links map[string]link
	rows  rows
	log   []logged
	// snapshots are all that were taken.
	snapshots []*modelSnapshot
}

var modelTables = []string{"a", "b", "c", "d"}

func inT(name string) sources.Table { return sources.Table{DB: "t", Name: name} }

func pointAt(n int) position.Point {
	return position.Point{File: "binlog.1", Offset: uint32(position.FirstOffset + n)}
}

func newModel(seed uint64) *model {
	m := &model{Rand: rand.New(rand.NewPCG(seed, 21)), links: map[string]link{}, rows: rows{}}
	action := func() ddl.Action { return []ddl.Action{ddl.Cascade, ddl.Cascade, ddl.SetNull}[m.IntN(3)] }
	for i, name := range modelTables {
		m.rows[name] = map[string]record{}
		if i > 0 {
			m.links[name] = link{modelTables[m.IntN(i)], action(), action()}
		}
	}
	return m
}

func (*model) Names(context.Context) (map[sources.Table]bool, error) {
	names := map[sources.Table]bool{}
	for _, name := range modelTables {
		names[inT(name)] = false
	}
	return names, nil
}

func (m *model) Definitions(_ context.Context, tables []sources.Table) (map[sources.Table]*ddl.Table, error) {
	defs := map[sources.Table]*ddl.Table{}
	for _, t := range tables {
		defs[t] = &ddl.Table{Columns: []ddl.Column{{Name: "id", Type: "varchar"}, {Name: "up", Type: "varchar"}}, Primary: []string{"id"}}
		if l, ok := m.links[t.Name]; ok {
			defs[t].Keys = []ddl.ForeignKey{{Columns: []string{"up"}, Parent: ddl.Name(inT(l.parent)), Refers: []string{"id"}, OnDelete: l.onDelete, OnUpdate: l.onUpdate}}
		}
	}
	return defs, nil
}

func (m *model) Present(context.Context) (position.Point, error) { return pointAt(len(m.log)), nil }
func (*model) MaySee(context.Context, sources.Table) bool        { return true }

func (*model) Weigh(_ context.Context, _ sources.Table, _ string, texts []string) (weights []string, err error) {
	for _, text := range texts {
		weights = append(weights, strings.ToLower(text))
	}
	return weights, nil
}

func (m *model) Snapshot(context.Context, bool) (Snapshot, error) {
	s := &modelSnapshot{rows: m.rows.clone(), at: pointAt(len(m.log))}
	m.snapshots = append(m.snapshots, s)
	return s, nil
}

type modelSnapshot struct {
	rows   rows
	at     position.Point
	closed bool
}

func (s *modelSnapshot) At() position.Point    { return s.at }
func (*modelSnapshot) Sees() *position.GTIDSet { return nil }
func (s *modelSnapshot) Alive() bool           { return !s.closed }
func (s *modelSnapshot) Close()                { s.closed = true }

func (s *modelSnapshot) Children(e *schema.Edge, fields []string, parents [][]sources.Value, _ int) (found [][]sources.Value, err error) {
	for _, r := range s.rows[e.Child.Name] {
		if slices.ContainsFunc(parents, func(p []sources.Value) bool { return strings.EqualFold(p[0].Text, r.up) }) {
			found = append(found, r.known(fields).Values)
		}
	}
	return found, nil
}

func (r record) known(columns []string) *sources.Known {
	if r.id == "" {
		return nil
	}
	known := &sources.Known{Columns: columns}
	for _, name := range columns {
		v := sources.Value{Kind: sources.Text, Text: map[string]string{"id": r.id, "up": r.up}[name]}
		if v.Text == "" {
			v.Kind = sources.Null
		}
		known.Values = append(known.Values, v)
	}
	return known
}

// apply makes a write, and returns those that it cascades into.
func (m *model) apply(w write) (cascaded []write) {
	delete(m.rows[w.table], strings.ToLower(w.before.id))
	if w.after.id != "" {
		m.rows[w.table][strings.ToLower(w.after.id)] = w.after
	}
	if w.before.id == "" || w.before.id == w.after.id {
		return nil
	}
	for table, l := range m.links {
		for _, child := range slices.Collect(maps.Values(m.rows[table])) {
			if l.parent != w.table || !strings.EqualFold(child.up, w.before.id) {
				continue
			}
			next := write{table, child, record{id: child.id}}
			switch {
			case w.after.id == "" && l.onDelete == ddl.Cascade:
				next.after = record{}
			case w.after.id != "" && l.onUpdate == ddl.Cascade:
				next.after.up = w.after.id
			}
			cascaded = slices.Concat(cascaded, []write{next}, m.apply(next))
		}
	}
	return cascaded
}

// write makes a random one that breaks no key. With mixedCase, a child may spell its parent otherwise.
func (m *model) write(mixedCase bool) logged {
	table := modelTables[m.IntN(len(modelTables))]
	id := func() string { return fmt.Sprint("k", m.IntN(6)) }
	w := write{table: table, before: m.rows[table][id()], after: record{id(), m.rows[m.links[table].parent][id()].id}}
	if mixedCase && m.IntN(3) == 0 {
		w.after.up = strings.ToUpper(w.after.up)
	}
	if _, taken := m.rows[table][w.after.id]; taken {
		w.after.id = w.before.id
	}
	if w.after.id == "" || w.before.id != "" && m.IntN(4) == 0 {
		w.after = record{}
	}
	if w.before == w.after {
		return m.write(mixedCase)
	}
	return logged{w, m.apply(w)}
}

// A follower reads a model's log as a session does, some way behind its end.
type follower struct {
	t       *testing.T
	model   *model
	tracker *Tracker
	watched []string
	read    int
	// These count the cascaded writes that were found, those under a gap, and those that were given and never made.
	found, covered, needless int
}

func newFollower(t *testing.T, seed uint64) *follower {
	f := &follower{t: t, model: newModel(seed)}
	var watches sources.Watches
	for _, name := range modelTables {
		if name == "d" || f.model.IntN(3) > 0 {
			f.watched, watches = append(f.watched, name), append(watches, sources.Watch{Table: inT(name), Fields: []string{"id", "up"}})
		}
	}
	for range 50 { // rows that only a snapshot has
		f.model.write(false)
	}
	history, err := schema.Open(t.Context(), f.model, schema.Scope{Watches: watches}, schema.Known{})
	require.NoError(t, err)
	f.tracker = New(Options{Server: f.model, Age: time.Minute, Graph: history.Graph, Logger: slog.New(slog.DiscardHandler)})
	f.renew()
	return f
}

func (f *follower) renew() {
	require.NoError(f.t, f.tracker.Renew(f.t.Context(), pointAt(f.read), func() error { return nil }))
}

func recordOf(values []sources.Value) record {
	if values == nil {
		return record{}
	}
	return record{values[0].Text, values[1].Text}
}

// step reads one write, and requires each that it cascaded into to be given, or under a gap.
func (f *follower) step() {
	entry := f.model.log[f.read]
	f.tracker.Pass(pointAt(f.read))
	f.read++
	columns := f.tracker.Columns(inT(entry.table))
	if len(columns) == 0 {
		return
	}
	st := Step{Table: inT(entry.table), Before: entry.before.known(columns), After: entry.after.known(columns)}
	if entry.before.id != entry.after.id {
		st.Changed = []string{"id"}
	}
	given, gaps := map[write]bool{}, map[string]bool{}
	for result := range f.tracker.Follow(f.t.Context(), []Step{st}, Transaction{}, true) {
		for _, c := range result.Changes {
			given[write{c.Table.Name, recordOf(c.Before), recordOf(c.After)}] = true
		}
		for _, g := range result.Gaps {
			gaps[g.Table.Name] = true
		}
	}
	for _, w := range entry.cascaded {
		switch {
		case given[w]:
			f.found++
			delete(given, w)
		case slices.Contains(f.watched, w.table):
			require.True(f.t, gaps[w.table], "write %d, %+v, cascaded into %+v in silence", f.read, entry.write, w)
			f.covered++
		}
	}
	f.needless += len(given)
}

// wander lets the server run ahead again and again, while time passes. Trouble comes between two writes.
func (f *follower) wander(mixedCase bool, trouble func()) {
	for range 60 {
		for range f.model.IntN(10) {
			f.model.log = append(f.model.log, f.model.write(mixedCase))
		}
		for f.read < len(f.model.log) && f.model.IntN(12) > 0 {
			f.step()
			time.Sleep(time.Duration(f.model.IntN(600)) * time.Millisecond)
			if f.model.IntN(2) == 0 {
				f.renew()
			}
		}
		trouble()
	}
}

// eachHistory returns the sums of its followers' counts.
func eachHistory(t *testing.T, run func(*follower)) (sum follower) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFollower(t, seed)
				run(f)
				sum.found, sum.covered, sum.needless = sum.found+f.found, sum.covered+f.covered, sum.needless+f.needless
				alive := slices.DeleteFunc(f.model.snapshots, func(s *modelSnapshot) bool { return s.closed })
				require.LessOrEqual(t, len(alive), 2)
			})
		})
	}
	return sum
}

func TestCascadesAreExactWhileSnapshotsLive(t *testing.T) {
	sum := eachHistory(t, func(f *follower) { f.wander(false, func() {}) })
	require.Greater(t, sum.found, 1000)
	require.Zero(t, sum.covered)
	require.Zero(t, sum.needless)
}

func TestAChildIsFoundHoweverItSpellsItsParent(t *testing.T) {
	sum := eachHistory(t, func(f *follower) { f.wander(true, func() {}) })
	require.Greater(t, sum.found, 1000)
	require.Zero(t, sum.covered)
}

func TestACascadeIsFoundOrIsAGapWhateverIsLost(t *testing.T) {
	sum := eachHistory(t, func(f *follower) {
		f.wander(true, func() {
			switch m := f.model; m.IntN(10) {
			case 0:
				m.snapshots[len(m.snapshots)-1-m.IntN(min(2, len(m.snapshots)))].Close()
			case 1: // a write that is not logged as rows, of which a gap tells
				for f.read < len(m.log) {
					f.step()
				}
				unseen := m.write(true)
				for _, w := range append(unseen.cascaded, unseen.write) {
					f.tracker.Forget(inT(w.table))
				}
			}
		})
	})
	require.Greater(t, sum.found, 1000)
	require.Greater(t, sum.covered, 100)
}

func (*modelSnapshot) Ping() {}
