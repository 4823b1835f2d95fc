package binlog

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
)

// jitter is how far behind a replica may say that it is, since it counts in whole seconds.
const jitter = time.Second

// An upstream follows where a server that is a replica takes its writes from. Those that have not reached it are in no
// event, though readers of its primary see them. So its own lag counts, and it is a gap if they may now never come.
type upstream struct {
	mu sync.Mutex
	// server is the one that all this is about.
	server string
	// followed has, by the name of each channel whose writes count, the server from which it takes them, or "" if that is not known.
	followed map[string]string
	// stalled names the followed channels that do not run.
	stalled []string
	// current is up to when the server had all writes, and behind how long ago that was.
	current time.Time
	behind  time.Duration
	// These are from the last look: whether the server was read-only, and where its log ended if its channels were stopped.
	wasReadOnly bool
	stoppedAt   *position.Point
}

// begin starts from what a position says, unless more is known of its server.
func (u *upstream) begin(at position.Position) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.server == at.Server {
		return
	}
	u.server = at.Server
	u.followed = at.Upstream
	u.current = time.Now()
	u.wasReadOnly = false
	u.stoppedAt = nil
}

// look takes the server's channels, and where its log ends, if that is known.
func (u *upstream) look(settings server.Settings, channels []server.Channel, end position.Point) {
	u.mu.Lock()
	defer u.mu.Unlock()
	// A server with stopped channels has been promoted if it has been opened for writes, or has taken one.
	written := u.stoppedAt != nil && end.Beyond(*u.stoppedAt) && !u.stoppedAt.Beyond(end)
	promoted := !settings.ReadOnly() && (u.wasReadOnly || written)
	u.wasReadOnly = settings.ReadOnly()
	u.stoppedAt = &end

	followed := map[string]string{}
	var behind time.Duration
	u.stalled = nil
	for _, c := range channels {
		source, wasFollowed := u.followed[c.Name]
		if !c.Stopped {
			u.stoppedAt = nil
		}
		stillFollowed := wasFollowed && !promoted
		if !c.Counts(settings) && !stillFollowed {
			continue
		}
		followed[c.Name] = cmp.Or(c.Source, source)
		behind = max(behind, c.Behind)
		if !c.Running {
			u.stalled = append(u.stalled, c.Name)
			behind = max(behind, time.Since(u.current))
		}
	}
	if !maps.Equal(followed, u.followed) {
		u.followed = followed
	}
	u.current = time.Now().Add(-behind)
	u.behind = behind
}

// state returns the channels that are followed, whether any is stalled, and how far the server is behind.
func (u *upstream) state() (followed map[string]string, stalled bool, behind time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.behind > jitter {
		behind = u.behind
	}
	return u.followed, len(u.stalled) > 0, behind
}

// problems reports the channels that should run and do not.
func (u *upstream) problems(settings server.Settings, channels []server.Channel, user string) (found []sources.Problem) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range channels {
		switch {
		case !c.Running && (c.Counts(settings) || slices.Contains(u.stalled, c.Name)):
			found = append(found, sources.Problem{
				What:   "the server is a replica whose replication has stopped, so new writes do not reach the worker",
				Remedy: "see why with SHOW REPLICA STATUS, and run START REPLICA; if it has been promoted, run RESET REPLICA ALL",
			})
		case c.Running && c.Guessed:
			found = append(found, sources.Problem{
				Warning: true,
				What:    "the server is a replica, and the user may not see how far it is behind",
				Remedy:  "run GRANT SLAVE MONITOR ON *.* TO '" + user + "'",
			})
		}
	}
	return slices.Compact(found)
}

// hasLeft reports whether a server no longer replicates all those that it did.
func hasLeft(before, now map[string]string) bool {
	for channel, source := range before {
		current, follows := now[channel]
		if !follows || (source != "" && current != source) {
			return true
		}
	}
	return false
}
