package postgres

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// A rewinder is the sources.Rewinder of a database.
type rewinder struct{ *database }

// Now implements sources.Source.
func (rw rewinder) Now(ctx context.Context) (sources.Position, error) {
	return rw.Locate(ctx, sources.Target{})
}

var typedLSN = regexp.MustCompile(`^[[:xdigit:]]{1,8}/[[:xdigit:]]{1,8}$`)

// Locate implements sources.Rewinder. The text is an LSN.
func (rw rewinder) Locate(ctx context.Context, t sources.Target) (sources.Position, error) {
	if t.Text != "" && !typedLSN.MatchString(t.Text) {
		return sources.Position{}, fmt.Errorf("%q is not an LSN such as 0/16B3748, a time or a duration", t.Text)
	}
	pulse, err := server.ReadPulse(ctx, rw.db)
	if err != nil {
		return sources.Position{}, err
	}
	p := position{Version: positionVersion, Identity: pulse.Identity, LSN: pulse.Flushed, Time: t.Time}
	if t.Text != "" {
		p.LSN, err = pglogrepl.ParseLSN(t.Text)
	}
	return p.encode(), err
}

// Retention implements sources.Rewinder. A slot keeps nothing from before its position.
func (rw rewinder) Retention(ctx context.Context, p sources.Position, _ time.Time) (r sources.Retention, err error) {
	at, err := decode(p)
	if err != nil {
		return r, err
	}
	pulse, err := server.ReadPulse(ctx, rw.db)
	if err != nil {
		return r, err
	}
	slot, err := server.ReadSlot(ctx, rw.db, cmp.Or(at.Slot, rw.opts.Slot))
	r.Held = &slot.Held
	r.Lost = at.brokenBy(pulse, at.Timeline)
	switch {
	case r.Lost != "":
	case slot.Foreign:
		r.Lost = "the slot " + slot.Name + " belongs to another database"
	case !slot.Exists:
		r.Lost = "the slot " + slot.Name + " has been dropped"
	case slot.Lost:
		r.Lost = "the server has removed log that the slot " + slot.Name + " needs"
	case slot.Reader == 0 && slot.Confirmed > at.LSN: // a reader may have stored a later position by now
		r.Lost = reasonOfPassedSlot(slot.Name)
	}
	return r, err
}

func reasonOfPassedSlot(slot string) string {
	return "the slot " + slot + " is past the position: it was dropped, invalidated or advanced, or the position is an old one"
}
