package sqlquery

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A Statement is SQL, or a part of some, with an argument for each ?.
type Statement struct {
	Text string
	Args []sources.Value
}

// Among returns the condition that some quoted columns equal one of the sets.
func Among(columns []string, sets [][]sources.Value) Statement {
	if len(sets) == 1 {
		return Statement{strings.Join(columns, " = ? AND ") + " = ?", sets[0]}
	}
	tuple := "(?" + strings.Repeat(", ?", len(columns)-1) + ")"
	return Statement{fmt.Sprintf("(%s) IN (%s)", strings.Join(columns, ", "), strings.Join(slices.Repeat([]string{tuple}, len(sets)), ", ")), slices.Concat(sets...)}
}

// ColumnByColumn joins a condition for each of some columns, which gets that column's value of each set.
// With several columns it also finds the rows that mix values of several sets.
func ColumnByColumn(sets [][]sources.Value, condition func(column int, values [][]sources.Value) Statement) (all Statement) {
	conditions := make([]string, len(sets[0]))
	for i := range conditions {
		values := make([][]sources.Value, len(sets))
		for n, set := range sets {
			values[n] = set[i : i+1]
		}
		one := condition(i, values)
		conditions[i] = one.Text
		all.Args = append(all.Args, one.Args...)
	}
	all.Text = strings.Join(conditions, " AND ")
	return all
}

// JSONArray holds each value as a string and, if it reads as one, as a number: applications write ids both ways.
func JSONArray(values [][]sources.Value) sources.Value {
	var elements []any
	for _, v := range values {
		elements = append(elements, v[0].Text)
		if number := json.Number(v[0].Text); number != "" {
			if _, err := json.Marshal(number); err == nil {
				elements = append(elements, number)
			}
		}
	}
	text, _ := json.Marshal(elements) // each has been tried
	return sources.Value{Kind: sources.Text, Text: string(text)}
}
