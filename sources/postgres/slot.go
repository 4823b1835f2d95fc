package postgres

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/link"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// failoverSlots is the first version whose standbys can keep a copy of a slot.
const failoverSlots = 170000

// ownSlot sees to it that the source's slot exists. If the checkpoint was read through another,
// as when the source has been renamed, the new one carries on from that.
func (s *Source) ownSlot(ctx context.Context, l *link.Link, pulse server.Pulse, from position) error {
	slot, err := server.ReadSlot(ctx, s.db, s.opts.Slot)
	if err == nil && slot.Lost {
		err = server.DropSlot(ctx, s.db, slot.Name)
	}
	if err != nil || slot.Exists && !slot.Lost {
		return err
	}
	if former, _ := server.ReadSlot(ctx, s.db, from.Slot); former.Usable() && from.System == pulse.System { // one that cannot be had is a gap
		if err := l.CopySlot(ctx, former.Name, slot.Name, false); err != nil {
			return err
		}
		if err := server.DropSlot(ctx, s.db, former.Name); err != nil {
			s.opts.Logger.Warn("the former slot still holds the log back", "slot", former.Name, "error", err)
		}
		return nil
	}
	return s.createSlot(ctx, l, slot.Name, false, pulse.Version >= failoverSlots)
}

// temporarySlot makes one that lasts as long as l, at the place of the source's own if there is that.
func (s *Source) temporarySlot(ctx context.Context, l *link.Link) (name string, _ error) {
	name = fmt.Sprint("invalidator_temporary_", l.PID())
	switch own, err := server.ReadSlot(ctx, s.db, s.opts.Slot); {
	case err != nil:
		return "", err
	case own.Usable():
		return name, l.CopySlot(ctx, own.Name, name, true)
	}
	return name, s.createSlot(ctx, l, name, true, false)
}

// createSlot says for whom it waits. It does not give up, for a new attempt would wait for newer transactions too.
func (s *Source) createSlot(ctx context.Context, l *link.Link, name string, temporary, failover bool) error {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	waiting, done := context.WithCancel(ctx)
	defer done()
	pid := l.PID()
	reporting.Go(func() {
		for wait.For(waiting, 3*time.Second) == nil {
			if blockers, _ := server.Blockers(waiting, s.db, pid); blockers != "" { // the link reports an outage
				s.opts.OnError(fmt.Errorf("the slot %s cannot be made until the open transaction of %s has ended", name, blockers))
			}
		}
	})
	return l.CreateSlot(ctx, name, temporary, failover)
}

// Retention implements sources.Rewinder. A slot keeps nothing from before its position.
func (s *Source) Retention(ctx context.Context, p sources.Position, _ time.Time) (r sources.Retention, err error) {
	at, err := decode(p)
	if err != nil {
		return r, err
	}
	pulse, err := server.ReadPulse(ctx, s.db)
	if err != nil {
		return r, err
	}
	slot, err := server.ReadSlot(ctx, s.db, cmp.Or(at.Slot, s.opts.Slot))
	r.Held, r.Lost = &slot.Held, at.brokenBy(pulse, at.Timeline)
	switch {
	case r.Lost != "":
	case !slot.Exists:
		r.Lost = "the slot " + slot.Name + " has been dropped"
	case slot.Lost:
		r.Lost = "the server has removed log that the slot " + slot.Name + " needs"
	case slot.Reader == 0 && slot.Confirmed > at.LSN: // a reader may have stored a later position by now
		r.Lost = passed(slot.Name)
	}
	return r, err
}

func passed(slot string) string {
	return "the slot " + slot + " is past the position: it was dropped, invalidated or advanced, or the position is an old one"
}

// Release implements sources.Holder.
func (s *Source) Release(ctx context.Context) error { return server.DropSlot(ctx, s.db, s.opts.Slot) }

// ReleaseFormer implements sources.Holder.
func (s *Source) ReleaseFormer(ctx context.Context, p sources.Position) error {
	at, _ := decode(p) // that of another kind of source has no slot
	if at.Slot == "" || at.Slot == s.opts.Slot {
		return nil
	}
	pulse, err := server.ReadPulse(ctx, s.db)
	if err != nil || pulse.System != at.System {
		return err
	}
	return server.DropSlot(ctx, s.db, at.Slot)
}
