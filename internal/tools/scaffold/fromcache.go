package scaffold

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/internal/tools/scaffold/infer"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxKeys are listed, at scanRate a second.
	maxKeys  = 2_000_000
	scanRate = 100_000
	// javaString starts a key that a default RedisTemplate has stored.
	javaString = "\xac\xed\x00\x05t"
)

var errEnough = errors.New("enough keys")

// infer makes the rules that the cache confirms. Keys in Java's encoding are a cache of their own.
func (p *Plan) infer(ctx context.Context, db sources.Source, families []*infer.Family) error {
	finder, err := p.finder(ctx, db)
	if err != nil {
		return err
	}
	inference := &infer.Inference{DB: db.(sources.Reader), Families: families, Progress: p.Progress}
	if err := inference.Prepare(ctx); err != nil {
		return err
	}
	err = p.inferFor(ctx, &recognition{Plan: p, finder: finder, inference: inference, cacheName: p.Caches[0].Name}, *p.cache)
	if err != nil || len(p.Caches) == 1 {
		return err
	}
	encoded := *p.cache
	encoded.Encoding = "java"
	encoded.FieldEncoding = "java"
	return p.inferFor(ctx, &recognition{Plan: p, finder: finder, inference: inference, cacheName: p.Caches[1].Name}, encoded)
}

// inferFor takes the queries of a cache's keys where it finds them, and searches the rows for all that those leave.
func (p *Plan) inferFor(ctx context.Context, r *recognition, settings config.Cache) error {
	sink, err := system.OpenSink(&settings)
	if err != nil {
		return err
	}
	defer sink.Close()
	keys, java, err := p.list(ctx, sink, maxKeys)
	if err != nil {
		return err
	}
	if java && p.cache.Kind().Hashes && len(p.Caches) == 1 {
		inJava := append(slices.Clone(p.Caches[0].Settings), setting{"encoding", "java"}, setting{"field_encoding", "java"})
		p.Caches = append(p.Caches, cache{Name: "java", Settings: inJava})
	}
	switch {
	case len(keys) >= maxKeys:
		p.Notes = append(p.Notes, fmt.Sprintf("Only the first %d keys were looked at.", len(keys)))
	case len(keys) == 0 && len(p.Caches) == 1:
		p.Notes = append(p.Notes, "The cache holds no key. Let the application fill it, and run init again.")
	}

	r.keys = keys
	r.inference.Cache = sink.(sinks.Follower)
	if err := r.run(ctx); err != nil {
		return err
	}
	result, err := r.inference.Run(ctx, slices.DeleteFunc(slices.Clone(keys), r.isSettled))
	if err != nil {
		return err
	}
	for _, f := range merged(result.Findings) {
		p.take(f, r.cacheName)
	}
	return p.listUnexplained(ctx, r.inference, r.conclude(result.Left))
}

// merged makes one of the doubts that read alike, as do those about the keys of several generations.
func merged(findings []infer.Finding) (all []infer.Finding) {
	for _, f := range findings {
		i := slices.IndexFunc(all, func(other infer.Finding) bool {
			return f.Doubt != "" && other.Doubt == f.Doubt && other.Family == f.Family && other.Key.String() == f.Key.String()
		})
		if i < 0 {
			all = append(all, f)
		} else {
			all[i].Keys += f.Keys
		}
	}
	return all
}

// list returns about so many keys at most, in order. It leaves out those in Java's encoding, and reports whether it met any.
func (p *Plan) list(ctx context.Context, sink sinks.Sink, most int) (keys []string, java bool, err error) {
	err = scan.NewScanner(sink, scanRate, slog.Default()).Walk(ctx, sinks.Listing{}, func(page []sinks.Entry) error {
		for _, e := range page {
			if strings.HasPrefix(e.Key, javaString) {
				java = true
			} else {
				keys = append(keys, e.Key)
			}
		}
		p.Progress("listing keys", len(keys), -1)
		if len(keys) >= most {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	slices.Sort(keys)
	return slices.Compact(keys), java, err
}

// take makes a finding a key of a rule or, if it is in doubt, a note.
func (p *Plan) take(f infer.Finding, cacheName string) {
	table := f.Family.Members[0]
	isOutsideKey := func(column string) bool { return !slices.Contains(table.Keys[0], column) }
	if f.Doubt == "" && table.KeyOnly && slices.ContainsFunc(f.Columns, isOutsideKey) {
		f.Doubt = "it needs pre-images; with it, `invalidator check` prints the collMod"
	}
	k := key{Key: f.Key, Evidence: evidenceOf(f)}
	if f.Doubt != "" {
		p.Notes = append(p.Notes, fmt.Sprintf("No rule for %v of %q, %d keys: %s.", k, f.Family.Table, f.Keys, f.Doubt))
		return
	}
	if f.Strays != nil {
		strays := strings.Join(f.Strays, " and ")
		p.Notes = append(p.Notes, fmt.Sprintf("Not explained in full: %q also shows rows of %s, to which no foreign key leads.", k.Key, strays))
	}
	// A glob would let a purge take the neighbours that start alike, so it is given only where there are none.
	if f.Alone && !purgeable(f.Family, f.Key) {
		k.PurgeMatch = f.Glob
	}

	r := p.ruleOf(f, cacheName)
	if !slices.ContainsFunc(r.Keys, func(o key) bool { return o.Key.String() == k.Key.String() }) {
		r.Keys = append(r.Keys, k)
	}
}

func evidenceOf(f infer.Finding) string {
	if f.Listed {
		return fmt.Sprintf("%d keys, whose values list rows of this table or of one that is joined to it", f.Keys)
	}
	return fmt.Sprintf("%d keys; %d of %d sampled values hold the row's %s", f.Keys, f.Confirmed, f.Tried, strings.Join(f.ColumnsFound, ", "))
}

// ruleOf returns the rule with a finding's table, cache and joins. It adds one if there is none.
func (p *Plan) ruleOf(f infer.Finding, cacheName string) *rule {
	r := rule{Table: f.Family.Table.String(), Cache: cacheName, Counts: f.Counts && f.DependsOn != nil}
	for _, d := range f.DependsOn {
		r.DependsOn = append(r.DependsOn, ruletext.Dependency(p.Noun, d))
		r.dependencies = append(r.dependencies, withAnyLimits(d))
	}
	slices.Sort(r.DependsOn)
	for i, o := range p.Rules {
		if o.Table == r.Table && o.Cache == r.Cache && slices.Equal(o.DependsOn, r.DependsOn) {
			return &p.Rules[i]
		}
	}

	name := f.Family.Table.Name
	if cacheName != p.Caches[0].Name {
		name += "-" + cacheName
	}
	r.Name = ruletext.FreeName(name, p.named())
	p.Rules = append(p.Rules, r)
	return &p.Rules[len(p.Rules)-1]
}

// withAnyLimits lets a dependency compile. Its queries are never run here.
func withAnyLimits(d keymap.Dependency) keymap.Dependency {
	d.MaxRows = 1
	d.Timeout = time.Second
	return d
}

// named returns all the rules so far, of which only the names count.
func (p *Plan) named() []ruletext.Rule {
	rules := p.derivedRules()
	for _, r := range p.Rules {
		rules = append(rules, ruletext.Rule{Rule: keymap.Rule{Name: r.Name}})
	}
	return rules
}
