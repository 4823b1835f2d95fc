package schema

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	jsonv2 "github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// Definitions are too large for a position. It names one value in the store that has
// them all and, for a large schema, another with what has changed since.

const (
	schemaVersion = 1
	// A schema of more tables than fewTables is written whole every maxDeltas changes.
	fewTables = 200
	maxDeltas = 64
)

// A storedSchema is one value in the store, in JSON and gzip.
type storedSchema struct {
	Version int `json:"v"`
	// Listed holds the watches whose tables are all here.
	Listed []ddl.Name    `json:"listed,omitempty"`
	Tables []storedTable `json:"tables"`
}

type storedTable struct {
	ddl.Name
	Def  *ddl.Table `json:"def,omitempty"`
	Gone bool       `json:"gone,omitempty"`
}

// Known is the definitions at one position. The zero value knows nothing.
type Known struct {
	tables ddl.Schema
	// listed says that tables has every watched one that the user may see.
	listed bool
}

// An Archive keeps the definitions that go with the positions of one stream.
type Archive struct {
	// Store is nil if they need only outlast a connection.
	Store   sources.SchemaStore
	Watches sources.Watches
	Logger  *slog.Logger

	// last is what was saved or read last, base what was last saved whole, and deltas counts the saves since.
	last   Known
	base   ddl.Schema
	deltas int
}

func (a *Archive) watchNames() (names []ddl.Name) {
	for _, w := range a.Watches {
		names = append(names, ddl.Name(w.Table))
	}
	slices.SortFunc(names, func(a, b ddl.Name) int { return sources.Table(a).Compare(sources.Table(b)) })
	return slices.Compact(names)
}

// Recall returns the definitions at the last position that was emitted. If DDL may have been lost
// since, or any of the values that it names is missing, none are known, and it ceases to name them.
func (a *Archive) Recall(ctx context.Context, at *position.Position, lost bool) (_ Known, err error) {
	if a.last.tables == nil && !lost {
		a.last, err = a.read(ctx, at.Schema)
		a.deltas = maxDeltas
	}
	if err == nil && (lost || a.last.tables == nil) {
		a.last = Known{}
		at.Schema = nil
	}
	return a.last, err
}

// read applies some stored values in order, each over the one before. If any is missing, nothing is known.
func (a *Archive) read(ctx context.Context, ids []string) (Known, error) {
	k := Known{tables: ddl.Schema{}}
	pool := ddl.Pool{}
	for _, id := range ids {
		if a.Store == nil {
			return Known{}, nil
		}
		value, err := a.Store.Get(ctx, id)
		if err != nil {
			return Known{}, fmt.Errorf("read the definitions of tables: %w", err)
		}
		stored, readable := decodeSchema(value)
		if !readable {
			a.Logger.Warn("the saved definitions of tables are missing or unreadable; DDL since the checkpoint will be a gap")
			return Known{}, nil
		}
		k.listed = slices.Equal(stored.Listed, a.watchNames())
		for _, t := range stored.Tables {
			pool.Add(t.Def)
			k.tables[sources.Table(t.Name)] = t.Def
			if t.Gone {
				delete(k.tables, sources.Table(t.Name))
			}
		}
	}
	return k, nil
}

// Save stores the definitions of h if they have changed, and then has a position name them.
// That position must be emitted next.
func (a *Archive) Save(ctx context.Context, h *History, at *position.Position) (changed bool, err error) {
	if !h.unsaved {
		return false, nil
	}
	related := h.related()
	now := Known{maps.Clone(h.sure), h.listed}
	maps.DeleteFunc(now.tables, func(t sources.Table, def *ddl.Table) bool { return !related[t] && !h.scope.covers(t) && !def.IsCopy() })
	h.unsaved = false
	if now.listed == a.last.listed && maps.Equal(now.tables, a.last.tables) {
		return false, nil
	}
	var ids []string
	if a.Store != nil {
		ids, err = a.write(ctx, now, at.Schema)
		if err != nil {
			return false, fmt.Errorf("save the definitions of tables: %w", err)
		}
	}
	a.last = now
	at.Schema = ids
	return true, nil
}

// write returns the ids of the values that hold now. Before are those of a.last.
func (a *Archive) write(ctx context.Context, now Known, before []string) (ids []string, err error) {
	whole := len(now.tables) <= fewTables || a.deltas >= maxDeltas || len(before) == 0
	var since ddl.Schema
	if !whole {
		since = a.base
		ids = []string{before[0]}
	}
	stored := storedSchema{Version: schemaVersion, Tables: difference(since, now.tables)}
	if now.listed {
		stored.Listed = a.watchNames()
	}
	id := sources.NextSchemaID(before...)
	if err := a.Store.Put(ctx, id, stored.encode()); err != nil {
		return nil, err
	}
	a.deltas++
	if whole {
		a.base = now.tables
		a.deltas = 0
	}
	return append(ids, id), nil
}

func difference(old, now ddl.Schema) (tables []storedTable) {
	for t, def := range now {
		if before, had := old[t]; !had || before != def {
			tables = append(tables, storedTable{Name: ddl.Name(t), Def: def})
		}
	}
	for t := range old {
		if _, has := now[t]; !has {
			tables = append(tables, storedTable{Name: ddl.Name(t), Gone: true})
		}
	}
	slices.SortFunc(tables, func(a, b storedTable) int {
		return sources.Table.Compare(sources.Table(a.Name), sources.Table(b.Name))
	})
	return tables
}

func (s storedSchema) encode() []byte {
	var value bytes.Buffer
	w := gzip.NewWriter(&value)
	// This writes what encoding/json would, without holding all of it first.
	_ = jsonv2.MarshalWrite(w, s, jsonv1.DefaultOptionsV1()) // nothing can fail on a buffer
	_ = w.Close()
	return value.Bytes()
}

func decodeSchema(value []byte) (s storedSchema, readable bool) {
	r, err := gzip.NewReader(bytes.NewReader(value))
	if err == nil {
		err = json.NewDecoder(r).Decode(&s)
	}
	return s, err == nil && s.Version == schemaVersion
}
