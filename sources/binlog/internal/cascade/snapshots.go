package cascade

import (
	"context"
	"time"

	"github.com/invalidator/invalidator/sources/binlog/internal/position"
)

const (
	// renewAfter is how soon a snapshot is replaced while the log grows. It bounds the undo
	// that InnoDB must keep, and the journals.
	renewAfter = time.Second
	// pingAfter is shorter than the time between two heartbeats.
	pingAfter = 900 * time.Millisecond
	// retryAfter is the pause after one could not be taken.
	retryAfter = 6 * time.Second
)

// snapshots are the two that a Tracker may have.
type snapshots struct {
	// current is older than the stream's position, and next waits for it.
	current, next *numbered
	// generation counts those that were taken.
	generation int
	// wanted asks for one at once, and retryAt holds one back after a failure.
	wanted  bool
	retryAt time.Time
	pinged  time.Time
}

// A numbered snapshot may be nil.
type numbered struct {
	rows       Snapshot
	generation int
	taken      time.Time
}

func (n *numbered) alive() bool { return n != nil && n.rows.Alive() }

// isLaterThan reports whether n can be read, and was taken after some generation.
func (n *numbered) isLaterThan(generation int) bool { return n.alive() && n.generation > generation }

func (n *numbered) close() {
	if n != nil {
		n.rows.Close()
	}
}

// Pass notes that the stream has come to a point, where the next snapshot may take over.
// Only the offset tells: a commit is visible before it is in the server's GTID set.
func (tr *Tracker) Pass(at position.Point) {
	s := &tr.snapshots
	if s.next == nil || !at.Beyond(s.next.rows.At()) {
		return
	}
	s.current.close()
	s.current = s.next
	s.next = nil
	for _, j := range tr.journals {
		// One more generation is kept, for commits that were logged and not yet visible.
		tr.memory.Add(-j.trim(s.current.generation - 1))
	}
	clear(tr.weights)
}

// HasSnapshot asks the server whether cascades can be followed from here on.
func (tr *Tracker) HasSnapshot() bool {
	s := &tr.snapshots
	s.pinged = time.Now()
	for _, n := range []*numbered{s.current, s.next} {
		if n.alive() {
			n.rows.Ping()
		}
	}
	return s.current.alive()
}

// Urgent reports whether Renew should be called before the events at hand are used up.
func (tr *Tracker) Urgent() bool { return tr.snapshots.wanted && !tr.snapshots.next.alive() }

// Renew takes a snapshot if one is due, after awaitReadable has made all that was read
// visible. It is called between transactions.
func (tr *Tracker) Renew(ctx context.Context, at position.Point, awaitReadable func() error) error {
	tr.sync()
	s := &tr.snapshots
	if len(tr.journals) == 0 {
		s.current.close()
		s.next.close()
		s.wanted = false
		return nil
	}
	tr.Pass(at)
	if time.Since(s.pinged) > pingAfter {
		tr.HasSnapshot()
	}
	if !tr.due(at) || s.next.alive() || time.Now().Before(s.retryAt) {
		return nil
	}
	if err := awaitReadable(); err != nil {
		return err
	}
	taken := time.Now()
	rows, err := tr.opts.Server.Snapshot(ctx, !s.current.alive())
	if err != nil {
		s.retryAt = time.Now().Add(retryAfter)
		if ctx.Err() == nil {
			tr.opts.Logger.Warn("cannot take a snapshot, so cascades will be gaps", "error", err)
		}
		return nil
	}
	s.generation++
	s.next = &numbered{rows, s.generation, taken}
	s.wanted = false
	tr.Pass(at)
	return nil
}

func (tr *Tracker) due(at position.Point) bool {
	s := &tr.snapshots
	if s.wanted || !s.current.alive() {
		return true
	}
	age := time.Since(s.current.taken)
	if age > tr.opts.Age/2 {
		return true
	}
	logHasGrown := tr.memory.Bytes() > 0 || !s.current.rows.At().Beyond(at)
	return age > renewAfter && logHasGrown
}
