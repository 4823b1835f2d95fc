package deadletter

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sources"
)

// A Monitor is told what a Writer does.
type Monitor interface {
	// Gap counts a gap, also one that is ignored.
	Gap(rule string, kind sources.GapKind)
	// Unstored says why dead letters cannot be stored, or with nil that they can again.
	Unstored(err error)
}

// A Writer stores dead letters. What is added during one write is merged into the next.
type Writer struct {
	store *Store
	// checkpoints tell which occurrences of a gap have healed.
	checkpoints state.Store
	config      *config.Config
	logger      *slog.Logger
	monitor     Monitor
	wake        wait.Signal

	mu sync.Mutex
	// writing are the drafts that are being stored, since some time. Pending come after them.
	writing, pending drafts
	since            time.Time
	waiting          []func()
}

// NewWriter returns a Writer that writes nothing until Run is called.
func NewWriter(store *Store, checkpoints state.Store, cfg *config.Config, logger *slog.Logger, monitor Monitor) *Writer {
	return &Writer{
		store:       store,
		checkpoints: checkpoints,
		config:      cfg,
		logger:      logger,
		monitor:     monitor,
		wake:        wait.NewSignal(),
		pending:     drafts{},
	}
}

// Add calls stored once the drafts are durable. It does not block.
func (w *Writer) Add(all []Draft, stored func()) {
	if len(all) == 0 {
		stored()
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now().UTC()
	for _, d := range all {
		s := Summary{
			Subject:  d.Subject,
			Reason:   w.config.Redact(d.Reason),
			Position: d.Position,
			Count:    max(len(d.Deletes), 1),
			First:    now,
			Last:     now,
		}
		s.Harmless = d.Type == Refused && d.Missed == nil
		w.pending.add(s).take(d)
	}
	w.waiting = append(w.waiting, stored)
	w.wake.Ring()
}

// Unstored returns the gaps that wait to be stored, if the present write has taken longer than some patience. They have no Revisions.
func (w *Writer) Unstored(patience time.Duration) (gaps []*Letter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.writing == nil || time.Since(w.since) < patience {
		return nil
	}
	for _, all := range []drafts{w.writing, w.pending} {
		for _, m := range all {
			if m.Type == Gap {
				gaps = append(gaps, &Letter{Summary: m.Summary, unstored: m.scopes.list()})
			}
		}
	}
	slices.SortStableFunc(gaps, compareAges)
	return gaps
}

// Run writes until ctx ends.
func (w *Writer) Run(ctx context.Context) error {
	report := func(err error) {
		w.logger.Error("cannot store dead letters; positions wait for that", "error", err)
		w.monitor.Unstored(err)
	}
	for {
		if err := w.wake.Wait(ctx, time.Time{}); err != nil {
			return err
		}
		batch, waiting := w.begin()
		if err := wait.Retry(ctx, report, func() error { return w.write(ctx, batch) }); err != nil {
			return err
		}
		w.end()
		w.monitor.Unstored(nil)
		for _, stored := range waiting {
			stored()
		}
		if err := wait.For(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}

// begin takes the pending drafts, and the functions that wait for them.
func (w *Writer) begin() (drafts, []func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	waiting := w.waiting
	w.writing = w.pending
	w.since = time.Now()
	w.pending = drafts{}
	w.waiting = nil
	return w.writing, waiting
}

func (w *Writer) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writing = nil
}

// write leaves the batch as it is, so that it can be tried again.
func (w *Writer) write(ctx context.Context, batch drafts) error {
	open, err := w.store.List(ctx)
	if err != nil {
		return err
	}
	values := map[string][]byte{}
	tallies := w.applyCaps(batch, open, values)
	replaced := w.carryOver(ctx, open, tallies)
	for _, m := range tallies {
		m.encodeTally(values)
	}
	if err := w.store.raw.Write(ctx, values); err != nil {
		return err
	}
	return w.store.remove(ctx, replaced)
}

// applyCaps adds to values the deletes and records that there is room for. It returns the gaps, and what stands for the rest.
func (w *Writer) applyCaps(batch drafts, open []*Letter, values map[string][]byte) (tallies drafts) {
	tallies = drafts{}
	used := usageOf(open)
	for _, m := range batch {
		switch u := used[m.quota()].plus(m.Count, m.bytes, len(m.records)); {
		case m.Type == Gap:
			tallies.add(m.Summary).scopes.addAll(m.scopes.list())
		case !m.dropped && !u.exceeded():
			used[m.quota()] = u
			m.encodeContents(values)
		case m.Type == Record:
			w.addGapsFor(m.Summary, tallies)
		default:
			tallies.add(m.unlisted()).missed.add(m.missed)
		}
	}
	return tallies
}

// carryOver adds to each tally the one that is stored, and returns the revisions whose place it takes.
func (w *Writer) carryOver(ctx context.Context, open []*Letter, tallies drafts) (replaced []string) {
	healed := map[string]map[string]bool{} // by cache
	for _, l := range open {
		m := tallies[l.Subject]
		if m == nil {
			continue
		}
		if l.Type == Gap {
			if healed[l.Cache] == nil {
				progress, _ := state.LoadRepair(ctx, w.checkpoints, l.Cache) // what has healed can also be dropped the next time
				healed[l.Cache] = progress.HealedSet()
			}
			m.scopes = m.scopes.after(l.unhealed(healed[l.Cache]))
		}
		for key, r := range l.tallies() {
			m.merge(r.Summary)
			m.missed.add(r.Missed)
			replaced = append(replaced, key)
		}
	}
	return replaced
}
