package derive

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/invalidator/invalidator/internal/tools/derive/syntax"
	"github.com/invalidator/invalidator/keymap/nearest"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sources/sqltext"
)

// MaxQueryBytes is the limit on a query.
const MaxQueryBytes = 1 << 20

// maxDepth bounds the nesting of parentheses, for the parsers' stacks.
const maxDepth = 200

// A query is the text of the application's SELECT, or of a view's.
type query struct {
	text string
	// view is its name, if it is one.
	view   string
	tokens []sqltext.Token
	// placeholders are by the offset of the parameter that has taken the place of each.
	placeholders map[int]template.Segment
}

// fault returns an error that says where it is. Without an offset, that is the first token that has a name.
func (q *query) fault(at int, name, format string, args ...any) error {
	message := fmt.Sprintf(format, args...)
	if q.view != "" {
		return fmt.Errorf("in the view %s: %s", q.view, message)
	}
	i := slices.IndexFunc(q.tokens, func(t sqltext.Token) bool { return t.IsName() && strings.EqualFold(t.Text, name) })
	if at == 0 && i >= 0 {
		at = q.tokens[i].Offset
	}
	before := q.text[:min(at, len(q.text))]
	column := utf8.RuneCountInString(before[strings.LastIndex(before, "\n")+1:]) + 1
	return fmt.Errorf("line %d, column %d of the query: %s", strings.Count(before, "\n")+1, column, message)
}

// myBatisMark starts one of its placeholders. To MySQL the rest of the line would be a comment.
var myBatisMark = regexp.MustCompile(`[#$](\{[\pL_])`)

// parse gives the parser a text with a parameter for each placeholder, and with all else where it was.
func (a *analysis) parse(q *query) (*syntax.Select, error) {
	if len(q.text) > MaxQueryBytes {
		return nil, fmt.Errorf("the query is longer than %d MiB", MaxQueryBytes>>20)
	}
	if i := strings.IndexByte(q.text, 0); i >= 0 {
		return nil, q.fault(i, "", "it holds a zero byte")
	}
	sql := myBatisMark.ReplaceAllString(q.text, " $1")
	var err error
	q.tokens, err = sqltext.Split(sql, sqltext.Mode{Postgres: a.Postgres})
	switch {
	case errors.Is(err, sqltext.ErrTooLong):
		return nil, fmt.Errorf("the query: %w", err)
	case len(q.tokens) == 0:
		return nil, errors.New("the query is empty")
	case err != nil:
		return nil, q.fault(q.tokens[len(q.tokens)-1].End, "", "%v", err)
	case !q.tokens[0].Is("SELECT", "WITH", "TABLE", "VALUES", "("):
		return nil, q.fault(q.tokens[0].Offset, "", "it starts with %.20q, and is no SELECT", q.tokens[0].Text)
	}
	sql, err = a.withParameters(q, sql)
	if err != nil {
		return nil, err
	}
	parser := syntax.MySQL
	if a.Postgres {
		parser = syntax.Postgres
	}
	tree, err := parser(sql)
	if e, ok := errors.AsType[*syntax.Error](err); ok {
		rest, _, _ := strings.Cut(q.text[min(e.At, len(q.text)):], "\n")
		return nil, q.fault(e.At, "", "it does not parse at %.30q: %s", strings.TrimSpace(rest), e.Reason)
	} else if err != nil {
		return nil, q.fault(q.otherStatement(), "", "%v", err)
	}
	return tree, nil
}

// otherStatement returns the offset of what is likely to have made it more than a SELECT.
func (q *query) otherStatement() int {
	for _, t := range q.tokens {
		if t.Is("INTO", "INSERT", "UPDATE", "DELETE", "MERGE", ";") {
			return t.Offset
		}
	}
	return 0
}

// withParameters puts a parameter, padded with spaces, in the place of each placeholder. One may stand in quotes.
func (a *analysis) withParameters(q *query, sql string) (string, error) {
	mark := " ?"
	if a.Postgres {
		mark = " $1"
	}
	q.placeholders = map[int]template.Segment{}
	out := []byte(sql)
	for i := 0; i < len(q.tokens); i++ {
		t := q.tokens[i]
		var written string
		switch {
		case t.Depth > maxDepth:
			return "", q.fault(t.Offset, "", "its parentheses nest deeper than %d", maxDepth)
		case t.Is("{"):
			for i < len(q.tokens)-1 && !q.tokens[i].Is("}") {
				i++
			}
			written = sql[t.Offset:q.tokens[i].End]
		case t.Kind == sqltext.String && slices.Contains(a.key.names(), strings.Trim(t.Text, " {}")) && strings.HasSuffix(t.Text, "}"):
			written = strings.TrimSpace(t.Text)
		default:
			continue
		}
		placeholder, err := a.placeholder(written)
		if err != nil {
			return "", q.fault(t.Offset, "", "%v", err)
		}
		q.placeholders[t.Offset+1] = placeholder
		end := q.tokens[i].End
		copy(out[t.Offset:end], mark+strings.Repeat(" ", end-t.Offset))
	}
	return string(out), nil
}

// placeholder returns one with no name for Unknown.
func (a *analysis) placeholder(written string) (template.Segment, error) {
	if written == Unknown {
		return template.Segment{}, nil
	}
	segments, err := template.Parse(written)
	if err != nil || len(segments) != 1 || segments[0].Name == "" {
		return template.Segment{}, errors.New("a { starts no placeholder such as {id}")
	}
	if name := segments[0].Name; !slices.Contains(a.key.names(), name) {
		return template.Segment{}, fmt.Errorf("the key has no placeholder {%s}%s", name, nearest.Hint(name, a.key.names()))
	}
	return segments[0], nil
}
