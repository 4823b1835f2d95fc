package binlog

import (
	"context"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
)

// Retention implements sources.Rewinder.
func (s *Source) Retention(ctx context.Context, p sources.Position, asOf time.Time) (r sources.Retention, err error) {
	defer func() { err = s.conn.Named(err) }()
	at, err := position.Decode(p)
	if err != nil {
		return r, err
	}
	v, err := s.conn.Settings(ctx)
	if err != nil {
		return r, err
	}
	_, r.Lost, err = resume(ctx, s.conn, v, at, false)
	if err != nil || r.Lost != "" {
		return r, err
	}
	files, err := s.conn.LogFiles(ctx)
	if err != nil {
		return r, err
	}
	oldest, err := s.createdAt(ctx, v, files[0].Name)
	r.Behind = max(asOf.Sub(oldest), 0)
	r.Trimmed = !firstFile.MatchString(files[0].Name)
	return r, err
}
