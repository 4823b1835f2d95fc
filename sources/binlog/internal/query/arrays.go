package query

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// mayHoldJSON takes LONGTEXT too, which is what MariaDB makes of JSON.
func mayHoldJSON(dataType string) bool { return dataType == "json" || dataType == "longtext" }

// overlaps is isAmong where a column may be an array, which matches by any element.
// With several columns it also finds the rows that mix values of several sets.
func overlaps(columns, types []string, sets [][]sources.Value) (all statement) {
	conditions := make([]string, len(columns))
	for i := range columns {
		values := make([][]sources.Value, len(sets))
		for n, set := range sets {
			values[n] = set[i : i+1]
		}
		one, name := isAmong(columns[i:i+1], values), quoteColumns(columns[i:i+1])
		switch types[i] {
		case "json":
			one = statement{"JSON_OVERLAPS(" + name + ", CAST(? AS JSON))", []sources.Value{asArray(values)}}
		case "longtext":
			one = statement{fmt.Sprintf("(%s OR IF(JSON_VALID(%s), JSON_OVERLAPS(%[2]s, ?), FALSE))", one.text, name), append(one.args, asArray(values))}
		}
		conditions[i], all.args = one.text, append(all.args, one.args...)
	}
	all.text = strings.Join(conditions, " AND ")
	return all
}

// asArray holds each value as a string and, if it reads as one, as a number: applications write ids both ways.
func asArray(values [][]sources.Value) sources.Value {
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
