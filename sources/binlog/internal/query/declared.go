package query

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// typesHoldFor is how long the types of a table's columns are believed. A change of
// type that matters is a gap, whose purge ends later than that.
const typesHoldFor = 2 * time.Second

// dataTypes holds those of some tables' columns, by their names in lower case.
type dataTypes struct {
	mu     sync.Mutex
	since  time.Time
	tables map[sources.Table]map[string]string
}

// typesOf returns the type of each of some fields, or "" if it is not known.
func (r *Reader) typesOf(ctx context.Context, t sources.Table, fields []string) ([]string, error) {
	r.types.mu.Lock()
	if time.Since(r.types.since) > typesHoldFor {
		r.types.tables, r.types.since = map[sources.Table]map[string]string{}, time.Now()
	}
	held := r.types.tables
	columns, known := held[t]
	r.types.mu.Unlock()
	if !known {
		columns = map[string]string{}
		err := r.eachAbout(ctx, []sources.Table{t}, "COLUMN_NAME, DATA_TYPE", "COLUMNS", "", func(_ int, c []string) { columns[strings.ToLower(c[0])] = c[1] })
		if err != nil {
			return nil, err
		}
		r.types.mu.Lock()
		held[t] = columns
		r.types.mu.Unlock()
	}
	types := make([]string, len(fields))
	for i, name := range fields {
		types[i] = columns[strings.ToLower(name)]
	}
	return types, nil
}

// findDeclared marks the values of a result that are UUIDs or addresses. It calls them CHAR.
func (r *Reader) findDeclared(ctx context.Context, q sources.Query, rows [][]sources.Value) error {
	isText := func(v sources.Value) bool { return v.Kind == sources.Text }
	if q.Table.Name == "" || !slices.ContainsFunc(rows, func(row []sources.Value) bool { return slices.ContainsFunc(row, isText) }) {
		return nil
	}
	types, err := r.typesOf(ctx, q.Table, q.Fields)
	for i, dataType := range types {
		markDeclared(rows, i, dataType)
	}
	return err
}

func markDeclared(rows [][]sources.Value, field int, dataType string) {
	for _, row := range rows {
		switch v := &row[field]; {
		case v.Kind != sources.Text:
		case dataType == "uuid":
			v.Kind = sources.UUID
		case dataType == "inet4", dataType == "inet6":
			v.Subtype = sources.Address
		}
	}
}
