package scaffold

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/scan/inventory"
	"github.com/invalidator/invalidator/internal/tools/derive"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/internal/tools/scaffold/infer"
	"github.com/invalidator/invalidator/internal/tools/scaffold/recognise"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// maxShapesSought bounds the shapes for which a query is sought, the largest first.
const maxShapesSought = 300

// A derivation is the rules of one shape, and the queries that they come from.
type derivation struct {
	recognise.Match
	keys int
}

// String returns items of rules.
func (d derivation) String() string {
	text := ruletext.Comment("  ", fmt.Sprintf("%s, %d keys, holds the result of:", d.Key, d.keys))
	for _, query := range d.Queries {
		text += ruletext.Comment("  ", "  "+query)
	}
	for _, r := range d.Rules {
		text += r.String()
	}
	return text
}

// finder returns a Finder that knows the application's statements. It knows none unless the tables lie in one SQL database.
func (p *Plan) finder(ctx context.Context, db sources.Source) (*recognise.Finder, error) {
	dictionary, isSQL := db.(sources.Dictionary)
	if !isSQL || strings.Contains(p.tables.DB, "*") {
		if p.Queries != "" {
			return nil, errors.New("--queries needs an SQL database, and --tables with no * in the database's name")
		}
		return &recognise.Finder{}, nil
	}
	postgres := p.database.Type == config.Postgres
	finder := &recognise.Finder{Deriver: &derive.Deriver{Dictionary: dictionary, Postgres: postgres, Home: p.tables.DB}}
	given, err := recognise.Split(p.Queries, postgres)
	if err != nil {
		return nil, fmt.Errorf("--queries: %w", err)
	}
	listed, problem, err := dictionary.Statements(ctx, p.tables.DB)
	if err != nil {
		return nil, err
	}
	if problem != nil && len(given) == 0 {
		p.Advice = append(p.Advice, fmt.Sprintf("Rules are best derived from the application's queries, but %s. To mend that, %s; or give the queries with --queries FILE.", problem.What, problem.Remedy))
	}
	for i, text := range slices.Concat(given, listed) {
		p.Progress("reading statements", i, len(given)+len(listed))
		err := finder.Add(ctx, text, func(t sources.Table) bool { return t.Fits(p.tables) })
		if err != nil && i < len(given) && len(p.Advice) < 10 {
			p.Advice = append(p.Advice, fmt.Sprintf("Statement %d of --queries was passed over: %v.", i+1, err))
		}
	}
	return finder, ctx.Err()
}

func shapesOf(keys []string) []inventory.Group {
	var shapes inventory.Shapes
	for _, key := range keys {
		shapes.Add(sinks.Entry{Key: key})
	}
	return shapes.Groups()
}

// A recognition finds the queries for the keys of one cache.
type recognition struct {
	*Plan
	finder    *recognise.Finder
	inference *infer.Inference
	cacheName string
	// keys are all of the cache's, and matches those that have been found so far.
	keys    []string
	matches []recognise.Match
}

// run seeks the queries of each shape, and of each key that may be a list of its own.
func (r *recognition) run(ctx context.Context) error {
	if r.finder.Len() == 0 {
		return nil
	}
	groups := shapesOf(r.keys)
	groups = groups[:min(len(groups), maxShapesSought)]
	for i, g := range groups {
		r.Progress("trying statements", i, len(groups))
		examples := slices.DeleteFunc(g.Examples(), r.isMatched)
		samples, err := r.inference.Read(ctx, examples)
		if err != nil {
			return err
		}
		if len(samples) > 1 {
			found, err := r.find(ctx, g.Shape, samples)
			if err != nil {
				return err
			}
			if found {
				continue
			}
		}
		for _, one := range samples { // a few keys that fell together may each be a list of its own
			if int(g.Keys) <= len(g.Examples()) && r.inference.MayBeList(one.Key) {
				if _, err := r.find(ctx, one.Key, []infer.Reading{one}); err != nil {
					return err
				}
			}
		}
	}
	return ctx.Err()
}

func (r *recognition) isMatched(key string) bool {
	return slices.ContainsFunc(r.matches, func(m recognise.Match) bool { return m.Fits(key) })
}

// isSettled reports whether a key needs no search of the rows.
func (r *recognition) isSettled(key string) bool {
	return slices.ContainsFunc(r.matches, func(m recognise.Match) bool { return m.Whole && m.Doubt == "" && m.Fits(key) })
}

// find reports whether some queries explain the samples of a shape. Unless that is in doubt, it adds their rules.
func (r *recognition) find(ctx context.Context, shape string, samples []infer.Reading) (bool, error) {
	m, found := r.finder.Find(ctx, shape, samples)
	if !found {
		return false, nil
	}
	others := slices.DeleteFunc(slices.Clone(r.keys), m.Fits)
	for i, rule := range m.Rules {
		key := &m.Rules[i].Keys[0]
		wide := outline(*key)
		takesOthers := slices.ContainsFunc(others, func(other string) bool { return glob.Match(wide, other) })
		if m.FreeText && !takesOthers && !strings.ContainsAny(wide, "{}") {
			key.PurgeMatch = wide
		}
		if key.Pattern != "" && takesOthers && m.Doubt == "" {
			m.Doubt = fmt.Sprintf("its query needs the pattern %q, which other keys would fit too", key.Pattern)
		}
		if len(r.Caches) > 1 {
			m.Rules[i].Cache = r.cacheName
		}
		m.Rules[i].Name = ruletext.FreeName(rule.Name, append(r.named(), m.Rules[:i]...))
	}
	r.matches = append(r.matches, m)
	if m.Doubt != "" {
		return true, nil
	}
	r.Derived = append(r.Derived, derivation{m, len(r.keys) - len(others)})
	return true, ruletext.AddTests(m.Rules, r.database, r.cache)
}

// outline returns the glob in which each placeholder of a key is any text.
func outline(k keymap.Key) (wide string) {
	segments, _ := template.Parse(k.String()) // it has been written here
	for _, s := range segments {
		switch {
		case s.Name != "":
			wide += "*"
		case k.Pattern != "":
			wide += s.Text
		default:
			wide += glob.Escape(s.Text)
		}
	}
	return wide
}

func (p *Plan) derivedRules() (rules []ruletext.Rule) {
	for _, d := range p.Derived {
		rules = append(rules, d.Rules...)
	}
	return rules
}

// conclude takes the keys that the search of rows has left. It notes the matches that they belong to, and returns those of none.
func (r *recognition) conclude(left []string) []string {
	for _, m := range r.matches {
		before := len(left)
		left = slices.DeleteFunc(left, m.Fits)
		switch keys := before - len(left); {
		case keys == 0:
		case m.Doubt != "":
			r.Notes = append(r.Notes, fmt.Sprintf("No rule for %q, %d keys: %s.", m.Key, keys, m.Doubt))
		case m.Lacks != "":
			r.Notes = append(r.Notes, fmt.Sprintf("Not explained in full: %q, %d keys: its values also hold %s that no query was found for.", m.Key, keys, m.Lacks))
		}
	}
	return left
}
