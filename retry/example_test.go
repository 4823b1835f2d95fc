package retry_test

import (
	"context"
	"fmt"
	"time"

	"github.com/invalidator/invalidator/retry"
	"github.com/invalidator/invalidator/sinks"
)

// printer is a cache that prints what it is asked to delete.
type printer struct{}

func (printer) Delete(_ context.Context, batch []sinks.Delete) (sinks.Result, error) {
	for _, d := range batch {
		fmt.Println("delete", d.Key)
	}
	return sinks.Result{}, nil
}

func Example() {
	engine := retry.New(printer{}, retry.Options{
		Delays:     []time.Duration{10 * time.Millisecond},
		MaxRetries: 3,
		Backoff:    100 * time.Millisecond,
		Bury: func(dead []retry.Dead, stored func()) {
			fmt.Println("gave up on", len(dead)) // a real program stores them first
			stored()
		},
	})

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	err := engine.Submit(ctx, retry.Job{Deletes: []sinks.Delete{{Key: "order:1"}}, Done: func() {
		fmt.Println("done: the position may move")
		stop()
	}})
	if err == nil {
		err = engine.Run(ctx)
	}
	fmt.Println(err)
	// Output:
	// delete order:1
	// delete order:1
	// done: the position may move
	// context canceled
}
