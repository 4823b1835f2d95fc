package redis

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/sinks"
)

// A primary is what is remembered of one process that took our deletes.
type primary struct {
	replicationID string
	// samples say how far its replication stream had come at each probe.
	samples []sample
}

type sample struct {
	at     time.Time
	offset int64
}

const keptSamples = 5 * time.Minute

// A memo is the stored form of the known primaries.
type memo struct {
	Version int      `json:"v"`
	RunIDs  []string `json:"run_ids"`
	// ReplicationIDs are by run id.
	ReplicationIDs map[string]string `json:"replication_ids,omitempty"`
}

// An info is the reply to INFO.
type info map[string]string

func parseInfo(text string) info {
	reply := info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			reply[name] = value
		}
	}
	return reply
}

// promoted reports whether the process has been a replica.
func (i info) promoted() bool { return strings.Trim(i["master_replid2"], "0") != "" }

func (i info) number(name string) int64 {
	n, _ := strconv.ParseInt(i[name], 10, 64) // absent counts as 0
	return n
}

// Probe implements sinks.Sink. Without the right to INFO it sees no lapses.
func (s *Sink) Probe(ctx context.Context, stored []byte) sinks.Health {
	if s.primaries == nil {
		s.primaries = map[string]*primary{}
		var m memo
		_ = json.Unmarshal(stored, &m) // with none, this is the first sight of the cache
		for _, id := range m.RunIDs {
			s.primaries[id] = &primary{replicationID: m.ReplicationIDs[id]}
		}
	}
	nodes, err := s.nodes(ctx)
	if err != nil {
		return sinks.Health{Nodes: []sinks.Node{{Name: s.name, Err: err}}}
	}
	slices.SortFunc(nodes, func(a, b node) int { return strings.Compare(a.name, b.name) })

	asked := time.Now()
	health := sinks.Health{Nodes: make([]sinks.Node, len(nodes))}
	infos := make([]info, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() {
			health.Nodes[i].Name = n.name
			infos[i], health.Nodes[i].Err = s.ask(ctx, n)
		})
	}
	wg.Wait()

	down := map[string]error{}
	replies := map[string]info{}
	for i, n := range health.Nodes {
		switch {
		case n.Err != nil:
			down[n.Name] = n.Err
		case infos[i]["run_id"] != "":
			replies[n.Name] = infos[i]
		default:
			health.Doubts = append(health.Doubts, sinks.Doubt{
				What: n.Name + " does not answer INFO, so a failover or a restart that brings keys back goes unnoticed", Remedy: "allow the user +info",
			})
		}
	}
	health.Undos = s.compare(replies, asked, len(down) == 0)
	if s.cluster != nil {
		s.mu.Lock()
		s.down = maps.Clone(down)
		s.mu.Unlock()
		if len(down) > 0 {
			s.cluster.ReloadState(ctx) // a replica may have taken over
		}
	}
	health.Identities = s.memo()
	return health
}

// compare returns the lapses that the replies of the nodes show, and remembers
// them. All says that no node failed to give one.
func (s *Sink) compare(replies map[string]info, asked time.Time, all bool) (lapses []sinks.Undo) {
	missing := maps.Clone(s.primaries)
	for _, reply := range replies {
		delete(missing, reply["run_id"])
	}
	for _, name := range slices.Sorted(maps.Keys(replies)) {
		// A node that takes no other's place was given its keys by migration.
		added := len(missing) == 0 && !replies[name].promoted()
		if lapse, ok := s.lapse(replies[name]); ok && len(s.primaries) > 0 && !added {
			lapse.Node = name
			lapses = append(lapses, lapse)
		}
	}
	for _, reply := range replies {
		s.remember(reply, asked)
	}
	if all {
		maps.DeleteFunc(s.primaries, func(id string, _ *primary) bool { return missing[id] != nil })
	}
	return lapses
}

func (s *Sink) memo() []byte {
	m := memo{Version: 1, RunIDs: slices.Sorted(maps.Keys(s.primaries)), ReplicationIDs: map[string]string{}}
	for id, p := range s.primaries {
		if p.replicationID != "" {
			m.ReplicationIDs[id] = p.replicationID
		}
	}
	stored, _ := json.Marshal(m) // cannot fail
	return stored
}

func (s *Sink) ask(ctx context.Context, n node) (info, error) {
	text, err := n.client.Info(ctx).Result()
	if goredis.HasErrorPrefix(err, "NOPERM") || goredis.HasErrorPrefix(err, "unknown command") {
		return info{}, s.retryStall(ctx, n)
	}
	if hungUp(err) && s.refusesHello(ctx, n.name) {
		return nil, errProxy
	}
	if err != nil {
		return nil, err
	}
	reply := parseInfo(text)
	switch {
	case reply["loading"] == "1":
		return nil, errors.New("it is loading its data")
	case reply["role"] == "slave":
		return nil, errors.New("it is a replica, not a primary")
	case reply["cluster_enabled"] == "1" && s.cluster == nil:
		return nil, errors.New("it is part of a cluster; set mode: cluster")
	}
	return reply, s.retryStall(ctx, n)
}

func (s *Sink) remember(reply info, at time.Time) {
	p := s.primaries[reply["run_id"]]
	if p == nil {
		p = &primary{}
		s.primaries[reply["run_id"]] = p
	}
	if p.replicationID != reply["master_replid"] && reply.promoted() {
		p.samples = nil // they count another stream
	}
	p.replicationID = reply["master_replid"]
	p.samples = slices.DeleteFunc(p.samples, func(old sample) bool { return at.Sub(old.at) > keptSamples })
	p.samples = append(p.samples, sample{at, reply.number("master_repl_offset")})
}

// lapse judges whether the primary that gave reply holds keys that were deleted.
func (s *Sink) lapse(reply info) (sinks.Undo, bool) {
	// The replication id of a known process also changes with its first replica.
	if p := s.primaries[reply["run_id"]]; p != nil && (p.replicationID == "" || p.replicationID == reply["master_replid"] || !reply.promoted()) {
		return sinks.Undo{}, false
	}
	started := time.Now().Add(-time.Duration(reply.number("uptime_in_seconds")+1) * time.Second)
	for _, old := range s.primaries {
		if len(old.samples) == 0 || old.replicationID != reply["master_replid2"] || !started.Before(old.samples[len(old.samples)-1].at) {
			continue
		}
		// A promoted replica tells where it left its primary's stream. What was
		// done before the last sample up to there, it has.
		lapse := sinks.Undo{Reason: "a replica took over, and may lack the latest deletes"}
		for _, past := range old.samples {
			if past.offset < reply.number("second_repl_offset") {
				lapse.Since = past.at
			}
		}
		return lapse, true
	}
	_, tellsLoaded := reply["rdb_last_load_keys_loaded"]
	loaded := reply.number("rdb_last_load_keys_loaded") > 0 || reply["aof_enabled"] == "1" || !tellsLoaded
	holdsKeys := reply["db"+strconv.Itoa(s.opts.DB)] != ""
	return sinks.Undo{Reason: "it answers with keys from a snapshot or a replica of unknown age"},
		holdsKeys && (reply.promoted() || loaded)
}
