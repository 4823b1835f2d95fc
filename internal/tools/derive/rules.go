package derive

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sources"
)

// A draft is the rule for all the ways that spell the key alike, from rows of one table.
type draft struct {
	ruletext.Rule
	table *sources.Relation
	reads map[string]bool
	// chains are the links of those that have any.
	chains [][]link
}

// rules writes one rule for each table and spelling of the key, with the ways that lead there as its dependencies.
func (a *analysis) rules(r Request) (rules []ruletext.Rule, _ error) {
	var drafts []*draft
	for _, u := range a.uses {
		for _, w := range u.ways {
			d, err := a.draftFor(w, r.Wildcards)
			if err != nil {
				return nil, err
			}
			i := slices.IndexFunc(drafts, func(other *draft) bool {
				return other.table.Table == d.table.Table && other.When == d.When && reflect.DeepEqual(other.Keys, d.Keys)
			})
			if i < 0 {
				i = len(drafts)
				drafts = append(drafts, d)
			}
			maps.Copy(drafts[i].reads, w.anchor.reads)
			if w.links != nil {
				drafts[i].chains = append(drafts[i].chains, w.links)
			}
		}
	}
	first := cmp.Or(r.Name, a.key.ruleName(), drafts[0].table.Table.Name)
	for i, d := range drafts {
		d.Name = first
		if i > 0 {
			d.Name = ruletext.FreeName(first+"-from-"+d.table.Table.Name, rules)
		}
		d.OnlyChanged = onlyChanged(d.table, d.reads)
		d.DependsOn = dependencies(d.table.Table, d.chains)
		rules = append(rules, d.Rule)
	}
	return rules, nil
}

var word = regexp.MustCompile(`\pL[\pL\pN_]*`)

// ruleName returns the words of the key.
func (k keyTemplate) ruleName() string {
	var words []string
	for _, s := range k {
		words = append(words, word.FindAllString(s.Text, -1)...)
	}
	return strings.TrimRight(strings.Join(words, "-"), "_")
}

// draftFor returns the rule for one way. Its key is a pattern if the way leaves any placeholder unbound.
func (a *analysis) draftFor(w way, wildcards map[string]string) (*draft, error) {
	d := &draft{table: w.anchor.table, reads: map[string]bool{}}
	d.Tables = []sources.Table{d.table.Table}
	d.Examples = ruletext.Examples{Rows: map[sources.Table][]sources.Column{}, Values: map[string]string{}}
	for _, u := range a.uses {
		d.Examples.Rows[u.table.Table] = nil
		for _, c := range u.table.Columns {
			d.Examples.Rows[u.table.Table] = append(d.Examples.Rows[u.table.Table], c.Column)
		}
	}
	if !w.anchor.whole {
		conditions := w.anchor.restriction.when()
		d.When = joinConditions(conditions)
		for _, c := range conditions {
			d.Examples.Values[c.column] = cmp.Or(c.example, d.Examples.Values[c.column])
		}
	}

	var key keymap.Key
	isPattern := len(w.bindings) < len(a.key.names())
	text := ""
	named := false // whether the key has a word or a value that sets it apart from those of other programs
	for _, s := range a.key {
		b, bound := w.bindings[s.Name]
		switch {
		case s.Name == "" && isPattern:
			text += template.Escape(glob.Escape(s.Text))
		case s.Name == "":
			text += template.Escape(s.Text)
		case bound:
			text += spell(s, b)
			key.IgnoreCase = d.needsAnyCase(s, b) || key.IgnoreCase
		default:
			text += a.wildcard(s, wildcards)
			d.note(a.whyUnbound(s.Name, d.table.Table))
		}
		named = named || bound || word.MatchString(s.Text)
	}
	switch {
	case isPattern && !named:
		return nil, fmt.Errorf("no equality ties %s to the key, and the key has no word of its own, so its pattern would take the keys of other programs", d.table.Table)
	case isPattern:
		key.Pattern = text
	default:
		key.Key = text
	}
	d.Keys = []keymap.Key{key}
	return d, nil
}

func (d *draft) note(text string) {
	if !slices.Contains(d.Notes, text) {
		d.Notes = append(d.Notes, text)
	}
}

// spell returns a placeholder of the key as one of a column.
func spell(s template.Segment, b binding) string {
	text := "{" + b.column.Name
	if b.fold != "" && !foldsCase(s) {
		text += "|" + b.fold
	}
	for _, c := range s.Calls {
		text += "|" + c.Name
		for i, arg := range c.Args {
			if strings.ContainsAny(arg, `|},'"`) || arg != strings.TrimSpace(arg) {
				quote := "'"
				if strings.Contains(arg, quote) {
					quote = `"`
				}
				arg = quote + arg + quote
			}
			if i == 0 {
				text += ":" + arg
			} else {
				text += "," + arg
			}
		}
	}
	return text + "}"
}

// keepsLetters are the filters after which the case of a value still shows as that of the key.
var keepsLetters = []string{"trim", "replace", "first", "pad", "urlencode", "rails", "default"}

// decisiveFilter returns the first filter of a placeholder that is not one of those, or "".
func decisiveFilter(s template.Segment) string {
	for _, c := range s.Calls {
		if !slices.Contains(keepsLetters, c.Name) {
			return c.Name
		}
	}
	return ""
}

func foldsCase(s template.Segment) bool {
	return decisiveFilter(s) == "lower" || decisiveFilter(s) == "upper"
}

// needsAnyCase reports whether a placeholder calls for ignore_case, and notes why.
func (d *draft) needsAnyCase(s template.Segment, b binding) bool {
	switch {
	case !b.anyCase || foldsCase(s):
		return false
	case decisiveFilter(s) != "":
		d.note(fmt.Sprintf("The query finds %s in any case, and the filter %s hides that. Have the application lower {%s} first, and add |lower.", b.column.Name, decisiveFilter(s), s.Name))
		return false
	}
	d.note(fmt.Sprintf("The query finds %s in any case, so a key may spell it in any.", b.column.Name))
	return true
}

func (a *analysis) wildcard(s template.Segment, given map[string]string) string {
	switch {
	case len(s.Calls) > 0:
		return "*"
	case a.integers[s.Name]:
		return "[-0-9]*"
	}
	return cmp.Or(given[s.Name], "*")
}

func (a *analysis) whyUnbound(placeholder string, table sources.Table) string {
	why := fmt.Sprintf("no equality ties the rows of %s to {%s}", table.Name, placeholder)
	if !a.mentioned[placeholder] {
		why = fmt.Sprintf("the query has no {%s}", placeholder)
	}
	return fmt.Sprintf("A pattern, for every {%s}: %s.", placeholder, cmp.Or(a.unspelt[placeholder], why))
}

// onlyChanged returns nil if every column counts, so that one which is added later does too.
func onlyChanged(table *sources.Relation, reads map[string]bool) (names []string) {
	for _, c := range table.Columns {
		if reads[c.Name] {
			names = append(names, c.Name)
		}
	}
	if names == nil { // it is only counted, and the list cannot be empty
		names = []string{table.Columns[0].Name}
	}
	if len(names) == len(table.Columns) || slices.ContainsFunc(names, func(name string) bool { return !nameable(name) }) {
		return nil
	}
	return names
}

// dependencies leaves out each chain that another goes through.
func dependencies(own sources.Table, chains [][]link) (all []keymap.Dependency) {
	for _, chain := range chains {
		goesThrough := func(other []link) bool {
			return len(other) > len(chain) && slices.EqualFunc(other[:len(chain)], chain, link.equal)
		}
		if slices.ContainsFunc(chains, goesThrough) {
			continue
		}
		var d keymap.Dependency
		for _, l := range chain {
			d.Through = append(d.Through, l.written(own))
		}
		last := len(chain) - 1
		d.Link = d.Through[last]
		d.Through = d.Through[:last]
		d.OnlyChanged = d.Counts
		d.Counts = nil
		if !slices.ContainsFunc(all, func(other keymap.Dependency) bool { return reflect.DeepEqual(other, d) }) {
			all = append(all, d)
		}
	}
	return all
}

func (l link) equal(other link) bool {
	return l.use == other.use && l.from == other.from && maps.Equal(l.match, other.match)
}

// written returns l as a rule on some table has it.
func (l link) written(own sources.Table) keymap.Link {
	written := keymap.Link{Match: l.match, Ancestors: l.ancestors, Descendants: l.descendants, Counts: onlyChanged(l.use.table, l.use.reads)}
	if l.match != nil {
		written.Table = l.use.table.Table
	}
	if written.Table.DB == own.DB {
		written.Table.DB = ""
	}
	return written
}
