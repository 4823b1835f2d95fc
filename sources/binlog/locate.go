package binlog

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
)

var fileAndOffset = regexp.MustCompile(`^(.+\.\d+):(\d+)$`)

// Now implements sources.Source.
func (s *Source) Now(ctx context.Context) (sources.Position, error) {
	return s.Locate(ctx, sources.Target{})
}

// Locate implements sources.Rewinder. The text is a GTID set or file:offset.
func (s *Source) Locate(ctx context.Context, t sources.Target) (sources.Position, error) {
	p, err := s.locate(ctx, t)
	if err != nil {
		return sources.Position{}, s.conn.Named(err)
	}
	return p.Encode()
}

func (s *Source) locate(ctx context.Context, t sources.Target) (position.Position, error) {
	v, err := s.conn.Settings(ctx)
	if err != nil {
		return position.Position{}, err
	}
	p := position.Position{Version: position.Version, Point: position.Point{Server: v.Identity()}}
	switch parts := fileAndOffset.FindStringSubmatch(t.Text); {
	case !t.Time.IsZero():
		p.Time, p.Offset = t.Time, position.FirstOffset
		p.File, err = s.fileAt(ctx, v, t.Time)
	case t.Text == "":
		p.Point, err = server.Present(ctx, s.conn.DB, v)
	case parts != nil:
		var offset uint64
		offset, err = strconv.ParseUint(parts[2], 10, 32)
		p.File = parts[1]
		p.Offset = max(uint32(offset), position.FirstOffset)
	default:
		p.GTIDs, err = position.ParseGTIDs(t.Text)
		if err != nil {
			return p, fmt.Errorf("%q is not a GTID set, file:offset, time or duration", t.Text)
		}
		if !v.HasGTIDs() {
			return p, errors.New("GTIDs are not on; give file:offset or a time")
		}
	}
	return p, err
}

// fileAt returns the file that was being written at t.
func (s *Source) fileAt(ctx context.Context, v server.Settings, t time.Time) (string, error) {
	files, err := s.conn.LogFiles(ctx)
	if err != nil {
		return "", err
	}
	var created time.Time
	for _, f := range slices.Backward(files) {
		created, err = s.createdAt(ctx, v, f.Name)
		if err != nil {
			return "", err
		}
		// Within its first second, the file before may hold t.
		if !created.Add(time.Second).After(t) || firstFile.MatchString(f.Name) {
			return f.Name, nil
		}
	}
	return "", fmt.Errorf("the history before %s has been purged", created.Add(time.Second).UTC().Format(time.RFC3339))
}

func (s *Source) createdAt(ctx context.Context, v server.Settings, file string) (created time.Time, err error) {
	l := dump.Link{Endpoint: s.conn.Endpoint, MariaDB: v.MariaDB(), Handle: func(e dump.Event) error {
		if e.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		created = time.Unix(int64(e.Header.Timestamp), 0)
		return errEndOfRange
	}}
	if err := l.Follow(ctx, position.Point{File: file, Offset: position.FirstOffset}); !errors.Is(err, errEndOfRange) {
		return created, err
	}
	return created, nil
}

var firstFile = regexp.MustCompile(`\.0*1$`)
