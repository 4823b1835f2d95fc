package derive

import (
	"github.com/invalidator/invalidator/sources"
)

// A use is one mention of a table. Each mention of a view or a common table expression has uses of its own.
type use struct {
	table *sources.Relation
	// reads has the columns on which the result depends.
	reads map[string]bool
	// restriction is true of each row that can matter.
	restriction restriction
	// padded says that an outer join may put NULLs in the place of its row.
	padded bool
	// whole says that all its rows matter, whatever the restriction says.
	whole bool
	// tree is set if its rows are the ancestors or descendants of those of another use.
	tree *link
	// ways lead from its rows to the keys that they matter to.
	ways []way
}

func newUse(table *sources.Relation) *use { return &use{table: table, reads: map[string]bool{}} }

// A field is one column of a use.
type field struct {
	use *use
	*sources.Attribute
}

// A restriction is true of a row if all its parts are.
type restriction struct {
	ties       []tie
	conditions []condition
	// choices each hold restrictions of which at least one is true.
	choices [][]restriction
}

func (r *restriction) add(more restriction) {
	r.ties = append(r.ties, more.ties...)
	r.conditions = append(r.conditions, more.conditions...)
	r.choices = append(r.choices, more.choices...)
}

// A tie says that a column equals a placeholder, or else a field of some row that matters.
type tie struct {
	binding
	placeholder string
	to          field
}

// A binding is the column that gives a placeholder its value.
type binding struct {
	column *sources.Attribute
	// fold, if set, is the filter lower or upper, which the query applies to the column.
	fold string
	// anyCase says that the key may spell the value in another case.
	anyCase bool
}

// A condition is part of a `when`. Example has a value of its column for which it is true.
type condition struct {
	text    string
	column  string
	example string
}

// restrictions are what is true of the rows of some uses, wherever an expression is.
type restrictions map[*use]*restriction

func (all restrictions) add(u *use, r restriction) {
	if all[u] == nil {
		all[u] = &restriction{}
	}
	all[u].add(r)
}

// allOf returns what is true where all of some expressions are.
func allOf(parts ...restrictions) restrictions {
	all := restrictions{}
	for _, part := range parts {
		for u, r := range part {
			all.add(u, *r)
		}
	}
	return all
}

// anyOf returns what is true where at least one of some expressions is.
func anyOf(branches []restrictions) restrictions {
	if len(branches) == 1 {
		return branches[0]
	}
	all := restrictions{}
	if len(branches) == 0 {
		return all
	}
	for u := range branches[0] {
		var choice []restriction
		for _, branch := range branches {
			if r := branch[u]; r != nil {
				choice = append(choice, *r)
			}
		}
		if len(choice) == len(branches) {
			all.add(u, restriction{choices: [][]restriction{choice}})
		}
	}
	return all
}

// impose makes a filter's restrictions those of the uses whose rows it drops. It returns those of the others.
func impose(filter restrictions, dropped []*use) restrictions {
	others := allOf(filter)
	for _, u := range dropped {
		if r := others[u]; r != nil {
			u.restriction.add(*r)
			delete(others, u)
		}
	}
	return others
}
