//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/tools/survey"
)

var (
	faultCount = flag.Int("faults", 0, "how many faults to inject; 0 is each kind once")
	faultSeed  = flag.Uint64("seed", 1, "the seed of the faults")
)

// A place is the keys of one rule in one cache, which is what a gap covers.
type place struct{ cache, rule string }

// A trial is one run of faults on a plant, and its verdict so far.
type trial struct {
	*plant
	random *rand.Rand
	// allowed is how many more gaps each place may have, for the faults so far.
	allowed map[place]int

	compared, covered, gaps int
	// missed are stale keys that no gap covered, or that a retry left. Alarms are
	// gaps that no fault accounts for.
	missed, alarms []string
}

// gapsPerFault allows a fault to be noticed for each of six partitions, and again after a restart.
const gapsPerFault = 12

// allow notes the gaps that a fault may raise. Most may raise none.
func (tr *trial) allow(fault string) {
	if strings.HasSuffix(fault, ": kafka") {
		tr.allowAgain()
	}
	for _, cache := range tr.cacheNames() {
		for i, table := range tr.tables {
			lostWrites := fault == lossyFailover && i == 0 || fault == "restart: mongodb" && table.source == "u" || fault == "election: replica-set" && table.source == "s"
			lostDeletes := fault == "failover: "+cache || fault == "restart: redis" && cache == "redis"
			for _, rule := range table.rules {
				if lostWrites || lostDeletes {
					tr.allowed[place{cache, rule}] += gapsPerFault
				}
			}
		}
	}
}

// allowAgain lets each gap that has a cause already be counted some more times. A worker that loses Kafka takes up
// its partitions from their saved progress, and so notices once more whatever it could not store.
func (tr *trial) allowAgain() {
	for at, left := range tr.allowed {
		if left > 0 {
			tr.allowed[at] += gapsPerFault
		}
	}
}

// pause stops the application until its result is called.
func (p *plant) pause() (resume func()) {
	each(p.tables, func(table *counters) { table.mu.Lock() })
	return func() { each(p.tables, func(table *counters) { table.mu.Unlock() }) }
}

// suffer runs the faults, two at a time where they strike different things. It judges
// at the end, and around each lossy failover, whose gaps would cover other misses.
func suffer(p *plant, names []string, random *rand.Rand) *trial {
	tr := &trial{plant: p, random: random, allowed: map[place]int{}}
	ctx, stop := context.WithCancel(p.t.Context())
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop()
	for i, table := range p.tables {
		writing.Go(func() { p.write(ctx, table, rand.New(rand.NewPCG(*faultSeed, uint64(i)))) })
	}
	faults := p.faults()
	for left := names; len(left) > 0; {
		together := left[:1]
		if len(left) > 1 && mayOverlap(left[0], left[1]) {
			together = left[:2]
		}
		left = left[len(together):]
		if together[0] == lossyFailover {
			tr.judge()
		}
		tr.inject(faults, together)
		if together[0] == lossyFailover || len(left) == 0 {
			tr.judge()
		}
	}
	stop()
	writing.Wait()

	written := 0
	for _, table := range p.tables {
		require.Positive(p.t, table.written)
		written += table.written
	}
	require.Positive(p.t, tr.compared)
	p.t.Logf("seed %d: %d faults, %d writes, %d comparisons of a cached value; %d stale under a gap, %d missed; %d gaps, %d without cause",
		*faultSeed, len(names), written, tr.compared, tr.covered, len(tr.missed), tr.gaps, len(tr.alarms))
	return tr
}

func mayOverlap(first, second string) bool {
	target := second[strings.LastIndex(second, " "):]
	return target != " workers" && !strings.Contains(first, target) && first != lossyFailover && second != lossyFailover && second != switchover
}

// inject runs each fault within the one before it.
func (tr *trial) inject(faults map[string]fault, names []string) {
	hold := func() { time.Sleep(time.Duration(200+tr.random.IntN(2000)) * time.Millisecond) }
	tr.t.Log(time.Now().Format(time.TimeOnly), names[0])
	// Only a leader that has seen the old server to its end can tell a switchover from a failover.
	if names[0] == switchover {
		tr.awaitLeader()
	}
	end := faults[names[0]](tr.random)
	if names[0] == switchover {
		tr.awaitLeader()
	}
	hold()
	if len(names) > 1 {
		tr.inject(faults, names[1:])
	}
	end()
	tr.allow(names[0])
	hold()
}

// awaitLeader waits until a new write to MySQL's present server is behind the checkpoint.
func (tr *trial) awaitLeader() {
	defer tr.pause()()
	table := tr.tables[0]
	table.last++
	lab.Await(tr.t, "a write", func() error { return table.increment(table.last) })
	w := tr.workers[0]
	sys := w.open(io.Discard)
	defer sys.Close()
	sys.Sources = []*capture.Source{sys.Source("p")} // the others may lag
	w.awaitSurvey("the leader", sys, func(s survey.Survey) error { return hasCaughtUp(s.Sources[0]) })
}

// judge requires that every stale key is covered by an open gap, and that none is
// stale after `dead-letters retry`.
func (tr *trial) judge() {
	defer tr.pause()()
	open := map[place]bool{}
	for _, l := range tr.quiesce() {
		at := place{l.Cache, l.Rule}
		open[at] = true
		tr.gaps += l.Count
		tr.allowed[at] -= l.Count
		if l.Kind != "history" || tr.allowed[at] < 0 {
			tr.alarms = append(tr.alarms, fmt.Sprintf("%+v", l))
			tr.allowed[at] = 0
		}
	}
	for at, keys := range tr.stale() {
		if open[at] {
			tr.covered += len(keys)
		} else {
			tr.missed = append(tr.missed, fmt.Sprint(at, keys))
		}
	}
	tr.workers[0].run(0, "dead-letters", "retry")
	for at, keys := range tr.stale() {
		if open[at] {
			tr.missed = append(tr.missed, fmt.Sprint("after the retry: ", at, keys))
		}
	}
	tr.t.Logf("%s judged: %d gaps so far; missed %.500q; without cause %.500q", time.Now().Format(time.TimeOnly), tr.gaps, tr.missed, tr.alarms)
}

// quiesce waits until the workers have nothing left to do, and returns the open gaps.
func (tr *trial) quiesce() (open []status.Letter) {
	each(tr.workers, worker.AwaitReady)
	w := tr.workers[0]
	for range 2 { // the first round gives every probe the time to notice a failover
		w.stopsSaying("behind")
		each(tr.workers, func(w worker) { w.becomes(0, "invalidator_cache_nodes", `state="down"`) })
		lab.Await(tr.t, "only gaps to be left", func() error {
			open = w.settle().DeadLetters
			return unless(!slices.ContainsFunc(open, func(l status.Letter) bool { return l.Type != "gap" }), "%+v", open)
		})
	}
	return open
}

// stale compares every cached value with its row.
func (tr *trial) stale() map[place][]string {
	rows := map[string]map[int]int{} // by rule
	for _, table := range tr.tables {
		lab.Await(tr.t, "the rows", func() error {
			all, err := table.read(0, table.last)
			each(table.rules, func(rule string) { rows[rule] = all })
			return err
		})
	}
	stale := map[place][]string{}
	for _, cache := range tr.cacheNames() {
		for key, value := range tr.cached(cache) {
			rule, text, _ := strings.Cut(key, ":")
			id, err := strconv.Atoi(text)
			require.NoError(tr.t, err)
			tr.compared++
			if value != fmt.Sprint(rows[rule][id]) {
				stale[place{cache, rule}] = append(stale[place{cache, rule}], key)
			}
		}
	}
	return stale
}

// plan returns as many faults as were asked for, in rounds that each have every kind once.
func plan(kinds []string, random *rand.Rand) (names []string) {
	count := cmp.Or(*faultCount, len(kinds))
	for len(names) < count {
		random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		names = append(names, kinds...)
	}
	return names[:count]
}

func TestFaultsLeaveNothingStale(t *testing.T) {
	t.Parallel()
	p, random := newPlant(t, binary(), true), rand.New(rand.NewPCG(*faultSeed, 99))
	require.NotContains(t, p.workers[0].run(0, "check"), "min.insync.replicas", "the brokers' default is 1")
	names := plan(slices.Sorted(maps.Keys(p.faults())), random)
	tr := suffer(p, names, random)
	require.Empty(t, tr.missed)
	require.Empty(t, tr.alarms)
	if slices.Contains(names, lossyFailover) {
		require.Positive(t, tr.covered, "a lossy failover leaves stale keys")
	}
}

func TestTheFaultTestFailsIfAChangeIsMissedOrAGapHasNoCause(t *testing.T) {
	t.Parallel()
	p := newPlant(t, binary(), false)
	p.fill(p.tables[0], 0)
	p.mysql.InSession("SET sql_log_bin = 0", "INSERT INTO p VALUES (0, 1)")
	tr := suffer(p, []string{"cut: redis"}, rand.New(rand.NewPCG(1, 99)))
	require.NotEmpty(t, tr.missed)
	require.Empty(t, tr.alarms)
	p.mongo.Exec(`{"drop": "u"}`)
	require.NotEmpty(t, suffer(p, []string{"stop: workers"}, rand.New(rand.NewPCG(1, 99))).alarms)
}
