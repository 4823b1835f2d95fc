package worker

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/cluster"
	"github.com/invalidator/invalidator/sources"
)

var (
	faultCount = flag.Int("faults", 400, "how many faults the simulation injects")
	firstSeed  = flag.Uint64("seed", 0, "the first seed of the simulation")
)

const faultsPerSeed = 20

// A simulation is workers with default settings under a plan of faults. Even seeds have three workers on a broker, and odd ones the embedded log.
type simulation struct {
	*world
	ledger  *ledger
	workers []process
	began   time.Time
	plan    []string
	// scopes has the prefixes of the keys that the gap of a transaction holds, by its place in the log.
	scopes map[int]credit
}

// An outcome is what is left once all is quiet.
type outcome struct {
	// stale are the keys that no open gap excuses, and harm those that have had a delete which was not owed.
	stale, harm []string
	// gaps are those that had no cause, or that should have healed.
	gaps, plan []string
	// deletes has a line for each key, with the times of its deletes.
	deletes []string
}

func (o outcome) wrong() bool { return len(o.stale)+len(o.harm)+len(o.gaps) > 0 }

func (o outcome) String() string {
	return fmt.Sprintf("stale: %.20q\nharm: %q\ngaps: %q\nthe plan:\n%s", o.stale, o.harm, o.gaps, strings.Join(o.plan, "\n"))
}

// simulate runs one seed. Plant, if set, breaks something first.
func simulate(t *testing.T, text string, seed uint64, plant func(*world)) (o outcome) {
	if seed%6 > 3 {
		text = strings.Replace(text, "database: t", `database: t, wait_for_replicas: "replica:1"`, 1)
	}
	cfg := testbed.Config(t, text)
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{world: newWorld(t, cfg, seed, 3*faultsPerSeed), workers: make([]process, 1), began: time.Now(), scopes: map[int]credit{}}
		if seed%2 == 0 {
			s.broker, s.workers = &cluster.Broker{}, make([]process, 3)
		}
		s.cache.Anonymous = seed%5 == 4
		if plant != nil {
			plant(s.world)
		}
		s.writeGaps()
		if seed%8 > 5 {
			s.writeBulkDuringAnOutage()
		}
		o = s.run(seed%3 == 0, seed%16 == 14)
	})
	return o
}

// writeGaps gives some transactions a gap each, and has readers store a key that only its purge finds.
// The tenant a is truncated again and again, and the tenant b only once.
func (s *simulation) writeGaps() {
	for n := range s.db.Log {
		tx := &s.db.Log[n]
		gap := func(kind sources.GapKind, table string, prefixes ...string) {
			if kind != sources.GapIncomplete {
				tx.Gaps = []sources.Gap{{Kind: kind, Table: tableOf(table), Reason: "scripted"}}
			}
			s.scopes[n] = credit{prefixes: prefixes, deletes: costOf(kind)}
			s.readAround(*tx, fmt.Sprint(prefixes[0], 1000+n))
		}
		switch {
		case n == 2: // whose key is of no row, and so stays in doubt
			gap(sources.GapAlter, "u", "user:")
		case n == 5:
			gap(sources.GapTruncate, "o_b", "order:b:", "owner:b:")
		case n == 40:
			gap(sources.GapColumns, "o_b", "order:b:", "owner:b:")
		case n >= 6 && n < 30 && s.dice.OneIn(2):
			gap(sources.GapTruncate, "o_a", "order:a:", "owner:a:")
		case n >= 30 && s.dice.OneIn(3):
			unlogged := sources.Value{Kind: sources.Unknown, Text: "its old value was not logged"}
			tx.Changes = append(tx.Changes, sources.Change{Table: tableOf("o_b"), Before: []sources.Value{integer(n), unlogged}, After: []sources.Value{integer(n), integer(n)}})
			gap(sources.GapIncomplete, "o_b", "owner:b:")
		}
	}
	// A gap that is read again after a restart, or raised again for the read replicas, is another.
	s.db.Sent = func(n int) {
		if c, ok := s.scopes[n]; ok {
			s.ledger.credit("", c.deletes, c.prefixes...)
			if s.config.Sources["db"].WaitsForReplicas() {
				s.ledger.credit("", c.deletes, c.prefixes...)
			}
		}
	}
}

// writeBulkDuringAnOutage has a node miss more deletes than dead letters may list.
func (s *simulation) writeBulkDuringAnOutage() {
	tx, node := &s.db.Log[20], s.cache.Servers[0]
	tx.Whole = true
	for id, missed := 0, 0; missed < 600; id++ {
		if s.cache.Home(fmt.Sprint("big:", id, ":", padding)) == node {
			tx.Changes = append(tx.Changes, sources.Change{Table: tableOf("b"), After: []sources.Value{integer(id)}})
			missed++
		}
	}
	time.AfterFunc(time.Until(tx.Committed), func() { s.outage("node a, for the bulk,", time.Minute, node.SetAway) })
}

func (s *simulation) run(warm, expires bool) outcome {
	s.ledger = newLedger(s.world)
	s.ledger.allow(sources.GapStart, "") // the look at an empty cache may fail
	s.read()
	heat := func() { s.cache.Heat(append(residents(), strangers...)...) }
	if warm {
		heat()
		s.cache.Store("p:1000", "old")
	}
	for i := range s.workers {
		s.workers[i] = s.start()
		time.Sleep(time.Second + s.dice.Span(time.Second))
	}
	time.Sleep(time.Until(s.began.Add(time.Minute)))
	heat()
	for n := range faultsPerSeed {
		time.Sleep(time.Duration(s.dice.N(int(6 * time.Second))))
		s.inject()
		if expires && n == faultsPerSeed/2 {
			s.note("the broker's records expire")
			s.ledger.allow(sources.GapHistory, "")
			s.allowHistoryOnEachNode()
			s.broker.Expire()
		}
	}
	s.settle(s.workers[0])
	// Nothing is under way now, so another start must cost nothing.
	time.Sleep(time.Minute)
	for i := range s.workers {
		s.workers[i].stop()
		s.workers[i] = s.start()
	}
	s.settle(s.workers[0])

	o := s.judge()
	for _, p := range s.workers {
		p.stop()
	}
	time.Sleep(time.Minute) // for the timers that are left
	return o
}

func (s *simulation) allowHistoryOnEachNode() {
	for _, node := range s.cache.Servers {
		s.ledger.allow(sources.GapHistory, node.Name)
	}
}

func (s *simulation) judge() outcome {
	o := outcome{harm: s.ledger.harm(), gaps: s.ledger.causeless, plan: s.plan}
	open, _ := s.open()
	for _, l := range open {
		if l.Rule != "u" {
			o.gaps = append(o.gaps, l.Rule+": "+l.Reason)
		}
	}
	for _, key := range s.cache.Keys() {
		if !slices.ContainsFunc(open, func(l *deadletter.Letter) bool { return excuses(l, key, s.cache.Home(key).Name) }) {
			o.stale = append(o.stale, key)
		}
	}
	for _, key := range s.ledger.keys() {
		o.deletes = append(o.deletes, fmt.Sprintf("%.20s %v", key, s.cache.Deleted(key)))
	}
	return o
}

func (s *simulation) note(format string, args ...any) {
	s.ledger.mu.Lock()
	defer s.ledger.mu.Unlock()
	s.plan = append(s.plan, time.Now().Format(time.TimeOnly)+" "+fmt.Sprintf(format, args...))
}

func (s *simulation) outage(of string, span time.Duration, set func(away bool)) {
	s.note("%s is away for %v", of, span)
	set(true)
	time.AfterFunc(span, func() { set(false) })
}

func (s *simulation) inject() {
	i, node, span := s.dice.N(len(s.workers)), s.cache.Servers[s.dice.N(len(s.cache.Servers))], s.dice.Span(time.Minute)
	goBack := func() {
		s.note("node %s goes back by %v", node.Name, span)
		s.ledger.allow(sources.GapHistory, node.Name)
		node.GoBack(time.Now().Add(-min(span, time.Since(s.began)-45*time.Second))) // it has markers by then
	}
	switch kind := s.dice.N(8); {
	case kind < 3:
		s.note("worker %d is %s", i, []string{"stopped", "killed", "killed"}[kind])
		[]func(){s.workers[i].stop, s.workers[i].kill, s.workers[i].kill}[kind]()
		s.ledger.interrupt()
		if s.cache.Anonymous { // the next worker cannot tell a marker that lags from a failover
			s.allowHistoryOnEachNode()
		}
		if kind == 2 {
			goBack()
		}
		time.Sleep(s.dice.Span(20 * time.Second))
		s.workers[i] = s.start()
	case kind == 3:
		goBack()
	case kind == 4:
		s.outage("node "+node.Name, span, node.SetAway)
	case kind == 5:
		s.ledger.allow(sources.GapHistory, node.Name) // it may have no process by which to tell that it started empty
		node.Restart()
		s.outage("node "+node.Name+", which has died,", span, node.SetAway)
	case kind == 6 || s.broker == nil:
		s.outage("the cache", span, func(away bool) {
			for _, node := range s.cache.Servers {
				node.SetAway(away)
			}
		})
	default:
		if s.cache.Anonymous { // a reader that starts over is like the next worker
			s.allowHistoryOnEachNode()
		}
		s.outage("the broker", span, s.broker.SetAway)
	}
}

func TestNothingStaysStaleAndNoDeleteIsNeedlessWhateverFails(t *testing.T) {
	t.Parallel()
	for n := range uint64(*faultCount / faultsPerSeed) {
		seed := *firstSeed + n
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			o := simulate(t, settings, seed, nil)
			require.False(t, o.wrong(), "replay it with -seed %d -faults %d\n%v", seed, faultsPerSeed, o)
		})
	}
}

// This runs alone, since all the simulations of a process draw from one budget of memory.
func TestASeedCanBeReplayed(t *testing.T) {
	for n := range uint64(max(*faultCount/faultsPerSeed/10, 2)) {
		seed := *firstSeed + n
		first, second := simulate(t, settings, seed, nil), simulate(t, settings, seed, nil)
		require.Equal(t, first.String(), second.String(), "seed %d", seed)
		require.Len(t, second.deletes, len(first.deletes), "seed %d", seed)
		for i := range first.deletes {
			require.Equal(t, first.deletes[i], second.deletes[i], "seed %d", seed)
		}
	}
}

// forgetting plants a bug that drops some text from the gaps and from the progress of their purges.
func forgetting(expression string) func(*world) {
	text := regexp.MustCompile(expression)
	return func(w *world) {
		w.tamper = func(_ string, value []byte) []byte {
			if !strings.Contains(string(value), `"scopes":`) {
				return value
			}
			return text.ReplaceAll(value, nil)
		}
	}
}

func TestTheSimulationFindsPlantedBugs(t *testing.T) {
	t.Parallel()
	stale, harm := func(o outcome) []string { return o.stale }, func(o outcome) []string { return o.harm }
	forgetProgress := func(w *world) {
		w.tamper = func(key string, value []byte) []byte {
			if strings.HasPrefix(key, state.RepairKey) {
				return nil
			}
			return value
		}
	}
	for name, bug := range map[string]struct {
		settings string
		plant    func(*world)
		shows    func(outcome) []string
		// likely is the seed to try first, which saves time.
		likely uint64
	}{
		"repeats end too soon":              {"delete_again_after: [500ms, 2s]\n", nil, stale, 0},
		"a batch is acknowledged too early": {"", func(w *world) { w.broker.Hasty = true }, stale, 8},
		"progress forgets the repeats":      {"", func(w *world) { w.broker.Forgetful = true }, stale, 0},
		"a failover goes unnoticed":         {"", func(w *world) { w.blind = true }, stale, 2},
		"a purge passes over a node":        {"", func(w *world) { w.blinkered = true }, stale, 0},
		"a gap forgets its template":        {"", forgetting(`,"template":"[^"]*"`), harm, 8},
		"a gap forgets its tenant":          {"", forgetting(`,"db":"t","table":"o_."`), harm, 2},
		"a gap forgets its node":            {"", forgetting(`,"node":"."`), harm, 0},
		"a healed scope is purged again":    {"", forgetting(`"occurrence":"[^"]*",|"healed":\[.*?\],`), harm, 8},
		"a restart repeats a purge":         {"", forgetProgress, harm, 8},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := bug.likely; seed < bug.likely+80; seed += 2 {
				if found := bug.shows(simulate(t, bug.settings+settings, seed, bug.plant)); len(found) > 0 {
					t.Logf("seed %d finds it: %.80s", seed, found[0])
					return
				}
			}
			t.Error("no seed finds it")
		})
	}
}
