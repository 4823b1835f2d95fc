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
}

// An info is the reply to INFO.
type info map[string]string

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
			s.primaries[id] = &primary{}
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

	first := len(s.primaries) == 0
	down := map[string]error{}
	seen := map[string]bool{}
	for i, n := range health.Nodes {
		if n.Err != nil {
			down[n.Name] = n.Err
		} else if id := infos[i]["run_id"]; id != "" {
			if lapse, ok := s.lapse(infos[i]); ok && !first {
				lapse.Node = n.Name
				health.Lapses = append(health.Lapses, lapse)
			}
			seen[id] = true
			s.remember(infos[i], asked)
		}
	}
	if len(down) == 0 {
		maps.DeleteFunc(s.primaries, func(id string, _ *primary) bool { return !seen[id] })
	}
	if s.cluster != nil {
		s.mu.Lock()
		s.down = down
		s.mu.Unlock()
		if len(down) > 0 {
			s.cluster.ReloadState(ctx) // a replica may have taken over
		}
	}
	health.Memo, _ = json.Marshal(memo{Version: 1, RunIDs: slices.Sorted(maps.Keys(s.primaries))}) // cannot fail
	return health
}

func (s *Sink) ask(ctx context.Context, n node) (info, error) {
	text, err := n.client.Info(ctx).Result()
	if goredis.HasErrorPrefix(err, "NOPERM") || goredis.HasErrorPrefix(err, "unknown command") {
		return info{}, nil
	}
	if err != nil {
		return nil, err
	}
	reply := info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			reply[name] = value
		}
	}
	switch {
	case reply["loading"] == "1":
		return nil, errors.New("it is loading its data")
	case reply["role"] == "slave":
		return nil, errors.New("it is a replica, not a primary")
	case reply["cluster_enabled"] == "1" && s.cluster == nil:
		return nil, errors.New("it is part of a cluster; set mode: cluster")
	}
	return reply, nil
}

func (s *Sink) remember(reply info, at time.Time) {
	p := s.primaries[reply["run_id"]]
	if p == nil {
		p = &primary{}
		s.primaries[reply["run_id"]] = p
	}
	p.replicationID = reply["master_replid"]
	p.samples = slices.DeleteFunc(p.samples, func(old sample) bool { return at.Sub(old.at) > keptSamples })
	p.samples = append(p.samples, sample{at, reply.number("master_repl_offset")})
}

// lapse judges whether the primary that gave reply holds keys that were deleted.
func (s *Sink) lapse(reply info) (sinks.Lapse, bool) {
	if s.primaries[reply["run_id"]] != nil {
		return sinks.Lapse{}, false
	}
	started := time.Now().Add(-time.Duration(reply.number("uptime_in_seconds")+1) * time.Second)
	for _, old := range s.primaries {
		if len(old.samples) == 0 || old.replicationID != reply["master_replid2"] || !started.Before(old.samples[len(old.samples)-1].at) {
			continue
		}
		// A promoted replica tells where it left its primary's stream. What was
		// done before the last sample up to there, it has.
		lapse := sinks.Lapse{Reason: "a replica took over, and may lack the latest deletes"}
		for _, past := range old.samples {
			if past.offset < reply.number("second_repl_offset") {
				lapse.Since = past.at
			}
		}
		return lapse, true
	}
	promoted := strings.Trim(reply["master_replid2"], "0") != ""
	_, tellsLoaded := reply["rdb_last_load_keys_loaded"]
	loaded := reply.number("rdb_last_load_keys_loaded") > 0 || reply["aof_enabled"] == "1" || !tellsLoaded
	holdsKeys := reply["db"+strconv.Itoa(s.opts.DB)] != ""
	return sinks.Lapse{Reason: "another process answers, with keys from a snapshot or a replica of unknown age"},
		holdsKeys && (promoted || loaded)
}
