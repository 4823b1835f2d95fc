package replay

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/sources"
)

// ParseTarget reads a position as an operator types it: now, a time, a span of
// time ago, or else something for the source to read.
func ParseTarget(text string, now time.Time) sources.Target {
	text = strings.TrimSpace(text)
	if ago, err := time.ParseDuration(strings.TrimSuffix(text, " ago")); err == nil {
		return sources.Target{Time: now.Add(-ago.Abs())}
	}
	if t, err := time.Parse(time.RFC3339, strings.Replace(text, " ", "T", 1)); err == nil {
		return sources.Target{Time: t}
	}
	if text == "now" {
		return sources.Target{}
	}
	return sources.Target{Text: text}
}

// ErrRange marks a range that can hold nothing.
var ErrRange = errors.New("--from must name a place before --to, and not in the future")

// A Range is a stretch of a source's log, and how its ends were typed. End is zero for the present.
type Range struct {
	sources.Range
	Start, End sources.Target
}

// Locate returns the range between two typed positions. It ends now at the latest.
func Locate(ctx context.Context, db *capture.Source, from, to string) (r Range, err error) {
	now := time.Now()
	start := ParseTarget(from, now)
	end := ParseTarget(to, now)
	endsBeforeStart := !end.Time.IsZero() && start.Time.After(end.Time)
	if start == (sources.Target{}) || start.Time.After(now) || endsBeforeStart {
		return r, ErrRange
	}
	r.Start = start
	r.From, err = db.Locate(ctx, start)
	if err != nil {
		return r, err
	}
	r.Until, err = db.Locate(ctx, sources.Target{})
	if err != nil || end == (sources.Target{}) || end.Time.After(now) {
		return r, err
	}
	until, err := db.Locate(ctx, end)
	if !end.Time.IsZero() || db.DB.Reached(r.Until, until) {
		r.Until = until
		r.End = end
	}
	return r, err
}
