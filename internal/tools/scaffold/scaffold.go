// Package scaffold writes a first configuration from a live database, and from the keys of a live cache.
package scaffold

import (
	"bytes"
	"cmp"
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
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/internal/tools/scaffold/infer"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

//go:embed invalidator.yaml.tmpl
var text string

var layout = template.Must(template.New("").Funcs(template.FuncMap{"quote": strconv.Quote, "comment": ruletext.Comment}).Parse(text))

// A Plan is a configuration without its rules yet.
type Plan struct {
	Source []setting
	Caches []cache
	Noun   string
	Rules  []rule
	// Derived are the rules that come from queries. Rules has the others.
	Derived []derivation
	// Notes are comments that end the file, and Advice is for the terminal.
	Notes, Advice []string
	// Queries is the text of a file of the application's statements.
	Queries string
	// Preparations are the statements that must be run in the database before the rules work.
	Preparations []string
	// FromCache says that the rules come from its keys. Progress is told of each step.
	FromCache bool
	Progress  func(stage string, done, all int)

	database *config.Source
	cache    *config.Cache
	tables   sources.Table
}

type cache struct {
	Name     string
	Settings []setting
}

type rule struct {
	Name, Table, Cache string
	Keys               []key
	// Later are the keys that need pre-images.
	Later []key
	// DependsOn are the items of that setting, and Joins those that it could have. Counts is as in an infer.Finding.
	DependsOn, Joins []string
	Counts           bool
	Test             string
	// dependencies are DependsOn, as they are compiled.
	dependencies []keymap.Dependency
}

type key struct {
	keymap.Key
	// Evidence is a comment.
	Evidence string
}

// String returns k as an item of keys.
func (k key) String() string { return ruletext.Key(k.Key) }

// New reads the URLs of a database and a cache, and a glob of tables, which may name their databases too.
func New(database, cacheURL, tables string) (*Plan, error) {
	p := &Plan{Noun: "table", Caches: []cache{{Name: "cache"}}}
	var errDatabase, errCache error
	p.database, p.Source, errDatabase = parseDatabase(database)
	p.cache, p.Caches[0].Settings, errCache = parseCache(cacheURL)
	if err := errors.Join(errDatabase, errCache); err != nil {
		return nil, err
	}
	p.tables = sources.Table{DB: p.database.Database, Name: cmp.Or(tables, "*")}
	if db, name, qualified := strings.Cut(tables, "."); qualified {
		p.tables = sources.Table{DB: db, Name: name}
	}
	switch {
	case p.tables.DB == "" && p.database.Kind().Relayed: // each database by itself
	case p.tables.DB == "" || p.tables.Name == "":
		return nil, errDatabaseURL
	case p.database.Database != "" && !strings.Contains(p.database.Database, "*"):
		p.Source = append(p.Source, setting{"database", literal(p.database.Database)})
	}
	if !p.database.Kind().SQL {
		p.Noun = "collection"
	}
	return p, nil
}

// Write returns the configuration.
func (p *Plan) Write(ctx context.Context) ([]byte, error) {
	if p.FromCache && p.database.Kind().Relayed {
		return nil, errors.New("--from-cache needs a database to ask; give --database that instead of its topics")
	}
	watched := sources.Table{DB: cmp.Or(p.tables.DB, "*"), Name: p.tables.Name}
	db, err := system.OpenSource(p.database, sources.Watches{{Table: watched}}, slog.Default(), nil)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	tables, _, err := sources.Tables(ctx, db)
	if err != nil {
		return nil, err
	}
	families := p.families(tables)
	switch {
	case len(families) == 0:
		err = fmt.Errorf("the user can see no %s %s", p.Noun, watched)
	case p.FromCache:
		err = p.infer(ctx, db, families)
	default:
		err = p.guess(families)
		p.dropContradicted(ctx)
	}
	if err != nil {
		return nil, err
	}
	joins := suggestJoins(tables)
	for i, r := range p.Rules {
		f := families[slices.IndexFunc(families, func(f *infer.Family) bool { return f.Table.String() == r.Table })]
		if !p.FromCache {
			p.Rules[i].Joins = joins[f.Members[0].Table]
		}
		p.Rules[i].Test, err = testFor(p.database, f, r.Keys)
		if err != nil {
			return nil, err
		}
	}
	if _, ok := db.(sources.Preparer); ok && p.Count() > 0 {
		if err := p.prepare(ctx); err != nil {
			return nil, err
		}
	}
	var out bytes.Buffer
	err = layout.Execute(&out, p)
	return out.Bytes(), err
}

// Count returns how many rules it has.
func (p *Plan) Count() int { return len(p.named()) }

// prepare asks a source that watches what the rules do for its Preparations.
func (p *Plan) prepare(ctx context.Context) error {
	var rules []keymap.Rule
	for _, r := range p.Rules {
		db, name, _ := strings.Cut(r.Table, ".")
		spec := keymap.Rule{Name: r.Name, Tables: []sources.Table{{DB: db, Name: name}}, Caches: []keymap.Cache{{}}, DependsOn: r.dependencies}
		for _, k := range r.Keys {
			spec.Keys = append(spec.Keys, k.Key)
		}
		rules = append(rules, spec)
	}
	for _, r := range p.derivedRules() {
		r.Caches = []keymap.Cache{{}}
		r.DependsOn = slices.Clone(r.DependsOn)
		for i := range r.DependsOn {
			r.DependsOn[i] = withAnyLimits(r.DependsOn[i])
		}
		rules = append(rules, r.Rule)
	}
	m, err := p.database.Compile(rules...)
	if err != nil {
		return err
	}
	db, err := system.OpenSource(p.database, m.Watches(), slog.Default(), nil)
	if err != nil {
		return err
	}
	defer db.Close()
	p.Preparations, err = db.(sources.Preparer).Preparations(ctx)
	return err
}

// families puts the tables of one name together.
func (p *Plan) families(tables []sources.TableInfo) (all []*infer.Family) {
	byName := map[sources.Table]*infer.Family{}
	for _, t := range tables {
		name := sources.Table{DB: cmp.Or(p.tables.DB, t.Table.DB), Name: t.Table.Name}
		if byName[name] == nil {
			byName[name] = &infer.Family{Table: name}
			all = append(all, byName[name])
		}
		byName[name].Members = append(byName[name].Members, t)
	}
	return all
}

// purgeable reports whether a key needs no purge_match.
func purgeable(f *infer.Family, k keymap.Key) bool {
	r := keymap.Rule{Tables: []sources.Table{f.Table}, Caches: []keymap.Cache{{}}, Keys: []keymap.Key{k}}
	m, err := keymap.Compile([]keymap.Rule{r}, keymap.Options{Columns: f.Members[0].Columns != nil || f.Members[0].Unlisted})
	if err == nil {
		known := &keymap.Columns{}
		m.Learn(known, f.Members)
		_, err = m.Shapes("", "", known, keymap.Scope{})
	}
	return err == nil
}
