package sources_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed/tape"
	"github.com/invalidator/invalidator/sources"
)

// patience only ends a wait that would never end.
const patience = 30 * time.Second

func watch(table string, fields ...string) sources.Watch {
	return sources.Watch{Table: sources.Table{DB: "t", Name: table}, Fields: fields}
}

// A shelf is a sources.SchemaStore.
type shelf struct{ values sync.Map }

func (s *shelf) Get(_ context.Context, id string) ([]byte, error) {
	stored, _ := s.values.Load(id)
	value, _ := stored.([]byte)
	return value, nil
}

func (s *shelf) Put(_ context.Context, id string, value []byte) error {
	s.values.Store(id, value)
	return nil
}

// A recording is a database on tape, and the way to read it.
type recording struct {
	*tape.Server
	open    func(address string, onError func(error)) (sources.Source, error)
	schemas *shelf
}

// source returns one that is closed when t ends.
func (r recording) source(t *testing.T, onError func(error)) sources.Source {
	source, err := r.open(r.Addr, func(err error) {
		t.Log(err)
		if onError != nil {
			onError(err)
		}
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, source.Close()) })
	return source
}

// A transcript is what a stream gave.
type transcript struct {
	// lines has one for each change and each gap.
	lines []string
	// position is the last, and safe counts the lines that came before it.
	position sources.Position
	safe     int
}

func (tr *transcript) add(b sources.Batch) {
	for _, c := range b.Changes {
		tr.lines = append(tr.lines, fmt.Sprintf("%s: %s > %s", c.Table.Name, spell(c.Before), spell(c.After)))
	}
	for _, g := range b.Gaps {
		tr.lines = append(tr.lines, fmt.Sprintf("%s: %s gap", g.Table.Name, g.Kind))
	}
	if !b.Position.IsZero() {
		tr.position = b.Position
		tr.safe = len(tr.lines)
	}
}

func spell(row []sources.Value) string {
	var texts []string
	for _, v := range row {
		switch v.Kind {
		case sources.Null:
			texts = append(texts, "NULL")
		case sources.Unknown:
			texts = append(texts, "?")
		case sources.List:
			texts = append(texts, spell(v.Items))
		default:
			texts = append(texts, v.Text)
		}
	}
	return "(" + strings.Join(texts, ", ") + ")"
}

var errCaughtUp = errors.New("caught up")

// follow reads from a position until ctx ends or it has caught up. Each time that it has, it may call the next of some writes and go on.
func (r recording) follow(ctx context.Context, source sources.Source, from sources.Position, writes ...func()) (tr transcript, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	end, err := source.Now(ctx)
	if err != nil {
		return tr, err
	}
	tr.position = from
	unconfirmed := func() sources.Position { return sources.Position{} }
	err = source.Stream(ctx, sources.Range{From: from, Schemas: r.schemas, Saved: unconfirmed}, func(b sources.Batch) error {
		tr.add(b)
		switch {
		case !b.CaughtUp || !source.Reached(tr.position, end):
			return nil
		case len(writes) == 0:
			return errCaughtUp
		}
		writes[0]()
		writes = writes[1:]
		end, err = source.Now(ctx)
		return err
	})
	return tr, err
}

// read is follow, to the end of the log and with a source of its own.
func (r recording) read(t *testing.T, from sources.Position, writes ...func()) transcript {
	tr, err := r.follow(t.Context(), r.source(t, nil), from, writes...)
	require.ErrorIs(t, err, errCaughtUp, "it has read %q", tr.lines)
	return tr
}

// writing returns a write for follow.
func (r recording) writing(statements ...string) func() {
	return func() { r.Exec(statements...) }
}

// losesNothingWhereverItIsCut breaks the stream of the present scene at every place. The reader
// either reconnects by itself, or dies there, and another resumes from its last position.
func (r recording) losesNothingWhereverItIsCut(t *testing.T, from sources.Position, want []string) {
	cuts := r.Cuts()
	require.Greater(t, len(cuts), 2*len(want))
	var waiting sync.WaitGroup
	defer waiting.Wait()
	slots := make(chan struct{}, 16) // a reader pauses before it reconnects, so several wait together
	for _, place := range cuts {
		for name, read := range map[string]func(recording, *testing.T, sources.Position) []string{"reconnect": recording.reconnect, "resume": recording.dieAndResume} {
			slots <- struct{}{}
			waiting.Go(func() {
				defer func() { <-slots }()
				t.Run(fmt.Sprintf("%s at byte %d", name, place), func(t *testing.T) {
					cut := r
					cut.Server = r.CutAt(t, place)
					require.Equal(t, want, withoutRepeats(read(cut, t, from)))
				})
			})
		}
	}
}

func (r recording) reconnect(t *testing.T, from sources.Position) []string {
	return r.read(t, from).lines
}

func (r recording) dieAndResume(t *testing.T, from sources.Position) []string {
	ctx, die := context.WithCancel(t.Context())
	defer die()
	first, err := r.follow(ctx, r.source(t, func(error) { die() }), from)
	if errors.Is(err, errCaughtUp) { // the cut came after the last event
		return first.lines
	}
	require.ErrorIs(t, err, context.Canceled)
	return append(first.lines[:first.safe], r.read(t, first.position).lines...)
}

// withoutRepeats returns the lines in order, since a batch keeps its gaps apart from its changes. Delivery is at least once.
func withoutRepeats(lines []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(lines)))
}
