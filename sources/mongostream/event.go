package mongostream

import (
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
	"github.com/invalidator/invalidator/sources/internal/bsonvalue"
	"github.com/invalidator/invalidator/sources/internal/tail"
)

// A collection is how to read the events of one namespace.
type collection struct {
	table sources.Table
	paths [][]string
	// id is the place of _id in a row, or -1, and idKinds what it has held.
	id      int
	idKinds []sources.Kind
}

// events turns those of a cursor into changes and gaps.
type events struct {
	*progress
	identity    *identity
	collections map[sources.Table]*collection

	tail.Buffer
	strings arena.Strings
}

// add turns one event into a change or a gap.
func (ev *events) add(ctx context.Context, e bson.Raw) error {
	if at, ok := e.Lookup("wallTime").TimeOK(); ok {
		ev.batch.AsOf = at
		if ev.batch.Committed.IsZero() {
			ev.batch.Committed = at
		}
	}
	table := namespace(e.Lookup("ns"))
	switch op, _ := e.Lookup("operationType").StringValueOK(); op {
	case "insert", "update", "replace", "delete":
		return ev.addChange(ctx, op, table, e)
	case "drop":
		ev.vanish(sources.GapTruncate, table, "the collection was dropped")
	case "rename":
		ev.vanish(sources.GapRename, table, "the collection was renamed")
		to := namespace(e.Lookup("to"))
		ev.vanish(sources.GapRename, to, "another collection took its name, as $out does")
		if ev.opts.Watches.Cover(to) {
			return ev.identity.meet(ctx, to)
		}
	case "dropDatabase", "invalidate": // these follow the drops and renames that matter
	default:
		ev.gap(sources.GapIncomplete, table, "the stream holds an event of the unknown type "+op)
	}
	return nil
}

// vanish records that the documents under a name are gone.
func (ev *events) vanish(kind sources.GapKind, t sources.Table, reason string) {
	ev.gap(kind, t, reason)
	delete(ev.collections, t)
	ev.identity.forget(t)
}

// addChange adds the old and the new row of a write.
func (ev *events) addChange(ctx context.Context, op string, table sources.Table, e bson.Raw) error {
	c, err := ev.collection(ctx, table)
	if err != nil {
		return err
	}
	change := sources.Change{Table: c.table}
	key := e.Lookup("documentKey")
	if op != "insert" {
		change.Before = ev.rowOf(c, key, e, "fullDocumentBeforeChange")
	}
	if op != "delete" {
		change.After = ev.rowOf(c, key, e, "fullDocument")
	}
	if op == "update" && ev.scope.changed {
		change.Changed = changedPaths(e)
	}
	ev.noteID(c, change)
	ev.Changes = append(ev.Changes, change)
	return nil
}

func (ev *events) collection(ctx context.Context, t sources.Table) (*collection, error) {
	if c := ev.collections[t]; c != nil {
		return c, nil
	}
	if err := ev.identity.meet(ctx, t); err != nil {
		return nil, err
	}
	watch, _ := ev.opts.Watches.For(t)
	c := &collection{table: t, id: slices.Index(watch.Fields, "_id")}
	for _, f := range watch.Fields {
		c.paths = append(c.paths, strings.Split(f, "."))
	}
	ev.collections[t] = c
	return c, nil
}

// rowOf reads the fields of a document from its key, and from the image that has some name in its event.
func (ev *events) rowOf(c *collection, key bson.RawValue, e bson.Raw, image string) []sources.Value {
	row := ev.Row(len(c.paths))
	for i, path := range c.paths {
		from := key
		if path[0] != "_id" {
			from = e.Lookup(image)
		}
		switch {
		case from.Type == bson.TypeEmbeddedDocument:
			row[i] = bsonvalue.At(from, path, ev.opts.Location, &ev.strings)
		case ev.oversize:
			row[i] = sources.Value{Kind: sources.Unknown, Text: "the event is too large for the server to send"}
		default:
			row[i] = sources.Value{Kind: sources.Unknown, Text: "the event has no image of the document; `invalidator check` prints the collMod"}
		}
	}
	return row
}

// noteID tells of each kind of _id the first time that a collection's changes show it.
func (ev *events) noteID(c *collection, change sources.Change) {
	row := change.After
	if row == nil {
		row = change.Before
	}
	if c.id < 0 || slices.Contains(c.idKinds, row[c.id].Kind) {
		return
	}
	id := sources.Column{Name: "_id", Kind: row[c.id].Kind}
	c.idKinds = append(c.idKinds, id.Kind)
	ev.batch.Seen = append(ev.batch.Seen, sources.TableInfo{Table: c.table, Fields: []sources.Column{id}})
}

// changedPaths returns those that an update has altered, or nil if its event does not say.
func changedPaths(e bson.Raw) []string {
	list, ok := e.Lookup("changed").ArrayOK()
	if !ok {
		return nil
	}
	names, _ := list.Values() // the driver has validated the event
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i], _ = name.StringValueOK()
	}
	return paths
}

func namespace(ns bson.RawValue) (t sources.Table) {
	if doc, ok := ns.DocumentOK(); ok {
		t.DB, _ = doc.Lookup("db").StringValueOK()
		t.Name, _ = doc.Lookup("coll").StringValueOK()
	}
	return t
}

// parseNamespace reverses Table.String. The name of a database has no dot.
func parseNamespace(name string) (t sources.Table) {
	t.DB, t.Name, _ = strings.Cut(name, ".")
	return t
}
