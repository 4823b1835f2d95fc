package ddl

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// finish judges the edits together, as the server makes them, and records the result.
func (a *alteration) finish(clauses []cursor) {
	t := a.effect.Table
	renames := map[string]string{}
	for _, e := range a.edits {
		if e.to != nil {
			e.to.inherit(a.def.Charset)
		}
		if e.to != nil && e.from != "" && !strings.EqualFold(e.from, e.to.Name) {
			renames[strings.ToLower(e.from)] = e.to.Name
		}
		a.judge(e)
	}
	a.judgePrimaryKey()
	a.convert()
	if !a.schema[t].isUnknown() {
		a.schema[t] = nil
	}
	if a.old != nil && a.arrange() && !a.lost && a.def.keysAreWhole() {
		a.def.Primary = renamed(a.def.Primary, renames)
		for i, k := range a.def.Keys {
			a.def.Keys[i].Columns = renamed(k.Columns, renames)
		}
		a.def.complete()
		a.schema[t] = a.def
	}
	if len(renames) > 0 {
		a.effect.Renames = true
		a.schema.repoint(t, func(k *ForeignKey) { k.Refers = renamed(k.Refers, renames) })
	}
	a.Effects = append(a.Effects, a.effect)
	a.noteAlteration(t, clauses, a.Gaps, renames)
	if a.renamed.Name != "" && a.renamed != t {
		a.move(t, a.renamed)
	}
}

func (a *alteration) judge(e edit) {
	old, known := a.old.Column(e.from)
	replaced := func(o edit) bool { return o.to != nil && strings.EqualFold(o.to.Name, e.from) }
	switch {
	case e.from == "":
		a.presence(e.to.Name, "was added")
	case e.to == nil && slices.ContainsFunc(a.edits, replaced):
		a.values(e.from, "was replaced")
	case e.to == nil:
		a.presence(e.from, "was dropped")
	case !strings.EqualFold(e.from, e.to.Name):
		a.values(e.from, "was renamed")
		a.values(e.to.Name, "is the new name of another")
	case e.to.Type == "": // only its case was changed
	case !known:
		a.values(e.from, "was redefined, and what it was before is not known")
	case !keeps(old, e.to.Column, a.strict()):
		a.values(e.from, "was redefined in a way that may change its values")
	}
}

// judgePrimaryKey finds the columns that a new key has made NOT NULL.
func (a *alteration) judgePrimaryKey() {
	for _, name := range a.def.Primary {
		old, known := a.old.Column(name)
		now := old
		now.NotNull = true
		if a.old == nil && !a.Strict || known && !keeps(old, now, a.strict()) {
			a.values(name, "became a primary key, which may have replaced its NULLs")
		}
	}
}

// convert applies CONVERT TO CHARACTER SET, under which the server makes room by itself.
func (a *alteration) convert() {
	if a.converted == "" {
		return
	}
	if a.old == nil && !keepsCharacters("", a.converted) {
		a.gap(sources.GapAlter, a.effect.Table, "its text was given a character set that may not hold it")
	}
	for i, c := range a.def.Columns {
		if c.IsText() && !keepsCharacters(c.Charset, a.converted) {
			a.values(c.Name, "was given a character set that may not hold its text")
		}
		a.def.Columns[i].Charset = a.converted
	}
	for _, e := range a.edits {
		if e.to != nil {
			e.to.Charset = a.converted
		}
	}
}

// arrange edits the columns of def. Old names are looked up first, and then the
// columns are placed, in the order of the clauses.
func (a *alteration) arrange() bool {
	var columns []Column
	found := 0
	for _, c := range a.def.Columns {
		i := slices.IndexFunc(a.edits, func(e edit) bool { return strings.EqualFold(e.from, c.Name) })
		switch {
		case i < 0:
			columns = append(columns, c)
			continue
		case a.edits[i].to != nil:
			columns = append(columns, a.edits[i].to.Column)
		}
		found++
	}
	a.def.Columns = columns
	for _, e := range a.edits {
		if e.from == "" {
			a.def.Columns = append(a.def.Columns, e.to.Column)
			found++
		}
		if e.to != nil && (e.to.first || e.to.after != "") && !a.place(e.to) {
			return false
		}
	}
	a.def.Primary = slices.DeleteFunc(a.def.Primary, func(name string) bool {
		return a.def.index(name) < 0 && slices.ContainsFunc(a.edits, func(e edit) bool { return e.to == nil && strings.EqualFold(e.from, name) })
	})
	return found == len(a.edits)
}

func (a *alteration) place(d *declaration) bool {
	a.def.Columns = slices.DeleteFunc(a.def.Columns, func(c Column) bool { return strings.EqualFold(c.Name, d.Name) })
	i := a.def.index(d.after) + 1
	a.def.Columns = slices.Insert(a.def.Columns, i, d.Column)
	return d.first || i > 0
}

func (a *alteration) strict() bool { return a.Strict && a.def.innoDB() }

// values raises the gap of a column, and of those that are generated from it.
func (a *alteration) values(column, what string) {
	a.effect.Refills = true
	gap := sources.Gap{Kind: sources.GapAlter, Table: a.effect.Table, Column: column, Reason: "column " + column + " " + what}
	a.Gaps = append(a.Gaps, gap)
	for _, c := range a.def.Columns {
		if c.Generated != "" && a.def.DependsOn(c.Name, []string{column}) {
			gap.Column = c.Name
			a.Gaps = append(a.Gaps, gap)
		}
	}
}

// presence raises one gap for the rules that name a column, and another for those that may cache whole rows.
func (a *alteration) presence(column, what string) {
	gap := sources.Gap{Kind: sources.GapAlter, Table: a.effect.Table, Column: column, Presence: true, Reason: "column " + column + " " + what}
	a.Gaps = append(a.Gaps, gap)
	gap.Kind, gap.Presence = sources.GapColumns, false
	a.Gaps = append(a.Gaps, gap)
}

func renamed(columns []string, renames map[string]string) []string {
	columns = slices.Clone(columns)
	for i, name := range columns {
		if to, ok := renames[strings.ToLower(name)]; ok {
			columns[i] = to
		}
	}
	return columns
}
