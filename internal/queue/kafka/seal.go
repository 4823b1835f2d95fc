package kafka

import (
	"context"
	"errors"
	"hash/crc32"
	"sync"

	"github.com/invalidator/invalidator/internal/broker"
)

// A seal tells the last record that was read from any other at its offset. A broker that crashes, or an
// unclean election, can cut the end off a partition, and later records then take the same offsets.
// The zero seal says that nothing has been read.
type seal struct {
	Offset int64 `json:"offset"`
	// Time is the record's, in milliseconds.
	Time  int64  `json:"time"`
	Sum   uint32 `json:"sum"`
	Epoch int32  `json:"epoch"`
}

var errEndLost = errors.New("its end has been replaced: it was made anew, or a broker lost records")

func sealOf(r broker.Record) seal {
	return seal{Offset: r.Offset, Time: r.Time.UnixMilli(), Sum: crc32.ChecksumIEEE(r.Value), Epoch: r.Epoch}
}

// confirm returns errEndLost if a partition ends before a seal's record, or has another in its place.
func (b *Backend) confirm(ctx context.Context, topic string, partition int, s seal) error {
	if s == (seal{}) {
		return nil
	}
	spans, err := b.spans(ctx, topic, partition)
	switch held := spans[partition]; {
	case err != nil:
		return err
	case s.Offset >= held.End:
		return errEndLost
	case s.Offset < held.First: // it has expired
		return nil
	}
	page, err := b.fetch(ctx, topic, partition, s.Offset, 0)
	if err != nil || len(page.Records) == 0 || page.Records[0].Offset != s.Offset { // or it has been compacted away
		return err
	}
	found := sealOf(page.Records[0])
	if found.Time != s.Time || found.Sum != s.Sum {
		return errEndLost
	}
	return nil
}

// advance returns the seal after a page. Records are lost only when the leader changes, so only then does it confirm the old seal.
func (b *Backend) advance(ctx context.Context, s seal, page broker.Page) (seal, error) {
	if len(page.Records) == 0 {
		return s, nil
	}
	last := page.Records[len(page.Records)-1]
	if s != (seal{}) && last.Offset <= s.Offset {
		return s, nil
	}
	if last.Epoch != s.Epoch {
		if err := b.confirm(ctx, page.Topic, page.ID, s); err != nil {
			return s, err
		}
	}
	return sealOf(last), nil
}

// seals holds one for each partition of a share.
type seals struct {
	mu sync.Mutex
	of map[int]seal
}

func (s *seals) get(partition int) seal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.of[partition]
}

// replace changes a partition's seal, unless another reader has done so meanwhile.
func (s *seals) replace(partition int, old, next seal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.of == nil {
		s.of = map[int]seal{}
	}
	if s.of[partition] == old {
		s.of[partition] = next
	}
}
