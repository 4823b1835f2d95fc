package apply

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

// A deployment that has lost its state looks like a new one, except to the cache: each node
// holds a marker that says that it has been served. It is stored only after the state says so too.

func (a *Applier) servedMarker() string {
	return fmt.Sprintf("%sserved-%.6x", sinks.OwnPrefix, sha256.Sum256([]byte(a.Deployment+"\x00"+a.Name)))
}

// accountForStart raises a gap if the nodes have been served and the state does not say so, under any
// of the cache's names. It reports false if that cannot be told yet.
func (a *Applier) accountForStart(ctx context.Context, nodes []sinks.Node, names []string) bool {
	if !slices.ContainsFunc(nodes, func(n sinks.Node) bool { return n.Markers[a.servedMarker()] != "" }) {
		return slices.ContainsFunc(nodes, func(n sinks.Node) bool { return n.Err == nil })
	}
	stored, err := a.Checkpoints.Load(ctx) // another worker may have come first
	if err == nil && !slices.ContainsFunc(names, state.Snapshot(stored).Applied) {
		const reason = "a worker of this name has served the cache before, and its stored state is gone"
		err = wait.Callback(ctx, func(done func()) { a.DeadLetters.RaiseForAll(a.Name, "", reason, done) })
	}
	return err == nil
}
