package catalog

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

const (
	// After each reading the database rests for restFactor times as long as that took, and for at least a second.
	restFactor = 19
	// flushDelay is how long a commit that did not wait for the disk may be visible before the server sends it.
	flushDelay = time.Second
)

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
	// after is the place that the stream must have reached, since the log before it may explain a finding. It was the end of the log at the time read.
	after pglogrepl.LSN
	read  time.Time
}

// A Watcher keeps reading the catalogues beside one stream. Its methods may be called concurrently.
type Watcher struct {
	reader Reader
	// quick serves the stream's own questions, which must not wait for a reading.
	quick   *pgxpool.Pool
	watched []sources.Table
	ledger  *ledger

	looking sync.Mutex
	last    Reading
	horizon uint32
	// rested is the earliest time for the next Refresh.
	rested time.Time

	mu      sync.Mutex
	latest  *Catalog
	pending []pending
	// unemitted says that the stream has taken gaps, and has not passed them on yet.
	unemitted bool
}

// NewWatcher returns one that carries on from some news, whose Catalog may be nil. Look must be called first.
func NewWatcher(r Reader, quick *pgxpool.Pool, watched []sources.Table, known News) *Watcher {
	return &Watcher{
		reader:  r,
		quick:   quick,
		watched: watched,
		ledger:  newLedger(),
		last:    Reading{Catalog: known.Catalog},
		horizon: known.Horizon,
	}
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
	snapshot, err := server.ReadSnapshot(ctx, w.reader.DB)
	if err != nil {
		return err
	}
	rows := liveRows{ctx, w.reader.DB, w.horizon}
	if snapshot != w.last.Snapshot || len(w.last.Writes) > 0 { // the statistics lag behind commits
		if err := w.read(ctx, rows); err != nil {
			return err
		}
	}
	w.ledger.examine(w.last.Catalog, rows)
	return ctx.Err()
}

// Refresh reads the catalogues out of turn, unless nothing has been committed. Readings that take long get at most half of the time.
func (w *Watcher) Refresh(ctx context.Context) error {
	const quick = 50 * time.Millisecond
	w.looking.Lock()
	defer w.looking.Unlock()
	if err := wait.For(ctx, time.Until(w.rested)); err != nil {
		return err
	}
	began := time.Now()
	snapshot, err := server.ReadSnapshot(ctx, w.reader.DB)
	if err != nil || snapshot == w.last.Snapshot {
		return err
	}
	// A comparison that was cut short would take the rows that it could not read for changed.
	err = w.read(context.WithoutCancel(ctx), liveRows{context.WithoutCancel(ctx), w.reader.DB, w.horizon})
	w.rested = time.Now().Add(time.Since(began) - quick)
	return err
}

// OwesGaps reports whether a reading has found something that the stream has yet to pass on.
func (w *Watcher) OwesGaps() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.unemitted || slices.ContainsFunc(w.pending, func(p pending) bool { return len(p.found) > 0 })
}

// Emitted notes that the stream has passed on all that it has taken.
func (w *Watcher) Emitted() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unemitted = false
}

// read takes a new reading of the catalogue, and queues what differs from the last for the stream to take.
func (w *Watcher) read(ctx context.Context, rows Rows) error {
	now, err := w.reader.Read(ctx, w.watched)
	if err != nil {
		return err
	}
	next := pending{Reading: now}
	if reflect.DeepEqual(now.Catalog, w.last.Catalog) {
		next.Catalog = w.last.Catalog
	} else if w.last.Catalog != nil {
		next.found = Compare(w.last.Catalog, now.Catalog, rows)
	}
	if slices.ContainsFunc(next.found, Finding.dependsOnLog) {
		pulse, err := server.ReadPulse(ctx, w.reader.DB)
		if err != nil {
			return err
		}
		next.after = pulse.Flushed
		next.read = pulse.At
	}
	w.last = next.Reading
	w.horizon = now.Snapshot.Horizon()
	w.ledger.expect(next.found) // before the stream can learn of the new members

	w.mu.Lock()
	defer w.mu.Unlock()
	w.latest = next.Catalog
	w.pending = slices.DeleteFunc(w.pending, func(p pending) bool { return len(p.found) == 0 })
	w.pending = append(w.pending, next)
	return nil
}

// Latest returns the last Catalog that was read. It is the same pointer for as long as nothing changes.
func (w *Watcher) Latest() *Catalog {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.latest
}

// Carried notes changes that the stream has taken as those of watched tables. They must be readable.
func (w *Watcher) Carried(tallies []Tally) { w.ledger.carried(tallies) }

// Strayed notes a change of a relation that is no member of any table now. It may have been one at the time.
func (w *Watcher) Strayed(relation uint32) { w.ledger.carried([]Tally{{Relation: relation}}) }

// Truncated notes that a gap is about to be raised for some relations, which covers all that has happened to them so far.
func (w *Watcher) Truncated(ctx context.Context, relations []uint32) error {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	var oid, file uint32
	return each(ctx, w.quick, `SELECT oid, relfilenode FROM pg_class WHERE oid = ANY ($1) OR oid IN (SELECT relid FROM unnest($1::oid[]) root, pg_partition_tree(root))`,
		[]any{relations}, []any{&oid, &file}, func() { w.ledger.noteTruncated(oid, file) })
}

// Take returns the news that is due once the stream has reached a place. Its Catalog is nil if there is none.
func (w *Watcher) Take(at pglogrepl.LSN) (news News) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.pending) > 0 && w.isDue(w.pending[0], at) {
		p := w.pending[0]
		w.pending = w.pending[1:]
		news.Catalog = p.Catalog
		news.Horizon = p.Snapshot.Horizon()
		for _, f := range p.found {
			if !w.ledger.explains(f) && !slices.Contains(news.Gaps, f.Gap) {
				news.Gaps = append(news.Gaps, f.Gap)
			}
		}
		w.ledger.forget(p.found)
	}
	w.unemitted = w.unemitted || len(news.Gaps) > 0
	return news
}

func (w *Watcher) isDue(p pending, at pglogrepl.LSN) bool {
	if at < p.after {
		return false
	}
	awaitsRows := func(f Finding) bool { return f.Arrived != nil && !w.ledger.explains(f) }
	return time.Since(p.read) > flushDelay || !slices.ContainsFunc(p.found, awaitsRows)
}

// Lineage returns the names of a relation and of all that it is a part of. It returns none if the relation is gone.
func (w *Watcher) Lineage(ctx context.Context, oid uint32) (names []sources.Table, err error) {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	var name sources.Table
	err = each(ctx, w.quick, `WITH RECURSIVE above AS (SELECT $1::oid AS oid UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = above.oid)
		SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = ANY (ARRAY(SELECT oid FROM above))`,
		[]any{oid}, []any{&name.DB, &name.Name}, func() { names = append(names, name) })
	return names, err
}
