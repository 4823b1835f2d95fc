package ddl

import (
	"cmp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// An alteration is one ALTER TABLE. Its methods report whether they understood.
type alteration struct {
	*reader
	effect Effect
	// old is nil if it is not known. def is then built on nothing, and thrown away.
	old, def *Table
	edits    []edit
	// converted is the character set that all text is given.
	converted string
	renamed   sources.Table
	// ordering says that the further clauses are the columns of ORDER BY.
	ordering bool
	// lost says that def cannot be trusted.
	lost bool
}

// An edit adds a column if from is empty, and drops one if to is nil.
type edit struct {
	from string
	to   *declaration
}

// alter reads the rest of an ALTER, and reports whether it understood that.
func (r *reader) alter() bool {
	r.take("ONLINE")
	ignore := r.take("IGNORE")
	if !r.take("TABLE") {
		return r.take("DATABASE", "SCHEMA") || r.otherObject()
	}
	optional := r.optional()
	t, ok := r.table(r.DB)
	if optional && r.absent(t) {
		return ok
	}
	r.patience()
	if ignore { // drops the rows that a new key refuses
		r.gap(sources.GapAlter, t, "ALTER IGNORE TABLE")
	}
	a := &alteration{reader: r, effect: Effect{Table: t}, old: r.schema[t], def: &Table{}}
	if a.old.isUnknown() {
		a.old = nil
	}
	if a.old != nil {
		a.def = a.old.clone()
	}
	clauses, partitions := r.splitAtPartitions()
	for _, clause := range clauses.list() {
		r.cursor = clause
		if !a.clause() {
			a.notUnderstood()
		}
		if len(a.edits)+len(a.def.Keys) > maxItems {
			return false
		}
	}
	r.cursor = partitions
	ok = a.partitions() && ok
	a.finish(clauses.list())
	return ok
}

// splitAtPartitions cuts off the clause on partitions, which has commas of its own.
func (r *reader) splitAtPartitions() (before, from cursor) {
	i := slices.IndexFunc(r.rest, func(t sqltext.Token) bool { return t.Depth == 0 && t.Is("PARTITION") })
	switch {
	case i < 0:
		i = len(r.rest)
	case i > 0 && (i+1 == len(r.rest) || !r.rest[i+1].Is("BY")):
		i-- // its verb
		if r.rest[0].Is("CONVERT") {
			i = 0
		}
	}
	return cursor{r.Context, r.rest[:i]}, cursor{r.Context, r.rest[i:]}
}

// partitions reads the clause on partitions, and raises a gap unless every row stays.
func (a *alteration) partitions() bool {
	const reason = "rows came or went with a partition"
	switch {
	case len(a.rest) == 0, a.take("PARTITION", "ADD", "COALESCE", "ANALYZE", "CHECK", "OPTIMIZE", "REBUILD"):
	case a.take("REORGANIZE") && !a.holds("IN"): // a new list drops the rows that it leaves out
	case a.take("EXCHANGE", "CONVERT"):
		found := a.skipTo("TABLE")
		other, ok := a.table(a.DB)
		a.gap(sources.GapTruncate, other, reason)
		a.gap(sources.GapTruncate, a.effect.Table, reason)
		if _, exists := a.schema[other]; !exists { // CONVERT has made it
			a.schema[other] = nil
		}
		a.Effects = append(a.Effects, Effect{Table: other, Refills: true})
		a.effect.Refills = true
		return found && ok
	default:
		a.gap(sources.GapTruncate, a.effect.Table, reason)
		a.effect.Refills = true
	}
	return true
}

func (a *alteration) notUnderstood() {
	if !a.lost {
		a.gap(sources.GapAlter, a.effect.Table, "an ALTER TABLE was not understood")
	}
	a.lost = true
	a.effect.Reshapes = true
	a.effect.Refills = true
}

// clause reads one clause of an ALTER TABLE, and reports whether it understood that.
func (a *alteration) clause() bool {
	switch {
	case a.take("ADD"):
		return a.add()
	case a.take("DROP"):
		return a.drop()
	case a.at("MODIFY", "CHANGE"):
		return a.change()
	case a.take("RENAME"):
		return a.rename()
	case a.phrase("CONVERT", "TO"):
		for a.charset(&a.converted) {
			a.def.Charset = a.converted
			a.effect.Reshapes = true
		}
		return a.converted != ""
	case a.take("DISCARD", "IMPORT"):
		a.gap(sources.GapTruncate, a.effect.Table, "rows came or went with a tablespace")
		a.effect.Refills = true
		return true
	case a.take("ALTER", "ENABLE", "DISABLE"), a.phrase("REMOVE", "PARTITIONING"), a.phrase("WITH", "VALIDATION"), a.phrase("WITHOUT", "VALIDATION"):
		return true
	case a.phrase("ORDER", "BY"), a.ordering && len(a.rest) <= 2:
		a.ordering = true
		return true
	}
	engine := a.def.Engine
	union := a.def.Union
	for len(a.rest) > 0 {
		if !a.option(a.effect.Table, a.def) {
			return false
		}
	}
	engineKeepsRows := engine == a.def.Engine || slices.Contains([]string{"innodb", "myisam", "aria"}, a.def.Engine)
	return engineKeepsRows && slices.Equal(union, a.def.Union)
}

// add reads what follows ADD: columns, constraints or system versioning.
func (a *alteration) add() bool {
	if a.phrase("SYSTEM", "VERSIONING") {
		a.def.Versioned = true
		a.effect.Reshapes = true
		return true
	}
	a.take("COLUMN")
	optional := a.optional()
	items := []cursor{a.cursor}
	if several, ok := a.group(); ok {
		items = several.list()
	}
	for _, item := range items {
		if item.constraint(a.effect.Table, a.def) {
			continue
		}
		d, ok := item.column(a.effect.Table)
		if !ok || len(a.edits) > maxItems {
			return false
		}
		if _, exists := a.old.Column(d.Name); !optional || !exists {
			a.edit(edit{to: &d})
		}
	}
	return true
}

// drop reads what follows DROP: an index, a key, a column or system versioning.
func (a *alteration) drop() bool {
	switch {
	case a.take(indexes...), a.phrase("PERIOD", "FOR"):
	case a.take("PRIMARY"):
		if a.old != nil && slices.Equal(a.def.Primary, a.old.Primary) {
			a.def.Primary = nil
		}
	case a.phrase("SYSTEM", "VERSIONING"):
		a.def.Versioned = false
		a.effect.Reshapes = true
	case a.phrase("FOREIGN", "KEY"), a.take("CONSTRAINT"):
		a.optional()
		name, ok := a.name()
		if i := slices.IndexFunc(a.def.Keys, func(k ForeignKey) bool { return strings.EqualFold(k.Name, name) }); i >= 0 {
			a.def.Keys = slices.Delete(a.def.Keys, i, i+1)
		}
		a.effect.DropsKey = true
		return ok
	default:
		a.take("COLUMN")
		optional := a.optional()
		name, ok := a.name()
		if ok && (!optional || a.mayHave(name)) {
			a.edit(edit{from: name})
		}
		return ok
	}
	return true
}

func (a *alteration) change() bool {
	renames := a.next() == "change"
	a.take("COLUMN")
	optional := a.optional()
	var from string
	if renames {
		from, _ = a.name()
	}
	d, ok := a.column(a.effect.Table)
	if ok && (!optional || a.mayHave(cmp.Or(from, d.Name))) {
		a.edit(edit{cmp.Or(from, d.Name), &d})
	}
	return ok
}

// rename reads what follows RENAME: an index, a column or the table's new name.
func (a *alteration) rename() (ok bool) {
	switch {
	case a.take("INDEX", "KEY"):
		return true
	case a.take("COLUMN"):
		optional := a.optional()
		from, _ := a.name()
		d := &declaration{}
		d.Column, _ = a.old.Column(from)
		a.take("TO")
		d.Name, ok = a.name()
		if ok && (!optional || a.mayHave(from)) {
			a.edit(edit{from, d})
		}
		return ok
	}
	a.take("TO", "AS", "=")
	a.renamed, ok = a.table(a.DB)
	return ok
}

func (a *alteration) mayHave(column string) bool { return a.old == nil || a.old.index(column) >= 0 }

func (a *alteration) edit(e edit) {
	a.edits = append(a.edits, e)
	a.effect.Reshapes = true
	if e.to != nil {
		a.def.adopt(*e.to)
	}
}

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

// judge raises the gap for one edit of a column, unless all its values stay as they are.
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
		mayHaveHadNulls := a.old == nil && !a.Strict
		if mayHaveHadNulls || (known && !keeps(old, now, a.strict())) {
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
	gap.Kind = sources.GapColumns
	gap.Presence = false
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
