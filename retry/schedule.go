package retry

import (
	"container/heap"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

// A claim keeps a job unacknowledged while any task or burial of it is open.
type claim struct {
	committed time.Time
	open      atomic.Int32
	done      func()
}

func (c *claim) hold() { c.open.Add(1) }

func (c *claim) release() {
	if c.open.Add(-1) == 0 {
		c.done()
	}
}

// A task is some deletes of one job, due at one time.
type task struct {
	claim   *claim
	deletes packed.Deletes
	due     time.Time
	pass    int
	retries int
	// first is when the first pass succeeded; the delays count from it.
	first time.Time
}

// A schedule is a heap of tasks, the earliest on top.
type schedule []*task

func (s schedule) Len() int           { return len(s) }
func (s schedule) Less(i, j int) bool { return s[i].due.Before(s[j].due) }
func (s schedule) Swap(i, j int)      { s[i], s[j] = s[j], s[i] }
func (s *schedule) Push(t any)        { *s = append(*s, t.(*task)) }

func (s *schedule) Pop() any {
	last := len(*s) - 1
	t := (*s)[last]
	(*s)[last], *s = nil, (*s)[:last]
	return t
}

// A round is the tasks that share one call to the cache. Its slices are reused.
type round struct {
	tasks     []*task
	batch     []sinks.Delete
	committed []time.Time
	// ends says where in batch the deletes of each task end.
	ends   []int
	others []*task
}

// gather takes the due tasks that are of a kind with the earliest. If none is
// due, it returns when the next will be.
func (r *round) gather(queue *schedule, maxBatch int) (next time.Time) {
	clear(r.tasks)
	clear(r.batch)
	r.tasks, r.batch, r.committed, r.ends, r.others = r.tasks[:0], r.batch[:0], r.committed[:0], r.ends[:0], r.others[:0]
	for now := time.Now(); queue.Len() > 0 && len(r.batch) < maxBatch && len(r.others) < maxBatch; {
		next = (*queue)[0].due
		if next.After(now) {
			break
		}
		t := heap.Pop(queue).(*task)
		if len(r.tasks) > 0 && (t.pass != r.tasks[0].pass || (t.retries > 0) != (r.tasks[0].retries > 0)) {
			r.others = append(r.others, t)
			continue
		}
		r.tasks = append(r.tasks, t)
		r.batch = t.deletes.Unpack(r.batch)
		r.committed = append(r.committed, t.claim.committed)
		r.ends = append(r.ends, len(r.batch))
	}
	for _, t := range r.others {
		heap.Push(queue, t)
	}
	clear(r.others)
	return next
}
