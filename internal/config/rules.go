package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/keymap/nearest"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sources"
)

// A ruleCompiler checks the rules against the servers' settings, and gives each source its keymap.Map.
type ruleCompiler struct{ *faultList }

// compile completes each rule with what it inherits, and compiles the rules of each source together.
func (rc ruleCompiler) compile(c *Config) {
	if len(c.Rules) == 0 && len(rc.faults) == 0 {
		rc.report("rules", "there are none; `invalidator init` and `invalidator derive` write some to start from")
	}
	specs := map[string][]keymap.Rule{}
	paths := map[string][]string{}
	seen := map[string]place{}
	c.named = map[string]*Rule{}
	for i, r := range c.Rules {
		path := fmt.Sprintf("rules[%d]", i)
		if first, ok := seen[r.Name]; ok || r.Name == "" {
			rc.report(path+".name", "each rule needs a name of its own; %q is also at %s", r.Name, cmp.Or(first, rc.places[path]))
		}
		seen[r.Name] = rc.places[path]
		c.named[r.Name] = r
		r.OnGap = r.OnGap.over(c.OnGap)
		if r.IgnoreGaps == nil {
			r.IgnoreGaps = c.IgnoreGaps
		}
		r.Source = choose(rc.faultList, path+".source", r.Source, c.Sources)
		if r.Source != "" {
			specs[r.Source] = append(specs[r.Source], rc.spec(path, r, c))
			paths[r.Source] = append(paths[r.Source], path)
		}
		for _, name := range r.Cache {
			if cache := c.Caches[name]; cache != nil && r.DeleteAgainAfter != nil {
				cache.ruleDelays[r.Name] = inOrder(r.DeleteAgainAfter)
			}
		}
	}
	for _, cache := range c.Caches {
		cache.mergeDelays()
	}
	for name, rules := range specs {
		rc.compileSource(c.Sources[name], rules, paths[name])
	}
}

// compileSource gives a source its Map. Paths says where each of its rules was written.
func (rc ruleCompiler) compileSource(s *Source, rules []keymap.Rule, paths []string) {
	var err error
	s.Map, err = s.Compile(rules...)
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return
	}
	for _, err := range joined.Unwrap() {
		e, ok := errors.AsType[*keymap.RuleError](err)
		// What is wrong with a rule's tables and caches has been said already, with a better hint.
		if ok && e.Setting != "table" && e.Setting != "cache" {
			rc.report(paths[e.Rule]+"."+e.Setting, "%v", e.Err)
		}
	}
}

// Compile compiles rules as those of s are.
func (s *Source) Compile(rules ...keymap.Rule) (*keymap.Map, error) {
	return keymap.Compile(rules, keymap.Options{Columns: s.Kind().SQL, SQL: s.Kind().Syntax, Location: s.Location})
}

// choose returns name, or the only one there is, or "" after a report.
func choose[T any](d *faultList, path, name string, among map[string]*T) string {
	names := slices.Sorted(maps.Keys(among))
	switch {
	case among[name] != nil:
		return name
	case name == "" && len(names) == 1:
		return names[0]
	case len(names) == 0 && len(d.faults) > 0:
	case name == "":
		d.report(path, "it is missing; name one of [%s]", strings.Join(names, ", "))
	default:
		d.report(path, "%q is not defined%s", name, nearest.Hint(name, names))
	}
	return ""
}

// spec resolves the names in a rule, and returns it as keymap takes it.
func (rc ruleCompiler) spec(path string, r *Rule, c *Config) keymap.Rule {
	source := c.Sources[r.Source]
	rc.resolveTables(path, r, source)
	if source.Kind().Relayed {
		rc.refuseQueries(path, r)
	}
	spec := keymap.Rule{
		Name:          r.Name,
		Tables:        r.Tables,
		When:          r.When,
		OnlyChanged:   r.OnlyChanged,
		IgnoreChanged: r.IgnoreChanged,
		Vars:          map[string]keymap.Var{},
		Lookup:        rc.lookup(path+".lookup", r.Lookup, source),
	}
	for i, dependency := range r.DependsOn {
		spec.DependsOn = append(spec.DependsOn, rc.dependency(fmt.Sprintf("%s.depends_on[%d]", path, i), dependency))
	}
	for name, v := range r.Vars {
		spec.Vars[name] = keymap.Var(v)
	}
	if len(r.Cache) == 0 {
		r.Cache = []string{""}
	}
	inMemcached := false
	for i := range r.Cache {
		r.Cache[i] = choose(rc.faultList, path+".cache", r.Cache[i], c.Caches)
		if r.Cache[i] == "" {
			continue
		}
		cache := c.Caches[r.Cache[i]]
		spec.Caches = append(spec.Caches, keymap.Cache{
			Name:    r.Cache[i],
			Prefix:  cache.Prefix,
			Paths:   cache.HasPaths(),
			Repeats: repeatsOf(r, cache),
		})
		if cache.Type == Memcached {
			inMemcached = true
		}
	}
	for _, cache := range spec.Caches {
		if c.Caches[cache.Name].Type == Web {
			rc.checkRequests(path, r, cache.Name, c)
		}
	}
	for i, k := range r.Keys {
		spec.Keys = append(spec.Keys, rc.key(fmt.Sprintf("%s.keys[%d]", path, i), k, inMemcached))
	}
	for i, t := range r.Tests {
		rc.resolveTest(fmt.Sprintf("%s.tests[%d]", path, i), t, r, source)
	}
	r.Spec = spec
	r.sign(spec, c)
	return spec
}

func (rc ruleCompiler) key(path string, k Key, inMemcached bool) keymap.Key {
	key := keymap.Key{
		Key:          k.Key,
		Field:        k.Field,
		Pattern:      k.Pattern,
		MembersOf:    k.MembersOf,
		MemberPrefix: k.MemberPrefix,
		Bump:         k.Bump,
		Create:       k.Create,
		IgnoreCase:   k.IgnoreCase,
		PurgeMatch:   k.PurgeMatch,
	}
	if k.Audit != nil {
		key.Audit = k.Audit.Compare
		key.AuditContains = k.Audit.Contains
		if len(key.Audit)+len(key.AuditContains) == 0 {
			rc.report(path+".audit", "give compare or contains")
		}
	}
	if k.Field != "" && inMemcached {
		rc.report(path+".field", "Memcached has no hashes")
	}
	if k.MembersOf != "" && inMemcached {
		rc.report(path+".members_of", "Memcached has no sets")
	}
	return key
}

// repeatsOf is a keymap.Cache.Repeats.
func repeatsOf(r *Rule, cache *Cache) string {
	if r.DeleteAgainAfter == nil {
		return fmt.Sprint(inOrder(cache.DeleteAgainAfter))
	}
	return fmt.Sprint(inOrder(r.DeleteAgainAfter))
}

func (rc ruleCompiler) resolveTables(path string, r *Rule, source *Source) {
	if (len(r.Table) == 0) == (len(r.Collection) == 0) {
		rc.report(path, "give either table or collection")
	}
	for i, name := range r.Table {
		r.Tables = append(r.Tables, rc.table(fmt.Sprintf("%s.table[%d]", path, i), name, source))
	}
	for i, name := range r.Collection {
		r.Tables = append(r.Tables, rc.table(fmt.Sprintf("%s.collection[%d]", path, i), name, source))
	}
}

func (rc ruleCompiler) table(path, name string, source *Source) sources.Table {
	db, table, qualified := strings.Cut(name, ".")
	if !qualified {
		db = source.Database
		table = name
	}
	if (db == "" || table == "") && source.Type != "" {
		rc.report(path, "write %q as database.name, or give the source a database", name)
	}
	return sources.Table{DB: db, Name: table}
}

func (rc ruleCompiler) dependency(path string, dep Dependency) keymap.Dependency {
	last := Link{Table: dep.Table, Collection: dep.Collection, Match: dep.Match, Ancestors: dep.Ancestors, Descendants: dep.Descendants}
	spec := keymap.Dependency{
		Link:          rc.link(path, last),
		OnlyChanged:   dep.OnlyChanged,
		IgnoreChanged: dep.IgnoreChanged,
		MaxRows:       dep.MaxRows,
		Timeout:       dep.Timeout,
	}
	for i, l := range dep.Through {
		spec.Through = append(spec.Through, rc.link(fmt.Sprintf("%s.through[%d]", path, i), l))
	}
	return spec
}

// link reads one step of a dependency. A dot in its table's name ends the name of a database.
func (rc ruleCompiler) link(path string, l Link) keymap.Link {
	namesBoth := l.Table != "" && l.Collection != ""
	namesNothing := l.Table+l.Collection+l.Ancestors+l.Descendants == ""
	if namesBoth || namesNothing {
		rc.report(path, "give either table or collection")
		rc.doubtful[path] = true
	}
	spec := keymap.Link{
		Table:       sources.Table{Name: cmp.Or(l.Table, l.Collection)},
		Match:       l.Match,
		Ancestors:   l.Ancestors,
		Descendants: l.Descendants,
		Counts:      l.OnlyChanged,
	}
	if db, name, qualified := strings.Cut(spec.Table.Name, "."); qualified {
		spec.Table = sources.Table{DB: db, Name: name}
	}
	return spec
}

// lookup checks that a lookup has the settings for its kind of source. It returns nil if l is.
func (rc ruleCompiler) lookup(path string, l *Lookup, source *Source) *keymap.Lookup {
	if l == nil {
		return nil
	}
	spec := &keymap.Lookup{
		SQL:     l.SQL,
		DB:      source.Database,
		Fields:  l.Fields,
		MaxRows: l.MaxRows,
		Timeout: l.Timeout,
		Match:   map[string]keymap.Operand{},
	}
	isForSQL := l.SQL != "" && l.Collection == "" && l.Match == nil && l.Fields == nil
	isForMongoDB := l.SQL == "" && l.Collection != "" && len(l.Match) > 0 && len(l.Fields) > 0
	switch sql := source.Kind().SQL; {
	case l.Timeout == 0:
		rc.report(path, "timeout must be above 0")
	case source.Kind().check == nil: // its type has been reported
	case sql && !isForSQL:
		rc.report(path, "on an SQL database a lookup has sql, and no collection, match or fields")
	case !sql && !isForMongoDB:
		rc.report(path, "on MongoDB a lookup has collection, match and fields, and no sql")
	case !sql:
		spec.Collection = rc.table(path+".collection", l.Collection, source)
	}
	for field, n := range l.Match {
		operand := keymap.Operand{Constant: n.Value()}
		if rc.expect(n, yaml.ScalarNode, path+".match."+field) && operand.Constant.Kind == sources.Text {
			operand.Template = n.text
		}
		spec.Match[field] = operand
	}
	return spec
}

// resolveTest checks the rows of a test, and finds the table in which they live.
func (rc ruleCompiler) resolveTest(path string, t *Test, r *Rule, source *Source) {
	t.Place = rc.places[path].String()
	if t.Before == nil && t.After == nil {
		rc.report(path, "give before, after or both")
	}
	for _, row := range append([]*Node{t.Before, t.After}, t.Lookup...) {
		if row != nil && row.kind != yaml.MappingNode {
			rc.fail(row.place, "%s: a row is written as {column: value}", path)
		}
	}
	plain := slices.IndexFunc(r.Tables, func(t sources.Table) bool { return !strings.Contains(t.String(), "*") })
	switch {
	case t.Table != "" && len(r.DependsOn) > 0 && plain >= 0 && !strings.Contains(t.Table, "."):
		t.At = sources.Table{DB: r.Tables[plain].DB, Name: t.Table}
	case t.Table != "":
		t.At = rc.table(path+".table", t.Table, source)
		if len(r.DependsOn) == 0 && !slices.ContainsFunc(r.Tables, t.At.Fits) {
			rc.report(path+".table", "the rule does not cover %s", t.At)
		}
	case plain >= 0:
		t.At = r.Tables[plain]
	case len(r.Tables) > 0:
		rc.report(path, "the rule's table is a glob, so the test must name its table")
	}
}

// TablesAmong returns those of some tables that are the rule's own.
func (r *Rule) TablesAmong(all []sources.TableInfo) (own []sources.TableInfo) {
	for _, t := range all {
		if slices.ContainsFunc(r.Tables, t.Table.Fits) {
			own = append(own, t)
		}
	}
	return own
}

// checkRequests holds a rule's keys against one of its caches, which is reached by HTTP.
func (rc ruleCompiler) checkRequests(path string, r *Rule, name string, c *Config) {
	cache := c.Caches[name]
	lacksPaths := func(other string) bool { return c.Caches[other] != nil && !c.Caches[other].HasPaths() }
	if cache.HasPaths() && slices.ContainsFunc(r.Cache, lacksPaths) {
		rc.report(path+".cache", "the keys of cache %s are paths, which are spelt differently; give it a rule of its own", name)
	}
	for variable, v := range r.Vars {
		if v.Cached {
			rc.report(path+".vars."+variable, "nothing can be read from cache %s", name)
		}
	}
	for i, k := range r.Keys {
		at := fmt.Sprintf("%s.keys[%d]", path, i)
		segments, err := template.Parse(template.Escape(cache.Prefix) + k.Key)
		hasOptions := k.Field != "" || k.IgnoreCase || k.Audit != nil || k.PurgeMatch != ""
		switch {
		case k.Key == "" || hasOptions:
			rc.report(at, "cache %s is reached by HTTP, and takes only a plain key", name)
		case err != nil: // the compiler says why
		case cache.HasPaths() && !strings.HasPrefix(segments[0].Text, "/"):
			rc.report(at, "a key of cache %s is a path, and must start with /; for tags, give the cache a key_header", name)
		case cache.HasPaths() && slices.ContainsFunc(segments, func(s template.Segment) bool { return unfitForPath.MatchString(s.Text) }):
			rc.report(at, "write the path as a browser sends it: percent-encoded, and with no #")
		case cache.Purge == nil && slices.ContainsFunc(segments, func(s template.Segment) bool { return s.Name != "" }):
			rc.report(at, "it has a placeholder, so cache %s needs a purge for its gaps, such as purge: {method: BAN, path: /}", name)
		}
	}
}

// refuseQueries reports the settings of a rule that need a database.
func (rc ruleCompiler) refuseQueries(path string, r *Rule) {
	refuse := func(setting string, used bool) {
		if used {
			rc.report(path+"."+setting, "%v", errRelayed)
			rc.doubtful[path+"."+setting] = true
		}
	}
	refuse("lookup", r.Lookup != nil)
	refuse("depends_on", len(r.DependsOn) > 0)
	for i, k := range r.Keys {
		refuse(fmt.Sprintf("keys[%d].audit", i), k.Audit != nil)
	}
}
