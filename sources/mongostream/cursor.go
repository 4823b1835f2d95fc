package mongostream

import (
	"context"
	"iter"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// A page is one reply of the server.
type page struct {
	events []bson.Raw
	// token resumes after the page. It is empty if the server gave none.
	token string
	asked time.Time
}

// pages yields the replies of a cursor until it is closed or fails, and then
// closes it. The server prepares the next page while the caller works on one.
func pages(ctx context.Context, cursor *mongo.ChangeStream, patience time.Duration) iter.Seq2[page, error] {
	return func(yield func(page, error) bool) {
		ctx, stop := context.WithCancel(ctx)
		var fetching sync.WaitGroup
		defer fetching.Wait()
		defer stop()

		ahead := make(chan page)
		var failure error
		fetching.Go(func() {
			defer release(ctx, cursor)
			defer close(ahead)
			failure = fetchAll(ctx, cursor, patience, ahead)
		})
		for p := range ahead {
			if !yield(p, nil) {
				return
			}
		}
		if failure != nil {
			yield(page{}, failure)
		}
	}
}

// fetchAll sends pages ahead until the server closes the cursor.
func fetchAll(ctx context.Context, cursor *mongo.ChangeStream, patience time.Duration, ahead chan<- page) error {
	for {
		p, err := fetch(ctx, cursor, patience)
		if err != nil {
			return err
		}
		select {
		case ahead <- p:
		case <-ctx.Done():
			return ctx.Err()
		}
		// A closed cursor looks like an idle one, but for its id.
		if cursor.ID() == 0 {
			return nil
		}
	}
}

func fetch(ctx context.Context, cursor *mongo.ChangeStream, patience time.Duration) (page, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	p := page{asked: time.Now()}
	for cursor.TryNext(ctx) {
		remaining := cursor.RemainingBatchLength()
		p.events = slices.Grow(p.events, 1+remaining)
		p.events = append(p.events, slices.Clone(cursor.Current))
		if remaining == 0 { // so the next would be another request
			break
		}
	}
	p.token, _ = cursor.ResumeToken().Lookup("_data").StringValueOK()
	return p, cursor.Err()
}

func release(ctx context.Context, cursor *mongo.ChangeStream) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = cursor.Close(ctx) // the server reaps what is left
}
