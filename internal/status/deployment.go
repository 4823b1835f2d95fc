package status

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
)

// A Deployment is all that the verdict rests on.
type Deployment struct {
	Config *config.Config
	// ConfigDigest is that of Config.
	ConfigDigest string
	Now          time.Time
	// Unknown, if set, is why the store cannot be read. What came from it is then outdated.
	Unknown     string
	State       state.Snapshot
	DeadLetters []Letter
	// Workers are those that run.
	Workers []Report
	// Retention is what a command has had from the databases themselves, by source.
	Retention map[string]*Retention
	// Unanswered is why a database has not answered that command, by source.
	Unanswered map[string]string
}

// Running returns first, and then those of the stored reports that are recent and of other workers.
func Running(stored []Report, now time.Time, first ...Report) []Report {
	return append(first, slices.DeleteFunc(slices.Clone(stored), func(r Report) bool {
		return r.Stopped || now.Sub(r.At) > ReportLife || slices.ContainsFunc(first, func(f Report) bool { return f.ID == r.ID })
	})...)
}

// namesOf returns the sources that have rules, and all the caches.
func namesOf(cfg *config.Config) Names {
	return Names{
		Sources: slices.DeleteFunc(slices.Sorted(maps.Keys(cfg.Sources)), func(name string) bool { return cfg.Sources[name].Map == nil }),
		Caches:  slices.Sorted(maps.Keys(cfg.Caches)),
	}
}

// expected returns the names that this configuration, or that of any worker that stays, has.
func (d Deployment) expected() Names {
	all := namesOf(d.Config)
	for _, r := range d.Workers {
		if !r.Stopping {
			all.Sources = append(all.Sources, r.Expects.Sources...)
			all.Caches = append(all.Caches, r.Expects.Caches...)
		}
	}
	slices.Sort(all.Sources)
	slices.Sort(all.Caches)
	return Names{slices.Compact(all.Sources), slices.Compact(all.Caches)}
}

// A part is what one worker says of one source or cache.
type part[T any] struct {
	of    Report
	state T
}

func (d Deployment) sourceParts(name string) (parts []part[Source]) {
	for _, r := range d.Workers {
		if i := slices.IndexFunc(r.Sources, func(s Source) bool { return s.Name == name }); i >= 0 {
			parts = append(parts, part[Source]{r, r.Sources[i]})
		}
	}
	return parts
}

func (d Deployment) cacheParts(name string) (parts []part[Cache]) {
	for _, r := range d.Workers {
		if i := slices.IndexFunc(r.Caches, func(c Cache) bool { return c.Name == name || slices.Contains(c.Formerly, name) }); i >= 0 {
			parts = append(parts, part[Cache]{r, r.Caches[i]})
		}
	}
	return parts
}

// staying reports whether any of the parts is that of a worker which is not stopping.
func staying[T any](parts []part[T]) bool {
	return slices.ContainsFunc(parts, func(p part[T]) bool { return !p.of.Stopping })
}

// nodesAway returns the error of each node of a cache that some worker does not reach.
func (d Deployment) nodesAway(cache string) map[string]string {
	away := map[string]string{}
	for _, p := range d.cacheParts(cache) {
		for _, node := range p.state.Nodes {
			if node.Error != "" {
				away[node.Name] = cmp.Or(away[node.Name], node.Error)
			}
		}
	}
	return away
}
