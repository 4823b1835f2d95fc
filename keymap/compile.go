package keymap

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap/condition"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A compiler fills in one rule.
type compiler struct {
	*rule
	// fault takes what is wrong with a setting, and ignores nil.
	fault func(setting string, err error)
}

// compile compiles each setting of a rule, and notes each fault under the name of its setting.
func (c compiler) compile() {
	c.checkLimits()
	if c.Lookup != nil {
		c.compileLookup()
	}
	for i, spec := range c.Keys {
		k, err := c.compileKey(spec)
		c.fault(fmt.Sprintf("keys[%d]", i), err)
		c.keys = append(c.keys, k)
	}
	if c.When != "" {
		c.fault("when", c.compileCondition())
	}
	c.endFields()
	for i, d := range c.DependsOn {
		c.compileDependency(d, fmt.Sprintf("depends_on[%d]", i))
	}
}

// checkLimits refuses a rule that could give no key, or too many.
func (c compiler) checkLimits() {
	if len(c.Tables) == 0 {
		c.fault("table", errors.New("a rule needs at least one table"))
	}
	if len(c.Caches) == 0 {
		c.fault("cache", errors.New("a rule needs at least one cache"))
	}
	if len(c.Keys) == 0 {
		c.fault("keys", errors.New("a rule needs at least one key"))
	}
	if c.Lookup != nil && c.Lookup.MaxRows <= 0 {
		c.fault("lookup", errors.New("max_rows must be above 0"))
	}
	for _, name := range slices.Sorted(maps.Keys(c.Vars)) {
		switch items := c.Vars[name].Items; {
		case len(items) > maxVarItems:
			c.fault("vars."+name, fmt.Errorf("it has %d items; the limit is %d", len(items), maxVarItems))
		case items != nil && len(items) == 0:
			c.fault("vars."+name, errors.New("an empty list would give no keys"))
		}
	}
}

func (c compiler) compileCondition() (err error) {
	c.when, err = condition.Compile(c.When)
	if err != nil {
		return err
	}
	for _, name := range c.when.Fields {
		c.whenFields = append(c.whenFields, c.fieldIndex(name))
	}
	return nil
}

// compileKey checks that the settings of one key go together, and compiles its templates.
func (c compiler) compileKey(spec Key) (*key, error) {
	k := &key{Key: spec, op: spec.op()}
	switch {
	case spec.String() == "", spec.String() != spec.Key+spec.Pattern+spec.MembersOf+spec.Bump: // none is set, or several are
		return k, errors.New("give either a key or a pattern, or one of members_of and bump")
	case spec.Key == "" && spec.Field != "":
		return k, errors.New("a field belongs to a key, not to a pattern, a set or a counter")
	case spec.MembersOf == "" && spec.MemberPrefix != "":
		return k, errors.New("member_prefix belongs to members_of")
	case spec.Bump == "" && spec.Create != 0:
		return k, errors.New("create belongs to bump")
	}
	b := binder{rule: c.rule, key: k}
	var err error
	k.text, err = b.template(k.String())
	if err != nil {
		return k, err
	}
	if slices.ContainsFunc(c.Caches, func(cache Cache) bool { return cache.Paths }) {
		k.encodeValues(k.text)
	}
	k.field, err = b.template(spec.Field)
	if err != nil {
		return k, err
	}
	if waits(k.text) || waits(k.field) {
		k.op |= sinks.OpCached
	}
	if spec.IgnoreCase {
		if k.op != sinks.OpKey && k.op != sinks.OpPattern {
			return k, errors.New("ignore_case belongs to a key or a pattern, with no field and no cached var")
		}
		k.anyCase = inAnyCase(k.text, k.op == sinks.OpPattern)
	}
	combinations := 1
	for _, a := range k.axes {
		combinations *= max(len(a.items), 1)
		if combinations > maxKeysPerChange {
			return k, fmt.Errorf("its vars give more than %d keys for one row", maxKeysPerChange)
		}
	}
	if len(spec.audited()) > 0 && (k.joined || k.op != sinks.OpKey) {
		return k, errors.New("audit needs a plain key that the row's own columns name")
	}
	k.match, err = c.compileMatch(k)
	return k, err
}

// inAnyCase returns the pattern for a template with IgnoreCase. With wild, that is a pattern already.
func inAnyCase(parts []part, wild bool) []part {
	parts = slices.Clone(parts)
	for i := range parts {
		parts[i].anyCase = true
		if !wild {
			parts[i].text = glob.Escape(parts[i].text)
		}
	}
	return parts
}

// compileMatch reads a purge_match that names placeholders of its key, vars or
// parts of the table's name. It returns nil for a plain glob. Other braces, such
// as those of a cluster's hash tag, stay text.
func (c compiler) compileMatch(k *key) (*key, error) {
	literal := outline(k.text, k.Pattern != "")
	var template strings.Builder
	expands := false
	end := 0
	for _, at := range braced.FindAllStringIndex(k.PurgeMatch, -1) {
		text := k.PurgeMatch[at[0]:at[1]]
		if !strings.Contains(literal, text) && (text == "{{" || text == "}}" || c.knows(k, text)) {
			template.WriteString(doubleBraces.Replace(k.PurgeMatch[end:at[0]]) + text)
			expands = true
			end = at[1]
		}
	}
	if !expands {
		return nil, nil //nolint:nilnil // a plain glob needs no compiling
	}
	template.WriteString(doubleBraces.Replace(k.PurgeMatch[end:]))
	match := &key{Key: Key{Pattern: template.String()}}
	b := binder{rule: c.rule, key: match}
	var err error
	match.text, err = b.template(match.Pattern)
	if err != nil {
		err = fmt.Errorf("purge_match: %w", err)
	}
	return match, err
}

var braced = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)

var doubleBraces = strings.NewReplacer("{", "{{", "}", "}}")

// knows reports whether text in braces is a placeholder that means something for k.
func (c compiler) knows(k *key, text string) bool {
	segments, err := template.Parse(text)
	if err != nil {
		return false
	}
	name := segments[0].Name
	_, isVar := c.Vars[name]
	return isVar || strings.HasPrefix(name, "$") || slices.ContainsFunc(k.axes, func(a axis) bool { return a.name == name })
}

// compileLookup compiles a rule's lookup: its SQL or, on MongoDB, its collection, fields and match.
func (c compiler) compileLookup() {
	l := &lookup{query: sources.Query{Limit: c.Lookup.MaxRows + 1}}
	c.lookup = l
	b := binder{rule: c.rule, key: &l.params, rowOnly: true}
	if c.Lookup.SQL != "" {
		c.fault("lookup.sql", l.compileSQL(&b, c.Lookup))
		return
	}
	l.query.Table = c.Lookup.Collection
	if err := c.checkName(l.query.Table, false); err != nil {
		c.fault("lookup.collection", err)
		return
	}
	l.tables = c.patterns(l.query.Table)
	l.columns = slices.Sorted(maps.Keys(c.Lookup.Fields))
	for _, name := range l.columns {
		l.query.Fields = append(l.query.Fields, c.Lookup.Fields[name])
	}
	l.query.Match = slices.Sorted(maps.Keys(c.Lookup.Match))
	for _, field := range l.query.Match {
		operand := c.Lookup.Match[field]
		arg := argument{constant: operand.Constant}
		parts, err := b.template(operand.Template)
		switch {
		case strings.HasPrefix(field, "$"):
			err = errors.New("match takes fields and the values that they equal, not operators")
		case len(parts) == 1 && parts[0].name != "":
			arg.part = parts[0]
		case len(parts) > 0:
			arg.part = part{name: operand.Template, axis: -1, nested: parts}
		}
		c.fault("lookup.match."+field, err)
		l.args = append(l.args, arg)
	}
}

const sameDB = "{$db}"

// compileDependency adds a hop for each table of d, which is the value of some setting.
func (c compiler) compileDependency(d Dependency, setting string) {
	if d.MaxRows <= 0 || d.Timeout <= 0 {
		c.fault(setting, errors.New("max_rows and timeout must be above 0"))
		return
	}
	var toward *hop
	before := sources.Table{DB: sameDB, Name: "{$table}"}
	for i, link := range append(slices.Clip(d.Through), d.Link) {
		last := i == len(d.Through)
		isTree := link.parent() != ""
		if isTree && link.Table.Name == "" {
			link.Table = before
		}
		link.Table.DB = cmp.Or(link.Table.DB, sameDB)
		if err := c.checkLink(link, last, isTree && link.Table == before); err != nil {
			if !last {
				setting += fmt.Sprintf(".through[%d]", i)
			}
			c.fault(setting, err)
			return
		}
		before = link.Table

		watcher := c.newWatcher(link)
		if last {
			watcher.OnlyChanged = d.OnlyChanged
			watcher.IgnoreChanged = d.IgnoreChanged
		}
		watcher.endFields()
		toward = &hop{Link: link, owner: c.rule, toward: toward, watcher: watcher, maxRows: d.MaxRows, timeout: d.Timeout}
		c.hops = append(c.hops, toward)
	}
}

// newWatcher returns a rule without keys that reads the columns by which a link is joined.
func (c compiler) newWatcher(link Link) *rule {
	watcher := &rule{
		Rule:   Rule{Name: c.Name, Tables: c.patterns(link.Table), OnlyChanged: link.Counts},
		opts:   c.opts,
		fields: slices.Sorted(maps.Keys(link.Match)),
	}
	if link.parent() != "" {
		watcher.fieldIndex(link.parent())
		if !c.opts.Columns {
			watcher.fieldIndex("_id")
		}
	}
	return watcher
}

// checkLink is told whether the link is a tree over the table before it.
func (c compiler) checkLink(link Link, last, again bool) error {
	switch parent := link.parent(); {
	case link.Ancestors != "" && link.Descendants != "":
		return errors.New("give either ancestors or descendants; for both, write two entries")
	case strings.ContainsAny(parent, "{}$"), c.opts.Columns && strings.Contains(parent, "."):
		return errors.New("a tree takes the bare name of the column that refers to the parent, as in ancestors: parent_id")
	case len(link.Match) == 0 && !c.opts.Columns && !again:
		return errors.New("collections have no foreign keys, so it needs match: {its_field: our_field}")
	}
	isBare := func(name string) bool { return name != "" && name[0] != '$' && !strings.ContainsAny(name, "{}") }
	for its, ours := range link.Match {
		hasPath := strings.Contains(ours, ".") || (!last && strings.Contains(its, "."))
		switch {
		case !isBare(its) || !isBare(ours):
			return errors.New("match takes bare names, as in {goods_id: id}: first its column, then ours")
		case c.opts.Columns && hasPath:
			return errors.New("match takes whole columns, with no table before them and no JSON path")
		}
	}
	return c.checkName(link.Table, last && link.parent() == "")
}

// checkName refuses the name of a table that could not be queried.
func (c compiler) checkName(t sources.Table, mayBeGlob bool) error {
	for _, braced := range placeInName.FindAllString(t.String(), -1) {
		if _, err := c.placeAxis(braced[1 : len(braced)-1]); err != nil {
			return err
		}
	}
	switch rest := placeInName.ReplaceAllString(t.String(), ""); {
	case t.Name == "":
		return errors.New("the name is missing")
	case strings.ContainsAny(rest, "{}"):
		return errors.New("a name can hold only {$db}, {$table} and {$1}, not the values of a row")
	case strings.Contains(rest, "*") && !mayBeGlob:
		return errors.New("it is queried, so it must be one table; write {$1} for what the rule's first * matched")
	}
	return nil
}
