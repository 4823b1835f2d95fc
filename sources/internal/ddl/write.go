package ddl

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A Write is what a text may refer to. Each list errs on the side of too much: the
// names of columns and aliases are in it, and lead nowhere.
type Write struct {
	// Target is the table or view that is written, if the text has plainly one.
	Target sources.Table
	// Written may be written, Named may be read, and Called may be stored routines.
	Written, Named, Called []sources.Table
	// Cut says that not all of the text was read, so it may refer to anything.
	Cut bool
}

// Body reads the text of a trigger, a view or a routine, which may write all that it
// names. It returns nil for one that is empty, as when it may not be read.
func Body(text string, c Context) *Write {
	// Whatever stands in double quotes may have been a name when the text was stored.
	c.Mode.ANSIQuotes = true
	tokens, err := sqltext.Split(text, c.Mode)
	if err != nil || len(tokens) == 0 {
		return nil
	}
	w := (&cursor{&c, tokens}).mentions()
	w.Named = slices.DeleteFunc(w.Named, func(t sources.Table) bool { return t.DB != c.DB && Has([]string{"NEW", "OLD"}, t.DB) })
	w.Written = w.Named
	return w
}

// write finds the tables that a statement names, and narrows those that it may write as far as its form shows.
func (r *cursor) write() *Write {
	w := (&cursor{r.Context, r.rest}).mentions()
	w.Written = w.Named
	verb := r.next()
	for r.take("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO") {
		continue
	}
	switch verb {
	case "insert", "replace":
		w.Target, _ = r.table(r.DB)
		w.Written = []sources.Table{w.Target}
	case "update", "delete":
		end := slices.IndexFunc(r.rest, func(t sqltext.Token) bool { return t.Depth == 0 && t.Is("SET", "WHERE") })
		if end >= 0 {
			r.rest = r.rest[:end]
		}
		w.Written = (&cursor{r.Context, r.rest}).mentions().Named
		r.take("FROM")
		if t, ok := r.table(r.DB); ok && len(r.rest) == 0 {
			w.Target = t
			w.Written = []sources.Table{t}
		}
	}
	return w
}

// builtIn are words that stand before a parenthesis, and never for a stored routine.
var builtIn = strings.Fields(`VALUES VALUE ROW IN ON USING AND OR NOT IF EXISTS WHERE SELECT SET FROM JOIN AS WHEN THEN ELSE
	NOW CURRENT_TIMESTAMP UTC_TIMESTAMP UNIX_TIMESTAMP FROM_UNIXTIME COALESCE IFNULL NULLIF CONCAT COUNT SUM MIN MAX
	GREATEST LEAST LOWER UPPER CAST CONVERT NAME_CONST LAST_INSERT_ID`)

// mentions collects the names in the rest.
func (r *cursor) mentions() *Write {
	w := &Write{}
	seen := map[sources.Table]bool{}
	for afterVerb := ""; len(r.rest) > 0; {
		first := r.rest[0]
		isNumber := first.Kind == sqltext.Word && strings.Trim(first.Text, "0123456789") == ""
		if !first.IsName() || isNumber {
			r.next()
			continue
		}
		word := strings.ToUpper(r.rest[0].Text)
		bare := r.rest[0].Kind == sqltext.Word
		t, _ := r.table(r.DB)
		bare = bare && t.DB == r.fold(r.DB) && strings.EqualFold(t.Name, word)
		if r.take(".") { // a column of that table
			r.next()
		}
		// Columns in parentheses may follow the table of an INSERT.
		isTable := slices.Contains([]string{"INTO", "INSERT", "REPLACE", "IGNORE"}, afterVerb)
		isBuiltIn := bare && slices.Contains(builtIn, word)
		if afterVerb == "CALL" || (r.at("(") && !isTable && !isBuiltIn) {
			w.Called = append(w.Called, t)
		}
		if !seen[t] && afterVerb != "AS" {
			w.Named = append(w.Named, t)
			seen[t] = true
		}
		afterVerb = ""
		if bare && !r.at("(") {
			afterVerb = word
		}
	}
	return w
}
