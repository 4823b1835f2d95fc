package server

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// An Identity tells one history of a database from another.
type Identity struct {
	// System is the same for a cluster and all its physical copies.
	System string `json:"system"`
	// Recovered changes when the server starts from anything but a clean stop, for it then resets its statistics.
	// Neon resets them at every start, and keeps its log elsewhere. There it is the id of the branch's history, which a restore changes.
	Recovered string `json:"recovered,omitempty"`
}

// A Pulse is what a primary says of itself at one moment.
type Pulse struct {
	Identity
	At time.Time
	// Flushed is the end of the log, and Snapshot changes with every commit.
	Flushed  pglogrepl.LSN
	Snapshot Snapshot
	// WouldWait says that commits would wait for this worker, as for a synchronous standby, if it confirmed any position.
	WouldWait bool
	Version   int
}

// A Querier is a connection, or a pool of them.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// ReadPulse asks for one.
func ReadPulse(ctx context.Context, db Querier) (Pulse, error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	p := Pulse{At: time.Now()}
	var standbys, own string
	err := db.QueryRow(ctx, `SELECT (SELECT system_identifier::text FROM pg_control_system()),
		coalesce(nullif(current_setting('neon.timeline_id', true), ''), (SELECT stats_reset::text FROM pg_stat_archiver), ''),
		pg_current_wal_flush_lsn()::text, pg_current_snapshot()::text, current_setting('server_version_num')::int,
		lower(current_setting('synchronous_standby_names')), lower(current_setting('application_name'))`,
	).Scan(&p.System, &p.Recovered, &p.Flushed, &p.Snapshot, &p.Version, &standbys, &own)
	p.WouldWait = strings.Contains(standbys, "*") || strings.Contains(standbys, own)
	return p, err
}

// A LogEnd is how far the log has come in memory, in its files and on the disk.
type LogEnd struct {
	Inserted, Written, Flushed pglogrepl.LSN
	// WriterDelay is the setting wal_writer_delay.
	WriterDelay time.Duration
}

// ReadLogEnd asks for it.
func ReadLogEnd(ctx context.Context, db Querier) (end LogEnd, err error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	err = db.QueryRow(ctx, `SELECT pg_current_wal_insert_lsn()::text, pg_current_wal_lsn()::text, pg_current_wal_flush_lsn()::text,
		current_setting('wal_writer_delay')::interval`).Scan(&end.Inserted, &end.Written, &end.Flushed, &end.WriterDelay)
	return end, err
}

// A Snapshot says which transactions a reader sees, as xmin:xmax:running,running.
type Snapshot string

// ReadSnapshot returns that of a reader that would start now.
func ReadSnapshot(ctx context.Context, db *pgxpool.Pool) (s Snapshot, err error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	err = db.QueryRow(ctx, "SELECT pg_current_snapshot()::text").Scan(&s)
	return s, err
}

// xids returns xmin, xmax and those that run, in the 32 bits that the log has of each.
func (s Snapshot) xids() (all []uint32) {
	for text := range strings.FieldsFuncSeq(string(s), func(r rune) bool { return r == ':' || r == ',' }) {
		n, _ := strconv.ParseUint(text, 10, 64) // the server has printed it
		all = append(all, uint32(n))
	}
	return all
}

// Horizon returns a transaction before which all have ended.
func (s Snapshot) Horizon() uint32 { return s.xids()[0] }

// Shows reports whether a reader would see a committed transaction.
func (s Snapshot) Shows(xid uint32) bool { return len(s.Hides([]uint32{xid})) == 0 }

// Hides returns those of some committed transactions that a reader would not see yet. It reuses the slice.
func (s Snapshot) Hides(committed []uint32) []uint32 {
	if s == "" {
		return committed
	}
	xids := s.xids()
	next, running := xids[1], xids[2:]
	isShown := func(xid uint32) bool {
		isOlder := int32(xid-next) < 0 // the numbers wrap around
		return isOlder && !slices.Contains(running, xid)
	}
	return slices.DeleteFunc(committed, isShown)
}
