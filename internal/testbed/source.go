package testbed

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// A Transaction is one entry of a scripted log.
type Transaction struct {
	Changes []sources.Change
	Gaps    []sources.Gap
	// Whole says that its changes come in one batch.
	Whole bool
	// Committed is when the primary has it, and Replicated when its replicas do.
	Committed, Replicated time.Time
}

// A Source is a database whose log is written beforehand. A position is a count
// of transactions.
type Source struct {
	Log []Transaction
	// Catalogue, if set, lists the tables.
	Catalogue func() ([]sources.TableInfo, error)
	// Sent, if set, is told of each transaction that has been handed to a worker.
	Sent func(n int)
	// Find answers each query.
	Find func(ctx context.Context, q sources.Query, sets [][]sources.Value) ([][][]sources.Value, error)
}

// Position returns the place after so many transactions.
func Position(n int) sources.Position {
	return sources.Position{Text: strconv.Itoa(n), State: []byte(strconv.Itoa(n))}
}

// Count reverses Position. The zero position gives 0.
func Count(p sources.Position) int {
	n, _ := strconv.Atoi(p.Text)
	return n
}

// Stream implements sources.Source. Each transaction comes in batches of one change,
// and between them it reconnects: it gives the position before the transaction again.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) error {
	n := Count(r.From)
	if err := emit(sources.Batch{Position: Position(n)}); err != nil {
		return err
	}
	for ; n < len(s.Log) && (r.Until.IsZero() || n < Count(r.Until)); n++ {
		if err := wait.For(ctx, time.Until(s.Log[n].Committed)); err != nil {
			return err
		}
		if err := s.send(ctx, n, emit); err != nil {
			return err
		}
	}
	if !r.Until.IsZero() {
		return nil
	}
	return wait.Until(ctx, time.Second, func() (bool, error) {
		return false, emit(sources.Batch{Position: Position(n), AsOf: time.Now(), CaughtUp: true})
	})
}

func (s *Source) send(ctx context.Context, n int, emit func(sources.Batch) error) error {
	tx := s.Log[n]
	parts := max(len(tx.Changes)-1, 0)
	if tx.Whole {
		parts = 0
	}
	for i := range parts {
		if err := emit(sources.Batch{Changes: tx.Changes[i : i+1], Partial: true}); err != nil {
			return err
		}
		if err := cmp.Or(emit(sources.Batch{Position: Position(n)}), wait.For(ctx, time.Second)); err != nil {
			return err
		}
	}
	if s.Sent != nil {
		s.Sent(n)
	}
	return emit(sources.Batch{Changes: tx.Changes[parts:], Gaps: tx.Gaps, Position: Position(n + 1), AsOf: tx.Committed})
}

// AwaitReplicas implements sources.ReplicaWaiter.
func (s *Source) AwaitReplicas(ctx context.Context, p sources.Position) ([]string, error) {
	if Count(p) == 0 {
		return nil, nil
	}
	return nil, wait.For(ctx, time.Until(s.Log[Count(p)-1].Replicated))
}

// Now implements sources.Source.
func (s *Source) Now(context.Context) (sources.Position, error) {
	return Position(sort.Search(len(s.Log), func(i int) bool { return s.Log[i].Committed.After(time.Now()) })), nil
}

// Reached implements sources.Source.
func (*Source) Reached(a, b sources.Position) bool { return !a.IsZero() && Count(a) >= Count(b) }

func (s *Source) tables() ([]sources.TableInfo, error) {
	if s.Catalogue == nil {
		return nil, nil
	}
	return s.Catalogue()
}

// Describe implements sources.Reader. Every lookup gives integers.
func (*Source) Describe(_ context.Context, q sources.Query, _ []sources.Value) (columns []sources.Column, _ error) {
	for _, name := range q.Fields {
		columns = append(columns, sources.Column{Name: name, Kind: sources.Integer})
	}
	return columns, nil
}

// Names implements sources.Catalog.
func (s *Source) Names(_ context.Context) (names []sources.Table, err error) {
	tables, err := s.tables()
	for _, t := range tables {
		names = append(names, t.Table)
	}
	return names, err
}

// Inspect implements sources.Catalog.
func (s *Source) Inspect(_ context.Context, names []sources.Table) ([]sources.TableInfo, map[sources.Table]sources.Problem, error) {
	tables, err := s.tables()
	return slices.DeleteFunc(tables, func(t sources.TableInfo) bool { return !slices.Contains(names, t.Table) }), nil, err
}

// QueryEach implements sources.Reader.
func (s *Source) QueryEach(ctx context.Context, q sources.Query, sets [][]sources.Value, visit func(int, []sources.Value) error) error {
	each, err := s.Find(ctx, q, sets)
	for set, rows := range each {
		for _, row := range rows {
			if q.Limit == 0 || err != nil {
				return err
			}
			q.Limit--
			err = visit(set, row)
		}
	}
	return err
}

// Query implements sources.Reader.
func (s *Source) Query(ctx context.Context, q sources.Query, sets [][]sources.Value, visit func([]sources.Value) error) error {
	return s.QueryEach(ctx, q, sets, func(_ int, row []sources.Value) error { return visit(row) })
}

// Transient implements sources.Reader.
func (*Source) Transient(err error) bool { return errors.Is(err, ErrScripted) }

// Check implements sources.Source.
func (*Source) Check(context.Context) ([]sources.Problem, error) { return nil, nil }

// Close implements io.Closer.
func (*Source) Close() error { return nil }
