package redis

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"

	goredis "github.com/redis/go-redis/v9"
)

// A cursor is good only on the process that gave it, and a key that moves to a
// node which has been scanned is missed. So a scan counts only if a survey after
// it equals the one before.

// A stamp changes when a node is replaced or resynchronised, swaps databases, or gives or takes keys.
type stamp struct {
	text string
	// strays says that it knows of keys on a node that is not among the primaries.
	strays bool
	err    error
}

// survey returns the stamp of each node, by name.
func (s *Sink) survey(ctx context.Context, nodes []node) map[string]stamp {
	stamps := map[string]stamp{}
	for _, n := range nodes {
		reply, err := s.ask(ctx, n)
		st := stamp{text: reply["run_id"] + " " + reply["master_replid"], err: err}
		if err == nil {
			st.err = st.addCalls(ctx, n, s.cluster != nil)
		}
		if st.err == nil && s.cluster != nil {
			st.err = st.addSlots(ctx, n, nodes)
		}
		stamps[n.name] = st
	}
	return stamps
}

// stampOf returns the stamp of the node that holds a stored key.
func (s *Sink) stampOf(ctx context.Context, stored string) (string, error) {
	n := node{s.name, s.single.Load()}
	if s.cluster != nil {
		c, err := s.cluster.MasterForKey(ctx, stored)
		if err != nil {
			return "", err
		}
		n = node{c.Options().Addr, c}
	}
	st := s.survey(ctx, []node{n})[n.name]
	return st.text, st.err
}

func (s *Sink) unchanged(ctx context.Context, before map[string]stamp) bool {
	nodes, err := s.nodes(ctx)
	return err == nil && maps.EqualFunc(before, s.survey(ctx, nodes), func(a, b stamp) bool {
		return b.err == nil && a.text == b.text && !a.strays && !b.strays
	})
}

var migration = regexp.MustCompile(`\[\d+->-(\w+)]`)

// addCalls adds how often keys have come and gone wholesale. A slot keeps its owner until the last of its keys has moved.
func (st *stamp) addCalls(ctx context.Context, n node, inCluster bool) error {
	counts, err := n.client.Info(ctx, "commandstats").Result()
	if err != nil && !answered(err) { // else the user lacks the right
		return err
	}
	calls := parseInfo(counts)
	if st.text += " " + calls["cmdstat_swapdb"]; inCluster {
		st.text += " " + calls["cmdstat_migrate"] + " " + calls["cmdstat_restore-asking"]
	}
	return nil
}

// addSlots adds a node's own view of the cluster.
func (st *stamp) addSlots(ctx context.Context, n node, primaries []node) error {
	slots, err := n.client.ClusterSlots(ctx).Result() //nolint:staticcheck // see slotsOnly
	if err != nil {
		return err
	}
	slices.SortFunc(slots, func(a, b goredis.ClusterSlot) int { return a.Start - b.Start })
	owners := map[string]bool{}
	for _, slot := range slots {
		owners[slot.Nodes[0].ID] = true
		st.text += fmt.Sprint(" ", slot.Start, "-", slot.End, " ", slot.Nodes[0].ID)
	}
	st.strays = len(owners) > len(primaries)

	members, err := n.client.ClusterNodes(ctx).Result()
	if err != nil && !answered(err) { // else the user lacks the right
		return err
	}
	for _, to := range migration.FindAllStringSubmatch(members, -1) {
		st.strays = st.strays || !owners[to[1]]
	}
	return nil
}
