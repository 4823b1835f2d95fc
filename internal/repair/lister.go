package repair

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// betweenScans lets the passes of gaps that come in quick succession share a scan.
const betweenScans = 250 * time.Millisecond

// A lister finds the keys of one cache's passes, with one scan for all that wait. It deletes
// nothing, so no pass waits for the deletes of another, and a scan that fails has done no harm.
type lister struct {
	*Repairer
	cache   *apply.Cache
	stages  *errgroup.Group
	inbox   *inbox[*pass]
	deleter *deleter
	speller *speller
}

func (l *lister) submit(passes ...*pass) {
	for _, p := range passes {
		p.working.Add(1)
	}
	l.inbox.put(passes...)
}

// run works until ctx ends.
func (l *lister) run(ctx context.Context) error {
	for {
		if err := l.inbox.wake.Wait(ctx, time.Time{}); err != nil {
			return err
		}
		passes := l.inbox.take()
		l.list(ctx, slices.DeleteFunc(slices.Clone(passes), func(p *pass) bool { return p.abandoned.Load() }))
		if err := ctx.Err(); err != nil {
			return err
		}
		l.handOnInOrder(ctx, passes)
		if err := wait.For(ctx, betweenScans); err != nil {
			return err
		}
	}
}

// list finds the keys of some passes with one scan of the cache.
func (l *lister) list(ctx context.Context, passes []*pass) {
	planner := l.Planner()
	l.plan(ctx, planner, passes)
	l.noteProcesses(ctx, passes)
	passes = slices.DeleteFunc(passes, func(p *pass) bool { return p.listFailure != nil })
	if len(passes) == 0 {
		return
	}
	if l.cache.Kind().Unlisted {
		listUnseen(passes)
		return
	}
	s := newSorter(l.cache, passes)
	var err error
	if slices.ContainsFunc(s.targets, isLoose) {
		err = s.knowOthers(ctx, planner.closed(ctx, l.cache.Name))
	}
	if err == nil {
		err = l.cache.Scanner.Walk(ctx, sinks.Listing{Prefix: s.index.Prefix, Nodes: s.nodes()}, s.sort)
	}
	s.end(err)
}

// plan gives each pass its targets, or else the reason why it has none.
func (l *lister) plan(ctx context.Context, planner *Planner, passes []*pass) {
	planned := map[string]*pass{}
	for _, p := range passes {
		if twin := planned[p.id]; twin != nil {
			p.targets = twin.targets
			p.listFailure = twin.listFailure
		} else {
			p.targets, p.listFailure = l.targetsOf(ctx, planner, p)
			planned[p.id] = p
		}
		if p.purpose == toRecount && !slices.ContainsFunc(p.targets, isLoose) { // its type has become known since
			p.purpose = toPurge
		}
	}
}

func (l *lister) targetsOf(ctx context.Context, planner *Planner, p *pass) ([]scan.Target, error) {
	targets, err := planner.Targets(ctx, p.rule, l.cache.Name, p.Scope)
	if err != nil {
		return nil, err
	}
	if p.purpose == toCheck {
		keys := l.Config.Rule(p.rule).Spec.Keys
		template := &keys[slices.IndexFunc(keys, func(k keymap.Key) bool { return k.Name() == p.Template })]
		for i := range targets {
			targets[i].Loose = template
		}
	}
	return l.cache.Scanner.Bind(ctx, targets)
}

// noteProcesses lets the deleter tell afterwards whether a failover may have undone its deletes.
func (l *lister) noteProcesses(ctx context.Context, passes []*pass) {
	replicated, ok := sinks.As[sinks.Replicated](l.cache.Sink)
	if !ok {
		return
	}
	processes := map[string]string{}
	failures := map[string]error{}
	for _, p := range passes {
		if _, asked := processes[p.node]; !asked {
			processes[p.node], failures[p.node] = replicated.Process(ctx, p.node)
		}
		if err := failures[p.node]; err != nil {
			p.listFailure = cmp.Or(p.listFailure, err)
			continue
		}
		if p.process != processes[p.node] {
			p.seen.release()
		}
		p.process = processes[p.node]
	}
}

// listUnseen gives their deletes to the passes over a cache that cannot be scanned: the one key of a scope that has only one, and otherwise everything.
func listUnseen(passes []*pass) {
	type request struct {
		item
		turn
		node string
	}
	owners := map[request]*pass{}
	for _, p := range passes {
		p.scanned = true
		for _, t := range p.targets {
			r := request{item{op: sinks.OpPattern, key: sinks.Everything}, p.turn(), p.node}
			if t.Glob == glob.Escape(t.Prefix) {
				r.item = item{key: t.Prefix}
			}
			if owner := owners[r]; owner == nil {
				owners[r] = p
				p.listFailure = cmp.Or(p.listFailure, p.sure.items.push(r.item))
			} else if owner != p {
				p.sharers = append(p.sharers, owner)
			}
		}
	}
}

// handOnInOrder has the passes over a cache that follows another wait for that, beside the lister.
func (l *lister) handOnInOrder(ctx context.Context, passes []*pass) {
	order := l.cache.Order
	if order == nil {
		l.handOn(passes)
		return
	}
	byTurn := map[turn][]*pass{}
	for _, p := range passes {
		byTurn[p.turn()] = append(byTurn[p.turn()], p)
	}
	for t, waiting := range byTurn {
		l.stages.Go(func() (err error) {
			if t.last {
				err = order.BeforeLastPurge(ctx, t.unhurried)
			} else {
				err = order.BeforeFirst(ctx)
			}
			if err == nil {
				l.handOn(waiting)
			}
			return err
		})
	}
}

// handOn gives the keys that are sure to the deleter, and those in doubt to the speller.
func (l *lister) handOn(passes []*pass) {
	var jobs []*job
	var doubtful []*pass
	for _, p := range passes {
		if p.scanned && p.purpose == toPurge && p.targets != nil {
			p.listed.Store(new(p.sure.items.len))
			jobs = append(jobs, &p.sure)
		}
		if p.doubts.len() > 0 && p.earlier == nil {
			doubtful = append(doubtful, p)
		}
	}
	l.deleter.submit(jobs...)
	l.speller.submit(l, doubtful...)
	for _, p := range passes {
		p.working.Add(-1)
	}
}
