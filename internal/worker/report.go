package worker

import (
	"context"
	"crypto/rand"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
)

// forgetAfter is when the report of a worker that was killed is removed.
const forgetAfter = 10 * time.Minute

var unfitForKey = regexp.MustCompile(`[^\w.-]`)

// newID names a worker by its host, which in Kubernetes is its pod.
func newID() string {
	host, _ := os.Hostname() // the rest is name enough
	return unfitForKey.ReplaceAllString(host, "") + "-" + strings.ToLower(rand.Text()[:6])
}

// keepReporting tells the other workers and the commands how this one is: at intervals, and
// at once when that changes. It takes the report back when ctx ends, unless the next worker should learn since when something has been wrong.
func (w *Worker) keepReporting(ctx context.Context) {
	var told time.Time
	var toldOf []status.Kind
	var r status.Report
	for interval := 10 * time.Millisecond; wait.For(ctx, interval) == nil; {
		s := w.Board.Snapshot()
		r = s.Workers[0]
		news := kindsOf(s.Problems, r.Stopping)
		hasBecomeReady := len(s.NotReady()) == 0 && !w.announced.Load()
		if time.Since(told) >= status.ReportEvery || !slices.Equal(news, toldOf) || hasBecomeReady {
			w.report(ctx, r)
			told = time.Now()
			toldOf = news
		}
		if hasBecomeReady {
			w.readStores(ctx)
			w.announced.Store(true)
		}
		if w.announced.Load() || time.Since(r.Started) > status.ReportLife {
			interval = 500 * time.Millisecond
		}
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if told.IsZero() {
		return
	}
	var farewell []byte
	if slices.ContainsFunc(r.Problems, status.Problem.Outlasts) {
		r.Stopped = true
		r.Stopping = true
		farewell = r.Encode()
	}
	_ = w.Checkpoints.Write(last, map[string][]byte{r.Key(): farewell}) // else it expires
}

func kindsOf(problems []status.Problem, stopping bool) (kinds []status.Kind) {
	for _, p := range problems {
		kinds = append(kinds, p.Kind)
	}
	if stopping {
		kinds = append(kinds, "")
	}
	return kinds
}

func (w *Worker) report(ctx context.Context, r status.Report) {
	ctx, cancel := context.WithTimeout(ctx, status.ReportLife/2)
	defer cancel()
	values := map[string][]byte{r.Key(): r.Encode()}
	// The embedded queue has one worker, so any other report is of one that is gone.
	for _, other := range w.Board.Reports() {
		if other.ID != r.ID && (w.Config.Kafka == nil || time.Since(other.At) > forgetAfter) {
			values[other.Key()] = nil
		}
	}
	if err := w.Checkpoints.Write(ctx, values); err != nil {
		w.Logger.Debug("the other workers cannot be told of this one", "error", err)
	}
}
