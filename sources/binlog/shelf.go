package binlog

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/ddl"
)

// Definitions are too large for a position. It names one value on the shelf that has
// them all and, for a large schema, another with what has changed since.

const (
	schemaVersion = 1
	// A schema of more tables than fewTables is written whole every maxDeltas changes.
	fewTables, maxDeltas = 200, 64
)

// A storedSchema is one value on the shelf, in JSON and gzip.
type storedSchema struct {
	Version int `json:"v"`
	// Listed holds the watches whose tables are all here.
	Listed []tableName   `json:"listed,omitempty"`
	Tables []storedTable `json:"tables"`
}

type storedTable struct {
	tableName
	Def  *ddl.Table `json:"def,omitempty"`
	Gone bool       `json:"gone,omitempty"`
}

// kept is the definitions at the last position that was emitted.
type kept struct {
	base, schema ddl.Schema
	listed       bool
	deltas       int
}

func (s *Source) watchNames() (names []tableName) {
	for _, w := range s.opts.Watches {
		names = append(names, tableName(w.Table))
	}
	slices.SortFunc(names, func(a, b tableName) int { return compareTables(sources.Table(a), sources.Table(b)) })
	return slices.Compact(names)
}

// unshelve reads the definitions that a position names. If any is missing, none are known.
func (st *stream) unshelve(ctx context.Context, ids []string) (kept, error) {
	k := kept{schema: ddl.Schema{}, deltas: maxDeltas}
	for _, id := range ids {
		if st.shelf == nil {
			return kept{}, nil
		}
		value, err := st.shelf.Get(ctx, id)
		if err != nil {
			return kept{}, fmt.Errorf("read the definitions of tables: %w", err)
		}
		stored, readable := decodeSchema(value)
		if !readable {
			st.opts.Logger.Warn("the saved definitions of tables are missing or unreadable; DDL since the checkpoint will be a gap")
			return kept{}, nil
		}
		k.listed = slices.Equal(stored.Listed, st.watchNames())
		for _, t := range stored.Tables {
			k.schema[sources.Table(t.tableName)] = t.Def
			if t.Gone {
				delete(k.schema, sources.Table(t.tableName))
			}
		}
	}
	return k, nil
}

// shelve stores the definitions if they have changed, and has the position name them.
func (s *session) shelve() error {
	h := s.history
	if !h.unsaved {
		return nil
	}
	related := h.related()
	k := kept{base: s.kept.base, schema: maps.Clone(h.sure), listed: h.listed, deltas: s.kept.deltas + 1}
	maps.DeleteFunc(k.schema, func(t sources.Table, _ *ddl.Table) bool { return !related[t] && !h.watches(t) })
	h.unsaved = false
	if k.listed == s.kept.listed && maps.Equal(k.schema, s.kept.schema) {
		return nil
	}
	before := s.at.Schema
	s.at.Schema, s.out.moved = nil, true
	if s.shelf == nil {
		s.kept = k
		return nil
	}
	since := k.base
	if len(k.schema) <= fewTables || k.deltas > maxDeltas || len(before) == 0 {
		k.base, k.deltas, since = k.schema, 0, nil
	} else {
		s.at.Schema = []string{before[0]}
	}
	stored := storedSchema{Version: schemaVersion, Tables: difference(since, k.schema)}
	if k.listed {
		stored.Listed = s.watchNames()
	}
	id := idAfter(before)
	if err := s.shelf.Put(s.ctx, id, stored.encode()); err != nil {
		return fmt.Errorf("save the definitions of tables: %w", err)
	}
	s.at.Schema, s.kept = append(s.at.Schema, id), k
	return nil
}

func difference(old, now ddl.Schema) (tables []storedTable) {
	for t, def := range now {
		if before, had := old[t]; !had || before != def {
			tables = append(tables, storedTable{tableName: tableName(t), Def: def})
		}
	}
	for t := range old {
		if _, has := now[t]; !has {
			tables = append(tables, storedTable{tableName: tableName(t), Gone: true})
		}
	}
	slices.SortFunc(tables, func(a, b storedTable) int {
		return compareTables(sources.Table(a.tableName), sources.Table(b.tableName))
	})
	return tables
}

// idAfter returns an id that sorts after ids, even if another replica's clock made those.
func idAfter(ids []string) string {
	n := time.Now().UnixNano()
	for _, id := range ids {
		last, _ := strconv.ParseInt(id, 16, 64) // 0 serves for any other
		n = max(n, last+1)
	}
	return fmt.Sprintf("%016x", n)
}

func (s storedSchema) encode() []byte {
	var value bytes.Buffer
	w := gzip.NewWriter(&value)
	_, _ = json.NewEncoder(w).Encode(s), w.Close() // neither can fail on a buffer
	return value.Bytes()
}

func decodeSchema(value []byte) (s storedSchema, readable bool) {
	r, err := gzip.NewReader(bytes.NewReader(value))
	return s, err == nil && json.NewDecoder(r).Decode(&s) == nil && s.Version == schemaVersion
}
