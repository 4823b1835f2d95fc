package repair

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/invalidator/invalidator/internal/apply"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
)

const (
	// The jobs that have deletes share so many in each round of turns, but none gets fewer than smallestTurn.
	keysPerRound = 1000
	smallestTurn = 16
	// Unhurried passes delete so many keys a second between them, or as many more as ends each within its time.
	unhurriedRate = 100
	unhurriedTime = 10*time.Minute - 10*time.Second
	// unhurriedStep is how often they have a turn.
	unhurriedStep = 100 * time.Millisecond
)

// A deleter makes the deletes of one cache's passes, at its purge_rate. The jobs take turns, so a short one never waits for a long one.
type deleter struct {
	cache       *apply.Cache
	checkpoints state.Store
	// dryRun, if set, gets the deletes instead of the cache.
	dryRun func(sinks.Delete) error
	inbox  *inbox[*job]
	limit  *rate.Limiter

	// The jobs are in the order of their next turns.
	hurried, unhurried []*job
	// allowance is how many deletes the unhurried jobs may make, as of some time.
	allowance float64
	allowed   time.Time
	// stopAnnouncing is set while the workers are being told that deletes bypass the log.
	stopAnnouncing func()
}

func newDeleter(cache *apply.Cache, checkpoints state.Store, dryRun func(sinks.Delete) error) *deleter {
	limit := rate.NewLimiter(rate.Inf, keysPerRound)
	if cache.PurgeRate > 0 && dryRun == nil {
		limit = rate.NewLimiter(rate.Limit(cache.PurgeRate), min(cache.PurgeRate/10+1, 4*keysPerRound))
	}
	return &deleter{cache: cache, checkpoints: checkpoints, dryRun: dryRun, inbox: newInbox[*job](), limit: limit}
}

func (d *deleter) submit(jobs ...*job) {
	for _, j := range jobs {
		j.pass.working.Add(1)
	}
	d.inbox.put(jobs...)
}

// run works until ctx ends.
func (d *deleter) run(ctx context.Context) error {
	defer d.rest()
	for ctx.Err() == nil {
		d.admit(d.inbox.take())
		d.serveUnhurried(ctx)
		switch {
		case len(d.hurried) > 0:
			d.turn(ctx, &d.hurried, max(d.limit.Burst()/len(d.hurried), smallestTurn))
		case len(d.unhurried) > 0:
			_ = d.inbox.wake.Wait(ctx, d.allowed.Add(unhurriedStep)) // the loop sees that ctx has ended
		default:
			d.rest()
			_ = d.inbox.wake.Wait(ctx, time.Time{})
		}
	}
	return ctx.Err()
}

// admit gives new jobs the next turns.
func (d *deleter) admit(jobs []*job) {
	var hurried []*job
	for _, j := range jobs {
		j.failure = nil
		if j.pass.unhurried && j.items.len > 0 {
			d.unhurried = append(d.unhurried, j)
		} else {
			hurried = append(hurried, j)
		}
	}
	if len(hurried) > 0 {
		d.hurried = append(hurried, d.hurried...)
	}
}

// serveUnhurried deletes as many keys of the unhurried passes as their pace allows by now.
// That pace is unhurriedRate, or more if the oldest would not end within unhurriedTime.
func (d *deleter) serveUnhurried(ctx context.Context) {
	elapsed := time.Since(d.allowed)
	if len(d.unhurried) == 0 || elapsed < unhurriedStep {
		return
	}
	left := 0
	deadline := d.unhurried[0].pass.began.Add(unhurriedTime)
	for _, j := range d.unhurried {
		left += j.items.len
		if end := j.pass.began.Add(unhurriedTime); end.Before(deadline) {
			deadline = end
		}
	}
	perSecond := max(unhurriedRate, float64(left)/max(time.Until(deadline).Seconds(), 1))
	if elapsed > time.Second { // they have had no work meanwhile
		elapsed = unhurriedStep
	}
	d.allowed = time.Now()
	d.allowance = min(d.allowance+perSecond*elapsed.Seconds(), 4*keysPerRound)
	for d.allowance >= 1 && len(d.unhurried) > 0 && ctx.Err() == nil {
		d.allowance -= float64(d.turn(ctx, &d.unhurried, int(d.allowance)))
	}
	if len(d.unhurried) == 0 {
		d.allowance = 0
	}
}

// turn tries some items of the first of some jobs, and returns how many. The job then goes to the back, or is let go.
func (d *deleter) turn(ctx context.Context, jobs *[]*job, most int) (tried int) {
	j := (*jobs)[0]
	(*jobs)[0] = nil
	*jobs = (*jobs)[1:]
	if j.pass.abandoned.Load() {
		j.pass.working.Add(-1)
		return 0
	}
	items, err := j.items.pop(min(most, d.limit.Burst()))
	if err != nil {
		j.lost = true
	} else if len(items) > 0 {
		err = d.try(ctx, j, items)
	}
	if err == nil && j.items.len > 0 {
		*jobs = append(*jobs, j)
	} else {
		d.letGo(ctx, j, err)
	}
	return len(items)
}

// try makes the deletes among some items, and adds to their job those that its sets and hashes hold.
// After an error, which concerns the whole cache, the job cannot go on.
func (d *deleter) try(ctx context.Context, j *job, items []item) error {
	var plain []item
	for i, it := range items {
		if !it.hash && it.op != sinks.OpMembers {
			plain = append(plain, it)
			continue
		}
		failures, err := d.open(ctx, j, it)
		if err != nil {
			j.fail(err, slices.Concat(plain, items[i:])...)
			return err
		}
		if len(failures) > 0 {
			j.fail(failures[0].Err, it)
		}
	}
	return d.delete(ctx, j, plain)
}

// open adds to a job the members of a set, or the fields of a hash that fit.
func (d *deleter) open(ctx context.Context, j *job, it item) ([]sinks.Failure, error) {
	if it.hash {
		return scan.Fields(ctx, d.cache.Sink, it.key, func(field string) error {
			if !slices.ContainsFunc(j.pass.targets, func(t scan.Target) bool { return t.Fields != nil && t.Fields(field) }) {
				return nil
			}
			return j.items.push(item{op: sinks.OpField, key: it.key, field: field})
		})
	}
	add := scan.DeleterFunc(func(_ context.Context, members []sinks.Delete) (sinks.Result, error) {
		for _, member := range members {
			if d.cache.Excludes(member.Key) {
				continue
			}
			if err := j.items.push(item{key: member.Key, anywhere: true}); err != nil {
				return sinks.Result{}, err
			}
		}
		return sinks.Result{}, nil
	})
	result, err := scan.Follower{Sink: d.cache.Sink, To: add}.Delete(ctx, []sinks.Delete{j.pass.deleteOf(it)})
	return result.Failures, err
}

// delete removes the keys of some items, and gives the job back those that failed.
func (d *deleter) delete(ctx context.Context, j *job, items []item) error {
	if len(items) == 0 {
		return nil
	}
	batch := make([]sinks.Delete, len(items))
	for i, it := range items {
		batch[i] = j.pass.deleteOf(it)
	}
	result, err := d.send(ctx, batch)
	if err != nil {
		j.fail(err, items...)
		return err
	}
	failed := map[int]bool{}
	for _, f := range result.Failures {
		if !failed[f.Index] {
			failed[f.Index] = true
			j.fail(f.Err, items[f.Index])
		}
	}
	j.removed.Add(int64(len(items) - len(failed)))
	return nil
}

// send deletes a batch at the purge's rate or, in a dry run, only reports it.
func (d *deleter) send(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	if d.dryRun != nil {
		for _, each := range batch {
			if err := d.dryRun(each); err != nil {
				return sinks.Result{}, err
			}
		}
		return sinks.Result{}, nil
	}
	if d.stopAnnouncing == nil {
		d.stopAnnouncing = d.cache.AnnounceUnloggedDeletes(ctx, d.checkpoints)
	}
	if err := wait.For(ctx, d.limit.ReserveN(time.Now(), len(batch)).Delay()); err != nil {
		return sinks.Result{}, err
	}
	return d.cache.Sink.Delete(ctx, batch)
}

func (d *deleter) rest() {
	if d.stopAnnouncing != nil {
		d.stopAnnouncing()
		d.stopAnnouncing = nil
	}
}

// letGo ends a job that has tried all its items, or has met an error.
func (d *deleter) letGo(ctx context.Context, j *job, err error) {
	if err == nil && d.dryRun == nil {
		err = d.cache.Scanner.Announce(ctx, j.pass.targets)
	}
	j.failure = cmp.Or(j.failure, err)
	if d.dryRun == nil && (j.failure != nil || j.removed.Load() > 0) {
		d.verify(ctx, j)
	}
	j.requeue()
	j.ended = time.Now()
	j.done.Store(j.failure == nil)
	j.pass.working.Add(-1)
}

// verify fails a job unless its node is known to be the one that was scanned. A replica that has taken over may lack its deletes.
func (d *deleter) verify(ctx context.Context, j *job) {
	replicated, ok := sinks.As[sinks.Replicated](d.cache.Sink)
	if !ok {
		return
	}
	process, err := replicated.Process(ctx, j.pass.node)
	switch {
	case err != nil:
		j.failure = fmt.Errorf("%w: %w", sinks.ErrChanged, err)
	case process != j.pass.process:
		j.failure = fmt.Errorf("%s: %w", j.pass.node, sinks.ErrChanged)
		j.lost = true
	}
}
