// Package scaffold writes a first configuration from a live database.
package scaffold

import (
	"bytes"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"text/template"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/text/glob"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

//go:embed invalidator.yaml.tmpl
var text string

var layout = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote}).Parse(text))

// A Plan is a configuration without its rules yet.
type Plan struct {
	Source, Cache []setting
	Noun          string
	Rules         []rule
	Skipped       []string

	database *config.Source
}

type rule struct {
	Name, Table string
	Keys        []key
	// Later are the keys that need pre-images.
	Later []key
	// Joins are the items that depends_on could have.
	Joins []string
	Test  string
}

func (r rule) specs() (keys []keymap.Key) {
	for _, k := range r.Keys {
		keys = append(keys, keymap.Key{Key: k.Template})
	}
	return keys
}

// A key has a glob if its template alone would not let it be purged.
type key struct{ Template, Match string }

// String returns k as an item of keys.
func (k key) String() string {
	if k.Match == "" {
		return strconv.Quote(k.Template)
	}
	return fmt.Sprintf("{key: %q, purge_match: %q}", k.Template, k.Match)
}

// New reads the URLs of a database and a cache.
func New(database, cache string) (*Plan, error) {
	p := &Plan{Noun: "table"}
	var errDatabase, errCache error
	p.database, p.Source, errDatabase = parseDatabase(database)
	p.Cache, errCache = parseCache(cache)
	return p, errors.Join(errDatabase, errCache)
}

// Write returns the configuration, with a rule for each table that has a unique key.
func (p *Plan) Write(ctx context.Context) ([]byte, error) {
	db, err := p.database.Kind().Open(p.database, sources.Watches{{Table: sources.Table{DB: p.database.Database, Name: "*"}}}, slog.Default(), nil)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	tables, err := db.Tables(ctx)
	if err != nil {
		return nil, err
	}
	if !p.database.Kind().SQL {
		p.Noun = "collection"
	}
	joins := suggestJoins(tables)
	for _, t := range tables {
		if r := ruleFor(t); len(r.Keys) > 0 {
			r.Joins = joins[t.Table]
			r.Test, err = testFor(p.database, t, r.specs())
			if err != nil {
				return nil, err
			}
			p.Rules = append(p.Rules, r)
		} else {
			p.Skipped = append(p.Skipped, t.Table.Name)
		}
	}
	if len(p.Rules) == 0 {
		return nil, fmt.Errorf("database %s has no %s with a unique key that the user can see", p.database.Database, p.Noun)
	}
	var out bytes.Buffer
	err = layout.Execute(&out, p)
	return out.Bytes(), err
}

var braces = strings.NewReplacer("{", "{{", "}", "}}")

func ruleFor(t sources.TableInfo) rule {
	r := rule{Name: t.Table.Name, Table: t.Table.String()}
	for i, columns := range t.Keys {
		k, usable := keyFor(t, columns, i == 0)
		switch {
		case !usable || slices.Contains(r.Keys, k):
		case i > 0 && t.KeyOnly:
			r.Later = append(r.Later, k)
		default:
			r.Keys = append(r.Keys, k)
		}
	}
	return r
}

func keyFor(t sources.TableInfo, columns []string, primary bool) (k key, usable bool) {
	head := t.Table.Name
	if !primary {
		head += ":" + strings.Join(columns, ":")
	}
	k.Template, usable = braces.Replace(head), true
	for _, name := range columns {
		p, ok := placeholder(t, name)
		k.Template += ":" + p
		usable = usable && ok
	}
	if usable && !purgeable(t, k.Template) {
		k.Match = glob.Escape(head) + strings.Repeat(":*", len(columns))
	}
	return k, usable
}

func purgeable(t sources.TableInfo, template string) bool {
	r := keymap.Rule{Tables: []sources.Table{t.Table}, Caches: []keymap.Cache{{}}, Keys: []keymap.Key{{Key: template}}}
	m, err := keymap.Compile([]keymap.Rule{r}, keymap.Options{Columns: t.Columns != nil})
	if err == nil {
		known := &keymap.Columns{}
		m.Learn(known, []sources.TableInfo{t})
		_, err = m.Shapes("", "", known)
	}
	return err == nil
}

func placeholder(t sources.TableInfo, name string) (text string, ok bool) {
	kind := sources.Text
	if i := slices.IndexFunc(t.Columns, func(c sources.Column) bool { return c.Name == name }); i >= 0 {
		kind = t.Columns[i].Kind
	}
	ok = kind != sources.Float && kind != sources.Document && !strings.ContainsAny(name, `{}|'"$`)
	if kind == sources.Binary {
		name += "|hex"
	}
	return "{" + name + "}", ok
}
