package barrier

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
)

// followEvery is the least time between two first passes of a follower, so that under load their deletes share a wait.
const followEvery = 50 * time.Millisecond

// A Follower holds back the deletes of a cache whose entries are made from those of another, which its setting after names.
// It asks no database, and passes over what needs an operator. Its methods may be called concurrently.
type Follower struct {
	walk
	leader string
	// lastRepeat is how soon after a first pass the last one of any of its rules comes.
	lastRepeat time.Duration

	mu sync.Mutex
	// passes are its recent first ones, the oldest first.
	passes []firstPass
}

// A firstPass is when one began, and where the log ended then.
type firstPass struct {
	at   time.Time
	ends map[int]int64
}

// Follower returns that of a cache.
func (b *Barrier) Follower(cache string) *Follower {
	settings := b.Config.Caches[cache]
	f := &Follower{walk: walk{b, func(string) {}}, leader: settings.After, lastRepeat: settings.LongestDelay()}
	for _, rule := range b.Config.RulesFor(cache) {
		if delays := settings.Delays(rule.Name); len(delays) > 0 {
			f.lastRepeat = min(f.lastRepeat, slices.Max(delays))
		}
	}
	return f
}

// BeforeFirst returns once the other cache has had its first deletes, and its first purges, for all that has been read.
func (f *Follower) BeforeFirst(ctx context.Context) error {
	if err := wait.For(ctx, time.Until(f.latest().at.Add(followEvery))); err != nil {
		return err
	}
	ends, err := f.drain(ctx)
	if err != nil {
		return err
	}
	if err := f.await(ctx, ends, &letters{}); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.passes = append(f.recent(), firstPass{time.Now(), ends})
	return nil
}

// BeforeRepeat returns once the other cache has finished the changes whose last repeat is due in this one.
func (f *Follower) BeforeRepeat(ctx context.Context) (err error) {
	f.mu.Lock()
	passes := f.recent()
	f.mu.Unlock()
	var due firstPass
	if len(passes) > 0 {
		due = passes[0]
	} else if due.ends, err = f.drain(ctx); err != nil { // another worker has made the first pass
		return err
	}
	return f.await(ctx, due.ends, &letters{healed: true})
}

// BeforeLastPurge returns once the other cache has finished all that has been read, and its gaps have healed. Only an unhurried purge waits for unhurried gaps.
func (f *Follower) BeforeLastPurge(ctx context.Context, unhurried bool) error {
	ends, err := f.drain(ctx)
	if err != nil {
		return err
	}
	return f.await(ctx, ends, &letters{healed: true, unhurried: unhurried})
}

func (f *Follower) latest() firstPass {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.passes) == 0 {
		return firstPass{}
	}
	return f.passes[len(f.passes)-1]
}

// recent returns the passes from the latest one whose last repeat is due. It needs the lock.
func (f *Follower) recent() []firstPass {
	due := time.Now().Add(-f.lastRepeat)
	next, _ := slices.BinarySearchFunc(f.passes, due, func(p firstPass, due time.Time) int {
		if p.at.After(due) {
			return 1
		}
		return -1
	})
	return f.passes[max(next-1, 0):]
}

// drain returns where the log ends, once it has the other cache's deletes for all that has been read. A join brings some of them late.
func (f *Follower) drain(ctx context.Context) (ends map[int]int64, _ error) {
	var reading []Part
	for _, source := range f.Config.SourcesOf(f.leader) {
		reading = append(reading, Part{Source: source, OnlyRead: true})
	}
	if err := f.finish(ctx, reading); err != nil {
		return nil, err
	}
	return f.ends(ctx)
}

// await waits for the other cache's records before some ends, and then for its letters. If those must have healed, the records must have had their repeats.
func (f *Follower) await(ctx context.Context, ends map[int]int64, open *letters) error {
	open.Barrier = f.Barrier
	open.caches = []string{f.leader}
	if err := f.finish(ctx, partsOf(open.caches, ends, open.healed)); err != nil {
		return err
	}
	return f.until(ctx, open.obstacle)
}
