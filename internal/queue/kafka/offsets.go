package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
)

func (b *Backend) applyGroup(cache string) string { return b.opts.Name + ".apply." + cache }

// enrol starts a cache's group, before any of its records is written: where the
// groups of its former names stopped, or else at the earliest records.
func (b *Backend) enrol(ctx context.Context, cache string) error {
	committed, spans, err := b.progress(ctx, cache)
	if err != nil {
		return err
	}
	start := map[int]storedProgress{}
	for p, s := range spans {
		if committed[p].Done < 0 {
			start[p] = readProgress(s.First, "")
		}
	}
	inherited := map[int]storedProgress{}
	for _, name := range b.formerly[cache] {
		former, _, err := b.progress(ctx, name)
		if err != nil {
			return err
		}
		for p := range start {
			if former[p].Done >= inherited[p].Done {
				inherited[p] = former[p]
			}
		}
	}
	maps.Copy(start, inherited)
	// A group with members refuses this, and has been enrolled by one of them.
	if err := b.commit(ctx, cache, &kafkago.Generation{ID: -1}, start); err != nil && !errors.Is(err, kafkago.UnknownMemberId) {
		return err
	}
	return b.checkpoints.Write(ctx, map[string][]byte{state.GroupKey + cache: []byte(`{"v":1}`)})
}

// storedProgress is the metadata of a committed offset. The offset itself is Done.
type storedProgress struct {
	Version int `json:"v"`
	queue.Progress
	// Last is the last record that had been read.
	Last seal `json:"last,omitzero"`
}

func readProgress(offset int64, metadata string) storedProgress {
	var stored storedProgress
	if json.Unmarshal([]byte(metadata), &stored) != nil || stored.Version != 1 || stored.Done != offset {
		return storedProgress{Progress: queue.Progress{Done: offset, First: offset}}
	}
	return stored
}

// progress returns a group's, and what the partitions hold. With none named, it is about all.
func (b *Backend) progress(ctx context.Context, cache string, partitions ...int) (committed map[int]storedProgress, spans map[int]broker.Span, err error) {
	if len(partitions) == 0 {
		partitions, err = b.allPartitions(ctx)
		if err != nil {
			return nil, nil, err
		}
	}
	committed, err = b.committed(ctx, cache, partitions)
	if err != nil {
		return nil, nil, err
	}
	spans, err = b.spans(ctx, b.invalidations, partitions...)
	return committed, spans, err
}

// committed returns a group's progress, with a Done of -1 where it has none.
func (b *Backend) committed(ctx context.Context, cache string, partitions []int) (map[int]storedProgress, error) {
	committed := map[int]storedProgress{}
	request := &kafkago.OffsetFetchRequest{GroupID: b.applyGroup(cache), Topics: map[string][]int{b.invalidations: partitions}}
	reply, err := b.client.OffsetFetch(ctx, request)
	if err == nil {
		err = reply.Error
		for _, p := range reply.Topics[b.invalidations] {
			committed[p.Partition] = readProgress(p.CommittedOffset, p.Metadata)
			err = errors.Join(err, p.Error)
		}
	}
	if errors.Is(err, kafkago.GroupIdNotFound) { // as some brokers say of a group with no offsets
		err = nil
		for _, p := range partitions {
			committed[p] = readProgress(-1, "")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the offsets of group %s: %w", b.applyGroup(cache), err)
	}
	return committed, nil
}

// commit is refused if the partitions have passed to another generation.
func (b *Backend) commit(ctx context.Context, cache string, as *kafkago.Generation, progress map[int]storedProgress) error {
	if len(progress) == 0 {
		return nil
	}
	var commits []kafkago.OffsetCommit
	for partition, p := range progress {
		p.Version = 1
		metadata, _ := json.Marshal(p) // cannot fail
		commits = append(commits, kafkago.OffsetCommit{Partition: partition, Offset: p.Done, Metadata: string(metadata)})
	}
	reply, err := b.client.OffsetCommit(ctx, &kafkago.OffsetCommitRequest{
		GroupID:      b.applyGroup(cache),
		GenerationID: int(as.ID),
		MemberID:     as.MemberID,
		Topics:       map[string][]kafkago.OffsetCommit{b.invalidations: commits},
	})
	if err == nil {
		for _, p := range reply.Topics[b.invalidations] {
			err = cmp.Or(err, p.Error)
		}
	}
	if err != nil {
		return fmt.Errorf("commit the offsets of group %s: %w", b.applyGroup(cache), err)
	}
	return nil
}

// Backlog implements queue.Queue.
func (q *topicQueue) Backlog(ctx context.Context, cache string) (b queue.Backlog, err error) {
	committed, spans, err := q.progress(ctx, cache)
	if missing(err) {
		return b, nil
	}
	for p, s := range spans {
		left := max(s.End-max(committed[p].Done, s.First), 0)
		b.Records += left
		id := cachePartition{cache, p}
		now := stalledOffset{committed[p].Done, time.Now()}
		last, _ := q.stalls.LoadOrStore(id, now)
		switch last := last.(stalledOffset); {
		case left == 0:
			q.stalls.Delete(id)
		case last.offset != now.offset:
			q.stalls.Store(id, now)
		default:
			b.Stalled = max(b.Stalled, time.Since(last.since))
		}
	}
	return b, q.client.Named(err)
}

// A cachePartition is one partition as one cache reads it.
type cachePartition struct {
	cache     string
	partition int
}

// A stalledOffset is where a cache has stood since some time, with records ahead.
type stalledOffset struct {
	offset int64
	since  time.Time
}

// Ends implements queue.Queue.
func (q *topicQueue) Ends(ctx context.Context) (map[int]int64, error) {
	spans, err := q.allSpans(ctx)
	ends := map[int]int64{}
	for partition, span := range spans {
		ends[partition] = span.End
	}
	return ends, q.client.Named(err)
}

// Saved implements queue.Queue.
func (q *topicQueue) Saved(ctx context.Context, cache string) (map[int]queue.Progress, error) {
	partitions, err := q.allPartitions(ctx)
	if err != nil {
		return nil, q.client.Named(err)
	}
	committed, err := q.committed(ctx, cache, partitions)
	saved := map[int]queue.Progress{}
	for partition, p := range committed {
		if p.Done >= 0 {
			saved[partition] = p.Progress
		}
	}
	return saved, q.client.Named(err)
}
