package queue

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/invalidator/invalidator/internal/wait"
)

// An Outbox holds what has been published until it is durable, so that sources can read on meanwhile.
// It numbers its items in order. One goroutine ships them: it calls Await, perhaps Linger, Take, and at last Ack.
type Outbox[T any] struct {
	// capacity is how many bytes may wait, and enough how many are worth shipping at once.
	capacity, enough int
	room             *semaphore.Weighted
	// wake ends Await, and hurry ends Linger.
	wake, hurry wait.Signal

	mu      sync.Mutex
	waiting Shipment[T]
	// bytes counts those that have come since the last call of Take.
	bytes int
	// grown is closed when an item is added, if anyone waits for that.
	grown chan struct{}
}

// A Shipment is some items of an Outbox.
type Shipment[T any] struct {
	// First is the number of the first.
	First int64
	Items []T
	// acks has one for each call of Put.
	acks []func()
}

// End returns the number of the item after its last.
func (s Shipment[T]) End() int64 { return s.First + int64(len(s.Items)) }

// IsEmpty reports whether nobody waits for it.
func (s Shipment[T]) IsEmpty() bool { return len(s.acks) == 0 }

// NewOutbox returns one in which capacity bytes may wait. Linger ends once there are enough.
func NewOutbox[T any](capacity, enough int) *Outbox[T] {
	return &Outbox[T]{
		capacity: capacity,
		enough:   enough,
		room:     semaphore.NewWeighted(int64(capacity)),
		wake:     wait.NewSignal(),
		hurry:    wait.NewSignal(),
	}
}

// StartAt sets the number of the first item.
func (o *Outbox[T]) StartAt(first int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting.First = first
}

// Put adds items of so many bytes, and blocks while there is no room. Done is called once they are durable.
func (o *Outbox[T]) Put(ctx context.Context, items []T, bytes int, done func()) error {
	weight := int64(min(bytes, o.capacity))
	if !o.room.TryAcquire(weight) {
		o.hurry.Ring()
		if err := wait.Acquire(ctx, o.room, weight); err != nil {
			return err
		}
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.waiting.IsEmpty() {
		o.wake.Ring()
	}
	o.waiting.Items = append(o.waiting.Items, items...)
	o.waiting.acks = append(o.waiting.acks, func() {
		o.room.Release(weight)
		done()
	})
	o.bytes += bytes
	if o.bytes > o.enough {
		o.hurry.Ring()
	}
	if o.grown != nil {
		close(o.grown)
		o.grown = nil
	}
	return nil
}

// Await returns once there is something to ship or, unless it is zero, at a time.
func (o *Outbox[T]) Await(ctx context.Context, until time.Time) error { return o.wake.Wait(ctx, until) }

// Linger waits for more to ship, for at most some time.
func (o *Outbox[T]) Linger(ctx context.Context, most time.Duration) error {
	return o.hurry.Wait(ctx, time.Now().Add(most))
}

// Hurry cuts Linger short.
func (o *Outbox[T]) Hurry() { o.hurry.Ring() }

// Peek returns all that is not durable. The items must not be changed.
func (o *Outbox[T]) Peek() Shipment[T] {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.waiting
}

// Take is Peek for the one that ships them.
func (o *Outbox[T]) Take() Shipment[T] {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.bytes = 0
	select {
	case <-o.hurry: // which was for these
	default:
	}
	return o.waiting
}

// Ack says that what Take has returned is durable.
func (o *Outbox[T]) Ack(shipped Shipment[T]) {
	o.mu.Lock()
	o.waiting = Shipment[T]{
		First: shipped.End(),
		Items: slices.Clone(o.waiting.Items[len(shipped.Items):]),
		acks:  slices.Clone(o.waiting.acks[len(shipped.acks):]),
	}
	if !o.waiting.IsEmpty() {
		o.wake.Ring()
	}
	o.mu.Unlock()
	for _, ack := range shipped.acks {
		ack()
	}
}

// Reach is Peek once the item with some number has been put. If that is durable, it returns
// no items: each of many readers that are behind would keep others in memory.
func (o *Outbox[T]) Reach(ctx context.Context, number int64) (Shipment[T], error) {
	for {
		o.mu.Lock()
		waiting := o.waiting
		if number >= waiting.End() && o.grown == nil {
			o.grown = make(chan struct{})
		}
		grown := o.grown
		o.mu.Unlock()

		switch {
		case number < waiting.First:
			return Shipment[T]{First: waiting.First}, nil
		case number < waiting.End():
			return waiting, nil
		}
		if err := wait.Closed(ctx, grown); err != nil {
			return Shipment[T]{}, err
		}
	}
}
