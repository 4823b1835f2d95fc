// Package repair makes good what dead letters record, for the worker and for an operator alike.
//
// Its unit of work is the scope: one template of one rule, on one node, with what is known of its rows.
// A gap wants two passes over each of its scopes, and a pass first lists its keys and then deletes them.
//
//	unattended.go  a worker's gaps: from the dead letters to the schedule, and its progress to the store
//	schedule.go    the scopes of some gaps; scope.go gives each its passes
//	lister.go      one scan for all the passes that wait; sorter.go gives each key to one of them
//	deleter.go     their deletes, in turns and at a limited rate
//	speller.go     the tables' rows, which tell whose the keys with free text are
//	redo.go        deletes that failed, from their letters or from the log
//	commands.go    the same work, done once and at once for an operator
package repair

import (
	"log/slog"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/sources"
)

// A Repairer works on the dead letters of one deployment.
type Repairer struct {
	Config      *config.Config
	Logger      *slog.Logger
	DeadLetters *deadletter.Store
	Checkpoints state.Store
	Caches      map[string]*apply.Cache
	// Databases are those that are open, by source.
	Databases map[string]sources.Source
	// Progress, if set, is told whenever the purge of a command has deleted some keys.
	Progress func(keys int)
}

// Planner returns a planner that also asks the databases.
func (r *Repairer) Planner() *Planner {
	return &Planner{Config: r.Config, Checkpoints: r.Checkpoints, Databases: r.Databases}
}

// rowsOf returns the means to read all the rows of a source, if it has them.
func (r *Repairer) rowsOf(source string) (sources.Reader, sources.Catalog, bool) {
	reader, reads := r.Databases[source].(sources.Reader)
	catalog, lists := r.Databases[source].(sources.Catalog)
	return reader, catalog, reads && lists
}

// heals reports whether a letter is a gap that a worker purges by itself.
func (r *Repairer) heals(l *deadletter.Letter) bool {
	return l.Type == deadletter.Gap && r.Config.Heals(l.Rule, l.Kind)
}
