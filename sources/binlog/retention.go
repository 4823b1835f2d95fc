package binlog

import (
	"context"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// Retention implements sources.Retainer.
func (s *Source) Retention(ctx context.Context, p sources.Position, asOf time.Time) (r sources.Retention, err error) {
	defer func() { err = s.named(err) }()
	at, err := decodePosition(p)
	if err != nil {
		return r, err
	}
	v, err := s.settings(ctx)
	if err != nil {
		return r, err
	}
	_, r.Lost, err = (&stream{Source: s, sent: at}).resume(ctx, v)
	if err != nil || r.Lost != "" {
		return r, err
	}
	files, err := s.logFiles(ctx)
	if err != nil {
		return r, err
	}
	oldest, err := s.createdAt(ctx, v, files[0].name)
	r.Behind, r.Trimmed = max(asOf.Sub(oldest), 0), !firstFile.MatchString(files[0].name)
	return r, err
}
