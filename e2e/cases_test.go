//go:build e2e

package e2e

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/e2e/lab"
)

var (
	caseFiles = flag.String("cases", "testdata/cases/*.yaml", "the `files` of the cases; those that the step events names lie in ../events from them")
	sample    = flag.Int("sample", 5, "run one case in so many on MySQL 8.0, and through Kafka")
)

// A scenario is one case of testdata/cases, which CONTRIBUTING.md describes.
type scenario struct {
	Name, Source, Cache      string
	Not                      []string
	Settings                 lab.Map
	Why                      string
	SourceSettings           lab.Map `yaml:"source_settings"`
	Rules                    []any
	Setup, Steps             []string
	Gone, Kept, Gaps, Parked []string
	FreeText                 []string `yaml:"free_text"`

	// server stands in for the one that Source names.
	server string
}

func scenarios(t *testing.T) (all []scenario) {
	files, err := filepath.Glob(*caseFiles)
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		var more []scenario
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		require.NoError(t, decoder.Decode(&more), file)
		all = append(all, more...)
	}
	for _, s := range all {
		require.Equal(t, len(s.Settings) > 0, s.Why != "", "%s: a case says why if, and only if, it has settings", s.Name)
	}
	return all
}

func TestCases(t *testing.T) {
	t.Parallel()
	runCases(t, scenarios(t), 7, embedded)
}

// TestCasesThroughKafka has all those that use what is stored, and a sample of the rest.
func TestCasesThroughKafka(t *testing.T) {
	t.Parallel()
	var chosen []scenario
	for i, s := range scenarios(t) {
		if i%*sample == 0 || s.hasStep("start", "invalidator") {
			chosen = append(chosen, s)
		}
	}
	runCases(t, chosen, 10, onKafka)
}

func TestCasesOnOtherServers(t *testing.T) {
	t.Parallel()
	var chosen []scenario
	for i, s := range scenarios(t) {
		var others []string
		switch s.Source {
		case "postgres":
			others = []string{"postgres-15"}
		case "mysql", "mysql-stock":
			others = []string{"mariadb"}
			if i%*sample == 0 {
				others = append(others, "mysql-8.0")
			}
		}
		for _, other := range others {
			if !slices.Contains(s.Not, other) {
				there := s
				there.Name = other + "/" + s.Name
				there.server = other
				chosen = append(chosen, there)
			}
		}
	}
	runCases(t, chosen, 10, embedded)
}

// runCases lets cases wait for their repeats together. Each kind of server gets as many lanes as it
// takes for none to have more than so many cases, and those of a lane take turns on one pooled server.
func runCases(t *testing.T, cases []scenario, perLane int, queue func(*testing.T) lab.Map) {
	byServer := map[string][]scenario{}
	for _, s := range cases {
		byServer[s.Source+s.server] = append(byServer[s.Source+s.server], s)
	}
	var lanes sync.WaitGroup
	defer lanes.Wait()
	for _, alike := range byServer {
		// The long ones go first, so that none is left to run alone at the end.
		slices.SortStableFunc(alike, func(a, b scenario) int { return b.waits() - a.waits() })
		waiting := make(chan scenario, len(alike))
		for _, s := range alike {
			waiting <- s
		}
		close(waiting)
		for range (len(alike) + perLane - 1) / perLane {
			lanes.Go(func() {
				for s := range waiting {
					t.Run(s.Name, func(t *testing.T) { s.run(t, queue(t)) })
				}
			})
		}
	}
}

// waits counts the steps that may take seconds.
func (s scenario) waits() (n int) {
	for _, step := range s.Steps {
		if step == "settle" || strings.HasPrefix(step, "sleep ") {
			n++
		}
	}
	return n
}

// hasStep reports whether a step starts with one of some texts.
func (s scenario) hasStep(starts ...string) bool {
	return slices.ContainsFunc(s.Steps, func(step string) bool {
		return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(step, start) })
	})
}

// A play is one run of a case.
type play struct {
	scenario
	t     *testing.T
	w     worker
	cache lab.Cache
	// execute gives a step to the database, and stop ends the worker that runs.
	execute func(step string)
	stop    func()
	// printed is what the last command did.
	printed string
}

func (s scenario) run(t *testing.T, queue lab.Map) {
	source, execute := s.database(t)
	for _, command := range s.Setup {
		execute(command)
	}
	p := &play{scenario: s, t: t, execute: execute}
	if s.Cache == "memcached" {
		p.cache = lab.StartMemcached(t, 3)
	} else {
		p.cache = lab.StartRedis(t, lab.Redis)
	}
	config := settings(source.With(s.SourceSettings), p.cache.Settings(), "").With(lab.Map{"rules": s.Rules})
	p.w = newWorker(t, config.With(s.Settings).With(queue).With(defaults))

	p.start()
	untouched := p.untouchedKeys()
	p.cache.Fill(bystander)
	for _, keys := range untouched {
		p.cache.Fill(keys...)
	}
	p.take("fill")
	for _, step := range s.Steps {
		p.take(step)
	}
	p.judge(untouched)
	p.stop()
}

func (p *play) start() {
	if !p.hasStep("kill") && *otherBinary == "" {
		p.stop = p.w.startInProcess()
		return
	}
	p.w.Start()
	p.stop = func() { require.Zero(p.t, p.w.Stop()) }
}

func (p *play) take(step string) {
	t := p.t
	switch verb, rest, _ := strings.Cut(step, " "); verb {
	case "kill":
		p.w.Kill()
	case "start":
		p.start()
	case "stop":
		p.stop()
	case "settle":
		p.w.settle()
	case "fill":
		p.cache.Fill(slices.Concat(p.Gone, p.Kept)...)
	case "await": // perhaps with a limit, which a test does not judge
		gone(t, p.cache, p.Gone...)
	case "sleep":
		d, err := time.ParseDuration(rest)
		require.NoError(t, err)
		time.Sleep(d)
	case "store":
		key, value, _ := strings.Cut(rest, " ")
		p.cache.Store(key, value)
	case "differs":
		key, value, _ := strings.Cut(rest, " ")
		lab.Await(t, step, func() error {
			now := p.cache.Value(key)
			return unless(now != value && now != "", "it is %q", now)
		})
	case "redis":
		var words []any
		for word := range strings.FieldsSeq(rest) {
			words = append(words, word)
		}
		p.cache.(*lab.RedisCache).Nodes[0].Do(words...)
	case "invalidator":
		p.printed = p.w.run(0, strings.Fields(rest)...)
	case "fails":
		p.printed = p.w.run(1, strings.Fields(rest)...)
	case "says":
		require.Contains(t, p.printed, rest)
	default:
		p.execute(step)
	}
}
