// Package keymap compiles rules and applies them: a change goes in, and deletes,
// lookups to run and gaps come out. It does no I/O.
//
// Its files form four layers:
//
//  1. What a rule says (rule.go), and what it is compiled to (compiled.go, bound.go, hop.go).
//  2. Compiling: map.go and compile.go, with bind.go for templates and lookup.go for SQL.
//  3. From rows to keys: mapper.go, with join.go and follow.go for other tables, and render.go, draft.go and output.go for the text.
//  4. For purges and commands: which keys a template can give (shape.go, shaper.go, matcher.go, columns.go), and check.go and rowkey.go.
package keymap

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// Limits. A rule that passes one is refused; a change that does is a gap.
const (
	maxKeysPerChange  = 100_000
	maxBytesPerChange = 16 << 20
	maxKeyBytes       = 16 << 10
	maxVarItems       = 10_000
	maxTemplateParts  = 1000
)

// A Rule says which keys depend on the rows of some tables.
type Rule struct {
	Name string
	// Tables may hold * for any run of characters.
	Tables []sources.Table
	Caches []Cache
	Keys   []Key
	Vars   map[string]Var

	// When is an expr-lang condition. A row for which it is false yields no keys.
	When string
	// OnlyChanged and IgnoreChanged narrow which updates count.
	OnlyChanged, IgnoreChanged []string

	Lookup *Lookup
	// DependsOn lists the other tables whose rows show in the cached values.
	DependsOn []Dependency `json:",omitempty"`
}

// A Dependency is a table whose changes cost the rows that are joined to them their keys.
type Dependency struct {
	Link
	// Through are the tables in between, from the rule's own outward. Their changes count too.
	Through []Link
	// OnlyChanged and IgnoreChanged narrow which updates of the table count.
	OnlyChanged, IgnoreChanged []string

	MaxRows int
	Timeout time.Duration
}

// A Link is a table, and how it is joined to the one before it.
type Link struct {
	// Table may hold {$db}, {$table} and {$1}, which are those of the rule's row.
	// Without a DB, it is in the database of that row.
	Table sources.Table
	// Match maps its columns to those of the table before it. Without any, the
	// one foreign key between the two joins them.
	Match map[string]string
	// One of these may name a column that refers to the table's own primary key. The joined rows then count
	// with all their ancestors, or descendants. Without a Table, those are the rows of the table before.
	Ancestors, Descendants string `json:",omitempty"`
	// Counts, for a table that a Dependency goes through, is as its OnlyChanged.
	Counts []string `json:",omitempty"`
}

// parent returns the column by which the table is a tree, or "".
func (l Link) parent() string { return cmp.Or(l.Ancestors, l.Descendants) }

// A Cache is where the keys of a rule lie.
type Cache struct {
	Name string
	// Prefix goes before every key, pattern and glob.
	Prefix string
	// Paths says that its keys are those of URLs. If one cache of a rule has that, the values of rows are percent-encoded in all.
	Paths bool `json:",omitempty"`
	// Repeats is the same for two rules only if their deletes in the cache are repeated alike.
	// It decides no key, and so is left out of the rule's digest.
	Repeats string `json:"-"`
}

// A Key is one template of a rule. One of Key, Pattern, MembersOf and Bump is set.
type Key struct {
	Key string
	// Field, with Key, names one field of a hash.
	Field string
	// Pattern is a glob, in which the values of placeholders stay text.
	Pattern string
	// MembersOf names a set of keys, each of which has the text MemberPrefix before it.
	MembersOf, MemberPrefix string `json:",omitempty"`
	// Bump names a counter that other keys contain.
	Bump string `json:",omitempty"`
	// Create, if set, is the TTL with which a missing counter is made.
	Create time.Duration `json:",omitempty"`
	// IgnoreCase, with Key or Pattern, takes the values of its placeholders in any case.
	IgnoreCase bool `json:",omitempty"`
	// PurgeMatch is a glob for all that the template can render. It may name
	// placeholders of the template, vars, and parts of the table's name.
	PurgeMatch string
	// Audit maps paths in the cached value to the columns that they should equal.
	Audit map[string]string
	// AuditContains lists the columns whose text the cached value should hold.
	AuditContains []string `json:",omitempty"`
}

// String returns the template.
func (k Key) String() string { return cmp.Or(k.Key, k.Pattern, k.MembersOf, k.Bump) }

// Name tells the key from the others of its rule.
func (k Key) Name() string {
	if k.Field == "" {
		return k.String()
	}
	return k.String() + " " + k.Field
}

// fixedField is the sinks.Delete.Field of a set or a counter.
func (k Key) fixedField() string {
	if k.Create > 0 {
		return strconv.Itoa(int(math.Ceil(k.Create.Seconds())))
	}
	return k.MemberPrefix
}

func (k Key) op() sinks.Op {
	switch {
	case k.Pattern != "":
		return sinks.OpPattern
	case k.MembersOf != "":
		return sinks.OpMembers
	case k.Bump != "":
		return sinks.OpBump
	case k.Field != "":
		return sinks.OpField
	}
	return sinks.OpKey
}

// audited returns all the columns that an audit reads.
func (k Key) audited() []string {
	return append(slices.Collect(maps.Values(k.Audit)), k.AuditContains...)
}

// A Var is a name for use in keys: a list of texts, or else a template.
type Var struct {
	Items    []string
	Template string
	// Cached says that Template gives a key, and that the var is the value stored there.
	Cached bool `json:",omitempty"`
}

// A Lookup finds the other rows whose keys depend on a changed one.
type Lookup struct {
	// SQL is a SELECT whose placeholders become bound parameters.
	SQL string
	// DB is the database in which SQL runs.
	DB string

	// Collection, Match and Fields are for MongoDB. Match maps fields to what
	// they must equal, and Fields maps names for use in keys to paths. Collection
	// may hold {$db}, {$table} and {$1}.
	Collection sources.Table
	Match      map[string]Operand
	Fields     map[string]string

	MaxRows int
	Timeout time.Duration
}

// An Operand is one placeholder, or else a constant.
type Operand struct {
	Template string
	Constant sources.Value
}

// Options hold what the rules of one source have in common.
type Options struct {
	// Columns says that rows are those of SQL tables: names ignore case, and
	// each field is a column that must exist.
	Columns bool
	// SQL says how the text of lookups is read.
	SQL sqltext.Mode
	// Location is the zone of times that carry none. The default is UTC.
	Location *time.Location
}

// A RuleError says what is wrong with one setting of one rule.
type RuleError struct {
	// Rule is the index of the rule.
	Rule int
	// Setting is a path such as "keys[1]" or "lookup.sql".
	Setting string
	Err     error
}

func (e *RuleError) Error() string { return fmt.Sprintf("%s: %v", e.Setting, e.Err) }
func (e *RuleError) Unwrap() error { return e.Err }

// A Gap is a change whose keys one rule cannot all name.
type Gap struct {
	Rule   string
	Kind   sources.GapKind
	Reason string
	// OfLookup says that the rule's lookup has failed.
	OfLookup bool
	Scope
}

// A Scope is what is known of the keys behind a gap. The zero Scope is all the keys of its rule.
type Scope struct {
	// Template, if set, is the Name of the only Key that the gap concerns.
	Template string
	// Table is as in a sources.Gap.
	Table sources.Table
	Known *sources.Known
}
