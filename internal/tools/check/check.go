// Package check compares a configuration with the live servers. It changes nothing.
package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/state/columns"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// timeout bounds the questions to one server.
const timeout = time.Minute

// A Report is all that a check found.
type Report struct {
	Problems []Problem `json:"problems"`
	Notes    []Problem `json:"notes,omitempty"`
	Samples  []Sample  `json:"samples"`
	// Uncovered are the shapes with the most keys first.
	Uncovered []Uncovered `json:"uncovered,omitempty"`
	// Rules has the outcome of each.
	Rules map[string]Outcome `json:"rules"`
}

// NewReport returns one in which none of the rules has been tried.
func NewReport(rules []*config.Rule) Report {
	r := Report{Problems: []Problem{}, Samples: []Sample{}, Rules: map[string]Outcome{}}
	for _, rule := range rules {
		r.Rules[rule.Name] = NotTried
	}
	return r
}

// A Problem is a sources.Problem and where it lies.
type Problem struct {
	Where   string `json:"where"`
	Warning bool   `json:"warning"`
	What    string `json:"what"`
	Remedy  string `json:"remedy"`
}

// Errors counts the problems that are not warnings.
func (r Report) Errors() (n int) {
	for _, p := range r.Problems {
		if !p.Warning {
			n++
		}
	}
	return n
}

type checker struct {
	*system.System
	Report
	// away holds the caches that cannot be read, and listed some keys of the others.
	away     map[string]bool
	listed   map[string][]string
	progress func(stage string, done, all int)
}

// Run checks everything, and goes on past whatever fails.
// Progress is told how many steps of a stage are done, and how many it has. That is -1 if it is not known.
func Run(ctx context.Context, sys *system.System, progress func(stage string, done, all int)) Report {
	c := &checker{System: sys, Report: NewReport(sys.Config.Rules), away: map[string]bool{}, listed: map[string][]string{}, progress: progress}
	progress("asking the servers", 0, -1)
	c.queue(ctx)
	for _, cache := range sys.Caches {
		if cache.Kind().Unlisted {
			c.unlisted(ctx, cache)
			continue
		}
		health := cache.Sink.Probe(ctx, nil)
		for _, doubt := range health.Doubts {
			c.add("cache "+cache.Name, sources.Problem{Warning: true, What: doubt.What, Remedy: doubt.Remedy})
		}
		for _, n := range health.Nodes {
			if n.Err != nil {
				c.away[cache.Name] = true
				c.unreachable("cache "+cache.Name, fmt.Errorf("%s: %w", n.Name, n.Err))
			}
		}
		c.listing(ctx, cache)
		c.patterns(ctx, cache, health.Nodes)
	}
	for _, source := range sys.Sources {
		c.source(ctx, source)
	}
	for _, cache := range sys.Caches {
		progress("scanning "+cache.Name, 0, -1)
		c.purgeMatches(ctx, cache)
		c.coverage(ctx, cache)
	}
	return c.Report
}

// unlisted only dials the nodes of a cache that cannot be read. Any request to it would be a delete.
func (c *checker) unlisted(ctx context.Context, cache *apply.Cache) {
	c.away[cache.Name] = true
	if dialer, ok := sinks.As[sinks.Dialer](cache.Sink); ok {
		c.unreachable("cache "+cache.Name, dialer.Dial(ctx))
	}
	c.add("cache "+cache.Name, sources.Problem{
		Warning: true,
		Note:    true,
		What:    "it cannot tell what it holds, so its keys and its replies were not checked",
		Remedy:  "change a row, and see that its entry is made anew: a server can answer 200 and do nothing",
	})
}

func (c *checker) add(where string, problems ...sources.Problem) {
	for _, p := range problems {
		list := &c.Problems
		if p.Note {
			list = &c.Notes
		}
		if found := (Problem{where, p.Warning, c.Config.Redact(p.What), p.Remedy}); !slices.Contains(*list, found) {
			*list = append(*list, found)
		}
	}
}

func (c *checker) unreachable(where string, err error) {
	if err != nil {
		c.add(where, sources.Problem{What: err.Error(), Remedy: "check that it runs, and its address, login and tls"})
	}
}

func (c *checker) queue(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	problems, err := c.Backend.Check(ctx)
	c.add("queue", problems...)
	if err == nil {
		problems, err = Unclaimed(ctx, c.System)
		c.add("queue", problems...)
	}
	c.unreachable("queue", err)
}

// source checks one database, its tables, and each of its rules against real rows and keys.
func (c *checker) source(ctx context.Context, source *capture.Source) {
	where := "source " + source.Name
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	tables, err := c.tables(limited, where, source.DB)
	c.unreachable(where, err)
	if err != nil {
		return
	}
	faults := source.Settings.Map.Check(withSampledFields(limited, source, tables))
	c.add(where, faults...)

	known := &keymap.Columns{}
	c.unreachable(where, columns.Learn(limited, source.Settings.Map, source.DB, known, tables))
	rules := c.Config.RulesOf(source.Name)
	for i, r := range rules {
		c.progress("trying the rules of "+source.Name, i, len(rules))
		c.shapes(source.Settings.Map, r, known)
		c.Rules[r.Name] = c.sampleRule(ctx, source, r, tables)
		faulty := slices.ContainsFunc(faults, func(p sources.Problem) bool { return !p.Warning && p.Rule == r.Name })
		if c.Rules[r.Name] == Confirmed && faulty {
			c.Rules[r.Name] = Refuted
		}
	}
	c.retention(ctx, source)
}

// shapes warns of the templates of a rule whose keys a scan cannot tell from others.
func (c *checker) shapes(m *keymap.Map, r *config.Rule, known *keymap.Columns) {
	isScanned := func(cache string) bool { return !c.Cache(cache).Kind().Unlisted }
	if !slices.ContainsFunc(r.Cache, isScanned) {
		return
	}
	_, err := m.Shapes(r.Name, r.Cache[0], known, keymap.Scope{})
	shapeless, _ := errors.AsType[keymap.ShapelessError](err)
	for _, s := range shapeless {
		c.add("rule "+r.Name, sources.Problem{
			Warning: true,
			What:    fmt.Sprintf("%q cannot be purged by its shape alone: %v", s.Template, s.Why),
			Remedy:  "give it a purge_match; otherwise a purge deletes only the keys of today's rows, and its gap stays open until any other key that fits has expired",
		})
	}
}

// tables reports all that a source finds wrong with itself, and returns its tables.
func (c *checker) tables(ctx context.Context, where string, db sources.Source) ([]sources.TableInfo, error) {
	problems, err := db.Check(ctx)
	c.add(where, problems...)
	if err != nil {
		return nil, err
	}
	tables, faults, err := sources.Tables(ctx, db)
	for _, t := range slices.SortedFunc(maps.Keys(faults), sources.Table.Compare) {
		c.add(where, faults[t])
	}
	if advisor, ok := db.(sources.Advisor); ok && err == nil {
		problems, err = advisor.Advise(ctx)
		c.add(where, problems...)
	}
	return tables, err
}

// retention reports a saved position that the log no longer has.
func (c *checker) retention(ctx context.Context, source *capture.Source) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	saved, err := state.LoadCheckpoint(ctx, c.Checkpoints, source.Name)
	if err != nil { // the check of the queue has reported it
		return
	}
	switch r, err := source.Retention(ctx, saved); {
	case err != nil:
		c.add("source "+source.Name, sources.Problem{
			Warning: true,
			What:    "how far the log reaches back is not known: " + err.Error(),
			Remedy:  "mend the other problems first",
		})
	case r != nil && r.Lost != "":
		c.add("source "+source.Name, sources.Problem{
			What:   "the saved position is lost: " + r.Lost,
			Remedy: "run the worker, which raises a gap, and keep the log for longer",
		})
	}
}
