package letters

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/pause"
	"github.com/invalidator/invalidator/internal/wire"
	"github.com/invalidator/invalidator/sources"
)

// The cap on one cache's letters. Past it, deletes are recorded as one gap for
// each rule and node.
const (
	maxDeletes   = 100_000
	maxBytes     = 8 << 20
	maxRevisions = 2000
	// maxRecordBytes keeps a revision within what Kafka takes; a longer record is not ours.
	maxRecordBytes = 512 << 10
)

// A Ledger writes letters. What is added during one write is merged into the next.
type Ledger struct {
	box       *Box
	logger    *slog.Logger
	collapsed func(Subject)
	wake      chan struct{}

	mu      sync.Mutex
	pending map[Subject]*Letter
	waiting []func()
}

// NewLedger returns a Ledger that writes nothing until Run is called. It tells
// collapsed of each gap that stands for letters past the cap.
func NewLedger(box *Box, logger *slog.Logger, collapsed func(Subject)) *Ledger {
	return &Ledger{box: box, logger: logger, collapsed: collapsed, wake: make(chan struct{}, 1), pending: map[Subject]*Letter{}}
}

// Add takes letters with their Subject, Reason and contents, and calls stored
// once they are durable. It does not block.
func (l *Ledger) Add(all []Letter, stored func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, letter := range all {
		now := time.Now().UTC()
		letter.Count, letter.First, letter.Last = max(len(letter.Deletes), 1), now, now
		gather(l.pending, letter)
	}
	l.waiting = append(l.waiting, stored)
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func gather(into map[Subject]*Letter, letter Letter) {
	if letter.ID = letter.id(); into[letter.Subject] == nil {
		into[letter.Subject] = &Letter{}
	}
	into[letter.Subject].merge(letter)
}

// Run writes until ctx ends.
func (l *Ledger) Run(ctx context.Context) error {
	report := func(err error) { l.logger.Error("cannot store dead letters; positions wait for that", "error", err) }
	for {
		select {
		case <-l.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		l.mu.Lock()
		pending, waiting := l.pending, l.waiting
		l.pending, l.waiting = map[Subject]*Letter{}, nil
		l.mu.Unlock()

		if err := pause.Persist(ctx, report, func() error { return l.write(ctx, pending) }); err != nil {
			return err
		}
		for _, stored := range waiting {
			stored()
		}
		if err := pause.For(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}

// usage is how much of its cap a cache has used.
type usage struct{ deletes, bytes, revisions int }

func (u usage) plus(l *Letter) usage {
	for _, d := range l.Deletes {
		u.bytes += len(d.Key) + len(d.Field)
	}
	for _, r := range l.Records {
		u.bytes += len(r)
	}
	return usage{u.deletes + len(l.Deletes), u.bytes, u.revisions + max(len(l.Revisions), len(l.Records), 1)}
}

func (l *Ledger) write(ctx context.Context, pending map[Subject]*Letter) error {
	open, err := l.box.List(ctx)
	if err != nil {
		return err
	}
	used := map[string]usage{}
	for _, letter := range open {
		if letter.Type != Gap {
			used[letter.Cache] = used[letter.Cache].plus(letter)
		}
	}
	values, gaps := map[string][]byte{}, map[Subject]*Letter{}
	for _, letter := range pending {
		switch u := used[letter.Cache].plus(letter); {
		case letter.Type == Gap:
			gather(gaps, *letter)
		case u.deletes > maxDeletes || u.bytes > maxBytes || u.revisions > maxRevisions:
			gap := Letter{Summary: letter.Summary}
			gap.Type, gap.Kind, gap.Reason = Gap, sources.GapIncomplete, fmt.Sprintf("dead letters passed their cap: %s", letter.Reason)
			l.collapsed(gap.Subject)
			gather(gaps, gap)
		default:
			used[letter.Cache] = u
			letter.encode(values)
		}
	}

	// A gap that repeats takes the place of its earlier revisions.
	var replaced []*Letter
	for _, letter := range open {
		if gap := gaps[letter.Subject]; gap != nil {
			gap.merge(*letter)
			replaced = append(replaced, letter)
		}
	}
	for _, gap := range gaps {
		gap.encode(values)
	}
	if err := l.box.store.Write(ctx, values); err != nil {
		return err
	}
	return l.box.Remove(ctx, replaced...)
}

// encode adds the revisions that hold l to values.
func (l *Letter) encode(values map[string][]byte) {
	put := func(value []byte) { values[l.ID+"."+rand.Text()[:12]] = value }
	whole := revision{Version: version, Summary: l.Summary}
	for _, value := range wire.Split(l.Deletes, func(groups []wire.Group) any {
		r := whole
		r.Deletes, r.Count = groups, 0
		for _, g := range groups {
			r.Count += len(g.Keys)
		}
		return r
	}) {
		put(value)
	}
	for _, record := range l.Records {
		r := whole
		r.Record, r.Count = record[:min(len(record), maxRecordBytes)], 1
		value, _ := json.Marshal(r) // cannot fail
		put(value)
	}
	if l.Type == Gap {
		value, _ := json.Marshal(whole)
		put(value)
	}
}
