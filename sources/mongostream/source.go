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
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/replicas"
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

// A Source is a sources.Source for one deployment. It is also a Reader, a Catalog, a PathFinder,
// a Rewinder, a ReplicaWaiter, a ReplicaLister and an Advisor.
type Source struct {
	opts    Options
	clients clients
	waiter  replicas.Waiter
	// layouts holds a *layout for each collection and path that a query has matched.
	layouts sync.Map
	// joins says that a watch is Joined.
	joins bool
}

// New returns a Source. It does not wait for a connection.
func New(opts Options) (*Source, error) {
	opts.Location = cmp.Or(opts.Location, time.UTC)
	opts.Logger = cmp.Or(opts.Logger, slog.Default())
	if opts.OnError == nil {
		opts.OnError = func(err error) { opts.Logger.Warn("reconnecting", "error", err) }
	}
	s := &Source{opts: opts, clients: clients{opts: opts}, joins: opts.Watches.Joined()}
	if err := s.clients.renew(); err != nil {
		return nil, fmt.Errorf("mongodb: %w", err)
	}
	s.waiter.Timeout = opts.ReplicaTimeout
	s.waiter.Report = func(name string, err error) { opts.Logger.Warn("secondary is away", "node", name, "error", err) }
	return s, nil
}

// Close implements sources.Source.
func (s *Source) Close() error { return s.clients.close() }

func (s *Source) client() *mongo.Client { return s.clients.current().Client }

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

// now returns the time of the newest write.
func (s *Source) now(ctx context.Context) (bson.Timestamp, error) {
	return s.timeAfter(ctx, bson.D{{Key: "ping", Value: 1}})
}

// timeAfter runs a command, and returns the time of the last write that the server then knows of.
func (s *Source) timeAfter(ctx context.Context, command bson.D) (bson.Timestamp, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var reply struct {
		OperationTime bson.Timestamp `bson:"operationTime"`
	}
	err := s.client().Database("admin").RunCommand(ctx, command).Decode(&reply)
	if err == nil && reply.OperationTime.IsZero() {
		err = errors.New("a standalone server has no change stream; start it with --replSet and run rs.initiate()")
	}
	return reply.OperationTime, err
}

// named says which servers err came from, without the login in the URI.
func (s *Source) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("mongodb at %s: %w", s.clients.current().hosts, err)
}
