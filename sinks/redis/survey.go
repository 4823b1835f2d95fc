package redis

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

// A cursor is good only on the process that gave it, and a key that moves to a node which has been scanned
// is missed. So the scan of a node counts only if its stamp afterwards equals the one before.

// A stamp changes when a node is replaced or resynchronised, swaps databases, or gives or takes keys.
type stamp struct {
	text string
	// strays are the addresses of servers that have no slot yet, and to which the node is moving keys.
	strays []string
	// ahead says that the node knows of a primary that the client does not.
	ahead bool
	err   error
}

// A survey holds the stamp of each node, by name.
type survey map[string]stamp

func (v survey) outdated() bool {
	for _, st := range v {
		if st.ahead {
			return true
		}
	}
	return false
}

func (v survey) hasStrays() bool {
	for _, st := range v {
		if len(st.strays) > 0 {
			return true
		}
	}
	return false
}

// takeSurvey does not wait for a node that is known to be away.
func takeSurvey(ctx context.Context, s *servers, nodes []node) survey {
	stamps := survey{}
	for _, n := range nodes {
		if err := s.failureOf(n.name); err != nil {
			stamps[n.name] = stamp{err: err}
			continue
		}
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
func stampOf(ctx context.Context, s *servers, stored string) (string, error) {
	n := node{s.name, s.single.Load()}
	if s.cluster != nil {
		c, err := s.cluster.MasterForKey(ctx, stored)
		if err != nil {
			return "", err
		}
		n = node{c.Options().Addr, c}
	}
	st := takeSurvey(ctx, s, []node{n})[n.name]
	return st.text, st.err
}

// changed returns the nodes that answered v and have another stamp now, and those that have joined since.
func (v survey) changed(ctx context.Context, s *servers) (names []string) {
	nodes, _ := s.nodes(ctx) // without them, none is known to be as it was
	after := takeSurvey(ctx, s, nodes)
	for name, was := range v {
		now, isMember := after[name]
		isSame := isMember && now.err == nil && now.text == was.text
		if was.err == nil && !isSame {
			names = append(names, name)
		}
	}
	for name := range after {
		if _, known := v[name]; !known {
			names = append(names, name)
		}
	}
	return names
}

// spoilt returns the nodes on which a scan of some may have missed keys.
func (v survey) spoilt(ctx context.Context, s *servers, scanned []string) []string {
	if len(scanned) == 0 {
		return nil
	}
	changed := v.changed(ctx, s)
	if !slices.ContainsFunc(scanned, func(name string) bool { return slices.Contains(changed, name) }) {
		return nil
	}
	return changed
}

// addCalls adds how often keys have come and gone wholesale. A slot keeps its owner until the last of its keys has moved.
func (st *stamp) addCalls(ctx context.Context, n node, inCluster bool) error {
	calls, err := askCalls(ctx, n.client)
	st.text += " " + calls["swapdb"]
	if inCluster {
		st.text += " " + calls["migrate"] + " " + calls["restore-asking"]
	}
	return err
}

var migration = regexp.MustCompile(`\[\d+->-(\w+)]`)

// addSlots adds the slots that a node takes for its own, and finds the keys that it knows to lie on no primary.
func (st *stamp) addSlots(ctx context.Context, n node, primaries []node) error {
	slots, err := n.client.ClusterSlots(ctx).Result() //nolint:staticcheck // see slotsOnly
	if err != nil {
		return err
	}
	slices.SortFunc(slots, func(a, b goredis.ClusterSlot) int { return a.Start - b.Start })
	owners := map[string]bool{}
	var all, own string
	for _, slot := range slots {
		owners[slot.Nodes[0].ID] = true
		text := fmt.Sprint(" ", slot.Start, "-", slot.End, " ", slot.Nodes[0].ID)
		all += text
		if slot.Nodes[0].Addr == n.name {
			own += text
		}
	}
	st.text += cmp.Or(own, all) // a node may know itself by another address
	st.ahead = len(owners) > len(primaries)

	members, err := n.client.ClusterNodes(ctx).Result()
	if err != nil && !answered(err) { // else the user lacks the right
		return err
	}
	for _, move := range migration.FindAllStringSubmatch(members, -1) {
		address := addressOf(move[1], members)
		if !owners[move[1]] && !slices.Contains(st.strays, address) {
			st.strays = append(st.strays, address)
			st.text += " " + address
		}
	}
	return nil
}

// addressOf finds that of a node's ID in the reply to CLUSTER NODES.
func addressOf(id, members string) string {
	_, rest, _ := strings.Cut("\n"+members, "\n"+id+" ")
	address, _, _ := strings.Cut(rest, "@")
	port := strings.LastIndex(address, ":")
	return net.JoinHostPort(address[:max(port, 0)], address[port+1:])
}
