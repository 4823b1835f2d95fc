package apply

import (
	"context"
	"slices"

	"github.com/invalidator/invalidator/internal/state"
)

// A nodeMigration moves a cache's servers from version 1 of its stored record, which lists them, to its progress in the queue.
// It then stores version 2, as it does for a cache that has no record.
type nodeMigration struct {
	store state.Store
	cache string
	// listed are the identities of those servers.
	listed []string
	done   bool
}

// newNodeMigration takes the cache's names, today's first.
func newNodeMigration(store state.Store, stored state.Snapshot, names []string) *nodeMigration {
	return &nodeMigration{store: store, cache: names[0], listed: stored.ListedNodes(names...), done: stored.Applied(names[0])}
}

// seed gives the listed servers to those partitions that know of none.
func (m *nodeMigration) seed(p *Pipeline, partitions []*partitionState) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range partitions {
		if len(t.nodes.digests) > 0 {
			continue
		}
		for _, identity := range m.listed {
			t.nodes.digests = append(t.nodes.digests, digestOf(identity))
		}
	}
}

// finish replaces the record, once the list is safe in the queue.
func (m *nodeMigration) finish(ctx context.Context, p *Pipeline, partitions []*partitionState) {
	if m.done {
		return
	}
	p.mu.Lock()
	unsaved := slices.ContainsFunc(partitions, func(t *partitionState) bool {
		return t.nodes.lastSeen == nil || !slices.Equal(t.saved.Nodes, t.nodes.digests)
	})
	p.mu.Unlock()
	if len(m.listed) > 0 && unsaved {
		return
	}
	if state.SaveApplied(ctx, m.store, m.cache) == nil {
		m.listed = nil
		m.done = true
	}
}
