package query

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/invalidator/invalidator/sources"
)

// findDeclared marks the values of a result that are UUIDs or addresses. It calls them CHAR.
func (r *Reader) findDeclared(ctx context.Context, q sources.Query, rows [][]sources.Value) error {
	mayBeOne := func(v sources.Value) bool {
		_, notAddress := netip.ParseAddr(v.Text)
		return v.Kind == sources.Text && (notAddress == nil || uuid.Validate(v.Text) == nil)
	}
	if q.Table.Name == "" || !slices.ContainsFunc(rows, func(row []sources.Value) bool { return slices.ContainsFunc(row, mayBeOne) }) {
		return nil
	}
	return r.eachAbout(ctx, []sources.Table{q.Table}, "COLUMN_NAME, DATA_TYPE", "COLUMNS", "", func(_ int, column []string) {
		for i, name := range q.Fields {
			if strings.EqualFold(column[0], name) {
				markDeclared(rows, i, column[1])
			}
		}
	})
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
