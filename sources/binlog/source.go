// Package binlog tails the binary log of MySQL or MariaDB. It knows nothing of
// keys or caches.
//
// A session groups the events of one connection into transactions, and those into batches.
// The packages under internal do the rest. Each returns changes and gaps, and none knows the session:
//
//	position  places in the log
//	server    one server, and whether it is fit to be read
//	dump      the replication protocol
//	row       row images to values
//	schema    the definitions of tables at a position
//	cascade   the rows that foreign keys changed; snapshot reads them for it
//	reach     the tables that a write can change if it is logged as its text
//	query     rows and tables as they are now
package binlog

import (
	"cmp"
	"context"
	"crypto/tls"
	"database/sql"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/query"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/replicas"
)

// Options configure a Source.
type Options struct {
	Address string
	User    string
	// Password gives that of each new connection.
	Password func() (string, error)
	TLS      *tls.Config

	// Location is the zone in which TIMESTAMP is printed. The default is UTC.
	Location *time.Location
	Watches  sources.Watches
	// SnapshotAge is how long a snapshot may be kept, from which the rows that a foreign
	// key has changed are read. With 0 there is none, and most cascades are gaps.
	SnapshotAge time.Duration

	// Replicas are the addresses that AwaitReplicas asks, with the same login.
	Replicas []string
	// ReplicaTimeout is how long one of them may be unreachable.
	ReplicaTimeout time.Duration

	Logger *slog.Logger
	// OnError receives each failure after which Stream reconnects.
	OnError func(error)
}

// A Source is a sources.Source for one server. It is also a Reader, a Catalog, a Rewinder,
// a ReplicaWaiter, a Rememberer and an Advisor.
type Source struct {
	*query.Reader

	opts     Options
	conn     *server.Server
	replicas []*sql.DB
	waiter   replicas.Waiter
	advised  sync.Once
	// upstream is that of the stream whose positions are stored.
	upstream upstream
}

// New returns a Source. It does not connect yet.
func New(opts Options) (*Source, error) {
	opts.Location = cmp.Or(opts.Location, time.UTC)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.OnError == nil {
		opts.OnError = func(err error) { opts.Logger.Warn("reconnecting", "error", err) }
	}
	endpoint := server.Endpoint{Address: opts.Address, User: opts.User, Password: opts.Password, TLS: opts.TLS}
	conn, err := server.Open(endpoint)
	if err != nil {
		return nil, err
	}
	s := &Source{Reader: query.NewReader(conn, opts.Watches, opts.Location), opts: opts, conn: conn}
	s.waiter.Timeout = opts.ReplicaTimeout
	s.waiter.Report = func(name string, err error) { opts.Logger.Warn("replica is away", "node", name, "error", err) }
	for _, endpoint.Address = range opts.Replicas {
		replica, err := endpoint.Pool()
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.replicas = append(s.replicas, replica)
	}
	return s, nil
}

// Close implements sources.Source.
func (s *Source) Close() error {
	err := s.conn.Close()
	for _, db := range s.replicas {
		err = errors.Join(err, db.Close())
	}
	return err
}

var errEndOfRange = errors.New("end of range")

// Stream implements sources.Source.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) (err error) {
	st := &stream{
		emit: func(b sources.Batch) error { return wait.Final(emit(b)) }, prepared: map[string]*chunk{}, preparedMemory: memory.Held.Open(),
		archive: schema.Archive{Store: r.Schemas, Watches: s.opts.Watches, Logger: s.opts.Logger},
	}
	st.upstream = &upstream{}
	if r.Saved != nil {
		st.upstream = &s.upstream
	}
	st.sent, err = position.Decode(r.From)
	if err != nil {
		return err
	}
	if !r.Until.IsZero() {
		until, err := position.Decode(r.Until)
		if err != nil {
			return err
		}
		st.until = &until
	}
	return wait.Retry(ctx, func(err error) { s.opts.OnError(s.conn.Named(err)) }, func() error {
		if err := s.connect(ctx, st); !errors.Is(err, errEndOfRange) {
			return err
		}
		return nil
	})
}

// Reached implements sources.Source.
func (s *Source) Reached(a, b sources.Position) bool {
	p, errA := position.Decode(a)
	q, errB := position.Decode(b)
	// A position by time lies somewhere after its point.
	return errA == nil && errB == nil && q.Time.IsZero() && p.Reached(q.Point)
}
