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

// An opener gives one connection a slot, and has the server stream from it.
type opener struct {
	*stream
	link *link.Link
	// timeline is the one on which the server writes.
	timeline int32
}

// A beginning is where a session starts.
type beginning struct {
	at position
	// lost, if set, is the reason of a gap that comes first.
	lost string
	// expected, if set, is a transaction that has been read before, and must come first.
	expected commit
}

// open takes the slot and starts the stream. Its result says where that begins, and why changes may be lost.
func (o opener) open(ctx context.Context) (beginning, error) {
	b := beginning{at: o.sent}
	name, err := o.takeSlot(ctx)
	if err != nil {
		return b, err
	}
	b.lost = cmp.Or(o.stuck, o.sent.brokenBy(o.pulse, o.timeline))
	if err := o.aim(ctx, &b, name); err != nil {
		return b, err
	}
	if err := o.link.Start(name, o.opts.Publication, cmp.Or(b.expected.LSN, b.at.LSN)); err != nil {
		return b, err
	}

	// Only now that the slot is held can nobody else move it.
	slot, err := server.ReadSlot(ctx, o.db, name)
	if err != nil {
		return b, err
	}
	if slot.Reader != o.link.PID() {
		return b, errOtherServer
	}
	if b.lost == "" {
		b.lost = o.whyPassedBy(slot)
	}
	if b.lost != "" || slot.Confirmed > b.expected.LSN {
		b.expected = commit{}
	}
	if b.lost != "" {
		b.at.Last = commit{}
	}
	b.at.Version = positionVersion
	b.at.Identity = o.pulse.Identity
	b.at.Timeline = o.timeline
	b.at.Slot = o.opts.Slot
	b.at.LSN = max(b.at.LSN, slot.Confirmed)
	b.at.Epoch = o.sent.Epoch + 1
	return b, nil
}

// aim chooses the place from which to ask for the log:
//   - The end of the log, if the server cannot decode what comes next, or a temporary slot is to begin at the present.
//   - Wherever the slot is, after a gap or for a start by time.
//   - Otherwise the last position. If the slot still has the transaction before that, it is read again, which shows that the log is the same.
func (o opener) aim(ctx context.Context, b *beginning, slotName string) error {
	slot, err := server.ReadSlot(ctx, o.db, slotName)
	if err != nil {
		return err
	}
	from := o.sent
	switch {
	case o.stuck != "", from.isZero() && !o.ownsSlot():
		b.at.LSN = o.pulse.Flushed
	case b.lost != "", !from.Time.IsZero():
		b.at.LSN = 0
	case o.ownsSlot() && o.known != nil && o.pulse.WouldWait && slot.Reader == 0:
		// The last session could confirm nothing, or commits would have waited for it.
		if saved := o.confirmable(from.Epoch); saved > slot.Confirmed {
			slot.Confirmed = saved
			err = server.AdvanceSlot(ctx, o.db, slotName, saved)
		}
	}
	if b.lost == "" && o.ownsSlot() && slot.Confirmed <= from.Last.LSN {
		b.expected = from.Last
	}
	return err
}

// whyPassedBy returns the reason of a gap if a slot has given up changes that the stream has yet to read, and otherwise "".
func (o opener) whyPassedBy(slot server.Slot) string {
	switch {
	case !o.sent.isPlace(), slot.Confirmed <= o.sent.LSN, o.remainder:
		return ""
	case o.ownsSlot() && o.overflowed.Swap(false):
		return "the slot held more than max_held, and was dropped to spare the server's disk"
	default:
		return reasonOfPassedSlot(o.opts.Slot)
	}
}

// takeSlot sees to it that the stream has one, and returns its name.
func (o opener) takeSlot(ctx context.Context) (name string, _ error) {
	if o.sent.isZero() { // the server looks for the publication as of each change, so that must be older than the slot
		if err := o.needPublication(ctx); err != nil {
			return "", err
		}
	}
	own, err := server.ReadSlot(ctx, o.db, o.opts.Slot)
	if err != nil {
		return "", err
	}
	if o.ownsSlot() {
		return own.Name, o.takeOwnSlot(ctx, own)
	}
	// A temporary one lasts as long as the link. It begins at the place of the source's own, if there is that.
	name = fmt.Sprint("invalidator_temporary_", o.link.PID())
	o.temporary.Store(&name)
	if own.Usable() {
		return name, o.link.CopySlot(ctx, own.Name, name, true)
	}
	return name, o.createSlot(ctx, name)
}

// needPublication fails, with the statements that make it, if there is none.
func (o opener) needPublication(ctx context.Context) error {
	p, err := o.plan(ctx, o.watched())
	if err != nil || p.Publication.Exists {
		return err
	}
	return fmt.Errorf("the publication %s does not exist; %s", p.Name, p.Remedy())
}

// takeOwnSlot keeps the source's slot if that can be read, and otherwise makes one.
func (o opener) takeOwnSlot(ctx context.Context, slot server.Slot) (err error) {
	from := o.sent
	switch {
	case slot.Foreign && !from.wasReadThrough(slot, o.pulse):
		return fmt.Errorf("the slot %s belongs to another database or program; give the source another slot", slot.Name)
	case slot.Foreign: // another database has taken the name, as a restored copy does
		err = server.DropForeignSlot(ctx, o.db, slot.Name)
	case slot.Lost:
		err = server.DropSlot(ctx, o.db, slot.Name)
	case slot.Failover && slot.Reader == 0: // a failover is a gap in any case, and the flag stalls the stream while a standby is down
		return o.link.ClearFailover(ctx, slot.Name)
	case slot.Exists:
		return nil
	case from.isZero():
		err = o.needLimit(ctx)
	}
	if err != nil {
		return err
	}
	// If the checkpoint was read through another, as when the source has been renamed, the new one carries on from that.
	former, _ := server.ReadSlot(ctx, o.db, from.Slot) // one that cannot be had is a gap
	if !former.Usable() || from.System != o.pulse.System {
		return o.createSlot(ctx, slot.Name)
	}
	if err := o.link.CopySlot(ctx, former.Name, slot.Name, false); err != nil {
		return err
	}
	if err := server.DropSlot(ctx, o.db, former.Name); err != nil {
		o.opts.Logger.Warn("the former slot still holds the log back", "slot", former.Name, "error", err)
	}
	return nil
}

// While a slot is being made, the worker says every reportEvery for whom it waits. It repeats its gap after gapEvery.
const (
	reportEvery = 3 * time.Second
	gapEvery    = time.Minute
)

// createSlot waits for the transactions that are writing. It does not give up, for a new attempt would wait for newer ones too.
func (o opener) createSlot(ctx context.Context, name string) error {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	waiting, done := context.WithCancel(ctx)
	defer done()
	pid := o.link.PID()
	missesChanges := o.ownsSlot() && !o.sent.isZero()
	reporting.Go(func() {
		var raised server.Pulse
		for wait.For(waiting, reportEvery) == nil {
			if missesChanges && time.Since(raised.At) > gapEvery {
				raised = o.raiseUnread(waiting, raised)
			}
			if blockers, _ := server.Blockers(waiting, o.db, pid); blockers != "" { // the link reports an outage
				o.opts.OnError(fmt.Errorf("the slot %s cannot be made until the open transaction of %s has ended", name, blockers))
			}
		}
	})
	return o.link.CreateSlot(ctx, name, !o.ownsSlot())
}

// raiseUnread raises a gap for the changes that pass while there is no slot, if anything has been
// committed since the pulse of the last such gap. It returns that pulse, or a new one.
func (o opener) raiseUnread(ctx context.Context, last server.Pulse) server.Pulse {
	pulse, err := server.ReadPulse(ctx, o.db)
	if err != nil || pulse.Snapshot == last.Snapshot {
		return last
	}
	gap := sources.Gap{
		Kind:   sources.GapHistory,
		Reason: "the slot " + o.opts.Slot + " is lost, and no change can be read until a new one has been made",
	}
	_ = o.emit(sources.Batch{Gaps: []sources.Gap{gap}}) // the session's first batch would fail in the same way
	return pulse
}
