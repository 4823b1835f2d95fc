// Package inspect keeps comparing the rules with the database, beside the stream. It reports
// those that can see no change, and stores the types of their columns.
package inspect

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

const (
	inspectTimeout = time.Minute
	// After an inspection that found a fault, the next comes in soonest, and then ever later.
	soonest = 2 * time.Second
	latest  = time.Minute
	// unprompted is how long one that found none holds, unless tables change.
	unprompted = 10 * time.Minute
	// inspectedTogether tables are asked about at once. After them the database rests
	// for restFactor times as long as they took.
	inspectedTogether = 100
	restFactor        = 19
	// firstLook is how long a stream that starts waits for the types of columns.
	firstLook = 2 * time.Second
)

// Options are what an Inspector works with.
type Options struct {
	Source string
	DB     sources.Source
	Rules  *keymap.Map
	Store  state.Store
	// Report receives all that is wrong, after each inspection.
	Report func([]sources.Problem)
	// Redact hides secrets in what is logged.
	Redact func(string) string
	Logger *slog.Logger
}

// An Inspector serves one term of a leader.
type Inspector struct {
	opts  Options
	types *columnTypes
	// looked is closed after the first few tables.
	looked     chan struct{}
	markLooked func()
	prompt     chan struct{}

	mu sync.Mutex
	// changed holds the tables to look at again. One without a name stands for all.
	changed map[sources.Table]bool

	// These are run's alone.
	tables   map[sources.Table]sources.TableInfo
	faults   map[sources.Table]sources.Problem
	ofServer []sources.Problem
	// started is note's alone.
	started bool
}

// New returns an Inspector. Nothing happens until Run is called.
func New(opts Options) *Inspector {
	i := &Inspector{
		opts:    opts,
		types:   newColumnTypes(opts),
		looked:  make(chan struct{}),
		prompt:  make(chan struct{}, 1),
		changed: map[sources.Table]bool{},
	}
	i.markLooked = sync.OnceFunc(func() { close(i.looked) })
	return i
}

// Note comes before each batch. It waits only where a purge may need the types at once.
func (i *Inspector) Note(ctx context.Context, b sources.Batch) {
	i.types.add(b.Seen)
	i.types.observe(b.Changes)
	if !i.started {
		i.started = true
		i.ask(sources.Table{})
		select {
		case <-i.looked:
		case <-time.After(firstLook):
		case <-ctx.Done():
		}
	}
	if b.Recheck {
		i.ask(sources.Table{})
	}
	for _, t := range b.Seen {
		i.ask(t.Table)
	}
	for _, g := range b.Gaps {
		switch g.Kind {
		case sources.GapHistory: // its cause may lie with the server
			i.ask(sources.Table{})
		case sources.GapTruncate, sources.GapRename:
			i.ask(g.Table)
		default:
		}
	}
	if len(b.Gaps) > 0 {
		i.types.flush(ctx)
	}
}

func (i *Inspector) ask(t sources.Table) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.changed[t] = true
	select {
	case i.prompt <- struct{}{}:
	default:
	}
}

// asked returns the tables that have changed, or else that all must be looked at.
func (i *Inspector) asked() (tables []sources.Table, all bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	tables = slices.SortedFunc(maps.Keys(i.changed), sources.Table.Compare)
	clear(i.changed)
	return tables, slices.ContainsFunc(tables, func(t sources.Table) bool { return t.Name == "" })
}

// Run works until ctx ends.
func (i *Inspector) Run(ctx context.Context) {
	var storing sync.WaitGroup
	defer storing.Wait()
	storing.Go(func() { i.types.run(ctx) })

	due := time.NewTimer(unprompted)
	defer due.Stop()
	backoff := wait.Backoff{First: soonest, Longest: latest}
	for failures := 0; ; {
		select {
		case <-i.prompt:
			failures = 0
		case <-due.C:
			i.ask(sources.Table{})
			<-i.prompt
			due.Reset(unprompted)
		case <-ctx.Done():
			return
		}
		if !i.inspect(ctx) {
			due.Reset(backoff.After(failures))
			failures++
		}
		i.markLooked()
		if wait.For(ctx, time.Second) != nil {
			return
		}
	}
}

// inspect reports whether all is well.
func (i *Inspector) inspect(ctx context.Context) bool {
	tables, all := i.asked()
	var err error
	if all || i.tables == nil {
		err = i.lookAtAll(ctx)
	} else {
		err = i.lookAt(ctx, tables)
	}
	if err != nil {
		if ctx.Err() == nil {
			i.opts.Logger.Warn("cannot compare the rules with their tables, or note the types of columns; a purge may need the database", "error", err)
		}
		i.tables = nil
		return false
	}
	problems := slices.Clone(i.ofServer)
	for _, t := range slices.SortedFunc(maps.Keys(i.faults), sources.Table.Compare) {
		problems = append(problems, i.faults[t])
	}
	problems = append(problems, i.opts.Rules.Check(slices.Collect(maps.Values(i.tables)))...)
	_, listed := i.opts.DB.(sources.Catalog)
	problems = slices.DeleteFunc(problems, func(p sources.Problem) bool { return p.Warning && (!p.Absent || !listed) })
	slices.SortStableFunc(problems, func(a, b sources.Problem) int { return cmp.Compare(a.What, b.What) })
	for _, p := range problems {
		i.opts.Logger.Warn(i.opts.Redact(p.What), "remedy", p.Remedy)
	}
	i.opts.Report(problems)
	return len(problems) == 0
}

// lookAtAll inspects every watched table anew, and then the server.
func (i *Inspector) lookAtAll(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	names, err := i.names(limited)
	if err != nil {
		return err
	}
	i.tables = map[sources.Table]sources.TableInfo{}
	i.faults = map[sources.Table]sources.Problem{}
	if err := i.lookAt(ctx, names); err != nil {
		return err
	}
	i.markLooked()
	limited, cancel = context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	i.ofServer, err = i.opts.DB.Check(limited)
	return err
}

func (i *Inspector) lookAt(ctx context.Context, names []sources.Table) error {
	var took time.Duration
	for part := range slices.Chunk(names, inspectedTogether) {
		if err := wait.For(ctx, restFactor*took); err != nil {
			return err
		}
		started := time.Now()
		if err := i.lookAtFew(ctx, part); err != nil {
			return err
		}
		took = min(time.Since(started), time.Second)
		i.markLooked()
	}
	return nil
}

// lookAtFew replaces what is known of some tables, with one question to the database.
func (i *Inspector) lookAtFew(ctx context.Context, names []sources.Table) error {
	ctx, cancel := context.WithTimeout(ctx, inspectTimeout)
	defer cancel()
	tables, faults, err := i.describe(ctx, names)
	if err != nil {
		return err
	}
	for _, t := range names {
		delete(i.tables, t)
		delete(i.faults, t)
	}
	for _, t := range tables {
		i.tables[t.Table] = t
	}
	maps.Copy(i.faults, faults)
	return i.types.learn(ctx, tables)
}

// names lists the watched tables. Of a source that cannot, it knows those that are named in full.
func (i *Inspector) names(ctx context.Context) ([]sources.Table, error) {
	if catalog, ok := i.opts.DB.(sources.Catalog); ok {
		return catalog.Names(ctx)
	}
	return i.opts.Rules.Watches().Named(), nil
}

func (i *Inspector) describe(ctx context.Context, names []sources.Table) ([]sources.TableInfo, map[sources.Table]sources.Problem, error) {
	if catalog, ok := i.opts.DB.(sources.Catalog); ok {
		return catalog.Inspect(ctx, names)
	}
	return sources.Unlisted(names), nil, nil // what is known of them comes in Batch.Seen
}
