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
)

var fileAndOffset = regexp.MustCompile(`^(.+\.\d+):(\d+)$`)

// Locate implements sources.Source. The text is a GTID set or file:offset.
func (s *Source) Locate(ctx context.Context, t sources.Target) (sources.Position, error) {
	p, err := s.locate(ctx, t)
	if err != nil {
		return sources.Position{}, s.named(err)
	}
	return p.encode()
}

func (s *Source) locate(ctx context.Context, t sources.Target) (position, error) {
	v, err := s.settings(ctx)
	if err != nil {
		return position{}, err
	}
	p := position{Version: positionVersion, point: point{Server: v.identity()}}
	switch parts := fileAndOffset.FindStringSubmatch(t.Text); {
	case !t.Time.IsZero():
		p.Time, p.Offset = t.Time, firstOffset
		p.File, err = s.fileAt(ctx, v, t.Time)
	case t.Text == "":
		p.point, err = present(ctx, s.db, v)
	case parts != nil:
		var offset uint64
		offset, err = strconv.ParseUint(parts[2], 10, 32)
		p.File = parts[1]
		p.Offset = max(uint32(offset), firstOffset)
	default:
		p.GTIDs, err = parseGTIDs(t.Text)
		if err != nil {
			return p, fmt.Errorf("%q is not a GTID set, file:offset, time or duration", t.Text)
		}
		if !v.hasGTIDs() {
			return p, errors.New("GTIDs are not on; give file:offset or a time")
		}
	}
	return p, err
}

// fileAt returns the file that was being written at t.
func (s *Source) fileAt(ctx context.Context, v server, t time.Time) (string, error) {
	files, err := s.logFiles(ctx)
	if err != nil {
		return "", err
	}
	var created time.Time
	for _, f := range slices.Backward(files) {
		created, err = s.createdAt(ctx, v, f.name)
		if err != nil {
			return "", err
		}
		// Within its first second, the file before may hold t.
		if !created.Add(time.Second).After(t) || firstFile.MatchString(f.name) {
			return f.name, nil
		}
	}
	return "", fmt.Errorf("the history before %s has been purged", created.Add(time.Second).UTC().Format(time.RFC3339))
}

func (s *Source) createdAt(ctx context.Context, v server, file string) (created time.Time, err error) {
	l := link{event: func(e event) error {
		if e.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		created = time.Unix(int64(e.Header.Timestamp), 0)
		return errEndOfRange
	}}
	if err := l.follow(ctx, s.opts, v, point{File: file, Offset: firstOffset}); !errors.Is(err, errEndOfRange) {
		return created, err
	}
	return created, nil
}

var firstFile = regexp.MustCompile(`\.0*1$`)
