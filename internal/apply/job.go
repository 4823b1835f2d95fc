package apply

import (
	"context"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sinks/packed"
)

// A job gathers the deletes of some ranges for an engine. It can be used again after submit.
type job struct {
	pipeline  *Pipeline
	ranges    []*offsetRange
	deletes   []packed.Deletes
	bytes     int
	committed []time.Time
	unpacked  []sinks.Delete
}

// add takes what s owes of some records, and reports for which lanes they hold anything.
func (j *job) add(s *offsetRange, records []queue.Record) (found [lanes]bool) {
	j.ranges = append(j.ranges, s)
	owes := j.judgeOf(s)
	for _, r := range records {
		all := true
		none := true
		for kind := range r.Deletes.Kinds {
			found[laneOf(kind.Op)] = true
			if owes(kind) {
				none = false
			} else {
				all = false
			}
		}
		switch {
		case none:
			continue
		case all:
			j.take(r.Deletes)
		default:
			j.unpacked = slices.DeleteFunc(r.Deletes.Unpack(j.unpacked[:0]), func(d sinks.Delete) bool {
				return !owes(packed.Kind{Op: d.Op, Rule: d.Rule})
			})
			j.take(packed.Pack(j.unpacked))
		}
		if s.pass == firstPass && !s.inherited {
			j.committed = append(j.committed, r.Committed)
		}
	}
	return found
}

func (j *job) take(deletes packed.Deletes) {
	j.deletes = append(j.deletes, deletes)
	j.bytes += len(deletes)
}

// judgeOf returns a function that reports whether s owes the deletes of some kind.
// For a first pass, it also notes which repeats they need.
func (j *job) judgeOf(s *offsetRange) func(packed.Kind) bool {
	now := time.Now()
	var lastRule string
	var judged, covered bool
	return func(kind packed.Kind) bool {
		if laneOf(kind.Op) != s.lane {
			return false
		}
		if judged && kind.Rule == lastRule {
			return covered
		}
		delays := j.pipeline.cache.Delays(kind.Rule)
		if s.pass == firstPass {
			s.met |= j.pipeline.setOf(delays)
		}
		lastRule = kind.Rule
		judged = true
		covered = s.covers(delays, now)
		return covered
	}
}

func (j *job) full() bool { return j.bytes >= pageBytes }

// submit blocks while the engine is full.
func (j *job) submit(ctx context.Context, to *retry.Engine) error {
	p, ranges := j.pipeline, j.ranges
	next := retry.Job{Deletes: j.deletes, Committed: j.committed, Done: func() { p.finish(ranges...) }}
	j.ranges = nil
	j.deletes = nil
	j.bytes = 0
	j.committed = nil
	if len(next.Deletes) == 0 {
		next.Done()
		return nil
	}
	return to.Submit(ctx, next)
}
