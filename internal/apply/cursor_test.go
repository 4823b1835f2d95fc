package apply

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/memory"
	"github.com/invalidator/invalidator/internal/queue"
)

// This needs the real clock, whose two readings drift apart by nanoseconds.
func TestRepeatsThatAreDueTogetherBecomeOneRange(t *testing.T) {
	const delay = 10 * time.Second
	last := &offsetRange{pass: repeatPass, queued: true, due: repeatAt(time.Now(), delay)}
	for range 1000 {
		next := &offsetRange{pass: repeatPass, queued: true, due: repeatAt(time.Now(), delay)}
		together := next.due.Sub(last.due).Abs() < time.Millisecond
		require.Equal(t, together, last.absorbs(next))
		last = next
	}
}

// A pagedLog has a record at each offset, and gives a hundred at a time.
type pagedLog struct {
	queue.Share
	lost  string
	reads int
}

func (l *pagedLog) Read(_ context.Context, _ int, from int64) (queue.Page, error) {
	l.reads++
	page := queue.Page{Next: from + 100, Lost: l.lost}
	for offset := from; offset < page.Next; offset++ {
		page.Records = append(page.Records, queue.Record{Offset: offset})
	}
	return page, nil
}

// farBehind returns a partition whose window has long lost its first thousand records.
func farBehind(t *testing.T) *partitionState {
	return newPartitionState(t.Context(), 0, queue.Progress{First: 1000})
}

// repeat rereads the first 700 records in ranges of seven, for some delays in turn, and returns the offsets that each delay got.
func repeat(t *testing.T, log *pagedLog, delays ...time.Duration) map[time.Duration][]int64 {
	p, state := &Pipeline{share: log}, farBehind(t)
	got := map[time.Duration][]int64{}
	for to := int64(7); to <= 700; to += 7 {
		for _, delay := range delays {
			for from := to - 7; from < to; {
				page, err := p.reread(&offsetRange{state: state, from: from, to: to, delay: delay})
				require.NoError(t, err)
				require.Equal(t, log.lost, page.Lost)
				for _, r := range page.Records {
					if r.Offset < to {
						got[delay] = append(got[delay], r.Offset)
					}
				}
				from = page.Next
			}
		}
	}
	return got
}

func requireEachOnce(t *testing.T, offsets []int64) {
	require.Len(t, offsets, 700)
	for i, offset := range offsets {
		require.EqualValues(t, i, offset)
	}
}

func TestARepeatThatIsBehindTheWindowReadsTheLogOnlyOnce(t *testing.T) {
	log := &pagedLog{}
	got := repeat(t, log, time.Second, time.Minute)
	requireEachOnce(t, got[time.Second])
	requireEachOnce(t, got[time.Minute])
	require.Equal(t, 2*7, log.reads)
}

func TestEachRangeHearsOfRecordsThatAreLost(t *testing.T) {
	requireEachOnce(t, repeat(t, &pagedLog{lost: "damaged"}, time.Second)[time.Second])
}

func TestNothingIsReadAheadWhileMemoryIsShort(t *testing.T) {
	others := memory.ReadAhead.Open()
	others.Set(memory.ReadAhead.Share())
	defer others.Set(0)

	log := &pagedLog{}
	requireEachOnce(t, repeat(t, log, time.Second)[time.Second])
	require.Equal(t, 100, log.reads)
}
