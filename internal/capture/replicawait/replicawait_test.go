package replicawait

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// lagging replicas have nothing until they are closed.
type lagging chan struct{}

func (l lagging) AwaitReplicas(ctx context.Context, _ sources.Position) ([]string, error) {
	select {
	case <-l:
		return nil, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func TestGapsThatWaitForAReplicaAreBoundedAndStillCoverEveryRule(t *testing.T) {
	for name, c := range map[string]struct {
		deletes map[string][]sinks.Delete
		vary    func(g *keymap.Gap, i int)
	}{
		"values":              {nil, func(g *keymap.Gap, _ int) { g.Known = &sources.Known{} }},
		"values, and deletes": {map[string][]sinks.Delete{"c": {{Key: "k"}}}, func(g *keymap.Gap, _ int) { g.Known = &sources.Known{} }},
		"tables":              {nil, func(g *keymap.Gap, i int) { g.Table.Name = fmt.Sprint(i) }},
		"reasons":             {nil, func(g *keymap.Gap, i int) { g.Reason = fmt.Sprint(i) }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				replicas, held := make(lagging), atomic.Int32{}
				var raised []keymap.Gap
				w := New(Options{
					Reached: (&testbed.Source{}).Reached,
					Hold:    func() func() { held.Add(1); return func() { held.Add(-1) } },
					Publish: func(_ context.Context, b queue.Batch) error { b.Done(); return nil },
					Raise:   func(gaps []keymap.Gap, _ string, stored func()) { raised = append(raised, gaps...); stored() },
				})
				go func() { _ = w.Await(t.Context(), replicas) }()
				for i := range 5 * maxHeldGaps {
					g := keymap.Gap{Rule: fmt.Sprint("r", i/maxHeldGaps), Kind: sources.GapCascade}
					c.vary(&g, i)
					b := sources.Batch{Position: testbed.Position(i + 1)}
					w.BeginBatch(b)
					w.Add(c.deletes, []keymap.Gap{g})
					w.EndBatch(b, b.Position)
					time.Sleep(2 * heldTogether)
				}
				require.Positive(t, held.Load())
				close(replicas)
				synctest.Wait()

				require.Zero(t, held.Load())
				require.Less(t, len(raised), maxHeldGaps+10)
				for _, rule := range []string{"r1", "r2", "r3", "r4"} {
					require.True(t, slices.ContainsFunc(raised, func(g keymap.Gap) bool {
						return g.Rule == rule && g.Kind == sources.GapCascade && g.Scope == keymap.Scope{}
					}), rule)
				}
			})
		})
	}
}
