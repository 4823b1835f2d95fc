// Package postgres tails the log of a PostgreSQL database through logical replication.
// It knows nothing of keys or caches, and never alters a table or a publication.
//
// A session groups the messages of one connection into batches. The packages under internal do the rest:
//
//	server   connections, and what a server says of itself and its slots
//	link     the replication protocol
//	value    text to values, and back
//	catalog  the definitions of tables, and the gaps between two readings of them
//	row      the rows of the log to changes
//	query    rows as they are now
package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/replicas"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/query"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
	"github.com/invalidator/invalidator/sources/postgres/internal/value"
)

// The stream has connections of its own, so that slow lookups cannot hold it up.
const ownConnections, lookupConnections = 4, 16

// Options configure a Source.
type Options struct {
	// URI gives that of each new connection. TLS, if set, replaces what it says of that.
	URI func() (string, error)
	TLS *tls.Config

	Publication, Slot string
	// Location is the zone in which timestamptz is printed. The default is UTC.
	Location *time.Location
	Watches  sources.Watches

	// Replicas are the addresses that AwaitReplicas asks, with the same login.
	Replicas []string
	// ReplicaTimeout is how long one of them may be unreachable.
	ReplicaTimeout time.Duration

	Logger *slog.Logger
	// OnError receives each failure after which Stream reconnects.
	OnError func(error)
}

// A Source is a sources.Source for one database. It is also a Reader, a Catalog, a Rewinder,
// a ReplicaWaiter, an Advisor, a Holder and a Preparer.
type Source struct {
	*query.Reader

	opts     Options
	endpoint server.Endpoint
	// pools are db, that of the Reader, and those of the replicas.
	pools   []*pgxpool.Pool
	db      *pgxpool.Pool
	catalog catalog.Reader
	waiter  replicas.Waiter
}

// New returns a Source. It does not connect yet.
func New(opts Options) (*Source, error) {
	opts.Location = cmp.Or(opts.Location, time.UTC)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.OnError == nil {
		opts.OnError = func(err error) { opts.Logger.Warn("reconnecting", "error", err) }
	}
	s := &Source{opts: opts, endpoint: server.Endpoint{URI: opts.URI, TLS: opts.TLS}}
	err := cmp.Or(s.addPool("", ownConnections), s.addPool("", lookupConnections))
	for _, address := range opts.Replicas {
		err = cmp.Or(err, s.addPool(address, 1))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.db = s.pools[0]
	s.catalog = catalog.Reader{DB: s.db, Types: &value.Types{DB: s.db}, Publication: opts.Publication}
	s.Reader = query.NewReader(s.pools[1], s.catalog, opts.Location)
	s.waiter.Timeout = opts.ReplicaTimeout
	s.waiter.Report = func(name string, err error) { opts.Logger.Warn("replica is away", "node", name, "error", err) }
	return s, nil
}

func (s *Source) addPool(replica string, size int32) error {
	e := s.endpoint
	e.Replica = replica
	pool, err := e.Pool(size)
	if err == nil {
		s.pools = append(s.pools, pool)
	}
	return err
}

// Close implements sources.Source.
func (s *Source) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), 500*time.Millisecond)
	defer cancel()
	// A pool would wait for 15 s to cancel a query on a server that has fallen silent.
	_ = wait.Callback(ctx, func(closed func()) {
		go func() {
			defer closed()
			for _, pool := range s.pools {
				pool.Close()
			}
		}()
	})
	return nil
}

var (
	errEndOfRange = errors.New("end of range")
	// errReconnect ends a connection that has not failed.
	errReconnect = errors.New("reconnect")
)

// Stream implements sources.Source. Only the stream that has r.Saved reads the source's
// slot. Any other reads a temporary copy, and what lies before that is a gap.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) (err error) {
	st := &stream{emit: func(b sources.Batch) error { return wait.Final(emit(b)) }, saved: r.Saved, store: r.Schemas}
	if st.sent, err = decode(r.From); err != nil {
		return err
	}
	if st.until, err = decode(r.Until); err != nil {
		return err
	}
	return wait.Retry(ctx, s.opts.OnError, func() error {
		for {
			switch err := s.connect(ctx, st); {
			case errors.Is(err, errEndOfRange):
				return nil
			case !errors.Is(err, errReconnect):
				s.db.Reset() // its connections have most likely gone the same way
				return err
			}
		}
	})
}

func (s *Source) watched() (tables []sources.Table) {
	for _, w := range s.opts.Watches {
		tables = append(tables, w.Table)
	}
	return tables
}
