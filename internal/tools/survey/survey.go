// Package survey finds the state of a deployment from outside it, whether a worker runs or not.
package survey

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/invalidator/invalidator/internal/capture"
	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/check"
)

const askTimeout = 3 * time.Second

// A Survey is what the command status prints.
type Survey struct {
	Problems    []status.Problem `json:"problems"`
	Cleared     []status.Problem `json:"cleared,omitempty"`
	Sources     []Source         `json:"sources"`
	Caches      []Cache          `json:"caches"`
	DeadLetters []status.Letter  `json:"dead_letters"`
	Workers     []status.Report  `json:"replicas"`
	// Unclaimed is stored work that no name of the configuration claims.
	Unclaimed []string `json:"unclaimed,omitempty"`
}

// A Source is a checkpoint, and what its database says of it.
type Source struct {
	Name        string            `json:"name"`
	Position    string            `json:"position"`
	AsOf        time.Time         `json:"as_of,omitzero"`
	LagSeconds  float64           `json:"lag_seconds"`
	Error       string            `json:"error,omitempty"`
	RulesBehind []string          `json:"rules_behind,omitempty"`
	Retention   *status.Retention `json:"retention,omitempty"`

	unanswered string
}

// A Cache is the queue of one.
type Cache struct {
	Name    string `json:"name"`
	Backlog int64  `json:"backlog"`
}

// Take returns a Survey with its verdict, also if the store cannot be read.
func Take(ctx context.Context, sys *system.System) (Survey, error) {
	s := Survey{DeadLetters: []status.Letter{}}
	stored, err := sys.Checkpoints.Load(ctx)
	d := status.Deployment{
		Config:       sys.Config,
		ConfigDigest: sys.Config.Digest(),
		Now:          time.Now(),
		State:        stored,
		Retention:    map[string]*status.Retention{},
		Unanswered:   map[string]string{},
	}
	d.Workers = status.Running(status.Reports(stored), d.Now, nearby(ctx, sys)...)
	if err == nil {
		err = s.read(ctx, sys, stored)
	}
	if err != nil {
		d.Unknown = sys.Config.Redact(err.Error())
	}
	for _, source := range s.Sources {
		d.Retention[source.Name] = source.Retention
		d.Unanswered[source.Name] = source.unanswered
	}
	d.DeadLetters = s.DeadLetters
	s.DeadLetters = d.Advised()
	s.Problems = status.Judge(d)
	s.Workers = append([]status.Report{}, d.Workers...)
	s.Cleared = status.Cleared(d.Workers)
	return s, err
}

// nearby returns the report of the worker at the configured address, if that has this
// configuration. It is the only word from one that cannot write to its store.
func nearby(ctx context.Context, sys *system.System) []status.Report {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+sys.Config.HTTP.Listen+"/status", nil)
	if err != nil {
		return nil
	}
	reply, err := (&http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	if err != nil {
		return nil
	}
	defer reply.Body.Close()
	var s status.Status
	if json.NewDecoder(reply.Body).Decode(&s) != nil || s.ConfigDigest != sys.Config.Digest() || len(s.Workers) == 0 {
		return nil
	}
	return s.Workers[:1]
}

// read goes the way that work does, from the log through the queue to the dead letters, so none slips past unseen.
func (s *Survey) read(ctx context.Context, sys *system.System, stored state.Snapshot) error {
	for _, source := range sys.Sources {
		s.Sources = append(s.Sources, ask(ctx, sys, stored, source))
	}
	unclaimed, err := check.Unclaimed(ctx, sys)
	for _, p := range unclaimed {
		s.Unclaimed = append(s.Unclaimed, p.What+"; "+p.Remedy)
	}
	for _, c := range sys.Caches {
		backlog, failure := sys.Queue.Backlog(ctx, c.Name)
		s.Caches = append(s.Caches, Cache{c.Name, backlog.Records})
		err = errors.Join(err, failure)
	}
	open, failure := sys.DeadLetters.List(ctx)
	if failure != nil {
		return failure
	}
	s.DeadLetters = sys.Repairer().Describe(ctx, stored, open)
	return err
}

// ask counts lag from the checkpoint's time, unless the database has written nothing since.
func ask(ctx context.Context, sys *system.System, stored state.Snapshot, source *capture.Source) Source {
	saved, err := stored.Checkpoint(source.Name)
	s := Source{Name: source.Name, Position: saved.Position.Text, AsOf: saved.AsOf}
	s.RulesBehind = stored.RulesBehind(source.Name, sys.Config.RulesOf(source.Name))
	limited, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	now, away := source.DB.Now(limited)
	if !saved.AsOf.IsZero() && (away != nil || !source.DB.Reached(saved.Position, now)) {
		s.LagSeconds = max(time.Since(saved.AsOf).Seconds(), 0)
	}
	if away == nil {
		limited, cancel = context.WithTimeout(ctx, 5*askTimeout)
		defer cancel()
		s.Retention, _ = source.Retention(limited, saved) // check says why it cannot be had
	}
	if away != nil {
		s.unanswered = sys.Config.Redact(away.Error())
	}
	if err := cmp.Or(err, away); err != nil {
		s.Error = sys.Config.Redact(err.Error())
	}
	return s
}
