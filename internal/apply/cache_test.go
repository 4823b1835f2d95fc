package apply

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/sinks"
)

// A flaky sink takes only the first half of each batch, and never the key "stuck".
type flaky struct {
	sinks.Sink
	made map[string]int
}

func (f flaky) Delete(_ context.Context, batch []sinks.Delete) (result sinks.Result, _ error) {
	for i, d := range batch {
		if i > len(batch)/2 || d.Key == "stuck" {
			result.Failures = append(result.Failures, sinks.Failure{Index: i, Node: "a", Err: errAway})
		} else {
			f.made[d.Key]++
		}
	}
	return result, nil
}

func TestManyDeletesGetThroughANodeThatAlwaysFailsSome(t *testing.T) {
	var deletes []sinks.Delete
	once := map[string]int{}
	for i := range 1000 {
		deletes = append(deletes, sinks.Delete{Key: fmt.Sprint(i)})
		once[fmt.Sprint(i)] = 1
	}
	sink := flaky{made: map[string]int{}}
	cache := NewCache("c", &config.Cache{}, sink, slog.New(slog.DiscardHandler))
	require.NoError(t, cache.DeleteOnce(t.Context(), deletes))
	require.Equal(t, once, sink.made)

	clear(sink.made)
	require.ErrorIs(t, cache.DeleteOnce(t.Context(), append(deletes, sinks.Delete{Key: "stuck"})), errAway)
	require.Equal(t, once, sink.made)
}
