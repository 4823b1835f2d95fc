package query

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlquery"
)

// A statement that writes many rows tends to write neighbours. The server finds a run of
// them with one descent of the index, where a list takes one for each.
const shortestRun = 8 // that is worth a range

// A run is the integers from first to last.
type run struct{ first, last int64 }

// findRuns splits sets into runs of single integers, and the rest.
func findRuns(sets [][]sources.Value) (runs []run, rest [][]sources.Value) {
	type numbered struct {
		n   int64
		set int
	}
	numbers := make([]numbered, 0, len(sets))
	for i, set := range sets {
		if len(set) == 1 && set[0].Kind == sources.Integer {
			if n, err := strconv.ParseInt(set[0].Text, 10, 64); err == nil {
				numbers = append(numbers, numbered{n, i})
				continue
			}
		}
		rest = append(rest, set)
	}
	slices.SortFunc(numbers, func(a, b numbered) int { return cmp.Compare(a.n, b.n) })
	for len(numbers) > 0 {
		length := 1
		for length < len(numbers) && numbers[length].n == numbers[length-1].n+1 {
			length++
		}
		if length >= shortestRun {
			runs = append(runs, run{numbers[0].n, numbers[length-1].n})
		} else {
			for _, one := range numbers[:length] {
				rest = append(rest, sets[one.set])
			}
		}
		numbers = numbers[length:]
	}
	return runs, rest
}

// isInRuns is sqlquery.Among for integer columns, with ranges where those pay.
func isInRuns(columns []string, sets [][]sources.Value) sqlquery.Statement {
	runs, rest := findRuns(sets)
	var conditions []string
	for _, one := range runs {
		conditions = append(conditions, fmt.Sprintf("%[1]s >= %[2]d AND %[1]s <= %[3]d", columns[0], one.first, one.last))
	}
	var others sqlquery.Statement
	if len(rest) > 0 {
		others = sqlquery.Among(columns, rest)
		conditions = append(conditions, others.Text)
	}
	return sqlquery.Statement{Text: strings.Join(conditions, " OR "), Args: others.Args}
}
