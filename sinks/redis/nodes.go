package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	goredis "github.com/redis/go-redis/v9"
)

// A node is a primary and the client that speaks to it alone.
type node struct {
	name   string
	client *goredis.Client
}

// nodes lists the primaries. In a cluster it asks some node, which may hang.
func (s *Sink) nodes(ctx context.Context) ([]node, error) {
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
func (s *Sink) Nodes(ctx context.Context, named string) (names []string, _ error) {
	nodes, err := s.heirsOf(ctx, named)
	for _, n := range nodes {
		names = append(names, n.name)
	}
	return names, err
}

// heirsOf returns the primaries that have a named node's slots. Those of one that is no longer
// a primary are with the replica that took over, or else may be anywhere.
func (s *Sink) heirsOf(ctx context.Context, named string) ([]node, error) {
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
func (s *Sink) Process(ctx context.Context, name string) (string, error) {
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

// Share implements sinks.Sharder. If a node has ever handed keys to another, or does not tell, any key may have been its own.
func (s *Sink) Share(ctx context.Context, named string) (func(key string) bool, error) {
	heirs, err := s.heirsOf(ctx, named)
	if err != nil {
		return nil, err
	}
	for _, n := range heirs {
		calls, err := askCalls(ctx, n.client)
		if err != nil || len(calls) == 0 || calls["migrate"] != "" {
			return func(string) bool { return true }, s.named(err)
		}
	}
	return func(key string) bool {
		owner := s.nodeOf(ctx, s.encode(key))
		return owner == s.name || indexOf(heirs, owner) >= 0
	}, nil
}

// knownNodes returns the last list, so that deletes do not wait for a new one.
func (s *Sink) knownNodes(ctx context.Context) ([]node, error) {
	s.mu.Lock()
	known := s.known
	s.mu.Unlock()
	if len(known) == 0 {
		return s.nodes(ctx)
	}
	return known, nil
}

// nodeOf names the node that holds a stored key.
func (s *Sink) nodeOf(ctx context.Context, stored string) string {
	if s.cluster != nil {
		if c, err := s.cluster.MasterForKey(ctx, stored); err == nil {
			return c.Options().Addr
		}
	}
	return s.name
}

// markDown has Delete skip a node of a cluster, and reports whether any is left.
func (s *Sink) markDown(ctx context.Context, node string, err error) bool {
	if s.isDown(node) {
		return true
	}
	s.mu.Lock()
	s.down[node] = err
	s.mu.Unlock()
	return !s.allDown(ctx)
}

func (s *Sink) isDown(node string) bool { return s.failureOf(node) != nil }

func (s *Sink) failureOf(node string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.down[node]
}

func (s *Sink) allDown(ctx context.Context) bool {
	nodes, _ := s.knownNodes(ctx) // without a map of the cluster, none answers
	for _, n := range nodes {
		if !s.isDown(n.name) {
			return false
		}
	}
	return true
}

// slotsOnly makes the library map a cluster by CLUSTER SLOTS, which still names a
// primary that has failed. By CLUSTER SHARDS, it sends that primary's keys to any
// node, or refuses each pipeline that holds one of them.
type slotsOnly struct{ passThrough }

func (slotsOnly) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook {
	return func(ctx context.Context, cmd goredis.Cmder) error {
		if _, shards := cmd.(*goredis.ClusterShardsCmd); shards {
			return errors.ErrUnsupported
		}
		return next(ctx, cmd)
	}
}

// passThrough is the hook that changes nothing.
type passThrough struct{}

func (passThrough) DialHook(next goredis.DialHook) goredis.DialHook { return next }

func (passThrough) ProcessHook(next goredis.ProcessHook) goredis.ProcessHook { return next }

func (passThrough) ProcessPipelineHook(next goredis.ProcessPipelineHook) goredis.ProcessPipelineHook {
	return next
}
