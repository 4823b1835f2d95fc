package ddl

import (
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A Context is the session in which a statement ran.
type Context struct {
	// At is when the statement was committed. Without it, no cut-over of an online schema change is recognised.
	At   time.Time
	DB   string
	Mode sqltext.Mode
	// Strict says that the server refused to change a value that did not fit.
	Strict bool
	// Folds says that the names of tables are in lower case, however they are spelt.
	Folds   bool
	MariaDB bool
	// InlineKeys says that REFERENCES after a column makes a foreign key.
	InlineKeys bool
	// ImplicitTimestamps says that a TIMESTAMP is NOT NULL unless it says NULL.
	ImplicitTimestamps bool
	// FollowsUnknown has a copy followed even if its original's definition is not known. The schema then holds a
	// definition without columns for it, so this is only for a schema that is neither stored nor used to read rows.
	FollowsUnknown bool
	// Cut says that the text is only the start of the statement.
	Cut bool
	// Absent reports whether a table or database that the Schema lacks did not exist.
	Absent func(sources.Table) bool
}

// A cursor is the tokens that are yet to be read.
type cursor struct {
	*Context
	rest []sqltext.Token
}

func (r *cursor) at(words ...string) bool { return len(r.rest) > 0 && r.rest[0].Is(words...) }

// take consumes the next token if it is one of words.
func (r *cursor) take(words ...string) bool {
	if !r.at(words...) {
		return false
	}
	r.rest = r.rest[1:]
	return true
}

// phrase consumes the next tokens if they are all of words, in order.
func (r *cursor) phrase(words ...string) bool {
	before := r.rest
	for _, w := range words {
		if !r.take(w) {
			r.rest = before
			return false
		}
	}
	return true
}

// next consumes a token, and returns its text in lower case.
func (r *cursor) next() string {
	if len(r.rest) == 0 {
		return ""
	}
	text := r.rest[0].Text
	r.rest = r.rest[1:]
	return strings.ToLower(text)
}

// skip consumes a token, or all that stands in parentheses.
func (r *cursor) skip() {
	if _, ok := r.group(); !ok {
		r.next()
	}
}

// skipTo consumes everything up to and including word.
func (r *cursor) skipTo(word string) bool {
	i := slices.IndexFunc(r.rest, func(t sqltext.Token) bool { return t.Is(word) })
	r.rest = r.rest[i+1:]
	return i >= 0
}

// group consumes a pair of parentheses, and returns what is in them.
func (r *cursor) group() (cursor, bool) {
	if len(r.rest) == 0 || r.rest[0].Span == 0 || r.rest[0].Span >= len(r.rest) {
		return cursor{Context: r.Context}, false
	}
	end := r.rest[0].Span
	inner := cursor{r.Context, r.rest[1:end]}
	r.rest = r.rest[end+1:]
	return inner, true
}

// list cuts the rest at its own commas.
func (r *cursor) list() (items []cursor) {
	start := 0
	for i, t := range r.rest {
		if t.Depth == r.rest[0].Depth && t.Is(",") {
			items = append(items, cursor{r.Context, r.rest[start:i]})
			start = i + 1
		}
	}
	if start < len(r.rest) {
		items = append(items, cursor{r.Context, r.rest[start:]})
	}
	return items
}

// names reads the first word of each item in parentheses. They are the columns of a key, which has at most 32.
func (r *cursor) names() (names []string) {
	inner, _ := r.group()
	for _, item := range inner.list() {
		name, _ := item.name()
		names = append(names, name)
		if len(names) > 32 {
			return nil
		}
	}
	return names
}

// optional consumes IF EXISTS or IF NOT EXISTS.
func (r *cursor) optional() bool { return r.phrase("IF", "EXISTS") || r.phrase("IF", "NOT", "EXISTS") }

// patience consumes MariaDB's WAIT n or NOWAIT.
func (r *cursor) patience() {
	if r.take("WAIT") {
		r.next()
	}
	r.take("NOWAIT")
}

func (r *cursor) name() (string, bool) {
	if len(r.rest) == 0 || !r.rest[0].IsName() || r.rest[0].Text == "" {
		return "", false
	}
	name := r.rest[0].Text
	r.rest = r.rest[1:]
	return name, true
}

// table reads a name that may be qualified. One that is not lies in db.
func (r *cursor) table(db string) (sources.Table, bool) {
	r.take(".")
	name, ok := r.name()
	if ok && r.take(".") {
		db = name
		name, ok = r.name()
	}
	return sources.Table{DB: r.fold(db), Name: r.fold(name)}, ok
}

func (c *Context) fold(name string) string {
	if c.Folds {
		return strings.ToLower(name)
	}
	return name
}

func (r *cursor) holds(words ...string) bool {
	return slices.ContainsFunc(r.rest, func(t sqltext.Token) bool { return t.Is(words...) })
}
