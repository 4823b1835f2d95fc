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
	maxLinks  = 4
	maxSilent = 2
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
	// root is the path with no link.
	root *path
	// tried are all the longer paths, and shown those of them whose rows show.
	shown, tried []*path
}

// explore follows the references from a root, one link at a time, and notes which of the paths show.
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
			e.checkShows(p, known)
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
			s := ref.step(down)
			undoesLast := ref == p.via && p.down && !down
			staysInTree := ref == p.via && s.from == s.to
			if s.from != p.table || undoesLast || staysInTree || !s.to.indexed(s.its) {
				continue
			}

			find := e.joined
			if s.from == s.to {
				find = e.relatives
			}
			rows, err := find(ctx, e.db, p.rows, s.ours, s.to, s.its)
			if err != nil {
				return nil, err
			}
			if len(rows) > 0 {
				links := append(slices.Clip(p.links), ref.link(down))
				further = append(further, &path{table: s.to, before: p, links: links, rows: rows, via: ref, down: down})
			}
		}
	}
	return further, nil
}

// checkShows finds out whether the cached values hold text from the rows that p reaches, and keeps only those rows.
// A text counts unless it is explained already:
//   - If the step before shows, only the paths that p goes through can explain it.
//   - If not, the link is less likely, and any of the shorter paths can.
func (e *exploration) checkShows(p *path, shorter []*path) {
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
		isShown := func(v sources.Value) bool { return slices.Contains(p.texts[one], v.Whole().Text) }
		p.rows[one] = slices.DeleteFunc(rows, func(r row) bool { return !slices.ContainsFunc(r, isShown) })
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

// explains reports whether a text of a sample's value is part of one that some path has shown there.
func explains(paths []*path, one *sample, text string) bool {
	return slices.ContainsFunc(paths, func(p *path) bool {
		return slices.ContainsFunc(p.texts[one], func(known string) bool { return strings.Contains(known, text) })
	})
}

// needed returns the paths that show, and those that the values may have counted or added up.
func (e *exploration) needed() (paths []*path, counts bool) {
	strays := e.strayNumbers()
	paths = slices.Clone(e.shown)
	if strays == nil {
		return paths, false
	}
	for _, p := range e.tried {
		if p.silent == 0 || !e.isNear(p) {
			continue
		}
		mayBeCounted := p.down && !p.returns()
		if mayBeCounted || p.hasAny(strays) {
			paths = append(paths, p)
			counts = true
		}
	}
	return paths, counts
}

// isNear reports whether p is one link from the root, from the root's children or from a path that shows.
func (e *exploration) isNear(p *path) bool {
	afterChildren := p.before.down && p.before.before == e.root
	return p.before == e.root || afterChildren || slices.Contains(e.shown, p.before)
}

// returns reports whether p goes back down the way that it came up, or down a tree that it came up into.
func (p *path) returns() bool {
	cameUp := p.before.before != nil && !p.before.down
	isTree := p.via.child == p.via.parent
	return cameUp && (p.via == p.before.via || isTree)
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

// strayNumbers returns the numbers in each value that nothing explains: no row on a path that shows has them, and not all values do.
// The result is nil if there are none. It is empty, and not nil, if the values do not spell their numbers out.
func (e *exploration) strayNumbers() map[*sample][]string {
	strays := map[*sample][]string{}
	valuesWith := map[string]int{}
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
			valuesWith[n]++
			if !known[n] {
				strays[one] = append(strays[one], n)
			}
		}
	}
	for one := range strays {
		strays[one] = slices.DeleteFunc(strays[one], func(n string) bool { return valuesWith[n] == len(e.root.rows) })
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

// dependencies turns paths into a rule's depends_on. It leaves out each path that a longer one goes through.
func dependencies(paths [][]keymap.Link) (all []keymap.Dependency) {
	for _, links := range paths {
		passes := func(other []keymap.Link) bool {
			return len(other) > len(links) && reflect.DeepEqual(other[:len(links)], links)
		}
		if len(links) == 0 || slices.ContainsFunc(paths, passes) {
			continue
		}
		joined := joinTrees(links)
		all = append(all, keymap.Dependency{Link: joined[len(joined)-1], Through: joined[:len(joined)-1]})
	}
	return all
}

// joinTrees makes each step through a tree part of the link that leads to the tree's table.
func joinTrees(links []keymap.Link) (joined []keymap.Link) {
	for _, l := range links {
		last := len(joined) - 1
		isTreeStep := l.Table.Name == ""
		if isTreeStep && last >= 0 && joined[last].Ancestors+joined[last].Descendants == "" {
			joined[last].Ancestors = l.Ancestors
			joined[last].Descendants = l.Descendants
		} else {
			joined = append(joined, l)
		}
	}
	return joined
}

// complete gives a finding what its values show besides its own rows, and returns in how many samples anything did.
//
// A key that shows one reference, such as a customer's orders, names a list. Its values may also show the row referred to,
// or other rows that lead to that. So the search starts from that row.
func (n *Inference) complete(ctx context.Context, c *candidate, f *Finding) (showing int, err error) {
	root := &path{table: c.table, rows: c.rows}
	ref, isList := n.listReference(c)
	if isList {
		root, err = n.referredRows(ctx, c, ref)
		if err != nil {
			return 0, err
		}
	}
	e, err := n.explore(ctx, c.member.DB, root)
	if err != nil {
		return 0, err
	}

	needed, counts := e.needed()
	f.Counts = counts
	var paths [][]keymap.Link
	for _, p := range needed {
		paths = append(paths, p.links)
	}
	if isList {
		paths = f.placeList(ref, paths, len(root.texts) > 0)
	}
	f.DependsOn = dependencies(paths)

	own := &path{texts: e.textsIn(&path{rows: c.rows}, nil)}
	explaining := append([]*path{root, own}, e.shown...)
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

// listReference returns the reference that is the only column in c's key, if there is one.
func (n *Inference) listReference(c *candidate) (reference, bool) {
	fields := c.keyFields()
	for _, ref := range n.references {
		if ref.child == c.table && slices.Equal(fields, []int{ref.column}) {
			return ref, true
		}
	}
	return reference{}, false
}

// referredRows returns a root with the row that each of c's lists refers to.
func (n *Inference) referredRows(ctx context.Context, c *candidate, ref reference) (*path, error) {
	firsts := map[*sample][]row{}
	for one, rows := range c.rows {
		firsts[one] = rows[:1]
	}
	rows, err := n.joined(ctx, c.member.DB, firsts, ref.column, ref.parent, ref.key)
	return &path{table: ref.parent, rows: rows}, err
}

// placeList chooses the table for the rule of a list. It takes the paths from the row referred to, and returns those from that table.
//   - If all that shows is the list's rows or is reached through them, the rule stays on their table.
//   - Otherwise it moves to the table referred to, and depends on the list's.
func (f *Finding) placeList(ref reference, paths [][]keymap.Link, parentShows bool) [][]keymap.Link {
	column := ref.child.fields[ref.column]
	key := ref.parent.fields[ref.key]
	toList := []keymap.Link{{Table: sources.Table{Name: ref.child.Table.Name}, Match: map[string]string{column: key}}}

	var fromList [][]keymap.Link
	for _, links := range paths {
		if reflect.DeepEqual(links[:1], toList) {
			fromList = append(fromList, links[1:])
		}
	}
	if len(fromList) == len(paths) && !parentShows {
		return fromList
	}

	respell := strings.NewReplacer("{"+column+"}", "{"+key+"}", "{"+column+"|", "{"+key+"|")
	f.Family = ref.parent.Family
	f.Columns = []string{key}
	f.Key.Key = respell.Replace(f.Key.Key)
	f.Key.Pattern = respell.Replace(f.Key.Pattern)
	if slices.ContainsFunc(paths, func(links []keymap.Link) bool { return reflect.DeepEqual(links, toList) }) {
		return paths
	}
	return append(paths, toList)
}
