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
	"github.com/invalidator/invalidator/sources/internal/tail"
)

// A rewinder is the sources.Rewinder of a server.
type rewinder struct{ conn *server.Server }

var (
	fileAndOffset = regexp.MustCompile(`^(.+\.\d+):(\d+)$`)
	// firstFile fits the name of the first file that a server ever wrote.
	firstFile = regexp.MustCompile(`\.0*1$`)
)

// Now implements sources.Source.
func (rw rewinder) Now(ctx context.Context) (sources.Position, error) {
	return rw.Locate(ctx, sources.Target{})
}

// Locate implements sources.Rewinder. The text is a GTID set or file:offset.
func (rw rewinder) Locate(ctx context.Context, t sources.Target) (sources.Position, error) {
	p, err := rw.locate(ctx, t)
	if err != nil {
		return sources.Position{}, rw.conn.Named(err)
	}
	return p.Encode()
}

// locate returns the position of a time, a file and offset, a GTID set, or with none of those the present.
func (rw rewinder) locate(ctx context.Context, t sources.Target) (position.Position, error) {
	settings, err := rw.conn.Settings(ctx)
	if err != nil {
		return position.Position{}, err
	}
	p := position.Position{Version: position.Version, Point: position.Point{Server: settings.Identity()}}
	switch parts := fileAndOffset.FindStringSubmatch(t.Text); {
	case !t.Time.IsZero():
		p.Time = t.Time
		p.Offset = position.FirstOffset
		p.File, err = rw.fileAt(ctx, settings, t.Time)
	case t.Text == "":
		p.Point, err = server.Present(ctx, rw.conn.DB, settings)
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
		if !settings.HasGTIDs() {
			return p, errors.New("GTIDs are not on; give file:offset or a time")
		}
	}
	return p, err
}

// fileAt returns the file that was being written at t.
func (rw rewinder) fileAt(ctx context.Context, settings server.Settings, t time.Time) (string, error) {
	files, err := rw.conn.LogFiles(ctx)
	if err != nil {
		return "", err
	}
	var created time.Time
	for _, f := range slices.Backward(files) {
		created, err = rw.createdAt(ctx, settings, f.Name)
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

func (rw rewinder) createdAt(ctx context.Context, settings server.Settings, file string) (created time.Time, err error) {
	l := dump.Link{Endpoint: rw.conn.Endpoint, MariaDB: settings.MariaDB(), Handle: func(e dump.Event) error {
		if e.Header.EventType != replication.FORMAT_DESCRIPTION_EVENT {
			return nil
		}
		created = time.Unix(int64(e.Header.Timestamp), 0)
		return tail.ErrEnd
	}}
	if err := l.Follow(ctx, position.Point{File: file, Offset: position.FirstOffset}); !errors.Is(err, tail.ErrEnd) {
		return created, err
	}
	return created, nil
}

// Retention implements sources.Rewinder.
func (rw rewinder) Retention(ctx context.Context, p sources.Position, asOf time.Time) (r sources.Retention, err error) {
	defer func() { err = rw.conn.Named(err) }()
	at, err := position.Decode(p)
	if err != nil {
		return r, err
	}
	settings, err := rw.conn.Settings(ctx)
	if err != nil {
		return r, err
	}
	_, r.Lost, err = resume(ctx, rw.conn, settings, at, false)
	if err != nil || r.Lost != "" {
		return r, err
	}
	files, err := rw.conn.LogFiles(ctx)
	if err != nil {
		return r, err
	}
	oldest, err := rw.createdAt(ctx, settings, files[0].Name)
	r.Behind = max(asOf.Sub(oldest), 0)
	r.Trimmed = !firstFile.MatchString(files[0].Name)
	return r, err
}
