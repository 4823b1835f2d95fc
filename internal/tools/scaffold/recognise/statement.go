package recognise

import (
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/internal/tools/derive"
	"github.com/invalidator/invalidator/sources"
)

// A statement is one that the application runs, with the places where a key's values may stand.
type statement struct {
	words []word
	// comparisons are in order, and slots has the indexes of those that are equalities.
	comparisons []comparison
	slots       []int
	// marked says that it has marks for its values, so that its literals are the same in each run.
	marked   bool
	postgres bool
	tables   []sources.Table
	// slow says that a trial of it has run out of time.
	slow bool
}

// A comparison is the words from an operator to the end of the values that it compares with.
type comparison struct {
	from, to int
	equality bool
	// fold is LOWER or UPPER, if that is applied to its value.
	fold string
	// known says that all its values are literals.
	known bool
}

// newStatement finds the comparisons of a statement in which a key's values may stand.
func newStatement(text string, postgres bool) (*statement, error) {
	words, err := wordsOf(strings.TrimRight(text, "; \t\r\n"), postgres)
	s := &statement{words: words, postgres: postgres, marked: slices.ContainsFunc(words, func(w word) bool { return w.mark })}
	for i := 1; i < len(words); i++ {
		c, found := s.comparisonAt(i)
		isFixed := s.marked && c.known
		if !found || isFixed {
			continue
		}
		if c.equality {
			s.slots = append(s.slots, len(s.comparisons))
		}
		s.comparisons = append(s.comparisons, c)
		i = c.to - 1
	}
	return s, err
}

// at returns no word past either end.
func (s *statement) at(i int) word {
	if 0 <= i && i < len(s.words) {
		return s.words[i]
	}
	return word{}
}

// comparisonAt reads the comparison whose operator, or its NOT, is word i.
func (s *statement) comparisonAt(i int) (c comparison, found bool) {
	c = comparison{from: i, known: true}
	negated := s.at(i).Is("NOT")
	if negated {
		i++
	}
	operator, next := s.at(i), s.at(i+1)
	switch {
	case s.at(c.from-1).literal || s.at(c.from-1).mark: // such as 1 = 1
	case operator.Is("IN") && next.Is("("):
		c.equality = !negated
		c.to, found = s.listAt(i+1, &c)
	case operator.Is("=") && next.Is("ANY", "LOWER", "UPPER") && s.at(i+2).Is("("):
		c.equality = true
		if !next.Is("ANY") {
			c.fold = next.Text
		}
		c.to, found = s.listAt(i+2, &c)
	case operator.Is("BETWEEN"):
		c.to, found = s.valueAt(i+1, &c)
		if found {
			c.to, found = s.valueAt(c.to+1, &c)
		}
	case operator.Is("=", "<>", "!=", "<", "<=", ">", ">=", "LIKE", "ILIKE"):
		c.equality = operator.Is("=")
		c.to, found = s.valueAt(i+1, &c)
	}
	after := s.at(c.to)
	startsClause := after.IsName() && !after.Is("ESCAPE", "COLLATE")
	endsThere := c.to == len(s.words) || after.Is(")", ",") || startsClause
	return c, found && endsThere
}

// valueAt returns where a value ends, with its cast.
func (s *statement) valueAt(i int, c *comparison) (end int, found bool) {
	w := s.at(i)
	c.known = c.known && w.literal
	i++
	if s.at(i).Is("::") {
		i += 2
		for s.at(i).Is("with", "without", "time", "zone", "varying", "precision", "[", "]") {
			i++
		}
	}
	return i, w.literal || w.mark
}

// listAt returns where the values in some parentheses end.
func (s *statement) listAt(i int, c *comparison) (end int, found bool) {
	for {
		i, found = s.valueAt(i+1, c)
		if !found || !s.at(i).Is(",") {
			return i + 1, found && s.at(i).Is(")")
		}
	}
}

// column returns the name before a slot.
func (s *statement) column(slot int) string {
	from := s.comparisons[s.slots[slot]].from
	if s.at(from-1).Is(")") && from > 1 {
		from--
	}
	return s.at(from - 1).Text
}

// write returns the statement. Filled gives the rest of the comparison for each slot that has one, and
// value the text of each word. Neutral, if set, is the rest of each other comparison that has a mark.
func (s *statement) write(filled map[int]string, neutral string, value func(i int) string) string {
	var out strings.Builder
	next := 0
	for i := 0; i < len(s.words); i++ {
		if s.words[i].spaced && i > 0 {
			out.WriteByte(' ')
		}
		rest := ""
		if next < len(s.comparisons) && s.comparisons[next].from == i {
			rest = filled[slices.Index(s.slots, next)]
			if rest == "" && !s.comparisons[next].known {
				rest = neutral
			}
			next++
		}
		if rest == "" {
			out.WriteString(value(i))
			continue
		}
		if !s.words[i].spaced {
			out.WriteByte(' ')
		}
		out.WriteString(rest)
		i = s.comparisons[next-1].to - 1
	}
	return out.String()
}

// equal returns the rest of a slot's comparison with one value.
func (s *statement) equal(slot int, value string) string {
	if fold := s.comparisons[s.slots[slot]].fold; fold != "" {
		return "= " + fold + "(" + value + ")"
	}
	return "= " + value
}

// forTrial returns the SQL to run. Counts says how many parameters each slot gets.
// The SQL finds the rows of every page, and those for any value that is not known.
func (s *statement) forTrial(counts map[int]int) string {
	filled := map[int]string{}
	for slot, count := range counts {
		filled[slot] = s.equal(slot, "?")
		if count > 1 {
			filled[slot] = "IN (?" + strings.Repeat(", ?", count-1) + ")"
		}
	}
	return s.write(filled, "IS NOT NULL", func(i int) string {
		switch w := s.words[i]; {
		case !w.mark && !w.literal && w.Is("?"):
			return "??"
		case !w.mark && !w.literal:
			return w.written
		case s.at(i - 1).Is("OFFSET"), s.at(i-1).Is("LIMIT") && s.at(i+1).Is(","):
			return "0"
		case s.isLimit(i) && w.Depth == 0:
			return strconv.Itoa(maxRows)
		case s.isLimit(i) && w.mark:
			return "1"
		case w.mark:
			return "NULL"
		default:
			return w.written
		}
	})
}

func (s *statement) isLimit(i int) bool {
	followsOffset := i > 2 && s.at(i-3).Is("LIMIT") && s.at(i-1).Is(",")
	return s.at(i-1).Is("LIMIT", "FIRST", "NEXT") || followsOffset
}

// forDerive returns the SQL for derive, and the same to show in the file. In a statement that has no marks, each
// literal may be of that one run, and be personal data. So none of those becomes a condition, and none is shown.
func (s *statement) forDerive(filled map[int]string) (sql, shown string) {
	mayBeOfOneRun := func(i int) bool { return s.words[i].literal && !s.marked }
	sql = s.write(filled, "", func(i int) string {
		if s.words[i].mark || (mayBeOfOneRun(i) && s.isCompared(i)) {
			return derive.Unknown
		}
		return s.words[i].written
	})
	shown = s.write(filled, "", func(i int) string {
		if s.words[i].mark || mayBeOfOneRun(i) {
			return "?"
		}
		return s.words[i].written
	})
	return sql, shown
}

// isCompared reports whether word i stands on either side of a comparison.
func (s *statement) isCompared(i int) bool {
	isOnTheRight := slices.ContainsFunc(s.comparisons, func(c comparison) bool { return c.from <= i && i < c.to })
	return isOnTheRight || s.at(i+1).Is("=", "<>", "!=", "<", "<=", ">", ">=")
}
