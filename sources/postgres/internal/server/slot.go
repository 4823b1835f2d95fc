package server

import (
	"context"
	"errors"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Slot is the server's record of how far one reader has come.
type Slot struct {
	Name   string
	Exists bool
	// Foreign says that it is one of another database, or another program.
	Foreign bool
	// Failover says that standbys keep a copy of it. The server then sends nothing that those of synchronized_standby_slots lack.
	Failover bool
	// Reader is the process that streams from it, or 0.
	Reader uint32
	// Confirmed is the earliest place from which it can be read.
	Confirmed pglogrepl.LSN
	// Lost says that the server has removed log that it needs, and Held is how many bytes it keeps otherwise.
	Lost bool
	Held int64
}

// ReadSlot describes a slot, which need not exist.
func ReadSlot(ctx context.Context, db *pgxpool.Pool, name string) (Slot, error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	s := Slot{Name: name}
	err := db.QueryRow(ctx, `SELECT coalesce(active_pid, 0), coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(wal_status = 'lost', false),
		coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint, NOT coalesce(plugin = 'pgoutput' AND database = current_database(), false),
		coalesce(to_jsonb(s) ->> 'failover' = 'true', false)
		FROM pg_replication_slots s WHERE slot_name = $1`, name).Scan(&s.Reader, &s.Confirmed, &s.Lost, &s.Held, &s.Foreign, &s.Failover)
	if errors.Is(err, pgx.ErrNoRows) {
		return s, nil
	}
	s.Exists = err == nil
	return s, err
}

// Usable reports whether the slot can be read.
func (s Slot) Usable() bool { return s.Exists && !s.Foreign && !s.Lost && s.Confirmed != 0 }

// DropSlot fails while the slot is being read.
func DropSlot(ctx context.Context, db *pgxpool.Pool, name string) error {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	_, err := db.Exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()", name)
	return err
}

// DropForeignSlot drops one of another database.
func DropForeignSlot(ctx context.Context, db *pgxpool.Pool, name string) error {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	_, err := db.Exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1 AND plugin = 'pgoutput'", name)
	return err
}

// EndReader ends the process that streams from a slot, and waits a little for it to let go.
func EndReader(ctx context.Context, db *pgxpool.Pool, s Slot) error {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	_, err := db.Exec(ctx, "SELECT pg_terminate_backend(active_pid, 3000) FROM pg_replication_slots WHERE slot_name = $1 AND active", s.Name)
	return err
}

// DropLeftover drops the slot of a name on a standby of some cluster, which has it from the time when it was the primary.
// It reports whether the server is such a standby, and whether there was a slot.
func DropLeftover(ctx context.Context, e Endpoint, system, name string) (isStandby, dropped bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	conn, err := e.Connect(ctx)
	if err != nil {
		return false, false, err
	}
	defer conn.Close(ctx)
	err = conn.QueryRow(ctx, "SELECT pg_is_in_recovery() AND (SELECT system_identifier::text FROM pg_control_system()) = $1", system).Scan(&isStandby)
	if err != nil || !isStandby {
		return false, false, err
	}
	// A copy that the standby keeps of a slot for failover is its own to drop.
	done, err := conn.Exec(ctx, `SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots s
		WHERE slot_name = $1 AND database = current_database() AND plugin = 'pgoutput' AND to_jsonb(s) ->> 'synced' IS DISTINCT FROM 'true'`, name)
	return true, done.RowsAffected() > 0, err
}

// Serves reports whether db leads to the server of a replication connection's process.
func Serves(ctx context.Context, db *pgxpool.Pool, pid uint32) (serves bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	err = db.QueryRow(ctx, "SELECT EXISTS (SELECT FROM pg_stat_get_wal_senders() WHERE pid = $1)", int32(pid)).Scan(&serves)
	return serves, err
}

// AdvanceSlot confirms a position from outside a stream.
func AdvanceSlot(ctx context.Context, db *pgxpool.Pool, name string, to pglogrepl.LSN) error {
	_, err := db.Exec(ctx, "SELECT pg_replication_slot_advance($1, $2::text::pg_lsn)", name, to.String())
	return err
}

// Blockers describes the sessions for which a process waits, or returns "".
func Blockers(ctx context.Context, db *pgxpool.Pool, pid uint32) (text string, err error) {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	err = db.QueryRow(ctx, `SELECT coalesce(string_agg(format('process %s of user %s', pid, usename), ', '), '')
		FROM pg_stat_activity WHERE pid = ANY (pg_blocking_pids($1))`, int32(pid)).Scan(&text)
	return text, err
}
