package recognise

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/tools/derive"

	"github.com/invalidator/invalidator/sources/sqltext"
)

// A word is one token of a statement, or the few that make one value or one operator.
type word struct {
	sqltext.Token
	// written is its text in the statement, and spaced says that a space goes before that.
	written string
	spaced  bool
	// A literal is a value as it was in one run. A mark stands for any.
	literal, mark bool
}

var (
	// namedMark has those of MyBatis and Python, which are more than a tokeniser knows.
	namedMark = regexp.MustCompile(`#\{[^{}]*\}|%\(\w+\)s`)
	// These match at the start of a token.
	markAt     = regexp.MustCompile(`^(\?|\$\d+|%s\b|:[A-Za-z_]\w*|\{\w+\}|\.\.\.)`)
	numberAt   = regexp.MustCompile(`^-?\d\w*(\.\d+)?`)
	operatorAt = regexp.MustCompile(`^(::|[-+*/%=<>!~@#&|^]*[=<>~@#&|^])`)
	prefixAt   = regexp.MustCompile(`^(_\w+|[nNxXbB])'`)
)

// wordsOf cuts a statement into words, and leaves out its comments.
func wordsOf(text string, postgres bool) (words []word, _ error) {
	text = namedMark.ReplaceAllString(text, "?")
	tokens, err := sqltext.Split(text, sqltext.Mode{Postgres: postgres})
	end := 0
	for i, t := range tokens {
		if t.Offset < end {
			continue
		}
		w := word{Token: t, spaced: t.Offset > end, literal: t.Kind == sqltext.String}
		// After a value, a minus subtracts, and a question mark is an operator of PostgreSQL.
		afterValue := len(words) > 0 && words[len(words)-1].endsValue()
		rest := text[t.Offset:]
		mayBeMark := !afterValue || t.Kind == sqltext.Word || (!postgres && t.Is("?"))
		end = t.End
		switch {
		case t.Kind == sqltext.String || t.Kind == sqltext.Quoted:
		case mayBeMark && markAt.MatchString(rest):
			w.mark = true
			end = t.Offset + len(markAt.FindString(rest))
		case numberAt.MatchString(rest) && (!afterValue || !t.Is("-")):
			w.literal = true
			end = t.Offset + len(numberAt.FindString(rest))
		case prefixAt.MatchString(rest) && i+1 < len(tokens):
			w.literal = true
			end = tokens[i+1].End
		case operatorAt.MatchString(rest):
			w.Text = operatorAt.FindString(rest)
			end = t.Offset + len(w.Text)
		}
		w.written = text[t.Offset:end]
		if t.Is("(") && len(words) > 0 && words[len(words)-1].isCalled() { // MySQL's digests have COUNT ( * ), which it does not take
			w.spaced = false
		}
		words = append(words, w)
	}
	return words, err
}

var beforeValue = strings.Fields("SELECT WHERE ON AND OR NOT IN LIKE ILIKE BETWEEN LIMIT OFFSET WHEN THEN ELSE FROM JOIN AS EXISTS UNION ALL FIRST NEXT")

func (w word) endsValue() bool {
	isName := w.IsName() && !w.Is(beforeValue...)
	return w.literal || w.mark || w.Is(")") || isName
}

func (w word) isCalled() bool { return w.Kind == sqltext.Word && !w.Is(beforeValue...) }

// Split returns the statements of a file. Each ends with a semicolon or, in a file that has one to a line, where the next begins.
func Split(file string, postgres bool) (statements []string, _ error) {
	file = namedMark.ReplaceAllString(file, "?")
	var current string
	for line := range strings.Lines(file) {
		first, _ := sqltext.Split(line, sqltext.Mode{Postgres: postgres}) // a line may lie within a text
		if len(first) > 0 && first[0].Is("SELECT", "WITH", "INSERT", "UPDATE", "DELETE", "SET", "BEGIN", "COMMIT") && isWhole(current, postgres) {
			statements = append(statements, current)
			current = ""
		}
		current += line
		if len(current) > maxStatementBytes {
			return nil, errLongStatement
		}
	}
	var all []string
	for _, text := range append(statements, current) {
		tokens, err := sqltext.Split(text, sqltext.Mode{Postgres: postgres})
		if err != nil {
			return nil, fmt.Errorf("the statement that starts with %.40q: %w", strings.TrimSpace(text), err)
		}
		from := 0
		for _, t := range tokens {
			if t.Is(";") {
				all = append(all, text[from:t.Offset])
				from = t.End
			}
		}
		all = append(all, text[from:])
	}
	return slices.DeleteFunc(all, func(text string) bool {
		tokens, _ := sqltext.Split(text, sqltext.Mode{Postgres: postgres}) // it has been split above
		return len(tokens) == 0
	}), nil
}

const maxStatementBytes = derive.MaxQueryBytes

var errLongStatement = errors.New("a statement is longer than 1 MiB")

// isWhole reports whether a text may end where it does, and so needs no SELECT after it.
func isWhole(text string, postgres bool) bool {
	tokens, err := sqltext.Split(text, sqltext.Mode{Postgres: postgres})
	if err != nil || len(tokens) == 0 {
		return err == nil
	}
	last := tokens[len(tokens)-1]
	awaitsSelect := tokens[0].Is("WITH") && !slices.ContainsFunc(tokens, func(t sqltext.Token) bool { return t.Depth == 0 && t.Is("SELECT") })
	goesOn := last.Depth > 0 || last.Is("(", "UNION", "ALL", "DISTINCT", "EXCEPT", "INTERSECT")
	return last.Is(";") || (!goesOn && !awaitsSelect)
}
