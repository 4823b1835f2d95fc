// Package postgres tails the log of a PostgreSQL database through logical replication.
// It knows nothing of keys or caches, and never alters a table or a publication.
//
// A session groups the messages of one connection into batches. The packages under internal do the rest:
//
//	server   connections, and what a server says of itself and its slots
//	link     the replication protocol
//	value    text to values, and back
//	catalog  the definitions of tables, and the gaps between two readings of them
//	plan     what an administrator must do so that the log has all that the rules need
//	row      the rows of the log to changes
//	query    rows as they are now
package postgres

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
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

// DefaultMaxHeld applies unless Options.MaxHeld is set.
const DefaultMaxHeld = 10 << 30

// Options configure a Source.
type Options struct {
	// URI gives that of each new connection. TLS, if set, replaces what it says of that.
	URI func() (string, error)
	TLS *tls.Config

	Publication, Slot string
	// MaxHeld is how many bytes of its log the server may keep for a slot, before the worker drops that.
	// Unless it is set, no first slot is made on a server that has no limit of its own.
	MaxHeld int64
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
// a ReplicaWaiter, a Fencer, an Advisor, a Holder and a Preparer.
type Source struct {
	*query.Reader

	opts     Options
	endpoint server.Endpoint
	// db serves quick questions. The catalogues and the lookups have connections of their own, so that neither can hold up the stream.
	db, lookups *pgxpool.Pool
	replicas    []*pgxpool.Pool
	// pools are all of those.
	pools   []*pgxpool.Pool
	catalog catalog.Reader
	waiter  replicas.Waiter
	// leaderWatcher is that of the latest connection of the stream whose positions are saved.
	leaderWatcher atomic.Pointer[catalog.Watcher]
	// overflowed says that the slot was dropped for its size, and that no gap has said so yet.
	overflowed atomic.Bool
	// failedOver is when the stream found a new timeline, until the slot of the former primary is known to be gone.
	failedOver atomic.Pointer[time.Time]
}

// New returns a Source. It does not connect yet.
func New(opts Options) (*Source, error) {
	opts.Location = cmp.Or(opts.Location, time.UTC)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.OnError == nil {
		opts.OnError = func(err error) { opts.Logger.Warn("reconnecting", "error", err) }
	}
	s := &Source{opts: opts, endpoint: server.Endpoint{URI: opts.URI, TLS: opts.TLS}}
	if err := s.openPools(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.Reader = query.NewReader(catalog.Reader{DB: s.lookups, Types: s.catalog.Types}, opts.Location)
	s.waiter.Timeout = opts.ReplicaTimeout
	s.waiter.Report = func(name string, err error) { opts.Logger.Warn("replica is away", "node", name, "error", err) }
	return s, nil
}

func (s *Source) openPools() (err error) {
	open := func(replica string, purpose server.Purpose) *pgxpool.Pool {
		pool, failure := s.endpointOf(replica).Pool(purpose)
		if failure != nil {
			err = failure
			return nil
		}
		s.pools = append(s.pools, pool)
		return pool
	}
	s.db = open("", server.Own)
	s.lookups = open("", server.Lookups)
	s.catalog = catalog.Reader{DB: open("", server.Own), Types: &value.Types{DB: s.db}, Publication: s.opts.Publication}
	for _, address := range s.opts.Replicas {
		s.replicas = append(s.replicas, open(address, server.Following))
	}
	return err
}

// endpointOf returns that of one host, or for "" that of the primary.
func (s *Source) endpointOf(address string) server.Endpoint {
	e := s.endpoint
	e.Replica = address
	return e
}

// resetPools gives up every connection, for the address has come to lead to another server.
func (s *Source) resetPools() {
	for _, pool := range s.pools {
		pool.Reset()
	}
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
	errReconnect   = errors.New("reconnect")
	errOtherServer = errors.New("the address has come to lead to another server, or leads to several; connect to the primary itself, with no pooler in between")
)

// Stream implements sources.Source. Only the stream that has r.Saved reads the source's
// slot. Any other reads a temporary copy, and what lies before that is a gap.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) (err error) {
	st := &stream{emit: func(b sources.Batch) error { return wait.Final(emit(b)) }, saved: r.Saved, store: r.Schemas, remainder: r.Remainder}
	st.sent, err = decode(r.From)
	if err != nil {
		return err
	}
	st.until, err = decode(r.Until)
	if err != nil {
		return err
	}
	var guarding sync.WaitGroup
	defer guarding.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if st.saved != nil {
		guarding.Go(func() { s.keepDroppingLeftovers(ctx) })
	} else {
		guarding.Go(func() { s.keepLimitingTemporary(ctx, st) })
	}

	return wait.Retry(ctx, s.opts.OnError, func() error {
		err := errReconnect
		for errors.Is(err, errReconnect) {
			err = s.connect(ctx, st)
		}
		if errors.Is(err, errOtherServer) {
			s.resetPools()
		}
		if errors.Is(err, errEndOfRange) {
			return nil
		}
		return err
	})
}

func (s *Source) watched() (tables []sources.Table) {
	for _, w := range s.opts.Watches {
		tables = append(tables, w.Table)
	}
	return tables
}
