package apply

import (
	"context"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

// A job gathers the deletes of some stretches for an engine. It can be used again after submit.
type job struct {
	pipeline  *Pipeline
	stretches []*stretch
	deletes   []byte
	committed []time.Time
	unpacked  []sinks.Delete
}

// add takes what s owes of some records, and reports for which lanes they hold anything.
func (j *job) add(s *stretch, records []queue.Record) (found [lanes]bool) {
	j.stretches = append(j.stretches, s)
	now := time.Now()
	for _, r := range records {
		j.unpacked = r.Deletes.Unpack(j.unpacked[:0])
		var rule *string
		covered, kept := false, 0
		for i := range j.unpacked {
			d := &j.unpacked[i]
			l := laneOf(d.Op)
			if found[l] = true; l != s.lane {
				continue
			}
			if rule == nil || *rule != d.Rule {
				rule = new(d.Rule)
				delays := j.pipeline.cache.Delays(d.Rule)
				covered = s.covers(delays, now)
				if s.pass == firstPass {
					s.met |= j.pipeline.setOf(delays)
				}
			}
			if covered {
				j.unpacked[kept] = *d
				kept++
			}
		}
		if kept == len(j.unpacked) {
			j.deletes = append(j.deletes, r.Deletes...)
		} else {
			j.deletes = packed.Append(j.deletes, j.unpacked[:kept])
		}
		if kept > 0 && s.pass == firstPass && !s.inherited {
			j.committed = append(j.committed, r.Committed)
		}
	}
	return found
}

func (j *job) full() bool { return len(j.deletes) >= pageBytes }

// submit blocks while the engine is full.
func (j *job) submit(ctx context.Context, to *retry.Engine) error {
	p, stretches := j.pipeline, j.stretches
	next := retry.Job{Deletes: packed.Deletes(j.deletes), Committed: j.committed, Done: func() { p.finish(stretches...) }}
	j.stretches, j.deletes, j.committed = nil, j.deletes[:0], nil
	if next.Deletes == "" {
		next.Done()
		return nil
	}
	return to.Submit(ctx, next)
}
