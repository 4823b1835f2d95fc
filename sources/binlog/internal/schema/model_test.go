package schema

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// A modelTable has INT columns, of which the first is id, and may refer to a parent by that.
type modelTable struct {
	columns []string
	parent  string
}

func (m modelTable) create(name string) string {
	text := "CREATE TABLE " + name + " (" + strings.Join(m.columns, " INT, ") + " INT"
	if m.parent != "" {
		text += ", CONSTRAINT fk FOREIGN KEY (id) REFERENCES " + m.parent + " (id) ON DELETE CASCADE"
	}
	return text + ")"
}

// A model is a server: its log of DDL, and its tables after each statement. Its catalogue shows the last.
type model struct {
	*rand.Rand
	names  []string
	log    []string
	states []map[string]modelTable
}

func inT(name string) sources.Table { return sources.Table{DB: "t", Name: name} }

func pointAt(n int) position.Point {
	return position.Point{File: "binlog.1", Offset: uint32(position.FirstOffset + n)}
}

func (m *model) now() map[string]modelTable { return m.states[len(m.log)] }

func (m *model) Names(context.Context) (map[sources.Table]bool, error) {
	names := map[sources.Table]bool{}
	for name := range m.now() {
		names[inT(name)] = false
	}
	return names, nil
}

func (m *model) Definitions(_ context.Context, tables []sources.Table) (map[sources.Table]*ddl.Table, error) {
	defs := map[sources.Table]*ddl.Table{}
	for _, t := range tables {
		defs[t] = nil
		if table, exists := m.now()[t.Name]; exists {
			defs[t] = ddl.Define(table.create(t.Name), t, ddl.Context{DB: "t"})
		}
	}
	return defs, nil
}

func (m *model) Present(context.Context) (position.Point, error) { return pointAt(len(m.log)), nil }
func (*model) MaySee(context.Context, sources.Table) bool        { return true }

// Tables whose names start with w are watched.
var modelNames = []string{"w1", "w2", "w3", "w4", "other1", "other2"}

func (m *model) pick() string { return m.names[m.IntN(len(m.names))] }

// write logs one statement that the server would take.
func (m *model) write() {
	next, name, other := maps.Clone(m.now()), m.pick(), m.pick()
	table, exists := next[name]
	_, otherExists := next[other]
	table.columns = slices.Clone(table.columns)
	fresh, last := fmt.Sprint("c", len(m.log)), len(table.columns)-1
	isParent := slices.ContainsFunc(slices.Collect(maps.Values(next)), func(t modelTable) bool { return t.parent == name })
	text := "ALTER TABLE " + name
	switch choice := m.IntN(7); {
	case !exists:
		table.columns = []string{"id", fresh + "a", fresh + "b"}
		text = table.create(name)
	case choice == 0 && !isParent:
		text, table = "DROP TABLE "+name, modelTable{}
	case choice == 1 && !otherExists:
		text, next[other], table = "RENAME TABLE "+name+" TO "+other, table, modelTable{}
		for child, t := range next {
			if t.parent == name {
				next[child] = modelTable{t.columns, other}
			}
		}
	case choice == 2 && last > 1:
		text += " DROP COLUMN " + table.columns[last]
		table.columns = table.columns[:last]
	case choice == 3 && last > 1:
		text += " MODIFY " + table.columns[last] + " INT AFTER id"
		table.columns = slices.Insert(table.columns[:last:last], 1, table.columns[last])
	case choice == 4 && table.parent != "":
		text, table.parent = text+" DROP FOREIGN KEY fk", ""
	case choice == 4 && otherExists && other != name:
		text, table.parent = text+" ADD CONSTRAINT fk FOREIGN KEY (id) REFERENCES "+other+" (id) ON DELETE CASCADE", other
	case choice == 5:
		text += " RENAME COLUMN " + table.columns[last] + " TO " + fresh
		table.columns[last] = fresh
	default:
		text += " ADD " + fresh + " INT AFTER id"
		table.columns = slices.Insert(table.columns, 1, fresh)
	}
	next[name] = table
	maps.DeleteFunc(next, func(_ string, t modelTable) bool { return t.columns == nil })
	m.log, m.states = append(m.log, text), append(m.states, next)
}

// A follower reads a model's log as a session does, with a row of every watched table between statements.
type follower struct {
	t       *testing.T
	model   *model
	store   mapStore
	archive *Archive
	history *History
	at      position.Position
	read    int
	// misread holds the tables of rows that were read by wrong names, and have had no gap since.
	misread map[string]bool
	// doubted counts the gaps for rows that may have been, and guessed the rows read without a sure definition.
	doubted, guessed int
}

var modelScope = Scope{Watches: sources.Watches{{Table: inT("w*")}}}

func newFollower(t *testing.T, seed uint64, names []string) *follower {
	m := &model{names: names, Rand: rand.New(rand.NewPCG(seed, 21)), states: []map[string]modelTable{{}}}
	for range 20 {
		m.write()
	}
	f := &follower{t: t, model: m, store: mapStore{}, read: len(m.log), misread: map[string]bool{}}
	f.at.Point = pointAt(f.read)
	f.restart(false)
	return f
}

// restart is a new process, which has lost the saved definitions or not.
func (f *follower) restart(lost bool) {
	f.archive = &Archive{Store: f.store, Watches: modelScope.Watches, Logger: slog.New(slog.DiscardHandler)}
	known, err := f.archive.Recall(f.t.Context(), &f.at, lost)
	require.NoError(f.t, err)
	f.history, err = Open(f.t.Context(), f.model, modelScope, known)
	require.NoError(f.t, err)
	f.settle()
}

func (f *follower) raise(gaps []sources.Gap) {
	for _, g := range gaps {
		f.doubted++
		delete(f.misread, g.Table.Name)
	}
}

func (f *follower) settle() {
	f.raise(f.history.Confirm(&f.at))
	_, err := f.archive.Save(f.t.Context(), f.history, &f.at)
	require.NoError(f.t, err)
}

func namesOf(def *ddl.Table) (names []string) {
	for _, c := range columnsOf(def) {
		names = append(names, c.Name)
	}
	return names
}

// readRow names the columns of a row whose table map tells only how many there are.
func (f *follower) readRow(name string, truth []string) {
	require.NoError(f.t, f.history.Meet(f.t.Context(), inT(name), uint64(f.read+1), true))
	sure, later, at := f.history.Candidates(inT(name))
	if sure != nil {
		require.Equal(f.t, truth, namesOf(sure), "%s after %q", name, f.model.log[:f.read])
		return
	}
	f.guessed++
	if len(namesOf(later)) != len(truth) { // which is a gap at once
		return
	}
	if !f.at.Reached(*at) {
		f.at.Unsure = maps.Collect(maps.All(f.at.Unsure))
		f.at.Unsure[position.TableKey(inT(name))] = *at
	}
	if !slices.Equal(truth, namesOf(later)) {
		f.misread[name] = true
	}
}

func (f *follower) step() {
	for _, name := range modelNames {
		if table, exists := f.model.states[f.read][name]; exists && modelScope.covers(inT(name)) {
			f.readRow(name, table.columns)
		}
	}
	applied, err := f.history.Apply(f.t.Context(), f.model.log[f.read], ddl.Context{DB: "t", Strict: true}, &f.at)
	require.NoError(f.t, err)
	f.raise(applied.Misread)
	f.read++
	f.at.Point = pointAt(f.read)
	f.settle()
}

// catchUp reads to the end, where the history must be the model.
func (f *follower) catchUp() {
	for f.read < len(f.model.log) {
		f.step()
	}
	require.Empty(f.t, f.misread, "rows were read by wrong names, with no gap: %q", f.model.log)
	require.Empty(f.t, f.at.Unsure)
	for _, name := range modelNames[:4] {
		table := f.model.now()[name]
		require.Equal(f.t, table.columns, namesOf(f.history.Definition(inT(name))), name)
		parent := ""
		for _, e := range f.history.Graph().Into[inT(name)] {
			parent += e.Parent.Name
		}
		require.Equal(f.t, table.parent, parent, "the parent of %s after %q", name, f.model.log)
	}
}

// wander lets the server run ahead by a few statements, again and again, with restarts.
func (f *follower) wander(loses bool) {
	for range 15 {
		for range f.model.IntN(12) {
			f.model.write()
		}
		for f.read < len(f.model.log) && f.model.IntN(8) > 0 {
			if f.model.IntN(4) == 0 {
				f.restart(loses)
			}
			f.step()
		}
		if f.model.IntN(2) == 0 {
			f.catchUp()
		}
	}
	f.catchUp()
}

func TestSavedDefinitionsFollowAnyHistoryWithoutAGuess(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f := newFollower(t, seed, modelNames[:4]) // nothing is saved of a table that no rule watches
			f.wander(false)
			require.Zero(t, f.guessed)
			require.Zero(t, f.doubted)
		})
	}
}

func TestWithoutSavedDefinitionsARowIsReadRightlyOrIsAGap(t *testing.T) {
	doubted, guessed := 0, 0
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			f := newFollower(t, seed, modelNames)
			f.wander(true)
			doubted, guessed = doubted+f.doubted, guessed+f.guessed
		})
	}
	require.Greater(t, guessed, 300)
	require.Greater(t, doubted, 30)
}

func TestAForeignKeyThatWasAddedOutsideTheLogIsAGap(t *testing.T) {
	m := &model{states: []map[string]modelTable{{"w1": {columns: []string{"id"}}, "other1": {columns: []string{"id"}}}}}
	f := &follower{t: t, model: m, store: mapStore{}, at: position.Position{Point: pointAt(0)}}
	f.restart(false)
	require.Zero(t, f.doubted)
	m.now()["w1"] = modelTable{[]string{"id"}, "other1"}
	f.restart(false)
	require.Equal(t, 1, f.doubted)
	require.Len(t, f.history.Graph().From[inT("other1")], 1)
}
