// Package snapshot is the cascade.Server of a real server. A snapshot there is an
// open transaction that is idle, and holds no lock.
package snapshot

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/cascade"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/query"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A Server is a cascade.Server.
type Server struct {
	Server   *server.Server
	Settings server.Settings
	Reader   *query.Reader
	// Age is how long a snapshot lives.
	Age time.Duration
}

// Snapshot implements cascade.Server.
func (s Server) Snapshot(ctx context.Context, alone bool) (cascade.Snapshot, error) {
	sn := &snapshot{reader: s.Reader, indexes: map[*schema.Edge][]string{}}
	sn.ctx, sn.release = context.WithTimeout(ctx, s.Age)
	// A server that does not answer must not hold the stream for all of that age.
	impatience := time.AfterFunc(server.DialTimeout, sn.release)
	err := s.begin(sn, alone)
	if !impatience.Stop() || err != nil {
		sn.release()
		return nil, cmp.Or(err, context.DeadlineExceeded)
	}
	return sn, nil
}

// begin opens the snapshot's transaction, and notes where the log ends after that. With alone, it also notes where it ended before.
func (s Server) begin(sn *snapshot, alone bool) (err error) {
	if alone {
		before, err := server.Present(sn.ctx, s.Server.DB, s.Settings)
		if err != nil {
			return err
		}
		sn.sees = before.GTIDs
	}
	sn.tx, err = s.Server.Snapshots.BeginTx(sn.ctx, nil)
	if err != nil {
		return err
	}
	for _, statement := range []string{
		// The server ends the transaction itself if the worker is frozen or cut off.
		fmt.Sprintf("SET SESSION wait_timeout = %.0f, lock_wait_timeout = 5", s.Age.Seconds()+1),
		"SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
		"START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
		"SAVEPOINT idle",
	} {
		if _, err := sn.tx.ExecContext(sn.ctx, statement); err != nil {
			return err
		}
	}
	sn.at, err = server.Present(sn.ctx, sn.tx, s.Settings)
	return err
}

// Weigh implements cascade.Server.
func (s Server) Weigh(ctx context.Context, t sources.Table, column string, texts []string) ([]string, error) {
	// The empty subquery lends its collation.
	weight := fmt.Sprintf("WEIGHT_STRING(RTRIM(COALESCE((SELECT %s FROM %s WHERE FALSE), ?)))", sqltext.Quote(column), server.QuoteTable(t))
	args := make([]any, len(texts))
	for i, text := range texts {
		args[i] = text
	}
	return server.TextRow(ctx, s.Server.DB, "SELECT "+strings.Join(slices.Repeat([]string{weight}, len(texts)), ", "), args...)
}

type snapshot struct {
	reader *query.Reader
	tx     *sql.Tx
	// ctx ends at the snapshot's greatest age, and the transaction with it.
	ctx     context.Context
	release context.CancelFunc
	at      position.Point
	sees    *position.GTIDSet
	indexes map[*schema.Edge][]string
}

func (sn *snapshot) At() position.Point      { return sn.at }
func (sn *snapshot) Sees() *position.GTIDSet { return sn.sees }
func (sn *snapshot) Alive() bool             { return sn.ctx.Err() == nil }
func (sn *snapshot) Close()                  { sn.release() }

func (sn *snapshot) Ping() {
	ctx, cancel := context.WithTimeout(sn.ctx, server.DialTimeout)
	defer cancel()
	if _, err := sn.tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT idle"); err != nil {
		sn.release()
	}
}

// Children lets go of the table's metadata lock when it is done.
func (sn *snapshot) Children(e *schema.Edge, fields []string, parents [][]sources.Value, limit int) ([][]sources.Value, error) {
	ctx, cancel := context.WithTimeout(sn.ctx, server.QueryTimeout)
	defer cancel()
	rows, err := sn.children(ctx, e, sources.Query{Table: e.Child, Match: e.Columns, Fields: fields, Limit: limit}, parents)
	if _, unlocked := sn.tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT idle"); unlocked != nil {
		sn.release()
	}
	if server.IsError(err, server.TableChanged, server.NoSuchTable, server.NoSuchColumn) {
		return nil, cascade.ErrRedefined
	}
	return rows, err
}

// noSuchIndex is the server's error for a hint that names none.
const noSuchIndex = 1176

func (sn *snapshot) children(ctx context.Context, e *schema.Edge, q sources.Query, parents [][]sources.Value) (rows [][]sources.Value, err error) {
	if indexes, known := sn.indexes[e]; known {
		rows, err = sn.reader.Within(ctx, sn.tx, q, e.ChildDef, indexes, parents)
		if !server.IsError(err, noSuchIndex) {
			return rows, err
		}
	}
	indexes, err := query.IndexesFor(ctx, sn.tx, e.Child, e.Columns)
	if err != nil {
		return nil, err
	}
	sn.indexes[e] = indexes
	return sn.reader.Within(ctx, sn.tx, q, e.ChildDef, indexes, parents)
}
