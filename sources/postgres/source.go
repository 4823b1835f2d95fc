// Package postgres tails the log of a PostgreSQL database through logical replication.
// It knows nothing of keys or caches, and never alters a table or a publication.
//
// A stream runs one session after another. For each, an opener takes a slot and starts the replication, and the session
// then groups the messages of that connection into batches. The packages under internal do the rest:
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
	"context"
	"crypto/tls"
	"errors"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/replicas"
	"github.com/invalidator/invalidator/sources/internal/tail"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
	"github.com/invalidator/invalidator/sources/postgres/internal/query"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

// DefaultMaxHeld applies unless Options.MaxHeld is set.
const DefaultMaxHeld = 10 << 30

// Options configure a Source.
type Options struct {
	sources.Options

	// URI gives that of each new connection. TLS, if set, replaces what it says of that.
	URI func() (string, error)
	TLS *tls.Config

	Publication, Slot string
	// MaxHeld is how many bytes of its log the server may keep for a slot, before the worker drops that.
	// Unless it is set, no first slot is made on a server that has no limit of its own.
	MaxHeld int64

	// Replicas are the addresses that AwaitReplicas asks, with the same login.
	Replicas []string
	// ReplicaTimeout is how long one of them may be unreachable.
	ReplicaTimeout time.Duration
}

// A Source is a sources.Source for one database. Its parts give it its further capabilities.
type Source struct {
	*database
	*query.Reader
	rewinder
	inspector
	checker
	readReplicas
	*guard
	*fencer
}

// Callers find these by type assertions, so nothing else would tell if one were lost.
var _ interface {
	sources.Source
	sources.Reader
	sources.Catalog
	sources.Dictionary
	sources.Rewinder
	sources.ReplicaWaiter
	sources.ReplicaLister
	sources.Fencer
	sources.Advisor
	sources.Holder
	sources.Preparer
} = (*Source)(nil)

// New returns a Source. It does not connect yet.
func New(opts Options) (*Source, error) {
	opts.Options = opts.WithDefaults()
	d := &database{opts: opts, endpoint: server.Endpoint{URI: opts.URI, TLS: opts.TLS}}
	if err := d.openPools(); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	g := &guard{database: d}
	return &Source{
		database:     d,
		Reader:       query.NewReader(catalog.Reader{DB: d.lookups, Types: d.catalog.Types}, opts.Location),
		rewinder:     rewinder{d},
		inspector:    inspector{d},
		checker:      checker{d, g},
		readReplicas: readReplicas{d, replicas.NewWaiter(opts.ReplicaTimeout, opts.Logger)},
		guard:        g,
		fencer:       &fencer{database: d},
	}, nil
}

// Stream implements sources.Source. Only the stream that has r.Saved reads the source's
// slot. Any other reads a temporary copy, and what lies before that is a gap.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) error {
	from, until, err := tail.Bounds(r, decode)
	if err != nil {
		return err
	}
	st := &stream{Source: s, emit: tail.Final(emit), sent: from, until: until, saved: r.Saved, store: r.Schemas, remainder: r.Remainder}

	var guarding sync.WaitGroup
	defer guarding.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if st.ownsSlot() {
		guarding.Go(func() { s.keepDroppingLeftovers(ctx) })
	} else {
		guarding.Go(func() { s.keepLimitingTemporary(ctx, &st.temporary) })
	}

	return tail.Reconnect(ctx, s.opts.OnError, func() error {
		err := st.connect(ctx)
		if errors.Is(err, errOtherServer) {
			s.resetPools()
		}
		return err
	})
}
