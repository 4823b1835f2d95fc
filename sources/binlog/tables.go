package binlog

import (
	"context"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/cascade"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/row"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

// maxTableIDs bounds what is kept of table maps. A server that reopens its tables often gives them new ids each time.
const maxTableIDs = 10_000

// tables knows how to read the rows that follow each table map.
type tables struct {
	history  *schema.History
	cascades *cascade.Tracker
	decoder  *row.Decoder
	fold     func(sources.Table) sources.Table

	// byID holds for as long as graph is that of the history.
	byID  map[uint64]*table
	graph *schema.Graph
}

// A table is what is wanted of the rows of one. It has no layout if nothing is.
type table struct {
	name   sources.Table
	layout *row.Layout
	// views are the names under which it is watched. Most have one, or none.
	views []view
	// changed says that its changes must list the columns that they altered.
	changed bool
	// doubt, if set, is the point at which it will show whether the columns are rightly named.
	doubt *position.Point
	// linked is what cascades need of the rows, if they take part in any.
	linked      []sqlvalue.Field
	linkedNames []string
}

type view struct {
	name   sources.Table
	fields []sqlvalue.Field
	linked []string
}

// get returns the table of a table map. It describes one only if it is needed, and anew whenever a definition has changed.
func (ts *tables) get(ctx context.Context, m *replication.TableMapEvent) (*table, error) {
	if g := ts.history.Graph(); g != ts.graph || len(ts.byID) >= maxTableIDs {
		ts.graph = g
		clear(ts.byID)
	}
	if t, ok := ts.byID[m.TableID]; ok {
		return t, nil
	}
	t := &table{name: ts.fold(sources.Table{DB: string(m.Schema), Name: string(m.Table)})}
	if len(ts.graph.Names(t.name)) > 0 || len(ts.graph.Columns(t.name)) > 0 {
		if err := ts.describe(ctx, t, m); err != nil {
			return nil, err
		}
	}
	ts.byID[m.TableID] = t
	return t, nil
}

// describe works out how a table's rows are laid out, and which of their fields the watches and the cascades need.
func (ts *tables) describe(ctx context.Context, t *table, m *replication.TableMapEvent) (err error) {
	if err := ts.history.Meet(ctx, t.name, m.TableID, ts.decoder.NeedsDefinition(m)); err != nil {
		return err
	}
	sure, later, laterAt := ts.history.Candidates(t.name)
	t.layout, err = ts.decoder.Describe(ctx, m, row.Definitions{Sure: sure, Later: later})
	if err != nil {
		return err
	}
	if t.layout.Contradicts {
		ts.history.Distrust(t.name)
	}
	if t.layout.Doubtful {
		t.doubt = laterAt
	}
	for _, w := range ts.history.Graph().Watches(t.name) {
		t.views = append(t.views, view{w.Table, t.layout.Fields(w.Fields), w.Linked})
		t.changed = t.changed || w.Changed
	}
	t.linkedNames = ts.cascades.Columns(t.name)
	t.linked = t.layout.Fields(t.linkedNames)
	return nil
}

// changes adds a row to out, under each of t's names.
func (ts *tables) changes(ctx context.Context, out *chunk, t *table, r *row.Row) error {
	var changed []string
	if t.changed {
		changed = r.Changed
	}
	for i := range t.views {
		v := &t.views[i]
		before, after, err := ts.values(ctx, out, t, v.fields, r)
		if err != nil {
			return err
		}
		out.Changes = append(out.Changes, sources.Change{Table: v.name, Before: before, After: after, Changed: changed, Linked: v.linked})
		out.Bytes += cascade.ChangeBytes
	}
	return nil
}

// step returns what cascades need of a row.
func (ts *tables) step(ctx context.Context, t *table, r *row.Row) (cascade.Step, error) {
	before, after, err := ts.values(ctx, &chunk{}, t, t.linked, r)
	st := cascade.Step{Table: t.name, Changed: r.Changed}
	if before != nil {
		st.Before = &sources.Known{Columns: t.linkedNames, Values: before}
	}
	if after != nil {
		st.After = &sources.Known{Columns: t.linkedNames, Values: after}
	}
	return st, err
}

// values reads some fields of both images, into the memory of out.
func (ts *tables) values(ctx context.Context, out *chunk, t *table, fields []sqlvalue.Field, r *row.Row) (before, after []sources.Value, err error) {
	read := func(image row.Image) (values []sources.Value) {
		if image != nil && err == nil {
			var bytes int
			values = out.Row(len(fields))
			bytes, err = ts.decoder.Read(ctx, values, t.layout, fields, image)
			out.Bytes += bytes
		}
		return values
	}
	before = read(r.Before)
	after = read(r.After)
	return before, after, err
}
