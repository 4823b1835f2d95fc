package queue

import (
	"context"
	"time"

	"github.com/invalidator/invalidator/sinks/packed"
)

// A Reader reads one cache's records.
type Reader interface {
	// Read returns some records from an offset on. If there are none yet, it may wait for them.
	Read(ctx context.Context, partition int, from int64) (Page, error)
	// End returns the offset that the next record will have.
	End(ctx context.Context, partition int) (int64, error)
}

// A Share is the partitions from which this worker serves one cache.
type Share interface {
	Reader
	Partitions() []int
	// Resume returns the saved progress in a partition, moved to what the partition
	// holds. If that passes over unfinished records, lost says why.
	Resume(ctx context.Context, partition int) (p Progress, lost string, err error)
	// Seek returns the offset of the first record that was appended at a time or later, and
	// whether the partition still holds all of those.
	Seek(ctx context.Context, partition int, since time.Time) (offset int64, whole bool, err error)
	// Save stores progress, by partition. It fails if the share has passed to another worker.
	Save(ctx context.Context, progress map[int]Progress) error
}

// Progress is how far a cache has come in one partition.
type Progress struct {
	// Before Done, every pass over every record is made. Before First, the first pass over plain keys is.
	Done  int64 `json:"done"`
	First int64 `json:"first"`
	// Passed, if it is past Done, is the offset before which the first pass over patterns and sets is made too.
	Passed int64 `json:"passed,omitempty"`
	// Marker names the key in the cache that holds a copy of Done. It is empty until a worker has chosen one.
	Marker string `json:"marker,omitempty"`
	// Nodes are digests of the servers that are known to have all that is done.
	Nodes []string `json:"nodes,omitempty"`
	// Stalled says that Done stands still for the cache's sake, and not for a repeat that is not due. It is not stored.
	Stalled bool `json:"-"`
}

// FirstPasses returns the offset before which every delete has had its first pass.
func (p Progress) FirstPasses() int64 { return max(p.Done, min(p.Passed, p.First)) }

// A Page is one cache's records among those of a stretch of a partition.
type Page struct {
	Records []Record
	// Next is where that stretch ends.
	Next int64
	// Lost, if set, says why some of its records are missing.
	Lost string
}

// A Record is deletes that were appended together.
type Record struct {
	Offset    int64
	Committed time.Time
	Deletes   packed.Deletes
	// Unreadable is why the record has no Deletes. Raw is then what it holds.
	Unreadable error
	Raw        []byte
}
