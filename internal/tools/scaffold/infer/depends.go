package infer

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxRelated rows of one table are looked at for each sample.
	maxRelated = 200
	// A path has at most maxLinks, of which maxSilent in a row may show no text.
	maxLinks, maxSilent = 4, 2
	// shortestText is the least that tells one row from another.
	shortestText = 3
)

// A path leads along references from the rows that spell some samples to those of another table.
type path struct {
	*table
	before *path
	links  []keymap.Link
	rows   map[*sample][]row
	// via is its last reference, and down says that that leads to children.
	via  reference
	down bool
	// texts are those of its rows that each value holds, and silent counts its last links that showed none.
	texts  map[*sample][]string
	silent int
}

// An exploration finds the paths whose rows show in the values of one template.
type exploration struct {
	*Inference
	db string
	// shown are the paths that do, after the root. Tried are all.
	root         *path
	shown, tried []*path
}

func (n *Inference) explore(ctx context.Context, db string, root *path) (*exploration, error) {
	e := &exploration{Inference: n, db: db, root: root}
	root.texts = e.textsIn(root, nil)
	for level := []*path{root}; len(level) > 0; {
		var next []*path
		known := append([]*path{root}, e.shown...)
		for _, p := range level {
			further, err := e.extend(ctx, p)
			if err != nil {
				return nil, err
			}
			next = append(next, further...)
		}
		for _, p := range next {
			e.judge(p, known)
		}
		e.tried = append(e.tried, next...)
		level = slices.DeleteFunc(next, func(p *path) bool { return len(p.links) == maxLinks || p.silent > maxSilent })
	}
	return e, nil
}

// extend returns the paths that are one link longer than p, and lead to any row.
func (e *exploration) extend(ctx context.Context, p *path) (further []*path, err error) {
	for _, ref := range e.references {
		for _, down := range []bool{false, true} {
			from := ref.child
			ours := ref.column
			to := ref.parent
			its := ref.key
			if down {
				from, ours, to, its = to, its, from, ours
			}
			if back := ref == p.via && (p.down && !down || from == to); from != p.table || back || !to.indexed(its) {
				continue
			}
			next := &path{table: to, before: p, via: ref, down: down}
			link, find := keymap.Link{Table: sources.Table{Name: to.Table.Name}, Match: map[string]string{to.fields[its]: from.fields[ours]}}, e.joined
			if column := ref.child.fields[ref.column]; from == to && down {
				link, find = keymap.Link{Descendants: column}, e.relatives
			} else if from == to {
				link, find = keymap.Link{Ancestors: column}, e.relatives
			}
			next.rows, err = find(ctx, e.db, p.rows, ours, to, its)
			if err != nil {
				return nil, err
			}
			next.links = append(slices.Clip(p.links), link)
			if len(next.rows) > 0 {
				further = append(further, next)
			}
		}
	}
	return further, nil
}

// judge finds out whether p shows. From a row that does, any text counts that the way there does not
// explain. Past one that does not, the link is less likely, and a text counts only if no shorter path explains it.
func (e *exploration) judge(p *path, shorter []*path) {
	if p.before.silent == 0 {
		shorter = nil
		for on := p.before; on != nil; on = on.before {
			shorter = append(shorter, on)
		}
	}
	p.texts = e.textsIn(p, shorter)
	if len(p.texts) == 0 {
		p.silent = p.before.silent + 1
		return
	}
	e.shown = append(e.shown, p)
	for one, rows := range p.rows {
		p.rows[one] = slices.DeleteFunc(rows, func(r row) bool {
			return !slices.ContainsFunc(r, func(v sources.Value) bool { return slices.Contains(p.texts[one], v.Whole().Text) })
		})
	}
}

// textsIn returns the texts of p's rows that each value holds, and that some paths do not explain.
func (*exploration) textsIn(p *path, known []*path) map[*sample][]string {
	texts := map[*sample][]string{}
	for one, rows := range p.rows {
		tried := map[string]bool{}
		for _, v := range slices.Concat(rows...) {
			v = v.Whole()
			if v.Kind == sources.Text && len(v.Text) >= shortestText && !tried[v.Text] {
				tried[v.Text] = true
				if one.value.Holds(v.Text) && !explains(known, one, v.Text) {
					texts[one] = append(texts[one], v.Text)
				}
			}
		}
	}
	return texts
}

func explains(paths []*path, one *sample, text string) bool {
	return slices.ContainsFunc(paths, func(p *path) bool {
		return slices.ContainsFunc(p.texts[one], func(known string) bool { return strings.Contains(known, text) })
	})
}

// needed returns the paths that show, and those that the values may have counted or added up.
func (e *exploration) needed() (paths []*path, counts bool) {
	strays := e.strayNumbers()
	paths = slices.Clone(e.shown)
	for _, p := range e.tried {
		near := p.before == e.root || slices.Contains(e.shown, p.before) || p.before.down && p.before.before == e.root
		if strays != nil && p.silent > 0 && near && (p.down && !p.returns() || p.hasAny(strays)) {
			paths, counts = append(paths, p), true
		}
	}
	return paths, counts
}

// returns reports whether p goes back down the way that it came up, or down a tree that it came up into.
func (p *path) returns() bool {
	return p.before.before != nil && !p.before.down && (p.via == p.before.via || p.via.child == p.via.parent)
}

// hasAny reports whether p's rows hold some of the numbers of most samples.
func (p *path) hasAny(numbers map[*sample][]string) bool {
	holding := 0
	for one, stray := range numbers {
		if own := numbersOf(p.rows[one]...); slices.ContainsFunc(stray, func(n string) bool { return own[n] }) {
			holding++
		}
	}
	return 2*holding > len(numbers)
}

// strayNumbers returns those in each value that no row on a path that shows has, and that not all values have. It is nil
// if there are none, and empty if the values do not spell their numbers out.
func (e *exploration) strayNumbers() map[*sample][]string {
	strays, in := map[*sample][]string{}, map[string]int{}
	for one := range e.root.rows {
		text, readable := one.value.Spelt()
		if !readable {
			return map[*sample][]string{}
		}
		rows := []row{{{Text: one.text}}}
		for _, p := range append([]*path{e.root}, e.shown...) {
			for on := p; on != nil; on = on.before {
				rows = append(rows, on.rows[one]...)
			}
		}
		known := numbersOf(rows...)
		for n := range numbersOf(row{{Text: string(text)}}) {
			in[n]++
			if !known[n] {
				strays[one] = append(strays[one], n)
			}
		}
	}
	for one := range strays {
		strays[one] = slices.DeleteFunc(strays[one], func(n string) bool { return in[n] == len(e.root.rows) })
	}
	maps.DeleteFunc(strays, func(_ *sample, stray []string) bool { return len(stray) == 0 })
	if len(strays) == 0 {
		return nil
	}
	return strays
}

// numbersOf returns the runs of digits in some rows, without the zeros that a format may add.
func numbersOf(rows ...row) map[string]bool {
	numbers := map[string]bool{}
	for _, v := range slices.Concat(rows...) {
		for _, item := range append(slices.Clip(v.Items), v) {
			for _, n := range number.FindAllString(item.Text, -1) {
				numbers[strings.Trim(n, "0")] = true
			}
		}
	}
	return numbers
}

// dependencies leaves out each list of links that another goes through.
func dependencies(paths [][]keymap.Link) (all []keymap.Dependency) {
	for _, links := range paths {
		passes := func(other []keymap.Link) bool {
			return len(other) > len(links) && reflect.DeepEqual(other[:len(links)], links)
		}
		if len(links) == 0 || slices.ContainsFunc(paths, passes) {
			continue
		}
		var joined []keymap.Link
		for _, l := range links {
			if last := len(joined) - 1; l.Table.Name == "" && last >= 0 && joined[last].Ancestors+joined[last].Descendants == "" {
				joined[last].Ancestors, joined[last].Descendants = l.Ancestors, l.Descendants
			} else {
				joined = append(joined, l)
			}
		}
		all = append(all, keymap.Dependency{Link: joined[len(joined)-1], Through: joined[:len(joined)-1]})
	}
	return all
}

// complete gives a finding what its values show besides its own rows, and returns in how many samples anything did.
//
// A list whose key is a reference may also show the row referred to, or other rows that lead to it. Then its rule is that row's.
func (n *Inference) complete(ctx context.Context, c *candidate, f *Finding) (showing int, err error) {
	root := &path{table: c.table, rows: c.rows}
	fields := c.keyFields()
	i := slices.IndexFunc(n.references, func(ref reference) bool { return ref.child == c.table && slices.Equal(fields, []int{ref.column}) })
	var toList []keymap.Link
	if i >= 0 {
		ref := n.references[i]
		root.table, toList = ref.parent, []keymap.Link{{Table: sources.Table{Name: c.Table.Name}, Match: map[string]string{c.fields[ref.column]: ref.parent.fields[ref.key]}}}
		firsts := map[*sample][]row{}
		for one, rows := range c.rows {
			firsts[one] = rows[:1]
		}
		root.rows, err = n.joined(ctx, c.member.DB, firsts, ref.column, ref.parent, ref.key)
		if err != nil {
			return 0, err
		}
	}
	e, err := n.explore(ctx, c.member.DB, root)
	if err != nil {
		return 0, err
	}
	needed, counts := e.needed()
	all, within := [][]keymap.Link{}, [][]keymap.Link{}
	for _, p := range needed {
		all = append(all, p.links)
		if toList != nil && reflect.DeepEqual(p.links[:1], toList) {
			within = append(within, p.links[1:])
		}
	}
	f.Counts = counts
	switch {
	case toList == nil:
		f.DependsOn = dependencies(all)
	case len(within) == len(all) && len(root.texts) == 0:
		f.DependsOn = dependencies(within)
	default:
		ref := n.references[i]
		respell := strings.NewReplacer("{"+c.fields[ref.column]+"}", "{"+root.fields[ref.key]+"}", "{"+c.fields[ref.column]+"|", "{"+root.fields[ref.key]+"|")
		f.Family = root.Family
		f.Columns = root.fields[ref.key : ref.key+1]
		f.Key.Key = respell.Replace(f.Key.Key)
		f.Key.Pattern = respell.Replace(f.Key.Pattern)
		if !slices.ContainsFunc(all, func(links []keymap.Link) bool { return reflect.DeepEqual(links, toList) }) {
			all = append(all, toList)
		}
		f.DependsOn = dependencies(all)
	}
	explaining := append([]*path{root, {texts: e.textsIn(&path{rows: c.rows}, nil)}}, e.shown...)
	for one := range c.rows {
		if slices.ContainsFunc(e.shown, func(p *path) bool { return len(p.texts[one]) > 0 }) {
			showing++
		}
		for _, found := range n.known.in(one) {
			if !explains(explaining, one, found.text) && !slices.Contains(f.Strays, found.Table.Name) {
				f.Strays = append(f.Strays, found.Table.Name)
			}
		}
	}
	return showing, nil
}
