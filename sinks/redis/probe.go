package redis

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/internal/probe"
)

// A prober asks each node who it is and which markers it holds, and stores new ones.
type prober struct {
	*servers
	// probing lets one probe or one marking run at a time, and guards watches.
	probing sync.Mutex
	watches map[string]*watch
}

// A watch is what a prober keeps of one node.
type watch struct {
	// conn is nil while the node is away.
	conn *probeConn
	// link counts the connections that were lost. The connections for deletes were made anew at followedLink.
	link, followedLink int
	// well says that the last probe found the node so.
	well bool
	// granted says that the user may store markers.
	granted bool
}

// probeAll probes every primary at once. In a cluster, deletes then skip those that are away.
func (p *prober) probeAll(ctx context.Context, markers []string) sinks.Health {
	p.probing.Lock()
	defer p.probing.Unlock()
	nodes, err := p.nodes(ctx)
	if err != nil {
		for _, w := range p.watches {
			w.well = false
		}
		return sinks.Health{Nodes: []sinks.Node{{Name: p.name, Err: err}}}
	}

	tags := tagsOf(ctx, p.cluster, len(nodes))
	p.watchOnly(nodes)
	var health sinks.Health
	health.Nodes = probe.Each(nodes, func(n node) sinks.Node { return p.probe(ctx, n, p.watches[n.name], tags[n.name], markers) })

	down := map[string]error{}
	for _, n := range health.Nodes {
		if n.Err != nil {
			down[n.Name] = n.Err
		} else if n.Markers == nil {
			health.Doubts = append(health.Doubts, doubtOf(n))
		}
	}
	if p.cluster != nil {
		p.setDown(ctx, down)
	}
	return health
}

// watchOnly gives each of some nodes a watch, and ends the watches of all others.
func (p *prober) watchOnly(nodes []node) {
	others := p.watches
	p.watches = map[string]*watch{}
	for _, n := range nodes {
		p.watches[n.name] = cmp.Or(others[n.name], &watch{})
		delete(others, n.name)
	}
	for _, w := range others {
		w.conn.close()
	}
}

func (p *prober) close() {
	p.probing.Lock()
	defer p.probing.Unlock()
	for _, w := range p.watches {
		w.conn.close()
	}
}

func doubtOf(n sinks.Node) sinks.Doubt {
	rights := "allow the user +get +set on ~" + sinks.OwnPrefix + "*"
	if n.Process == "" {
		return sinks.Doubt{
			What:   n.Name + " neither answers INFO nor takes the worker's markers, so each lost connection is a gap, and so is each start",
			Remedy: rights + ", and +info",
		}
	}
	return sinks.Doubt{
		What:   n.Name + " does not take the worker's markers, so a failover or a restart that brings keys back is a gap",
		Remedy: rights,
	}
}

// probe finds out how one node is, and which markers it holds.
func (p *prober) probe(ctx context.Context, n node, w *watch, tag string, markers []string) sinks.Node {
	found := sinks.Node{Name: n.name}
	moved := w.conn != nil && w.conn.tag != tag
	link := w.link
	unseen := w.conn == nil
	t, err := p.renew(ctx, n, w, tag, markers)
	if err == nil {
		w.granted = t.markers != nil
		err = p.fit(ctx, node{n.name, w.conn.client}, t.info)
	}
	w.well = err == nil
	if err != nil {
		found.Err = p.explain(ctx, n, err)
		return found
	}
	if moved && link == w.link {
		clear(t.markers) // these came with a slot, and tell of another node
	}
	found.Process = t.info.process()
	found.Link = w.link
	found.Markers = t.markers
	found.StartedEmpty = t.info.startedEmpty()
	found.Migrated = p.cluster != nil && !t.info.promoted()
	if len(t.uneven) > 0 { // INFO tells of one shard at most
		found.Uneven = t.uneven
		found.StartedEmpty = time.Time{}
	}
	keys, known := t.info.keys(p.opts.DB)
	found.Keys = keys
	unmarked := t.markers == nil || len(t.markers) < len(markers)
	seemsEmpty := known && keys == 0
	mayBeNew := unseen || link != w.link
	if seemsEmpty || (mayBeNew && unmarked) {
		found.Empty = w.conn.holdsNothing(ctx, t)
	}
	return found
}

// renew replaces a node's connection by a new one, and counts a lost link unless the two agree. If no new
// connection can be had, the old one serves on, as do those of the deletes.
func (p *prober) renew(ctx context.Context, n node, w *watch, tag string, markers []string) (report, error) {
	var askOld func() (report, error)
	if w.conn != nil {
		w.conn.tag = tag
		askOld = func() (report, error) { return w.conn.ask(ctx, markers, w.granted) }
	}
	next := newProbeConn(n.client, tag, p.cluster == nil && p.opts.MasterName == "")
	found, outcome, err := probe.Renew(askOld, func() (report, error) { return next.ask(ctx, markers, w.granted) })
	if outcome == probe.KeepOld {
		next.close()
		return found, nil
	}
	w.conn.close()
	w.conn = next
	if outcome == probe.Relink {
		w.link++
	}
	if err != nil {
		w.conn.close()
		w.conn = nil
		return found, err
	}
	if w.link != w.followedLink {
		w.followedLink = w.link
		p.reconnect()
	}
	return found, nil
}

// mark returns the nodes that have taken the markers.
func (p *prober) mark(ctx context.Context, markers map[string]string) (took []string) {
	p.probing.Lock()
	defer p.probing.Unlock()
	return probe.Mark(slices.Collect(maps.Keys(p.watches)), func(name string) (string, bool) {
		w := p.watches[name]
		if !w.well || !w.granted {
			return name, false
		}
		err := w.conn.mark(ctx, markers)
		w.granted = !refusesCommand(err)
		return name, err == nil
	})
}
