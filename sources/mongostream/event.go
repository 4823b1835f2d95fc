package mongostream

import (
	"context"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/bsonvalue"
)

// A collection is how to read the events of one namespace.
type collection struct {
	table sources.Table
	paths [][]string
	// id is the place of _id in a row, or -1, and idKinds what it has held.
	id      int
	idKinds []sources.Kind
}

// event adds one event to the batch, unless it lies past the range.
func (s *session) event(ctx context.Context, e bson.Raw) (past bool, err error) {
	if !s.until.isZero() {
		var at position
		token, _ := e.Lookup("_id", "_data").StringValueOK()
		if err := at.setToken(token); err != nil || at.time().After(s.until.end()) {
			return true, err
		}
	}
	if at, ok := e.Lookup("wallTime").TimeOK(); ok {
		s.batch.AsOf = at
		if s.batch.Committed.IsZero() {
			s.batch.Committed = at
		}
	}
	table := namespace(e.Lookup("ns"))
	switch op, _ := e.Lookup("operationType").StringValueOK(); op {
	case "insert", "update", "replace", "delete":
		return false, s.change(ctx, op, table, e)
	case "drop":
		s.vanish(sources.GapTruncate, table, "the collection was dropped")
	case "rename":
		s.vanish(sources.GapRename, table, "the collection was renamed")
		to := namespace(e.Lookup("to"))
		s.vanish(sources.GapRename, to, "another collection took its name, as $out does")
		if s.opts.Watches.Cover(to) {
			return false, s.meet(ctx, to)
		}
	case "dropDatabase", "invalidate": // these follow the drops and renames that matter
	default:
		s.gap(sources.GapIncomplete, table, "the stream holds an event of the unknown type "+op)
	}
	return false, nil
}

// vanish records that the documents under a name are gone, and its UUID with them.
func (s *session) vanish(kind sources.GapKind, t sources.Table, reason string) {
	s.gap(kind, t, reason)
	delete(s.at.Collections, t.String())
	delete(s.tables, t)
	s.schema = s.schema.without(t)
	s.replaced = slices.DeleteFunc(s.replaced, func(r sources.Table) bool { return r == t })
}

func (s *session) change(ctx context.Context, op string, table sources.Table, e bson.Raw) error {
	c := s.tables[table]
	if c == nil {
		c = &collection{table: table}
		watch, _ := s.opts.Watches.For(table)
		for _, f := range watch.Fields {
			c.paths = append(c.paths, strings.Split(f, "."))
		}
		c.id = slices.Index(watch.Fields, "_id")
		if err := s.meet(ctx, table); err != nil {
			return err
		}
		s.tables[table] = c
	}

	change := sources.Change{Table: c.table}
	key := e.Lookup("documentKey")
	if op != "insert" {
		change.Before = s.row(c, key, e, "fullDocumentBeforeChange")
	}
	if op != "delete" {
		change.After = s.row(c, key, e, "fullDocument")
	}
	if op == "update" && s.scope.changed {
		if list, ok := e.Lookup("changed").ArrayOK(); ok {
			names, _ := list.Values() // the driver has validated the event
			change.Changed = make([]string, len(names))
			for i, name := range names {
				change.Changed[i], _ = name.StringValueOK()
			}
		}
	}
	s.noteID(c, change)
	s.batch.Changes = append(s.batch.Changes, change)
	return nil
}

func (s *session) row(c *collection, key bson.RawValue, e bson.Raw, image string) []sources.Value {
	if len(c.paths) == 0 {
		return []sources.Value{}
	}
	start := len(s.values)
	for _, path := range c.paths {
		from := key
		if path[0] != "_id" {
			from = e.Lookup(image)
		}
		v := sources.Value{Kind: sources.Unknown, Text: "the event has no image of the document; `invalidator check` prints the collMod"}
		if from.Type == bson.TypeEmbeddedDocument {
			v = bsonvalue.At(from, path, s.opts.Location, &s.strings)
		} else if s.oversize {
			v.Text = "the event is too large for the server to send"
		}
		s.values = append(s.values, v)
	}
	return slices.Clip(s.values[start:])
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
