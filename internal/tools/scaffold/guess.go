package scaffold

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/keymap/template"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/internal/tools/scaffold/infer"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// guess makes a rule for each table that has a unique key.
func (p *Plan) guess(families []*infer.Family) error {
	for _, f := range families {
		if r := ruleFor(f); len(r.Keys) > 0 {
			if slices.ContainsFunc(p.Rules, func(other rule) bool { return other.Name == r.Name }) {
				r.Name = r.Table
			}
			p.Rules = append(p.Rules, r)
		} else {
			p.Notes = append(p.Notes, fmt.Sprintf("%q has no unique key that a template can spell.", f.Table.Name))
		}
	}
	if len(p.Rules) == 0 {
		return fmt.Errorf("no %s that the user can see has a unique key", p.Noun)
	}
	return nil
}

// dropContradicted turns each guess into a comment if the cache holds keys, and none that fits it. A cache that does not answer contradicts nothing.
func (p *Plan) dropContradicted(ctx context.Context) {
	const (
		patience = 3 * time.Second
		most     = 100_000
	)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	sink, err := system.OpenSink(p.cache)
	if err != nil {
		return
	}
	defer sink.Close()
	keys, java, _ := p.list(ctx, sink, most) // those that it has listed count
	if len(keys) == 0 && !java {
		return
	}
	for i, r := range p.Rules {
		p.Rules[i].Keys = slices.DeleteFunc(r.Keys, func(k key) bool {
			wide := outline(k.Key)
			if slices.ContainsFunc(keys, func(cached string) bool { return glob.Match(wide, cached) }) {
				return false
			}
			p.Notes = append(p.Notes, fmt.Sprintf("No key in the cache fits this guess: {name: %s, %s: %q, keys: [%v]}", ruletext.Scalar(r.Name), p.Noun, r.Table, k))
			return true
		})
	}
	p.Rules = slices.DeleteFunc(p.Rules, func(r rule) bool { return len(r.Keys) == 0 })
}

// ruleFor guesses a key for each unique key of a table.
func ruleFor(f *infer.Family) rule {
	r := rule{Name: f.Table.Name, Table: f.Table.String()}
	for i, columns := range f.Members[0].Keys {
		k, usable := keyFor(f, columns, i == 0)
		switch {
		case !usable || slices.ContainsFunc(r.Keys, func(other key) bool { return other.Key.Key == k.Key }):
		case i > 0 && f.Members[0].KeyOnly:
			r.Later = append(r.Later, key{Key: k})
		default:
			r.Keys = append(r.Keys, key{Key: k})
		}
	}
	return r
}

// keyFor guesses the key for some columns, and reports whether a template can spell them.
func keyFor(f *infer.Family, columns []string, primary bool) (k keymap.Key, usable bool) {
	head := f.Table.Name
	if !primary {
		head += ":" + strings.Join(columns, ":")
	}
	tenant := ""
	if strings.Contains(f.Table.DB, "*") {
		tenant = "{$1}:"
	}
	k.Key = tenant + template.Escape(head)
	usable = true
	for _, name := range columns {
		p, ok := placeholder(f.Members[0], name)
		k.Key += ":" + p
		usable = usable && ok
	}
	return k, usable
}

func placeholder(t sources.TableInfo, name string) (text string, ok bool) {
	kind := sources.Text
	columns := slices.Concat(t.Columns, t.Fields)
	if i := slices.IndexFunc(columns, func(c sources.Column) bool { return c.Name == name }); i >= 0 {
		kind = columns[i].Kind
	}
	ok = kind != sources.Float && kind != sources.Document && !strings.ContainsAny(name, `{}|'"$`)
	if kind == sources.Binary {
		name += "|hex"
	}
	return "{" + name + "}", ok
}
