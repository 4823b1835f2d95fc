// Package logging makes the log: without secrets, and without floods.
package logging

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// quiet is how long repeats of a warning or an error are only counted.
const quiet = 10 * time.Second

// New returns a logger. Level and format are as the configuration has them.
func New(w io.Writer, level, format string, redact func(string) string) *slog.Logger {
	var least slog.Level
	_ = least.UnmarshalText([]byte(level)) // else info
	opts := &slog.HandlerOptions{Level: least, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "error" || a.Key == "reason" {
			a.Value = slog.StringValue(redact(a.Value.String()))
		}
		return a
	}}
	var h slog.Handler = slog.NewTextHandler(w, opts)
	if format == "json" {
		h = slog.NewJSONHandler(w, opts)
	}
	return slog.New(&limited{Handler: h, seen: &seen{lines: map[string]*line{}}})
}

// limited lets each kind of warning through once in a while, with a count of the
// repeats since. Errors differ in ports and offsets, so they do not make a kind.
type limited struct {
	slog.Handler
	scope string
	*seen
}

type seen struct {
	mu    sync.Mutex
	lines map[string]*line
}

type line struct {
	at      time.Time
	repeats int
}

func (l *limited) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &limited{l.Handler.WithAttrs(attrs), l.scope + fmt.Sprint(attrs), l.seen}
}

func (l *limited) WithGroup(name string) slog.Handler {
	return &limited{l.Handler.WithGroup(name), l.scope + name, l.seen}
}

func (l *limited) Handle(ctx context.Context, r slog.Record) error {
	if r.Level < slog.LevelWarn {
		return l.Handler.Handle(ctx, r)
	}
	kind := l.scope + r.Message
	for a := range r.Attrs {
		if slices.Contains([]string{"source", "cache", "rule", "node", "kind"}, a.Key) {
			kind += " " + a.String()
		}
	}
	repeats, due := l.due(kind, r.Time)
	if !due {
		return nil
	}
	if repeats > 0 {
		r.AddAttrs(slog.Int("repeats", repeats))
	}
	return l.Handler.Handle(ctx, r)
}

func (s *seen) due(kind string, now time.Time) (repeats int, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.lines[kind]; last != nil {
		if now.Sub(last.at) < quiet {
			last.repeats++
			return 0, false
		}
		repeats = last.repeats
	}
	if len(s.lines) > 10_000 {
		clear(s.lines)
	}
	s.lines[kind] = &line{at: now}
	return repeats, true
}
