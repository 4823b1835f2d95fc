package scaffold

import (
	"fmt"
	"slices"
	"strings"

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

var braces = strings.NewReplacer("{", "{{", "}", "}}")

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

func keyFor(f *infer.Family, columns []string, primary bool) (k keymap.Key, usable bool) {
	head := f.Table.Name
	if !primary {
		head += ":" + strings.Join(columns, ":")
	}
	tenant := ""
	if strings.Contains(f.Table.DB, "*") {
		tenant = "{$1}:"
	}
	k.Key, usable = tenant+braces.Replace(head), true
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
