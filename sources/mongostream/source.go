// Package mongostream tails the change stream of a MongoDB replica set or
// sharded cluster. It knows nothing of keys or caches.
package mongostream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxAwait is how long the server holds an idle request.
	maxAwait = time.Second
	// callTimeout ends a call to a frozen server, which nothing else would.
	callTimeout = 10 * time.Second
)

// Options configure a Source.
type Options struct {
	// URI gives the connection string. Once it gives another, new connections are made with that.
	URI func() (string, error)
	TLS *tls.Config
	// Location is the zone in which dates are printed. The default is UTC.
	Location *time.Location
	Watches  sources.Watches

	// WaitsForSecondaries says that AwaitReplicas will be called.
	WaitsForSecondaries bool
	// ReplicaTimeout is how long AwaitReplicas lets a secondary be unreachable.
	ReplicaTimeout time.Duration

	Logger *slog.Logger
	// OnError receives each failure after which Stream reconnects.
	OnError func(error)
}

// A Source is a sources.Source for one deployment. Its own methods are those about the change stream.
type Source struct {
	*deployment
	*reader
	catalog
	*secondaries
	// joins says that a watch is Joined.
	joins bool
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
	opts.Location = cmp.Or(opts.Location, time.UTC)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.OnError == nil {
		opts.OnError = func(err error) { opts.Logger.Warn("reconnecting", "error", err) }
	}
	d := &deployment{opts: opts, clients: clients{opts: opts}}
	if err := d.clients.renew(); err != nil {
		return nil, fmt.Errorf("mongodb: %w", err)
	}
	return &Source{
		deployment:  d,
		reader:      &reader{deployment: d},
		catalog:     catalog{d},
		secondaries: newSecondaries(d),
		joins:       opts.Watches.Joined(),
	}, nil
}

// Close implements sources.Source.
func (s *Source) Close() error { return s.clients.close() }

// Stream implements sources.Source.
func (s *Source) Stream(ctx context.Context, r sources.Range, emit func(sources.Batch) error) error {
	st := s.newStream()
	st.emit = func(b sources.Batch) error { return wait.Final(emit(b)) }
	var err error
	st.sent, err = decodePosition(r.From)
	if err != nil {
		return err
	}
	st.until, err = decodePosition(r.Until)
	if err != nil {
		return err
	}
	return wait.Retry(ctx, func(err error) { s.opts.OnError(s.named(err)) }, func() error {
		for {
			switch err := st.connect(ctx); {
			case errors.Is(err, errEndOfRange):
				return nil
			case err != nil && !st.recoverFrom(err):
				return err
			}
		}
	})
}
