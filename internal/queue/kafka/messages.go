package kafka

import (
	"context"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
)

// messageKey is that of every message, so the topic of checkpoints keeps only the last.
const messageKey = "message"

// Send implements queue.Messenger.
func (b *Backend) Send(ctx context.Context, message []byte) error {
	return b.checkpoints.Write(ctx, map[string][]byte{messageKey: message})
}

// Listen implements queue.Messenger. After a failure it goes on from the end of the topic.
func (b *Backend) Listen(ctx context.Context, ready func(), heard func(message []byte)) error {
	const patience = 3 * time.Second
	topic := b.checkpoints.topic
	ready = sync.OnceFunc(ready)
	return wait.Retry(ctx, func(error) {}, func() error { // the store reports outages
		spans, err := b.spans(ctx, topic, 0)
		if err != nil {
			return err
		}
		ready()
		for next := spans[0].End; ; {
			page, err := b.fetch(ctx, topic, 0, next, patience)
			if err != nil {
				return err
			}
			for _, r := range page.Records {
				if string(r.Key) == messageKey {
					heard(r.Value)
				}
			}
			next = page.Next
		}
	})
}
