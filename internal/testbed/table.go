package testbed

import (
	"context"
	"math"
	"slices"
	"strconv"

	"github.com/invalidator/invalidator/sources"
)

// A Table is one of the database t. Its first column is an integer and its primary key, and the others are text.
type Table struct {
	Name    string
	Columns []string
	// Row gives the other columns of the rows from 1 to Rows.
	Rows int
	Row  func(id int) []string
}

// Info describes t.
func (t Table) Info() sources.TableInfo {
	info := sources.TableInfo{Table: sources.Table{DB: "t", Name: t.Name}, Keys: [][]string{t.Columns[:1]}, Indexes: [][]string{t.Columns[:1]}}
	for _, name := range t.Columns {
		info.Columns = append(info.Columns, sources.Column{Name: name, Kind: sources.Text})
	}
	info.Columns[0].Kind = sources.Integer
	return info
}

func (t Table) fields(id int, names []string) (values []sources.Value) {
	for _, name := range names {
		if i := slices.Index(t.Columns, name); i > 0 {
			values = append(values, sources.Value{Kind: sources.Text, Text: t.Row(id)[i-1]})
		} else {
			values = append(values, sources.Value{Kind: sources.Integer, Text: strconv.Itoa(id)})
		}
	}
	return values
}

func (t Table) find(q sources.Query, set []sources.Value) (rows [][]sources.Value) {
	for id := 1; id <= t.Rows; id++ {
		if slices.EqualFunc(t.fields(id, q.Match), set, func(a, b sources.Value) bool { return a.Text == b.Text }) {
			rows = append(rows, t.fields(id, q.Fields))
		}
	}
	return rows
}

// Database returns a Source whose queries find the rows of some tables.
func Database(tables ...Table) *Source {
	return &Source{
		Catalogue: func() (infos []sources.TableInfo, _ error) {
			for _, t := range tables {
				infos = append(infos, t.Info())
			}
			return infos, nil
		},
		Find: func(_ context.Context, q sources.Query, sets [][]sources.Value) (found [][][]sources.Value, _ error) {
			t := tables[slices.IndexFunc(tables, func(t Table) bool { return t.Name == q.Table.Name })]
			if len(q.Match) == 0 {
				sets = [][]sources.Value{nil}
			}
			for _, set := range sets {
				found = append(found, t.find(q, set))
			}
			return found, nil
		},
	}
}

// Sweep implements sources.Reader.
func (s *Source) Sweep(ctx context.Context, t sources.Table, fields []string, page func([][]sources.Value) error) error {
	rows, err := sources.Collect(ctx, s, sources.Query{Table: t, Fields: fields, Limit: math.MaxInt})
	if err != nil {
		return err
	}
	return page(rows)
}

// Estimate implements sources.Reader.
func (s *Source) Estimate(ctx context.Context, t sources.Table) (int64, error) {
	rows, err := sources.Collect(ctx, s, sources.Query{Table: t, Limit: math.MaxInt})
	return int64(len(rows)), err
}
