package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/sinks"
)

// A watch is what Probe keeps of one node.
type watch struct {
	// witness is nil while the node is away.
	witness *witness
	// followed is the link since which the connections for deletes were made.
	link, followed int
	// well says that the last probe found it so, and granted that the user may store markers.
	well, granted bool
}

// Probe implements sinks.Sink.
func (s *Sink) Probe(ctx context.Context, markers []string) sinks.Health {
	s.probing.Lock()
	defer s.probing.Unlock()
	nodes, err := s.nodes(ctx)
	if err != nil {
		for _, w := range s.watches {
			w.well = false
		}
		return sinks.Health{Nodes: []sinks.Node{{Name: s.name, Err: err}}}
	}

	health := sinks.Health{Nodes: make([]sinks.Node, len(nodes))}
	tags := s.tags(ctx, len(nodes))
	left := s.watches
	s.watches = map[string]*watch{}
	var wg sync.WaitGroup
	for i, n := range nodes {
		w := cmp.Or(left[n.name], &watch{})
		s.watches[n.name] = w
		delete(left, n.name)
		wg.Go(func() { health.Nodes[i] = s.probe(ctx, n, w, tags[n.name], markers) })
	}
	wg.Wait()
	for _, w := range left {
		w.witness.close()
	}

	down := map[string]error{}
	for _, n := range health.Nodes {
		if n.Err != nil {
			down[n.Name] = n.Err
		} else if n.Markers == nil {
			health.Doubts = append(health.Doubts, doubtOf(n))
		}
	}
	if channel := s.opts.Notify + ".patterns"; s.silenced.Load() {
		health.Doubts = append(health.Doubts, sinks.Doubt{What: "patterns and purges cannot be published on " + channel, Remedy: "allow the user &" + channel})
	}
	if s.cluster != nil {
		s.mu.Lock()
		s.down = maps.Clone(down)
		s.mu.Unlock()
		if len(down) > 0 {
			s.cluster.ReloadState(ctx) // a replica may have taken over
		}
	}
	return health
}

func doubtOf(n sinks.Node) sinks.Doubt {
	rights := "allow the user +get +set on ~" + sinks.OwnPrefix + "*"
	if n.Process == "" {
		return sinks.Doubt{
			What:   n.Name + " neither answers INFO nor takes the worker's markers, so each lost connection is a gap, and so is each start",
			Remedy: rights + ", and +info",
		}
	}
	return sinks.Doubt{What: n.Name + " does not take the worker's markers, so a failover or a restart that brings keys back is a gap", Remedy: rights}
}

func (s *Sink) probe(ctx context.Context, n node, w *watch, tag string, markers []string) sinks.Node {
	found := sinks.Node{Name: n.name}
	moved := w.witness != nil && w.witness.tag != tag
	link := w.link
	unseen := w.witness == nil
	t, err := s.renew(ctx, n, w, tag, markers)
	if err == nil {
		w.granted = t.markers != nil
		err = s.fit(ctx, node{n.name, w.witness.client}, t.info)
	}
	w.well = err == nil
	if err != nil {
		found.Err = s.explain(ctx, n, err)
		return found
	}
	if moved && link == w.link {
		clear(t.markers) // these came with a slot, and tell of another node
	}
	found.Process = t.info.process()
	found.Link = w.link
	found.Markers = t.markers
	found.StartedEmpty = t.info.startedEmpty()
	found.Migrated = s.cluster != nil && !t.info.promoted()
	if len(t.uneven) > 0 { // INFO tells of one shard at most
		found.Uneven, found.StartedEmpty = t.uneven, time.Time{}
	}
	keys, known := t.info.keys(s.opts.DB)
	found.Keys = keys
	unmarked := t.markers == nil || len(t.markers) < len(markers)
	if known && keys == 0 || (unseen || link != w.link) && unmarked {
		found.Empty = w.witness.holdsNothing(ctx, t)
	}
	return found
}

// renew replaces a node's witness by a new one, and counts a lost link unless the two agree. If no new
// connection can be had, the old one serves on, as do those of the deletes.
func (s *Sink) renew(ctx context.Context, n node, w *watch, tag string, markers []string) (testimony, error) {
	old := w.witness
	next := newWitness(n.client, tag, s.cluster == nil && s.opts.MasterName == "")
	var before testimony
	lost := errLinkLost
	var asking sync.WaitGroup
	if old != nil {
		old.tag = tag
		asking.Go(func() { before, lost = old.ask(ctx, markers, w.granted) })
	}
	now, err := next.ask(ctx, markers, w.granted)
	asking.Wait()
	if err != nil {
		next.close()
		next = nil
		if lost == nil {
			return before, nil
		}
	}
	old.close()
	w.witness = next
	if old != nil && (lost != nil || !now.agrees(before)) {
		w.link++
	}
	if err == nil && w.link != w.followed {
		w.followed = w.link
		s.reconnect()
	}
	return now, err
}

// fit says why a server that answers cannot take deletes.
func (s *Sink) fit(ctx context.Context, n node, reply info) error {
	switch {
	case reply["loading"] == "1":
		return errors.New("it is loading its data")
	case reply["role"] == "slave":
		return errors.New("it is a replica, not a primary")
	case reply["cluster_enabled"] == "1" && s.cluster == nil && redirects(ctx, n.client):
		return errCluster
	}
	return s.retryStall(ctx, n)
}

var errCluster = errors.New("it is part of a cluster; set mode: cluster")

// redirects tells a node of a cluster from a proxy before one, whose INFO may look the same.
func redirects(ctx context.Context, client *goredis.Client) bool {
	replies, _ := client.Pipelined(ctx, func(pipe goredis.Pipeliner) error { // each reply has its error
		for i := range 16 {
			pipe.Unlink(ctx, fmt.Sprint(sinks.OwnPrefix, "probe", i))
		}
		return nil
	})
	return slices.ContainsFunc(replies, func(r goredis.Cmder) bool {
		return goredis.HasErrorPrefix(r.Err(), "MOVED") || goredis.HasErrorPrefix(r.Err(), "CLUSTERDOWN")
	})
}

func (s *Sink) explain(ctx context.Context, n node, err error) error {
	if hungUp(err) && s.refusesHello(ctx, n.name) {
		return errProxy
	}
	return err
}

// ask returns the INFO of a node that can take deletes.
func (s *Sink) ask(ctx context.Context, n node) (info, error) {
	reply, err := askInfo(ctx, n.client)
	if err != nil {
		return nil, s.explain(ctx, n, err)
	}
	return reply, s.fit(ctx, n, reply)
}

// Mark implements sinks.Sink.
func (s *Sink) Mark(ctx context.Context, markers map[string]string) (took []string) {
	s.probing.Lock()
	defer s.probing.Unlock()
	var mu sync.Mutex
	var wg sync.WaitGroup
	for name, w := range s.watches {
		wg.Go(func() {
			if !w.well || !w.granted {
				return
			}
			err := w.witness.mark(ctx, markers)
			w.granted = !refusesCommand(err)
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				took = append(took, name)
			}
		})
	}
	wg.Wait()
	return took
}
