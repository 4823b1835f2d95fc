package topic

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/broker"
	"github.com/invalidator/invalidator/sources"
)

const (
	// The last recentRecords of each partition stand for its tables, up to recentBytes in all.
	recentRecords = 500
	recentBytes   = 32 << 20
	recentFor     = 30 * time.Second
)

// A sample is the recent records.
type sample struct {
	mu    sync.Mutex
	pages []broker.Page
	taken time.Time
}

// recentPages returns the last records of each partition, which it reads again once they are older than recentFor.
func (s *Source) recentPages(ctx context.Context) ([]broker.Page, error) {
	s.recent.mu.Lock()
	pages := s.recent.pages
	fresh := time.Since(s.recent.taken) < recentFor
	s.recent.mu.Unlock()
	if fresh {
		return pages, nil
	}
	spans, err := s.spans(ctx)
	if err != nil {
		return nil, err
	}
	pages = nil
	for _, p := range slices.SortedFunc(maps.Keys(spans), comparePartitions) {
		page, err := s.lastRecords(ctx, p, spans[p], recentBytes/len(spans))
		if err != nil {
			return nil, s.client.Named(err)
		}
		pages = append(pages, page)
	}
	s.recent.mu.Lock()
	defer s.recent.mu.Unlock()
	s.recent.pages = pages
	s.recent.taken = time.Now()
	return pages, nil
}

// lastRecords returns the newest records of a partition: at most recentRecords of them, in about room bytes.
func (s *Source) lastRecords(ctx context.Context, p broker.Partition, held broker.Span, room int) (broker.Page, error) {
	all := broker.Page{Partition: p, Next: max(held.First, held.End-recentRecords)}
	for all.Next < held.End && room > 0 {
		from := broker.Place{Partition: p, Offset: all.Next}
		page, err := s.client.FetchOne(ctx, broker.Request{
			From:      []broker.Place{from},
			Isolation: broker.Committed,
			MaxBytes:  min(room, batchBytes),
		})
		if err != nil || page.Next == all.Next {
			return all, err
		}
		all.Next = page.Next
		for _, r := range page.Records {
			if !r.Void && room > 0 {
				all.Records = append(all.Records, r)
				room -= len(r.Key) + len(r.Value)
			}
		}
	}
	return all, nil
}

// recently returns what the recent records say under some watches, and why any could not be read.
func (s *Source) recently(ctx context.Context, watches sources.Watches) (b sources.Batch, unread []string, err error) {
	pages, err := s.recentPages(ctx)
	if err != nil {
		return b, nil, err
	}
	decoder, err := s.newDecoder(watches)
	if err != nil {
		return b, nil, err
	}
	for _, page := range pages {
		for _, r := range page.Records {
			if err := decoder.Add(r.Key, r.Value); err != nil {
				unread = append(unread, fmt.Sprintf("a recent record of topic %s cannot be read: %v", page.Topic, err))
			}
		}
	}
	return decoder.Take(), slices.Compact(unread), nil
}

// SampleTables implements sources.Sampler. An idle table may have no record at all.
func (s *Source) SampleTables(ctx context.Context) ([]sources.TableInfo, error) {
	b, _, err := s.recently(ctx, s.opts.Watches)
	byName := map[string]sources.TableInfo{}
	for _, t := range slices.Concat(sources.Unlisted(s.opts.Watches.Named()), b.Seen) {
		byName[t.Table.String()] = t
	}
	var tables []sources.TableInfo
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		tables = append(tables, byName[name])
	}
	return tables, err
}

// SampleRows implements sources.Sampler.
func (s *Source) SampleRows(ctx context.Context, q sources.Query) (rows [][]sources.Value, err error) {
	b, _, err := s.recently(ctx, sources.Watches{{Table: q.Table, Fields: q.Fields}})
	for _, c := range slices.Backward(b.Changes) {
		if c.After != nil && len(rows) < q.Limit {
			rows = append(rows, c.After)
		}
	}
	return rows, err
}
