// Package sqltext splits SQL statements into tokens: enough to find the
// names in DDL and in lookups, with no grammar that a new version could outgrow.
package sqltext

import (
	"errors"
	"strings"
	"unicode/utf8"
)

// A Kind is the class of a token.
type Kind uint8

// The kinds of token.
const (
	Word   Kind = iota + 1 // a keyword, a bare name or a number
	Quoted                 // a name in backticks or ANSI quotes
	String                 // a string literal
	Symbol                 // any other single byte
)

// A Token is one word of a statement.
type Token struct {
	Kind Kind
	// Text has its quotes and escapes removed.
	Text string
	// Offset is where the token starts in the statement, and End where it ends.
	Offset, End int
	// Depth counts the parentheses around the token.
	Depth int
	// Span is, for an opening parenthesis, how many tokens later it is closed, or 0 if it is not.
	Span int
}

// maxTokens bounds the memory for a statement. A table of the most columns or partitions has fewer.
const maxTokens = 250_000

// ErrTooLong says that a statement has more than the tokens that were returned.
var ErrTooLong = errors.New("it has more than 250,000 words")

// Is reports whether t is one of the keywords or symbols.
func (t Token) Is(words ...string) bool {
	if t.Kind != Word && t.Kind != Symbol {
		return false
	}
	for _, w := range words {
		if strings.EqualFold(t.Text, w) {
			return true
		}
	}
	return false
}

// IsName reports whether t could name a table or a column.
func (t Token) IsName() bool { return t.Kind == Word || t.Kind == Quoted }

// A Mode holds what changes how text is read. The zero Mode is MySQL's default.
type Mode struct {
	// Postgres replaces MySQL's comments and quotes, and folds bare names to lower case.
	Postgres           bool
	ANSIQuotes         bool
	NoBackslashEscapes bool
}

// Split returns the tokens of sql. Comments are dropped, except that the text
// of an executable comment counts. On error it returns the tokens so far.
func Split(sql string, mode Mode) ([]Token, error) {
	var tokens []Token
	var open []int // the places of parentheses among the tokens
	executable := false
	for rest := sql; rest != ""; {
		token := Token{Offset: len(sql) - len(rest), Depth: len(open)}
		closed := true
		switch c := rest[0]; {
		case c <= ' ':
			rest = rest[1:]
		case mode.Postgres && c != '(' && c != ')':
			token.Kind, token.Text, rest, closed = nextOfPostgres(rest)
		case c == '#', strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' '):
			_, rest, _ = strings.Cut(rest, "\n")
		case strings.HasPrefix(rest, "/*!"), strings.HasPrefix(rest, "/*M!"):
			_, rest, _ = strings.Cut(rest, "!")
			rest = strings.TrimLeft(rest, "0123456789")
			executable = true
		case executable && strings.HasPrefix(rest, "*/"):
			rest = rest[2:]
			executable = false
		case strings.HasPrefix(rest, "/*"):
			_, rest, closed = strings.Cut(rest[2:], "*/")
		case c == '`', c == '"' && mode.ANSIQuotes:
			token.Kind = Quoted
			token.Text, rest, closed = unquote(rest, false)
		case c == '\'', c == '"':
			token.Kind = String
			token.Text, rest, closed = unquote(rest, !mode.NoBackslashEscapes)
		case isWordByte(c):
			token.Kind = Word
			token.Text, rest = cutWord(rest)
		default:
			token.Kind = Symbol
			token.Text = rest[:1]
			rest = rest[1:]
			if c == '(' {
				open = append(open, len(tokens))
			} else if c == ')' && len(open) > 0 {
				token.Depth--
				tokens[open[token.Depth]].Span = len(tokens) - open[token.Depth]
				open = open[:token.Depth]
			}
		}
		if !closed {
			return tokens, errors.New("a quote or a comment is not closed")
		}
		if token.Kind != 0 {
			token.End = len(sql) - len(rest)
			tokens = append(tokens, token)
		}
		if len(tokens) > maxTokens {
			return tokens, ErrTooLong
		}
	}
	return tokens, nil
}

// Clauses cuts tokens at the commas outside parentheses.
func Clauses(tokens []Token) [][]Token {
	var clauses [][]Token
	start := 0
	for i, t := range tokens {
		if t.Depth == 0 && t.Is(",") {
			clauses = append(clauses, tokens[start:i])
			start = i + 1
		}
	}
	return append(clauses, tokens[start:])
}

// Quote returns name as an identifier that cannot be read as anything else.
func Quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

func cutWord(s string) (word, rest string) {
	n := 1
	for n < len(s) && isWordByte(s[n]) {
		n++
	}
	return s[:n], s[n:]
}

func isWordByte(c byte) bool {
	isDigit := '0' <= c && c <= '9'
	isLetter := ('a' <= c && c <= 'z') || ('A' <= c && c <= 'Z')
	return isDigit || isLetter || c == '_' || c == '$' || c >= utf8.RuneSelf
}

var escapes = map[byte]byte{'0': 0, 'b': '\b', 'n': '\n', 'r': '\r', 't': '\t', 'Z': 0x1a}

// unquote reads the quoted text that starts s. A doubled quote stands for one, and with backslash so do escapes.
func unquote(s string, backslash bool) (text, rest string, closed bool) {
	quote := s[0]
	var out []byte
	for i := 1; i < len(s); i++ {
		c := s[i]
		more := i+1 < len(s)
		switch {
		case c == '\\' && backslash && more:
			i++
			c = s[i]
			if escaped, ok := escapes[c]; ok {
				c = escaped
			}
		case c == quote && more && s[i+1] == quote:
			i++
		case c == quote:
			return string(out), s[i+1:], true
		}
		out = append(out, c)
	}
	return "", "", false
}
