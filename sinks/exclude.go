package sinks

import "context"

// Excluding returns a Sink that never deletes an excluded key, or a field of one, and calls that done.
// A counter is still bumped. Find its other capabilities with As.
func Excluding(sink Sink, excluded func(key string) bool) Sink { return excluding{sink, excluded} }

type excluding struct {
	Sink
	excluded func(key string) bool
}

func (e excluding) Delete(ctx context.Context, batch []Delete) (Result, error) {
	return DeleteSome(ctx, e.Sink, batch, func(_ int, d Delete) bool { return d.Op == OpBump || !e.excluded(d.Key) })
}

// As returns a capability of a sink, such as Follower, and whether it has that.
func As[Capability any](sink Sink) (Capability, bool) {
	if e, ok := sink.(excluding); ok {
		sink = e.Sink
	}
	capability, ok := sink.(Capability)
	return capability, ok
}

// DeleteSome passes on the deletes that are wanted, and gives its failures the indexes of the whole batch.
func DeleteSome(ctx context.Context, to Deleter, batch []Delete, wanted func(index int, d Delete) bool) (Result, error) {
	some := make([]Delete, 0, len(batch))
	indexes := make([]int, 0, len(batch))
	for i, d := range batch {
		if wanted(i, d) {
			some = append(some, d)
			indexes = append(indexes, i)
		}
	}
	result, err := to.Delete(ctx, some)
	for i, f := range result.Failures {
		result.Failures[i].Index = indexes[f.Index]
	}
	return result, err
}
