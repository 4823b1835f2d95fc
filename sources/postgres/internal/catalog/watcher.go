package catalog

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// After each reading the database rests for restFactor times as long as that took, and for at least a second.
const restFactor = 19

// News is what some readings have found.
type News struct {
	// Catalog is the last of them, and Horizon a transaction before which all had ended by then.
	Catalog *Catalog
	Horizon uint32
	Gaps    []sources.Gap
}

// A pending is a reading that the stream has not taken yet.
type pending struct {
	Reading
	found []Finding
	// after is the place that the stream must have reached, since the log before it may explain a finding.
	after pglogrepl.LSN
}

// A Watcher keeps reading the catalogues beside one stream. Its methods may be called concurrently.
type Watcher struct {
	reader  Reader
	watched []sources.Table

	looking sync.Mutex
	last    Reading
	horizon uint32

	mu      sync.Mutex
	latest  *Catalog
	pending []pending
	// truncated holds the file that each relation had when the stream raised a gap for its TRUNCATE.
	truncated map[uint32]uint32
}

// NewWatcher returns one that carries on from some news, whose Catalog may be nil. Look must be called first.
func NewWatcher(r Reader, watched []sources.Table, known News) *Watcher {
	return &Watcher{reader: r, watched: watched, last: Reading{Catalog: known.Catalog}, horizon: known.Horizon, truncated: map[uint32]uint32{}}
}

// Run looks until ctx ends or the database fails.
func (w *Watcher) Run(ctx context.Context) error {
	for took := time.Duration(0); ; {
		if err := wait.For(ctx, max(restFactor*took, time.Second)); err != nil {
			return err
		}
		started := time.Now()
		if err := w.Look(ctx); err != nil {
			return err
		}
		took = min(time.Since(started), probeTimeout)
	}
}

// Look reads the catalogues, unless nothing has been committed since the last time.
func (w *Watcher) Look(ctx context.Context) error {
	w.looking.Lock()
	defer w.looking.Unlock()
	if snapshot, err := server.ReadSnapshot(ctx, w.reader.DB); err != nil || snapshot == w.last.Snapshot && len(w.last.Writes) == 0 {
		return err
	}
	now, err := w.reader.Read(ctx, w.watched)
	if err != nil {
		return err
	}
	next := pending{Reading: now}
	if reflect.DeepEqual(now.Catalog, w.last.Catalog) {
		next.Catalog = w.last.Catalog
	}
	if w.last.Catalog != nil {
		next.found = Compare(w.last, now, liveRows{ctx, w.reader.DB, w.horizon})
	}
	if slices.ContainsFunc(next.found, func(f Finding) bool { return f.Rewritten != nil }) {
		pulse, err := server.ReadPulse(ctx, w.reader.DB)
		if err != nil {
			return err
		}
		next.after = pulse.Flushed
	}
	w.last, w.horizon = next.Reading, now.Snapshot.Horizon()

	w.mu.Lock()
	defer w.mu.Unlock()
	w.pending = slices.DeleteFunc(w.pending, func(p pending) bool { return len(p.found) == 0 })
	w.latest, w.pending = next.Catalog, append(w.pending, next)
	return ctx.Err()
}

// Latest returns the last Catalog that was read. It is the same pointer for as long as nothing changes.
func (w *Watcher) Latest() *Catalog {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest
}

// Truncated notes that a gap is about to be raised for some relations, which covers all that has happened to them so far.
func (w *Watcher) Truncated(ctx context.Context, relations []uint32) error {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	var oid, file uint32
	return each(ctx, w.reader.DB, `SELECT oid, relfilenode FROM pg_class WHERE oid = ANY ($1) OR oid IN (SELECT relid FROM unnest($1::oid[]) root, pg_partition_tree(root))`,
		[]any{relations}, []any{&oid, &file}, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.truncated[oid] = file
		})
}

// Take returns the news that is due once the stream has reached a place. Its Catalog is nil if there is none.
func (w *Watcher) Take(at pglogrepl.LSN) (news News) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for ; len(w.pending) > 0 && w.pending[0].after <= at; w.pending = w.pending[1:] {
		p := w.pending[0]
		news.Catalog, news.Horizon = p.Catalog, p.Snapshot.Horizon()
		for _, f := range p.found {
			if f.Rewritten == nil || w.truncated[f.Rewritten.OID] != f.Rewritten.File {
				news.Gaps = append(news.Gaps, f.Gap)
			}
		}
	}
	return news
}

// Whereabouts says of a relation whether it still exists, and whether it is part of another.
func (r Reader) Whereabouts(ctx context.Context, oid uint32) (exists, isPart bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	err = r.DB.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_class WHERE oid = $1), EXISTS (SELECT FROM pg_inherits WHERE inhrelid = $1)", oid).Scan(&exists, &isPart)
	return exists, isPart, err
}
