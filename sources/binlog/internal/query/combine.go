package query

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlquery"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// A combination holds the ways in which one statement can run a lookup for many sets of arguments.
type combination struct {
	// mayUnite says that copies of the lookup give the same values in a UNION as they do alone.
	mayUnite bool
	// lateral, if set, joins the lookup to a JSON array of sets of integers. The server
	// plans that once and not for each set, which takes it a fifth of the time of a UNION.
	lateral string
}

// Combine implements sqlquery.Dialect.
func (r *Reader) Combine(ctx context.Context, q sources.Query, sets [][]sources.Value) (sqlquery.Statement, error) {
	c, err := r.combinationOf(ctx, q, sets[0])
	if err != nil {
		return sqlquery.Statement{}, err
	}
	if !c.mayUnite {
		return sqlquery.Statement{}, errors.ErrUnsupported
	}
	// Text is left to the UNION, since a column of text brings a collation of its own to a comparison.
	if array, ok := integerArray(sets); ok && c.lateral != "" {
		return sqlquery.Statement{Text: c.lateral, Args: []sources.Value{array}}, nil
	}
	return sqlquery.Union(r, q.SQL, sets)
}

// combinationOf asks the server once about each lookup. Its only errors are those that may pass.
func (r *Reader) combinationOf(ctx context.Context, q sources.Query, args []sources.Value) (c combination, err error) {
	if known, ok := r.combinations.Load(q.SQL); ok {
		return known.(combination), nil
	}
	c.mayUnite, err = r.mayUnite(ctx, q, args)
	if c.mayUnite {
		c.lateral, err = r.lateral(ctx, q)
	}
	if err != nil && r.Transient(err) {
		return c, err
	}
	r.combinations.Store(q.SQL, c)
	return c, nil
}

func (r *Reader) mayUnite(ctx context.Context, q sources.Query, args []sources.Value) (bool, error) {
	types, err := r.resultTypes(ctx, q, args)
	if err != nil {
		return false, err
	}
	// A UNION gives a BIT as digits on some servers.
	selectsBit := slices.ContainsFunc(types, func(t *sql.ColumnType) bool { return typeName(t) == "bit" })
	return !selectsBit && !selectsArguments(q.SQL), nil
}

// lateral returns the statement for combination.lateral, or none if a column might not do for a parameter of q.
func (r *Reader) lateral(ctx context.Context, q sources.Query) (string, error) {
	tokens, _ := sqltext.Split(q.SQL, sqltext.Mode{}) // selectsArguments has refused what cannot be split
	if !onlyFilters(tokens) {
		return "", nil
	}
	pieces := cutAtComparands(q.SQL, tokens)
	if len(pieces) < 2 {
		return "", nil
	}

	// The server reads 20240229 as a date if it is a parameter, and not if it is in a column.
	// So no parameter may be compared with a date, which shows in that other text is refused there.
	probe := q
	probe.SQL = strings.Join(pieces, "'no date'")
	if _, err := r.resultTypes(ctx, probe, nil); err != nil {
		return "", err
	}

	const table = "`invalidator sets`"
	columns := "`invalidator place` FOR ORDINALITY"
	var joined strings.Builder
	joined.WriteString(pieces[0])
	for i, piece := range pieces[1:] {
		columns += fmt.Sprintf(", `invalidator %d` BIGINT PATH '$[%[1]d]'", i)
		fmt.Fprintf(&joined, "%s.`invalidator %d`%s", table, i, piece)
	}
	probe.SQL = fmt.Sprintf("SELECT q.*, `invalidator place` - 1 AS %s FROM JSON_TABLE(?, '$[*]' COLUMNS (%s)) AS %s, LATERAL (%s\n) AS q",
		r.Quote(sqlquery.SetColumn), columns, table, &joined)
	if _, err := r.resultTypes(ctx, probe, []sources.Value{{Kind: sources.Text, Text: "[]"}}); err != nil {
		return "", err // MariaDB has no LATERAL
	}
	return probe.SQL, nil
}

// onlyFilters reports whether a query just picks rows of some tables. The server turns such a query into a plain join.
// Any other it runs once for each set, and with GROUP BY it then loses rows.
func onlyFilters(tokens []sqltext.Token) bool {
	from := slices.IndexFunc(tokens, func(t sqltext.Token) bool { return t.Is("FROM") })
	if from < 0 || !tokens[0].Is("SELECT") {
		return false
	}
	mayAggregate := slices.ContainsFunc(tokens[:from], func(t sqltext.Token) bool { return t.Is("(") })
	return !mayAggregate && !slices.ContainsFunc(tokens[1:], func(t sqltext.Token) bool {
		return t.Is("SELECT", "TABLE", "VALUES", "DISTINCT", "DISTINCTROW", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT")
	})
}

// cutAtComparands returns the text around the parameters of a query.
// It returns nil unless each is the whole right side of a comparison after WHERE.
func cutAtComparands(query string, tokens []sqltext.Token) (pieces []string) {
	start := 0
	afterWhere := false
	for i, t := range tokens {
		afterWhere = afterWhere || t.Is("WHERE")
		if !t.Is("?") {
			continue
		}
		endsCondition := i == len(tokens)-1 || tokens[i+1].Is(")", "AND", "OR")
		if !afterWhere || !tokens[i-1].Is("=", "<", ">") || !endsCondition {
			return nil
		}
		pieces = append(pieces, query[start:t.Offset])
		start = t.End
	}
	return append(pieces, query[start:])
}

// integerArray returns sets as an array of arrays in JSON, if a BIGINT can hold each of their values.
func integerArray(sets [][]sources.Value) (array sources.Value, ok bool) {
	numbers := make([][]int64, len(sets))
	for i, set := range sets {
		for _, v := range set {
			n, err := strconv.ParseInt(v.Text, 10, 64)
			if v.Kind != sources.Integer || err != nil {
				return array, false
			}
			numbers[i] = append(numbers[i], n)
		}
	}
	text, _ := json.Marshal(numbers) // numbers cannot fail
	return sources.Value{Kind: sources.Text, Text: string(text)}, true
}
