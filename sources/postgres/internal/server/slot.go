package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Slot is the server's record of how far one reader has come.
type Slot struct {
	Name   string
	Exists bool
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
	var fits bool
	err := db.QueryRow(ctx, `SELECT coalesce(active_pid, 0), coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(wal_status = 'lost', false),
		coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint, coalesce(plugin = 'pgoutput' AND database = current_database(), false)
		FROM pg_replication_slots WHERE slot_name = $1`, name).Scan(&s.Reader, &s.Confirmed, &s.Lost, &s.Held, &fits)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return s, nil
	case err == nil && !fits:
		return s, fmt.Errorf("the slot %s belongs to another database or program; give the source another slot", name)
	}
	s.Exists = err == nil
	return s, err
}

// Usable reports whether the slot can be read.
func (s Slot) Usable() bool { return s.Exists && !s.Lost && s.Confirmed != 0 }

// DropSlot fails while the slot is being read.
func DropSlot(ctx context.Context, db *pgxpool.Pool, name string) error {
	ctx, cancel := context.WithTimeout(ctx, AskTimeout)
	defer cancel()
	_, err := db.Exec(ctx, "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()", name)
	return err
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
