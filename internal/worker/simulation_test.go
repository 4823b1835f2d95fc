package worker

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/internal/testbed/cluster"
)

var (
	faultCount = flag.Int("faults", 400, "how many faults the simulation injects")
	firstSeed  = flag.Uint64("seed", 0, "the first seed of the simulation")
)

const faultsPerSeed = 20

// A simulation is workers under a plan of faults. Even seeds have three workers on a broker, and odd ones the embedded log.
type simulation struct {
	*world
	workers []process
	began   time.Time
	plan    []string
	// lossy says that records have expired, which is the one fault that may be a gap.
	lossy bool
}

// An outcome is what is left once all is quiet.
type outcome struct {
	stale, gaps, plan []string
	lossy             bool
	// deletes has the time of each.
	deletes string
}

func (o outcome) wrong() bool {
	return len(o.stale) > 0 && len(o.gaps) == 0 || len(o.gaps) > 0 && !o.lossy
}

func (o outcome) String() string {
	return fmt.Sprintf("stale: %v\ngaps: %v\nthe plan:\n%s", o.stale, o.gaps, strings.Join(o.plan, "\n"))
}

// simulate runs one seed. Plant, if set, breaks something first.
func simulate(t *testing.T, text string, seed uint64, plant func(*world)) (o outcome) {
	if seed%6 > 3 {
		text = strings.Replace(text, "database: t", `database: t, wait_for_replicas: "replica:1"`, 1)
	}
	cfg := testbed.Config(t, text)
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{world: newWorld(t, cfg, seed, 3*faultsPerSeed), workers: make([]process, 1), began: time.Now()}
		if seed%2 == 0 {
			s.broker, s.workers = &cluster.Broker{}, make([]process, 3)
		}
		s.cache.Anonymous = seed%5 == 4
		if plant != nil {
			plant(s.world)
		}
		o = s.run(seed%16 == 14)
	})
	return o
}

func (s *simulation) run(expires bool) outcome {
	s.read()
	for i := range s.workers {
		s.workers[i] = s.start()
		time.Sleep(time.Second + s.dice.Span(time.Second))
	}
	time.Sleep(time.Until(s.began.Add(time.Minute)))
	for n := range faultsPerSeed {
		time.Sleep(time.Duration(s.dice.N(int(6 * time.Second))))
		s.inject()
		if expires && n == faultsPerSeed/2 {
			s.note("the broker's records expire")
			s.broker.Expire()
			s.lossy = true
		}
	}
	s.settle(s.workers[0])

	o := outcome{stale: s.cache.Keys(), plan: s.plan, lossy: s.lossy}
	gaps, _ := s.open()
	for _, l := range gaps {
		o.gaps = append(o.gaps, l.Rule+": "+l.Reason)
	}
	for _, tx := range s.db.Log {
		for _, key := range keysOf(tx) {
			o.deletes += fmt.Sprintln(key, s.cache.Deleted(key))
		}
	}
	for _, p := range s.workers {
		p.stop()
	}
	time.Sleep(time.Minute) // for the timers that are left
	return o
}

func (s *simulation) note(format string, args ...any) {
	s.plan = append(s.plan, fmt.Sprintf("%9.3fs ", time.Since(s.began).Seconds())+fmt.Sprintf(format, args...))
}

func (s *simulation) inject() {
	i, span := s.dice.N(len(s.workers)), s.dice.Span(time.Minute)
	goBack := func() {
		s.note("the cache goes back by %v", span)
		s.cache.GoBack(time.Now().Add(-min(span, time.Since(s.began)-45*time.Second))) // it has markers by then
	}
	outage := func(of string, set func(bool)) {
		s.note("%s is away for %v", of, span)
		set(true)
		time.AfterFunc(span, func() { set(false) })
	}
	switch kind := s.dice.N(6); {
	case kind < 3:
		s.note("worker %d is %s", i, []string{"stopped", "killed", "killed"}[kind])
		[]func(){s.workers[i].stop, s.workers[i].kill, s.workers[i].kill}[kind]()
		if kind == 2 {
			goBack()
		}
		time.Sleep(s.dice.Span(20 * time.Second))
		s.workers[i] = s.start()
	case kind == 3:
		goBack()
	case kind == 4 || s.broker == nil:
		outage("the cache", s.cache.SetAway)
	default:
		outage("the broker", s.broker.SetAway)
	}
}

func TestNothingStaysStaleWhateverFails(t *testing.T) {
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

func TestASeedCanBeReplayed(t *testing.T) {
	t.Parallel()
	for n := range uint64(max(*faultCount/faultsPerSeed/10, 2)) {
		seed := *firstSeed + n
		require.Equal(t, simulate(t, settings, seed, nil), simulate(t, settings, seed, nil), "seed %d", seed)
	}
}

func TestTheSimulationFindsPlantedBugs(t *testing.T) {
	t.Parallel()
	for name, bug := range map[string]struct {
		settings string
		plant    func(*world)
	}{
		"repeats end too soon":              {"delete_again_after: [500ms, 2s]\n", nil},
		"a batch is acknowledged too early": {"", func(w *world) { w.broker.Hasty = true }},
		"progress forgets the repeats":      {"", func(w *world) { w.broker.Forgetful = true }},
		"a failover goes unnoticed":         {"", func(w *world) { w.blind = true }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := uint64(0); seed < 80; seed += 2 {
				if o := simulate(t, bug.settings+settings, seed, bug.plant); len(o.stale) > 0 && o.wrong() {
					t.Log("seed", seed, "finds it")
					return
				}
			}
			t.Error("no seed finds it")
		})
	}
}
