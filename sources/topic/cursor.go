package topic

import (
	"cmp"
	"context"
	"hash/crc32"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/invalidator/invalidator/internal/broker"
)

const (
	// patience is how long a broker holds a request for which it has nothing.
	patience = time.Second
	// After trusted without an answer, a partition may be another one of the same name.
	trusted = 3 * time.Second
)

// A cursor is the progress in one partition.
type cursor struct {
	broker.Partition
	mark
	// lenient says that the topic was added to the configuration, so its expired records were never due.
	lenient bool
	// answered is when the partition last did, and asOf the time up to which it has been read.
	answered, asOf time.Time
	caughtUp       bool

	// busy says that a request is under way. The next waits for retry.
	busy  bool
	retry time.Time
	// missing is since when the cluster has not known the partition.
	missing time.Time
}

// isTrusted reports whether the partition has answered so lately that it must be the same one.
func (c *cursor) isTrusted() bool { return time.Since(c.answered) < trusted }

func fingerprint(r broker.Record) uint32 {
	return max(crc32.ChecksumIEEE(r.Value)^uint32(r.Time.UnixMilli()), 1)
}

// A delivery is what one broker gave for some cursors, which are copies.
type delivery struct {
	leader  int
	cursors []cursor
	// lost says, by index, why a cursor had to be moved.
	lost  []string
	pages []broker.Page
	at    time.Time
	err   error
}

// deliver fetches for cursors that have one leader. If some must be confirmed first, it does not wait for records.
func deliver(ctx context.Context, client *broker.Client, leader int, cursors []cursor, maxBytes int) delivery {
	d := delivery{leader: leader, cursors: cursors, lost: make([]string, len(cursors))}
	request := broker.Request{Isolation: broker.Committed, MaxBytes: maxBytes, Patience: patience}
	var doubted []int
	for i, c := range cursors {
		if !c.isTrusted() {
			doubted = append(doubted, i)
			request.Patience = 0
		}
	}
	d.err = confirm(ctx, client, &d, doubted)
	if d.err == nil {
		for _, c := range cursors {
			request.From = append(request.From, broker.Place{Partition: c.Partition, Offset: c.Offset})
		}
		d.pages, d.err = client.Fetch(ctx, request)
	}
	d.at = time.Now()
	return d
}

// confirm moves those of some cursors to the start of their partitions whose places are no longer there.
func confirm(ctx context.Context, client *broker.Client, d *delivery, indexes []int) error {
	if len(indexes) == 0 {
		return nil
	}
	var partitions []broker.Partition
	for _, i := range indexes {
		partitions = append(partitions, d.cursors[i].Partition)
	}
	// A mark may lie past the first open transaction, if that began after a leader changed.
	spans, err := client.Spans(ctx, partitions, broker.Uncommitted)
	if err != nil {
		return err
	}
	var g errgroup.Group
	g.SetLimit(4)
	for _, i := range indexes {
		c := &d.cursors[i]
		held := spans[c.Partition]
		g.Go(func() (err error) {
			d.lost[i] = outside(c.Offset, held)
			if d.lost[i] == "" && c.Offset > held.First {
				d.lost[i], err = compareLast(ctx, client, c)
			}
			if d.lost[i] != "" {
				c.mark = mark{Offset: held.First}
			}
			return err
		})
	}
	return g.Wait()
}

// compareLast looks at the record before a cursor, and gives the cursor its fingerprint if it has none.
func compareLast(ctx context.Context, client *broker.Client, c *cursor) (lost string, err error) {
	last := broker.Place{Partition: c.Partition, Offset: c.Offset - 1}
	page, err := client.FetchOne(ctx, broker.Request{From: []broker.Place{last}, MaxBytes: 1})
	if err != nil || len(page.Records) == 0 || page.Records[0].Offset != last.Offset { // or it was compacted away
		return "", err
	}
	found := fingerprint(page.Records[0])
	c.Last = cmp.Or(c.Last, found)
	if c.Last != found {
		return madeAgain, nil
	}
	return "", nil
}

func (c *cursor) fail() {
	c.answered = time.Time{}
	c.retry = time.Now().Add(time.Second)
	c.caughtUp = false
}
