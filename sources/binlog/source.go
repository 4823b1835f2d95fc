// Package binlog tails the binary log of MySQL or MariaDB. It knows nothing of
// keys or caches.
//
// A stream runs one session after another, each on its own connection. A session groups events into transactions,
// and hands them to its parts: rowEvents, statements and xaTransactions gather changes and gaps at a cursor, and an
// emitter passes those on in batches.
//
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
	"context"
	"crypto/tls"
	"errors"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/query"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/tail"
)

// Options configure a Source.
type Options struct {
	sources.Options

	Address string
	User    string
	// Password gives that of each new connection.
	Password func() (string, error)
	TLS      *tls.Config

	// SnapshotAge is how long a snapshot may be kept, from which the rows that a foreign
	// key has changed are read. With 0 there is none, and most cascades are gaps.
	SnapshotAge time.Duration

	// Replicas are the addresses that AwaitReplicas asks, with the same login.
	Replicas []string
	// ReplicaTimeout is how long one of them may be unreachable.
	ReplicaTimeout time.Duration
}

// A Source is a sources.Source for one server. Its parts give it its further capabilities.
type Source struct {
	*query.Reader
	rewinder
	*readReplicas
	checker

	opts Options
	conn *server.Server
	// advised has the warnings about the server's settings logged only once.
	advised sync.Once
	// upstream is that of the stream whose positions are stored.
	upstream *upstream
}

// Callers find these by type assertions, so nothing else would tell if one were lost.
var _ interface {
	sources.Source
	sources.Reader
	sources.Catalog
	sources.Dictionary
	sources.Rewinder
	sources.ReplicaWaiter
	sources.Rememberer
	sources.Advisor
} = (*Source)(nil)

// New returns a Source. It does not connect yet.
func New(opts Options) (*Source, error) {
	opts.Options = opts.WithDefaults()
	conn, err := server.Open(server.Endpoint{Address: opts.Address, User: opts.User, Password: opts.Password, TLS: opts.TLS})
	if err != nil {
		return nil, err
	}
	replicas, err := openReplicas(conn, opts)
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	upstream := &upstream{}
	return &Source{
		Reader:       query.NewReader(conn, opts.Watches, opts.Location),
		rewinder:     rewinder{conn},
		readReplicas: replicas,
		checker:      checker{opts: opts, conn: conn, replicas: replicas.pools, upstream: upstream},
		opts:         opts,
		conn:         conn,
		upstream:     upstream,
	}, nil
}

// Close implements sources.Source.
func (s *Source) Close() error { return errors.Join(s.conn.Close(), s.closePools()) }

// Stream implements sources.Source.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) error {
	from, until, err := tail.Bounds(r, position.Decode)
	if err != nil {
		return err
	}
	st := &stream{
		Source:         s,
		emit:           tail.Final(emit),
		until:          until,
		sent:           from,
		archive:        schema.Archive{Store: r.Schemas, Watches: s.opts.Watches, Logger: s.opts.Logger},
		prepared:       map[string]*chunk{},
		preparedMemory: memory.Held.Open(),
		upstream:       &upstream{},
	}
	if r.Saved != nil {
		st.upstream = s.upstream
	}
	report := func(err error) { s.opts.OnError(s.conn.Named(err)) }
	return tail.Reconnect(ctx, report, func() error { return st.connect(ctx) })
}

// Reached implements sources.Source.
func (s *Source) Reached(a, b sources.Position) bool {
	p, errA := position.Decode(a)
	q, errB := position.Decode(b)
	// A position by time lies somewhere after its point.
	return errA == nil && errB == nil && q.Time.IsZero() && p.Reached(q.Point)
}

// Remember implements sources.Rememberer.
func (s *Source) Remember(p, read sources.Position) sources.Position {
	at, errAt := position.Decode(p)
	later, errLater := position.Decode(read)
	if errAt != nil || errLater != nil || at.GTIDs == nil {
		return p
	}
	at.Remember(later.GTIDs, later.Ahead)
	noted, err := at.Encode()
	if err != nil {
		return p
	}
	return noted
}
