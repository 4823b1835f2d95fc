// Package mongostream tails the change stream of a MongoDB replica set or
// sharded cluster. It knows nothing of keys or caches.
package mongostream

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/replicas"
	"github.com/invalidator/invalidator/sources/internal/tail"
)

const (
	// maxAwait is how long the server holds an idle request.
	maxAwait = time.Second
	// callTimeout ends a call to a frozen server, which nothing else would.
	callTimeout = 10 * time.Second
)

// Options configure a Source.
type Options struct {
	sources.Options

	// URI gives the connection string. Once it gives another, new connections are made with that.
	URI func() (string, error)
	TLS *tls.Config

	// WaitsForSecondaries says that AwaitReplicas will be called.
	WaitsForSecondaries bool
	// ReplicaTimeout is how long AwaitReplicas lets a secondary be unreachable.
	ReplicaTimeout time.Duration
}

// A Source is a sources.Source for one deployment. Its parts give it its further capabilities.
type Source struct {
	*deployment
	*reader
	catalog
	rewinder
	checker
	*secondaries
}

// Callers find these by type assertions, so nothing else would tell if one were lost.
var _ interface {
	sources.Source
	sources.Reader
	sources.Catalog
	sources.PathFinder
	sources.Rewinder
	sources.Fencer
	sources.ReplicaWaiter
	sources.ReplicaLister
	sources.Advisor
} = (*Source)(nil)

// New returns a Source. It does not wait for a connection.
func New(opts Options) (*Source, error) {
	opts.Options = opts.WithDefaults()
	d := &deployment{opts: opts, clients: clients{opts: opts}}
	if err := d.clients.renew(); err != nil {
		return nil, fmt.Errorf("mongodb: %w", err)
	}
	return &Source{
		deployment:  d,
		reader:      &reader{deployment: d},
		catalog:     catalog{d},
		rewinder:    rewinder{d},
		checker:     checker{d},
		secondaries: &secondaries{d, replicas.NewWaiter(opts.ReplicaTimeout, opts.Logger)},
	}, nil
}

// Close implements sources.Source.
func (s *Source) Close() error { return s.clients.close() }

// Stream implements sources.Source.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) error {
	from, until, err := tail.Bounds(r, decodePosition)
	if err != nil {
		return err
	}
	st := newStream(s.deployment)
	st.emit = tail.Final(emit)
	st.sent = from
	st.until = until
	report := func(err error) { s.opts.OnError(s.named(err)) }
	return tail.Reconnect(ctx, report, func() error {
		err := st.connect(ctx)
		if st.recoverFrom(err) {
			return tail.ErrAgain
		}
		return err
	})
}

// Reached implements sources.Source.
func (s *Source) Reached(a, b sources.Position) bool {
	p, errA := decodePosition(a)
	q, errB := decodePosition(b)
	return errA == nil && errB == nil && !p.isZero() && !p.time().Before(q.time())
}

// Fence implements sources.Fencer. Now is not enough, since the events of a transaction share their time,
// and a router learns of writes through other routers only when it asks the shards.
func (s *Source) Fence(ctx context.Context) (passed func(sources.Position) bool, err error) {
	askShards := bson.D{{Key: "listDatabases", Value: 1}, {Key: "nameOnly", Value: true}, {Key: "authorizedDatabases", Value: true}}
	now, err := s.timeAfter(ctx, askShards)
	passed = func(p sources.Position) bool {
		at, err := decodePosition(p)
		if err != nil {
			return false
		}
		if at.time().Equal(now) {
			return !at.Partial
		}
		return at.time().After(now)
	}
	return passed, s.named(err)
}
