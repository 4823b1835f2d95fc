package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// A guard keeps slots from filling a server's disk, and is the sources.Holder of a database.
// It works beside the sessions of a stream, since a slot grows just when those are held up.
type guard struct {
	*database
	// overflowed says that the slot was dropped for its size, and that no gap has said so yet.
	overflowed atomic.Bool
	// failedOver is when the stream found a new timeline, until the slot of the former primary is known to be gone.
	failedOver atomic.Pointer[time.Time]
}

const noLimit = "max_slot_wal_keep_size sets no limit, so the slot fills the server's disk if no worker runs"

func limitRemedy() string {
	return remedyOfSetting("max_slot_wal_keep_size", "20GB") + ", or to what the disk can spare; where that cannot be set, give the source a max_held, which only a running worker enforces"
}

func (g *guard) hasLimit(ctx context.Context) (limited bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	err = g.db.QueryRow(ctx, "SELECT current_setting('max_slot_wal_keep_size') <> '-1'").Scan(&limited)
	return limited, err
}

// needLimit fails if nobody has said how large a first slot may grow.
func (g *guard) needLimit(ctx context.Context) error {
	limited, err := g.hasLimit(ctx)
	if err != nil || limited || g.opts.MaxHeld != 0 {
		return err
	}
	return errors.New(noLimit + "; " + limitRemedy())
}

// KeepLimiting implements sources.Holder. The next session makes another slot.
func (g *guard) KeepLimiting(ctx context.Context) {
	for wait.For(ctx, time.Second) == nil {
		g.limit(ctx, g.opts.Slot)
	}
}

// keepLimitingTemporary does the same for the slot of a stream that has one of its own.
func (g *guard) keepLimitingTemporary(ctx context.Context, slot *atomic.Pointer[string]) {
	for wait.For(ctx, time.Second) == nil {
		if name := slot.Load(); name != nil {
			g.limit(ctx, *name)
		}
	}
}

// limit drops a slot that holds too much.
func (g *guard) limit(ctx context.Context, name string) {
	slot, err := server.ReadSlot(ctx, g.db, name)
	if err != nil || slot.Foreign || slot.Held <= cmp.Or(g.opts.MaxHeld, DefaultMaxHeld) { // a session reports an outage
		return
	}
	g.opts.Logger.Warn("dropping the slot, which holds more than max_held", "slot", name, "bytes", slot.Held)
	if name == g.opts.Slot {
		g.overflowed.Store(true)
	}
	err = server.EndReader(ctx, g.db, slot)
	if err == nil {
		err = server.DropSlot(ctx, g.db, name)
	}
	if err != nil {
		g.opts.Logger.Warn("cannot drop the slot yet", "slot", name, "error", err)
	}
}

const (
	// The other hosts are asked so often: at any time, and after a failover.
	leftoversEvery         = time.Minute
	leftoversAfterFailover = 2 * time.Second
	// leftoverProblemFor ends a problem that nothing else can, since the former primary may be gone for good.
	leftoverProblemFor = time.Hour
)

// mayHaveLeftover reports whether a former primary may still have the slot.
func (g *guard) mayHaveLeftover() bool {
	since := g.failedOver.Load()
	return since != nil && time.Since(*since) < leftoverProblemFor
}

func (g *guard) leftoverProblem() sources.Problem {
	return sources.Problem{
		What: "the former primary may still have the slot " + g.opts.Slot + ", which holds back its log and the new primary's vacuum",
		Remedy: "if it comes back as a standby, run SELECT pg_drop_replication_slot('" + g.opts.Slot + "') there; " +
			"the worker does that itself on the hosts of the uri and of wait_for_replicas",
	}
}

// keepDroppingLeftovers removes the source's slot from each standby that was once the primary.
func (g *guard) keepDroppingLeftovers(ctx context.Context) {
	var asked time.Time
	for wait.For(ctx, leftoversAfterFailover) == nil {
		if !g.mayHaveLeftover() && time.Since(asked) < leftoversEvery {
			continue
		}
		asked = time.Now()
		failedOver := g.failedOver.Load()
		if g.dropLeftovers(ctx) {
			g.failedOver.CompareAndSwap(failedOver, nil)
		}
	}
}

// dropLeftovers reports whether it has dropped a slot, or all hosts have answered and some standby among them has none.
func (g *guard) dropLeftovers(ctx context.Context) (settled bool) {
	hosts, err := g.endpoint.Hosts()
	if err != nil {
		return false
	}
	hosts = append(hosts, g.opts.Replicas...)
	slices.Sort(hosts)
	hosts = slices.Compact(hosts)
	if len(hosts) == 1 { // which is the primary
		return false
	}
	pulse, err := server.ReadPulse(ctx, g.db)
	if err != nil {
		return false
	}
	standbys := 0
	silent := 0
	for _, host := range hosts {
		isStandby, dropped, err := server.DropLeftover(ctx, g.endpointOf(host), pulse.System, g.opts.Slot)
		switch {
		case err != nil:
			silent++
		case dropped:
			g.opts.Logger.Info("dropped the slot on a former primary", "node", host, "slot", g.opts.Slot)
			settled = true
		case isStandby:
			standbys++
		}
	}
	return settled || (standbys > 0 && silent == 0)
}

// Release implements sources.Holder.
func (g *guard) Release(ctx context.Context) error { return server.DropSlot(ctx, g.db, g.opts.Slot) }

// ReleaseFormer implements sources.Holder.
func (g *guard) ReleaseFormer(ctx context.Context, p sources.Position) error {
	at, _ := decode(p) // that of another kind of source has no slot
	if at.Slot == "" || at.Slot == g.opts.Slot {
		return nil
	}
	pulse, err := server.ReadPulse(ctx, g.db)
	if err != nil || pulse.System != at.System {
		return err
	}
	return server.DropSlot(ctx, g.db, at.Slot)
}
