package deadletter

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/queue/wire"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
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

// A Monitor is told what a Writer does.
type Monitor interface {
	// Gap counts a gap, also one that is ignored.
	Gap(rule string, kind sources.GapKind)
	// Unstored says why dead letters cannot be stored, or with nil that they can again.
	Unstored(err error)
}

// A Writer stores dead letters. What is added during one write is merged into the next.
type Writer struct {
	store   *Store
	config  *config.Config
	logger  *slog.Logger
	monitor Monitor
	wake    wait.Signal

	mu      sync.Mutex
	pending drafts
	waiting []func()
}

// NewWriter returns a Writer that writes nothing until Run is called.
func NewWriter(store *Store, cfg *config.Config, logger *slog.Logger, monitor Monitor) *Writer {
	return &Writer{store: store, config: cfg, logger: logger, monitor: monitor, wake: wait.NewSignal(), pending: drafts{}}
}

// drafts are merged by their subject.
type drafts map[Subject]*merged

type merged struct {
	Summary
	// The deletes are those of Add's callers, and are dropped past the cap.
	deletes [][]sinks.Delete
	records [][]byte
	bytes   int
	dropped bool
	scopes  scopes
}

func (d drafts) add(s Summary) *merged {
	s.ID = s.id()
	if d[s.Subject] == nil {
		d[s.Subject] = &merged{}
	}
	d[s.Subject].merge(s)
	return d[s.Subject]
}

// Add calls stored once the drafts are durable. It does not block.
func (w *Writer) Add(all []Draft, stored func()) {
	if len(all) == 0 {
		stored()
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now().UTC()
	for _, d := range all {
		m := w.pending.add(Summary{Subject: d.Subject, Reason: w.config.Redact(d.Reason), Position: d.Position, Count: max(len(d.Deletes), 1), First: now, Last: now})
		if d.Type == Gap {
			m.scopes.add(storedScope(d.Scope))
			continue
		}
		for _, each := range d.Deletes {
			m.bytes += len(each.Key) + len(each.Field)
		}
		m.deletes = append(m.deletes, d.Deletes)
		m.bytes += len(d.Record)
		if d.Type == Record {
			m.records = append(m.records, d.Record)
		}
		if (usage{}).plus(m.Count, m.bytes, len(m.records)).exceeded() || m.dropped {
			m.deletes, m.records, m.dropped = nil, nil, true
		}
	}
	w.waiting = append(w.waiting, stored)
	w.wake.Ring()
}

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) error {
	report := func(err error) {
		w.logger.Error("cannot store dead letters; positions wait for that", "error", err)
		w.monitor.Unstored(err)
	}
	for {
		if err := w.wake.Wait(ctx, time.Time{}); err != nil {
			return err
		}
		w.mu.Lock()
		pending, waiting := w.pending, w.waiting
		w.pending = drafts{}
		w.waiting = nil
		w.mu.Unlock()

		if err := wait.Retry(ctx, report, func() error { return w.write(ctx, pending) }); err != nil {
			return err
		}
		w.monitor.Unstored(nil)
		for _, stored := range waiting {
			stored()
		}
		if err := wait.For(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}

// usage is how much of its cap a cache has used.
type usage struct{ deletes, bytes, revisions int }

func (u usage) plus(deletes, bytes, revisions int) usage {
	return usage{u.deletes + deletes, u.bytes + bytes, u.revisions + max(revisions, 1)}
}

func (u usage) exceeded() bool {
	return u.deletes > maxDeletes || u.bytes > maxBytes || u.revisions > maxRevisions
}

func (w *Writer) write(ctx context.Context, pending drafts) error {
	open, err := w.store.List(ctx)
	if err != nil {
		return err
	}
	used := map[string]usage{}
	for _, letter := range open {
		for _, value := range letter.values {
			used[letter.Cache] = used[letter.Cache].plus(0, len(value), 1)
		}
		if letter.Type != Gap {
			used[letter.Cache] = used[letter.Cache].plus(letter.Count, 0, 0)
		}
	}
	values := map[string][]byte{}
	gaps := drafts{}
	for _, m := range pending {
		switch u := used[m.Cache].plus(m.Count, m.bytes, len(m.records)); {
		case m.Type == Gap:
			gaps.add(m.Summary).scopes.addList(m.scopes.list())
		case m.dropped || u.exceeded():
			for _, gap := range w.gapsFor(m.Summary) {
				gaps.add(gap).scopes.addList(nil)
			}
		default:
			used[m.Cache] = u
			m.encode(values)
		}
	}

	// A gap that repeats takes the place of its earlier revisions.
	var replaced []*Letter
	for _, letter := range open {
		if gap := gaps[letter.Subject]; gap != nil {
			gap.merge(letter.Summary)
			gap.scopes.addList(letter.scopes())
			replaced = append(replaced, letter)
		}
	}
	for _, gap := range gaps {
		gap.encode(values)
	}
	if err := w.store.raw.Write(ctx, values); err != nil {
		return err
	}
	return w.store.Remove(ctx, replaced...)
}

// encode adds the revisions that hold m to values.
func (m *merged) encode(values map[string][]byte) {
	whole := revision{Version: version, Summary: m.Summary}
	encoded := wire.Split(slices.Concat(m.deletes...), func(groups []wire.Group) any {
		r := whole
		r.Deletes, r.Count = groups, 0
		for _, g := range groups {
			r.Count += len(g.Keys)
		}
		return r
	})
	put := func(r revision) {
		value, _ := json.Marshal(r) // cannot fail
		encoded = append(encoded, value)
	}
	for _, record := range m.records {
		r := whole
		r.Record = record[:min(len(record), maxRecordBytes)]
		r.Count = 1
		put(r)
	}
	if m.Type == Gap {
		whole.Scopes = m.scopes.list()
		put(whole)
	}
	for _, value := range encoded {
		values[m.ID+"."+rand.Text()[:12]] = value
	}
}
