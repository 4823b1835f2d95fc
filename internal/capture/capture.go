// Package capture takes a source's changes to the queue, and keeps the source's checkpoint
// behind all the work that they call for. It knows no cache protocol.
//
// A Flow takes one stream through the rules. A worker is either the leader of a source, which
// runs a Flow and saves its checkpoint, or a standby. The packages below serve those:
//
//	mapping      changes to deletes, with the lookups beside the stream
//	replicawait  the same deletes once more, when read replicas have the changes
//	inspect      whether the rules fit the tables, and the types of their columns
//	backfill     the log once more, for rules that a leader lacked
package capture

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/invalidator/invalidator/internal/capture/backfill"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A Source is a database and its settings.
type Source struct {
	Name     string
	Settings *config.Source
	// DB is nil in a process that opens no database.
	DB sources.Source
	// OnError receives each failure after which a stream reconnects.
	OnError func(error)
}

// Reader returns nil if there is no database to ask. No rule of such a source needs one.
func (s *Source) Reader() sources.Reader {
	reader, _ := s.DB.(sources.Reader)
	return reader
}

// Locate turns what an operator typed into a position.
func (s *Source) Locate(ctx context.Context, t sources.Target) (sources.Position, error) {
	if t == (sources.Target{}) {
		return s.DB.Now(ctx)
	}
	if log, ok := s.DB.(sources.Rewinder); ok {
		return log.Locate(ctx, t)
	}
	return sources.Position{}, fmt.Errorf("source %q cannot go back in its log", s.Name)
}

// Options are what capture works with.
type Options struct {
	Config      *config.Config
	Queue       queue.Queue
	Election    queue.Election
	Checkpoints state.Store
	// Watcher is that of Checkpoints.
	Watcher     *state.Watcher
	DeadLetters *deadletter.Writer
	// Sinks are by cache. Capture only looks whether they are empty.
	Sinks  map[string]sinks.Sink
	Board  *status.Board
	Logger *slog.Logger
	// Leader is told of each term in which this worker reads the source.
	Leader *Leader
	// Observer may be nil.
	Observer Observer
}

// An Observer sees changes after they are queued, as the audit does.
type Observer interface {
	// Offer must not block, or keep the changes.
	Offer(changes []sources.Change)
	// Run works for as long as this worker captures.
	Run(ctx context.Context)
}

// job names the election for a source.
func job(source string) string { return "capture." + source }

// Run captures the source whenever this worker is its leader, until ctx ends.
func Run(ctx context.Context, source *Source, opts Options) error {
	opts.Logger = opts.Logger.With("source", source.Name)
	c := &candidate{
		source: source,
		opts:   opts,
		rules:  backfill.NewLedger(source.Name, opts.Config.RulesOf(source.Name), opts.Checkpoints),
		show:   func(change func(*status.Source)) { opts.Board.Source(source.Name, change) },
	}
	log := source.OnError
	source.OnError = func(err error) {
		log(err)
		c.failed(err)
		opts.Leader.noteFailure()
	}
	err := opts.Election.Stand(ctx, job(source.Name), queue.Candidate{Lead: c.lead, Standby: c.standBy, Fit: c.fitness.fit.Load})
	if err != nil {
		return fmt.Errorf("source %q: %w", source.Name, err)
	}
	return nil
}

// raiseLost stores the gaps of a mapper's rules for changes that will never be read.
func raiseLost(ctx context.Context, to *deadletter.Writer, mapper *keymap.Mapper, position, reason string) error {
	mapper.AddGap(sources.Gap{Kind: sources.GapHistory, Reason: reason})
	_, gaps := mapper.Take()
	return wait.Callback(ctx, func(stored func()) { to.Raise(gaps, position, stored) })
}
