package keymap

import (
	"errors"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A lookup is a compiled Lookup.
type lookup struct {
	query sources.Query
	// columns name the fields of the result for use in keys.
	columns []string
	// params holds the axes of args.
	params key
	args   []argument
	// tables are those that it reads.
	tables []sources.Table
}

// An argument is a placeholder or, if that has no name, a constant.
type argument struct {
	part
	constant sources.Value
}

// compileSQL turns the placeholders of a SELECT into parameters, and finds the tables that it reads and the columns that it gives.
func (l *lookup) compileSQL(b *binder, spec *Lookup) error {
	parts, err := b.template(strings.TrimRight(spec.SQL, "; \t\r\n"))
	if err != nil {
		return err
	}
	var sql strings.Builder
	var marks []int // the offset of each
	for _, p := range parts {
		sql.WriteString(p.text)
		if p.name != "" {
			marks = append(marks, sql.Len())
			sql.WriteByte('?')
			l.args = append(l.args, argument{part: p})
			l.query.Origins = append(l.query.Origins, l.originOf(p))
		}
	}
	l.query.SQL = sql.String()
	l.query.Table.DB = spec.DB
	tokens, err := sqltext.Split(l.query.SQL, b.rule.opts.SQL)
	if err != nil {
		return err
	}
	var found []int
	for _, t := range tokens {
		switch {
		case t.Is("?"):
			found = append(found, t.Offset)
		case t.Is(";"):
			return errors.New("a lookup is one SELECT")
		}
	}
	l.tables = tablesIn(tokens, spec.DB)
	hasOwn := len(found) > len(marks)
	inQuotes := slices.ContainsFunc(marks, func(at int) bool { return !slices.Contains(found, at) })
	if inQuotes || (hasOwn && !b.rule.opts.SQL.Postgres) { // for which ? is an operator too
		return errors.New("placeholders become bound parameters: write {id} without quotes around it, and no ? for a parameter")
	}
	if hasOwn {
		l.query.SQL = withOwnMarksDoubled(l.query.SQL, found, marks)
	}
	l.columns, err = selectList(tokens)
	l.query.Fields = l.columns
	return err
}

// originOf returns the column whose very value a placeholder is, or "".
func (l *lookup) originOf(p part) string {
	if p.axis < 0 || len(p.filters) > 0 || l.params.axes[p.axis].from != fromRow {
		return ""
	}
	return l.params.axes[p.axis].name
}

// withOwnMarksDoubled takes the offsets of every ? in some SQL, and of those that stand for arguments. It sets those apart by spaces.
func withOwnMarksDoubled(sql string, all, arguments []int) string {
	for _, at := range slices.Backward(all) {
		mark := "??"
		if slices.Contains(arguments, at) {
			mark = " ? "
		}
		sql = sql[:at] + mark + sql[at+1:]
	}
	return sql
}

// tablesIn lists those that a SELECT reads, without its own common table expressions.
func tablesIn(tokens []sqltext.Token, db string) (tables []sources.Table) {
	at := func(i int) (t sqltext.Token) {
		if i < len(tokens) {
			t = tokens[i]
		}
		return t
	}
	var expressions []string
	selects := map[int]bool{} // by depth, since functions have a FROM too
	for i, t := range tokens {
		next, after := at(i+1), i+1
		if next.Span > 0 { // an expression may list its columns
			after += next.Span + 1
		}
		beforeTable := t.Is("JOIN") || (t.Is("FROM") && selects[t.Depth])
		isTable := next.IsName() && !next.Is("DUAL", "LATERAL", "ONLY") && !at(i+2).Is("(")
		switch {
		case t.Is("(", "SELECT"):
			selects[next.Depth] = t.Is("SELECT")
		case t.IsName() && at(after).Is("AS") && at(after+1).Is("("):
			expressions = append(expressions, strings.ToLower(t.Text))
		case !beforeTable || !isTable:
		case at(i + 2).Is("."):
			tables = append(tables, sources.Table{DB: next.Text, Name: at(i + 3).Text})
		case !slices.Contains(expressions, strings.ToLower(next.Text)):
			tables = append(tables, sources.Table{DB: db, Name: next.Text})
		}
	}
	return tables
}

// selectList returns the names of the columns that a SELECT gives.
func selectList(tokens []sqltext.Token) ([]string, error) {
	find := func(word string) int {
		return slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Depth == 0 && t.Is(word) })
	}
	start := find("SELECT")
	if start < 0 || !tokens[0].Is("SELECT", "WITH") {
		return nil, errors.New("a lookup is one SELECT")
	}
	tokens = tokens[start+1:]
	if find("FROM") >= 0 {
		tokens = tokens[:find("FROM")]
	}
	var names []string
	for _, item := range sqltext.Clauses(tokens) {
		n := len(item)
		endsInOperand := n > 1 && item[n-2].Kind == sqltext.Symbol && !item[n-2].Is(".", ")")
		if n == 0 || !item[n-1].IsName() || endsInOperand {
			return nil, errors.New("name each column that it selects, as in SELECT id AS goods_id")
		}
		names = append(names, item[n-1].Text)
	}
	return names, nil
}
