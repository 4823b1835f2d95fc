package ddl

import (
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// gh-ost and pt-online-schema-change alter an empty copy of a table, fill it, keep it in step, and
// then give it the table's name. That cut-over is judged as the ALTER that it stands for.

// A Copy is what is known of a table that may be such a copy. It is replaced, never changed.
type Copy struct {
	// Of is the original, for as long as Trace exists: gh-ost's own table, or the last of the other tool's triggers.
	Of    Name `json:"of,omitzero"`
	Trace Name `json:"trace,omitzero"`
	// These say what a comparison of the definitions would not show: which columns were renamed, and why the rows may differ.
	Renamed []string `json:"renamed,omitempty"`
	Doubt   string   `json:"doubt,omitempty"`
	// Replaces is the definition of the original, once that has left its name at the time Left.
	Replaces *Table    `json:"replaces,omitempty"`
	Left     time.Time `json:"left,omitzero"`
	// unknown says that the original's definition was not known, so that the copy's stands in for none. See Context.FollowsUnknown.
	unknown bool
}

// CutOverTime is how long the name may stay vacant.
const CutOverTime = 10 * time.Second

// Original returns the name that a tool took from a table at a cut-over, if t looks like one. Foreign
// keys that referred to the table go on referring to t until the tool has made them anew.
func Original(t Name) (Name, bool) {
	stem, old := strings.CutSuffix(t.Name, "_old")
	return Name{t.DB, strings.TrimLeft(stem, "_")}, old && strings.HasPrefix(stem, "_")
}

// IsCopy reports whether a tool keeps t in step with another table.
func (t *Table) IsCopy() bool { return t != nil && t.Copy != nil && t.Copy.Of != Name{} }

// note changes what is known of a table as a copy. Both tools begin its name with an underscore.
func (s Schema) note(t sources.Table, change func(*Copy)) {
	if s[t] == nil || !strings.HasPrefix(t.Name, "_") {
		return
	}
	var c Copy
	if s[t].Copy != nil {
		c = *s[t].Copy
	}
	change(&c)
	s[t] = s[t].clone()
	s[t].Copy = &c
}

// disown makes a copy a table like any other.
func (s Schema) disown(t sources.Table) {
	if s[t].isUnknown() {
		s[t] = nil
	}
	s.note(t, func(c *Copy) { *c = Copy{} })
}

// copies returns those of which some part is wanted.
func (s Schema) copies(wanted func(*Copy) bool) (all []sources.Table) {
	for t, def := range s {
		if def.IsCopy() && wanted(def.Copy) {
			all = append(all, t)
		}
	}
	return all
}

// isUnknown reports whether t is a copy whose columns are not known.
func (t *Table) isUnknown() bool { return t != nil && t.Copy != nil && t.Copy.unknown }

// plain returns a definition like t's that is no copy of any table, or nil if the columns are not known.
func (t *Table) plain() *Table {
	if t == nil || t.isUnknown() {
		return nil
	}
	def := t.clone()
	def.Copy = nil
	return def
}

// noteGhost follows the creation of a table like another. The name of gh-ost's copy need not tell that of its original.
func (r *reader) noteGhost(t, original sources.Table) {
	stem, isGhost := strings.CutSuffix(t.Name, "_gho")
	trace := sources.Table{DB: t.DB, Name: stem + "_ghc"}
	if _, traced := r.schema[trace]; !isGhost || !traced {
		return
	}
	if r.schema[t] == nil && r.FollowsUnknown {
		r.schema[t] = &Table{Copy: &Copy{unknown: true}}
	}
	r.schema.note(t, func(c *Copy) { c.Of, c.Trace = Name(original), Name(trace) })
}

// noteTrigger looks at what follows CREATE, and takes none of it.
func (r *reader) noteTrigger() {
	rest := r.cursor
	if !rest.skipTo("TRIGGER") {
		return
	}
	trigger, _ := rest.table(r.DB)
	if !strings.HasPrefix(trigger.Name, "pt_osc_") || !strings.HasSuffix(trigger.Name, "_ins") || !rest.skipTo("ON") {
		return
	}
	if original, ok := rest.table(r.DB); ok && rest.skipTo("INTO") {
		t, _ := rest.table(r.DB)
		r.schema.note(t, func(c *Copy) { c.Of, c.Trace = Name(original), Name{original.DB, trigger.Name} })
	}
}

// untrace follows the drop of a table or a trigger. A copy that is no longer kept in step is just a table.
func (r *reader) untrace(dropped sources.Table) {
	stem := func(name string) string { return name[:strings.LastIndex(name, "_")+1] }
	traced := func(c *Copy) bool {
		isSiblingTrigger := strings.HasPrefix(dropped.Name, "pt_osc_") && stem(c.Trace.Name) == stem(dropped.Name)
		return c.Trace == Name(dropped) || isSiblingTrigger
	}
	for _, t := range r.schema.copies(traced) {
		r.schema.note(t, func(c *Copy) { c.Doubt = "the tool had stopped keeping the copy in step" })
	}
}

// noteAlteration follows an ALTER TABLE, whose clauses and gaps these are.
func (r *reader) noteAlteration(t sources.Table, clauses []cursor, gaps []sources.Gap, renames map[string]string) {
	refuses := slices.ContainsFunc(clauses, func(c cursor) bool {
		return !c.at("DROP") && slices.ContainsFunc(c.rest, func(t sqltext.Token) bool { return t.Is("UNIQUE", "PRIMARY", "CHECK", "SERIAL") })
	})
	r.schema.note(t, func(c *Copy) {
		for from, to := range renames {
			c.Renamed = append(slices.Clip(c.Renamed), from, to)
		}
		if i := slices.IndexFunc(gaps, func(g sources.Gap) bool { return g.Column == "" || c.unknown }); i >= 0 {
			c.Doubt = gaps[i].Reason
		} else if refuses {
			c.Doubt = "the tool leaves out the rows that a new key or check refuses"
		}
	})
}

// doubtCopies follows the gaps of a statement. What it did to an original or to a copy, it did not do to the other.
func (r *reader) doubtCopies() {
	for _, g := range r.Gaps {
		for _, t := range r.schema.copies(func(c *Copy) bool { return c.Of == Name(g.Table) }) {
			r.schema.note(t, func(c *Copy) { c.Doubt = "the table was changed beside its copy" })
		}
		if r.schema[g.Table].IsCopy() && g.Kind == sources.GapTruncate {
			r.schema.note(g.Table, func(c *Copy) { c.Doubt = "its copy was emptied" })
		}
	}
}

// makesWay reports whether a table that leaves its name does so for its copy, which is then no gap yet.
func (r *reader) makesWay(t sources.Table) bool {
	copies := r.schema.copies(func(c *Copy) bool { return c.Of == Name(t) && c.Replaces == nil })
	if r.At.IsZero() {
		return false
	}
	made := false
	for _, name := range copies {
		original := r.schema[t]
		if r.schema[name].isUnknown() { // there is nothing to compare, and any ALTER that may matter has left a doubt
			original = &Table{}
		}
		if original != nil {
			r.schema.note(name, func(c *Copy) { c.Replaces, c.Left = original, r.At })
			made = true
		}
	}
	return made
}

// cutsOver reports whether a table that takes a name is the copy for which that was left, and raises the gaps of their differences.
func (r *reader) cutsOver(def *Table, to sources.Table) bool {
	if !def.IsCopy() || def.Copy.Of != Name(to) || def.Copy.Replaces == nil {
		return false
	}
	for _, other := range r.schema.copies(func(c *Copy) bool { return c.Of == Name(to) }) {
		r.schema.disown(other)
	}
	if def.Copy.Doubt != "" {
		r.gap(sources.GapAlter, to, "an online schema change may have changed rows: "+def.Copy.Doubt)
	}
	a := &alteration{reader: r, effect: Effect{Table: to}, old: def.Copy.Replaces, def: def}
	for _, name := range def.Copy.Renamed {
		a.values(name, "was renamed")
	}
	for _, old := range a.old.Columns {
		if now, stays := def.Column(old.Name); !stays {
			a.presence(old.Name, "was dropped")
		} else if !keeps(old, now, false) { // the tools copy with INSERT IGNORE
			a.values(old.Name, "was redefined in a way that may change its values")
		}
	}
	for _, now := range def.Columns {
		if !a.mayHave(now.Name) {
			a.presence(now.Name, "was added")
		}
	}
	return true
}

// abandon follows the end of a table, for which another may have made way.
func (r *reader) abandon(def *Table) {
	if def.IsCopy() && def.Copy.Replaces != nil {
		r.Gaps = append(r.Gaps, def.Copy.vacancy())
	}
}

func (c *Copy) vacancy() sources.Gap {
	return sources.Gap{Kind: sources.GapRename, Table: sources.Table(c.Of), Reason: "it made way for a copy, which has not taken its place"}
}

// Vacant returns the gaps of the tables that had left their names for a copy, which by some time has
// not taken it. It also reports whether any other cut-over is under way.
func (s Schema) Vacant(now time.Time) (gaps []sources.Gap, pending bool) {
	for _, t := range s.copies(func(c *Copy) bool { return c.Replaces != nil }) {
		if c := s[t].Copy; now.Sub(c.Left) < CutOverTime {
			pending = true
		} else {
			gaps = append(gaps, c.vacancy())
			s.disown(t)
		}
	}
	return gaps, pending
}
