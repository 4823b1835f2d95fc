package wait

import "context"

type turnKey struct{}

// WithTurns has every wait under ctx end with a call of take. Go runs the goroutines that wake
// at one instant in any order; this lets a simulation put them in the order of its seed.
func WithTurns(ctx context.Context, take func(context.Context)) context.Context {
	return context.WithValue(ctx, turnKey{}, take)
}

// Turn ends every wait. Call it too where a goroutine begins, or has waited in a library.
func Turn(ctx context.Context) error {
	if take, ok := ctx.Value(turnKey{}).(func(context.Context)); ok {
		take(ctx)
	}
	return ctx.Err()
}
