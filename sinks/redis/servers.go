package redis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/sinks"
)

// servers are the primaries of one cache, with their clients and what is known of their health.
type servers struct {
	opts Options
	name string
	// There is either cluster or single.
	cluster *goredis.ClusterClient
	single  atomic.Pointer[goredis.Client]
	stalls  stalls

	mu sync.Mutex
	// known are a cluster's primaries, when they were last listed.
	known []node
	// peers has, for each node that has been a primary, the last such list that had it.
	peers map[string][]node
	// down holds the nodes that deletes skip, and why.
	down map[string]error
}

func newServers(opts Options) *servers {
	s := &servers{opts: opts, name: strings.Join(opts.Addresses, ","), peers: map[string][]node{}, down: map[string]error{}}
	common := opts.universal()
	switch {
	case opts.Cluster:
		s.cluster = goredis.NewClusterClient(common.Cluster())
		s.cluster.OnNewNode(func(c *goredis.Client) {
			c.AddHook(slotsOnly{})
			c.AddHook(stallGuard{stalls: &s.stalls, node: c.Options().Addr})
		})
	case opts.MasterName != "":
		s.single.Store(goredis.NewFailoverClient(common.Failover()))
		s.name = opts.MasterName
	default:
		s.single.Store(goredis.NewClient(common.Simple()))
	}
	return s
}

func (s *servers) client() goredis.UniversalClient {
	if s.cluster != nil {
		return s.cluster
	}
	return s.single.Load()
}

// reconnect drops the connections to a server whose address may lead to another now. Sentinels and clusters say so themselves.
func (s *servers) reconnect() {
	if s.cluster == nil && s.opts.MasterName == "" {
		_ = s.single.Swap(goredis.NewClient(s.opts.universal().Simple())).Close() // what is in flight fails, and is tried again
	}
}

func (s *servers) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redis at %s: %w", s.name, err)
}

// A node is a primary and the client that speaks to it alone.
type node struct {
	name   string
	client *goredis.Client
}

// nodes lists the primaries. In a cluster it asks some node, which may hang.
func (s *servers) nodes(ctx context.Context) ([]node, error) {
	if s.cluster == nil {
		return []node{{s.name, s.single.Load()}}, nil
	}
	var mu sync.Mutex
	var all []node
	err := s.cluster.ForEachMaster(ctx, func(_ context.Context, c *goredis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		all = append(all, node{c.Options().Addr, c})
		return nil
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	slices.SortFunc(all, func(a, b node) int { return strings.Compare(a.name, b.name) })
	s.known = all
	for _, n := range all {
		s.peers[n.name] = all
	}
	return all, s.named(err)
}

// Nodes implements sinks.Sink.
func (s *servers) Nodes(ctx context.Context, named string) (names []string, _ error) {
	nodes, err := s.heirsOf(ctx, named)
	for _, n := range nodes {
		names = append(names, n.name)
	}
	return names, err
}

// heirsOf returns the primaries that have a named node's slots. Those of one that is no longer
// a primary are with the replica that took over, or else may be anywhere.
func (s *servers) heirsOf(ctx context.Context, named string) ([]node, error) {
	nodes, err := s.knownNodes(ctx)
	if err != nil || named == "" {
		return nodes, err
	}
	if i := indexOf(nodes, named); i >= 0 {
		return nodes[i : i+1], nil
	}
	s.mu.Lock()
	peers := s.peers[named]
	s.mu.Unlock()
	newcomers := slices.DeleteFunc(slices.Clone(nodes), func(n node) bool { return indexOf(peers, n.name) >= 0 })
	if len(newcomers) == 1 && len(nodes) == len(peers) {
		if reply, err := askInfo(ctx, newcomers[0].client); err == nil && reply.promoted() {
			return newcomers, nil
		}
	}
	return nodes, nil
}

func indexOf(nodes []node, name string) int {
	return slices.IndexFunc(nodes, func(n node) bool { return n.name == name })
}

// Process implements sinks.Replicated.
func (s *servers) Process(ctx context.Context, name string) (string, error) {
	nodes, err := s.nodes(ctx)
	if err != nil {
		return "", err
	}
	i := indexOf(nodes, name)
	if i < 0 {
		return "", s.named(fmt.Errorf("%s is no longer a primary", name))
	}
	if err := s.failureOf(name); err != nil {
		return "", s.named(err)
	}
	reply, err := s.ask(ctx, nodes[i])
	return reply.process(), s.named(err)
}

// knownNodes returns the last list, so that deletes do not wait for a new one.
func (s *servers) knownNodes(ctx context.Context) ([]node, error) {
	s.mu.Lock()
	known := s.known
	s.mu.Unlock()
	if len(known) == 0 {
		return s.nodes(ctx)
	}
	return known, nil
}

// nodeOf names the node that holds a stored key.
func (s *servers) nodeOf(ctx context.Context, stored string) string {
	if s.cluster != nil {
		if c, err := s.cluster.MasterForKey(ctx, stored); err == nil {
			return c.Options().Addr
		}
	}
	return s.name
}

// markDown has Delete skip a node of a cluster, and reports whether any is left.
func (s *servers) markDown(ctx context.Context, node string, err error) bool {
	if s.isDown(node) {
		return true
	}
	s.mu.Lock()
	s.down[node] = err
	s.mu.Unlock()
	return !s.allDown(ctx)
}

func (s *servers) isDown(node string) bool { return s.failureOf(node) != nil }

func (s *servers) failureOf(node string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.down[node]
}

func (s *servers) allDown(ctx context.Context) bool {
	nodes, _ := s.knownNodes(ctx) // without a map of the cluster, none answers
	for _, n := range nodes {
		if !s.isDown(n.name) {
			return false
		}
	}
	return true
}

// downNodes returns those that deletes are to skip.
func (s *servers) downNodes() map[string]error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.down)
}

// setDown replaces them by those that a probe of a cluster has found.
func (s *servers) setDown(ctx context.Context, down map[string]error) {
	s.mu.Lock()
	s.down = maps.Clone(down)
	s.mu.Unlock()
	if len(down) > 0 {
		s.cluster.ReloadState(ctx) // a replica may have taken over
	}
}

// fit says why a server that answers cannot take deletes.
func (s *servers) fit(ctx context.Context, n node, reply info) error {
	switch {
	case reply["loading"] == "1":
		return errors.New("it is loading its data")
	case reply["role"] == "slave":
		return errors.New("it is a replica, not a primary")
	case reply["cluster_enabled"] == "1" && s.cluster == nil && redirects(ctx, n.client):
		return errCluster
	}
	return s.stalls.retry(ctx, n)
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

func (s *servers) explain(ctx context.Context, n node, err error) error {
	if hungUp(err) && refusesHello(ctx, n.name, s.opts.TLS) {
		return errProxy
	}
	return err
}

// ask returns the INFO of a node that can take deletes.
func (s *servers) ask(ctx context.Context, n node) (info, error) {
	reply, err := askInfo(ctx, n.client)
	if err != nil {
		return nil, s.explain(ctx, n, err)
	}
	return reply, s.fit(ctx, n, reply)
}
