package apply

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/invalidator/invalidator/retry"
)

type submitFunc = func(context.Context, retry.Job) error

// pending knows the age of the unfinished jobs of one engine.
type pending struct {
	mu    sync.Mutex
	since list.List
}

// track returns submit, with its jobs counted as pending.
func (p *pending) track(submit submitFunc) submitFunc {
	return func(ctx context.Context, job retry.Job) error {
		p.mu.Lock()
		entry := p.since.PushBack(time.Now())
		p.mu.Unlock()
		done := job.Done
		job.Done = func() {
			p.end(entry)
			done()
		}
		err := submit(ctx, job)
		if err != nil {
			p.end(entry)
		}
		return err
	}
}

func (p *pending) end(entry *list.Element) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.since.Remove(entry)
}

func (p *pending) oldest() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	if first := p.since.Front(); first != nil {
		return time.Since(first.Value.(time.Time))
	}
	return 0
}
