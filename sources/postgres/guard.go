package postgres

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// This file keeps slots from filling a server's disk. All of it goes on beside
// the sessions of a stream, since a slot grows just when those are held up.

const noLimit = "max_slot_wal_keep_size sets no limit, so the slot fills the server's disk if no worker runs"

func limitRemedy() string {
	return setting("max_slot_wal_keep_size", "20GB") + ", or to what the disk can spare; where that cannot be set, give the source a max_held, which only a running worker enforces"
}

func (s *Source) hasLimit(ctx context.Context) (limited bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	err = s.db.QueryRow(ctx, "SELECT current_setting('max_slot_wal_keep_size') <> '-1'").Scan(&limited)
	return limited, err
}

// needLimit fails if nobody has said how large a first slot may grow.
func (s *Source) needLimit(ctx context.Context) error {
	limited, err := s.hasLimit(ctx)
	if err != nil || limited || s.opts.MaxHeld != 0 {
		return err
	}
	return errors.New(noLimit + "; " + limitRemedy())
}

// KeepLimiting implements sources.Holder. The next session makes another slot.
func (s *Source) KeepLimiting(ctx context.Context) {
	for wait.For(ctx, time.Second) == nil {
		s.limit(ctx, s.opts.Slot)
	}
}

// keepLimitingTemporary does the same for the slot of a stream that has one of its own.
func (s *Source) keepLimitingTemporary(ctx context.Context, st *stream) {
	for wait.For(ctx, time.Second) == nil {
		if name := st.temporary.Load(); name != nil {
			s.limit(ctx, *name)
		}
	}
}

// limit drops a slot that holds too much.
func (s *Source) limit(ctx context.Context, name string) {
	slot, err := server.ReadSlot(ctx, s.db, name)
	if err != nil || slot.Foreign || slot.Held <= cmp.Or(s.opts.MaxHeld, DefaultMaxHeld) { // a session reports an outage
		return
	}
	s.opts.Logger.Warn("dropping the slot, which holds more than max_held", "slot", name, "bytes", slot.Held)
	if name == s.opts.Slot {
		s.overflowed.Store(true)
	}
	err = server.EndReader(ctx, s.db, slot)
	if err == nil {
		err = server.DropSlot(ctx, s.db, name)
	}
	if err != nil {
		s.opts.Logger.Warn("cannot drop the slot yet", "slot", name, "error", err)
	}
}

const (
	// The other hosts are asked so often: at any time, and after a failover.
	leftoversEvery, leftoversAfterFailover = time.Minute, 2 * time.Second
	// leftoverProblemFor ends a problem that nothing else can, since the former primary may be gone for good.
	leftoverProblemFor = time.Hour
)

// mayHaveLeftover reports whether a former primary may still have the slot.
func (s *Source) mayHaveLeftover() bool {
	since := s.failedOver.Load()
	return since != nil && time.Since(*since) < leftoverProblemFor
}

func (s *Source) leftoverProblem() sources.Problem {
	return sources.Problem{
		What: "the former primary may still have the slot " + s.opts.Slot + ", which holds back its log and the new primary's vacuum",
		Remedy: "if it comes back as a standby, run SELECT pg_drop_replication_slot('" + s.opts.Slot + "') there; " +
			"the worker does that itself on the hosts of the uri and of wait_for_replicas",
	}
}

// keepDroppingLeftovers removes the source's slot from each standby that was once the primary.
func (s *Source) keepDroppingLeftovers(ctx context.Context) {
	var asked time.Time
	for wait.For(ctx, leftoversAfterFailover) == nil {
		if !s.mayHaveLeftover() && time.Since(asked) < leftoversEvery {
			continue
		}
		asked = time.Now()
		failedOver := s.failedOver.Load()
		if s.dropLeftovers(ctx) {
			s.failedOver.CompareAndSwap(failedOver, nil)
		}
	}
}

// dropLeftovers reports whether it has dropped a slot, or all hosts have answered and some standby among them has none.
func (s *Source) dropLeftovers(ctx context.Context) (settled bool) {
	hosts, err := s.endpoint.Hosts()
	hosts = slices.Compact(slices.Sorted(slices.Values(append(hosts, s.opts.Replicas...))))
	if err != nil || len(hosts) == 1 { // which is the primary
		return false
	}
	pulse, err := server.ReadPulse(ctx, s.db)
	if err != nil {
		return false
	}
	standbys, silent := 0, 0
	for _, host := range hosts {
		isStandby, dropped, err := server.DropLeftover(ctx, s.endpointOf(host), pulse.System, s.opts.Slot)
		switch {
		case err != nil:
			silent++
		case dropped:
			s.opts.Logger.Info("dropped the slot on a former primary", "node", host, "slot", s.opts.Slot)
			settled = true
		case isStandby:
			standbys++
		}
	}
	return settled || standbys > 0 && silent == 0
}
