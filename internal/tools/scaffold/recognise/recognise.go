// Package recognise finds the queries that fill the keys of a shape, among those that an application has run. It runs each with
// the values of a few keys, and believes those whose results stand in the cached values. It runs only what derive takes, read-only and bounded.
package recognise

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/tools/derive"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/internal/tools/scaffold/infer"
	"github.com/invalidator/invalidator/sources"
)

const (
	// maxAlike statements that explain a value equally well are all taken, since any of them may be the one.
	maxAlike = 3
	// maxSteps is how often a statement may follow from the result of another, as an ORM loads related rows.
	maxSteps = 3
)

// ownStatement fits those that the worker or an earlier init has run.
var ownStatement = regexp.MustCompile(strings.ReplaceAll(`^SELECT (NAME(, NAME)* FROM NAME\.NAME .*|\* FROM \(.*\) AS q )LIMIT \?$`, "NAME", "[`\"][^`\"]+[`\"]"))

// A Finder knows the statements of one application.
type Finder struct {
	Deriver    *derive.Deriver
	statements []*statement
	// seen has each of those as the file would show it.
	seen map[string]bool
}

// Add takes a statement if it is a plain SELECT on tables that are wanted. Its error says why there can be no rules for it.
func (f *Finder) Add(ctx context.Context, text string, wanted func(sources.Table) bool) error {
	st, err := newStatement(text, f.Deriver.Postgres)
	if err != nil {
		return err
	}
	sql, shown := st.forDerive(nil)
	if f.seen[shown] || ownStatement.MatchString(shown) || len(f.statements) == sources.MaxStatements {
		return nil
	}
	if f.seen == nil {
		f.seen = map[string]bool{}
	}
	f.seen[shown] = true
	st.tables, err = f.Deriver.Tables(ctx, sql)
	if err == nil && st.tables != nil && !slices.ContainsFunc(st.tables, func(t sources.Table) bool { return !wanted(t) }) {
		f.statements = append(f.statements, st)
	}
	return err
}

// Len counts the statements that it has taken.
func (f *Finder) Len() int { return len(f.statements) }

// A Match is the queries of one shape. It holds no text of any row.
type Match struct {
	// Key is the template, and Fits tells its keys.
	Key  string
	Fits func(key string) bool
	// Queries are to be shown.
	Queries []string
	Rules   []ruletext.Rule
	// FreeText says that a part of the key is more than a number.
	FreeText bool
	// Whole says that the queries are known to explain all that the values show. Lacks, if set, is what they are known not to.
	Whole bool
	Lacks string
	// Doubt, if set, is why it must not have the Rules.
	Doubt string
}

// Find reports false if no statement explains some samples of a shape.
func (f *Finder) Find(ctx context.Context, shape string, samples []infer.Reading) (Match, bool) {
	var keys []string
	for _, s := range samples {
		keys = append(keys, s.Key)
	}
	if keys == nil {
		return Match{}, false
	}
	for _, l := range layoutsOf(shape, keys) {
		s := &search{Finder: f, layout: l, samples: samples}
		chosen := choose(nil, s.byKey(ctx))
		if chosen == nil {
			continue
		}
		last := chosen
		for step := 0; step < maxSteps && len(last) > 0; step++ {
			further := s.byResults(ctx, last, s.strayTables(chosen))
			before := len(chosen)
			chosen = choose(chosen, further)
			last = chosen[before:]
		}
		return s.match(ctx, chosen), true
	}
	return Match{}, false
}

// byKey returns each statement that the values show, with the parts of the key in the slots where they explain the most.
func (s *search) byKey(ctx context.Context) (found []*trial) {
	for _, st := range s.statements {
		var best *trial
		for _, inputs := range assignments(len(st.slots), len(s.parts)) {
			t := s.try(ctx, st, inputs)
			if t != nil && (best == nil || t.isBetter(best)) && !s.givesTextForInteger(ctx, t) {
				best = t
			}
		}
		if best != nil {
			found = append(found, best)
		}
	}
	return found
}

// isBetter compares two trials of one statement. A slot gets a part of the key only if that explains more, or finds fewer rows.
func (t *trial) isBetter(other *trial) bool {
	return cmp.Or(
		cmp.Compare(len(other.shown), len(t.shown)),
		cmp.Compare(len(slices.Concat(t.rows...)), len(slices.Concat(other.rows...))),
		cmp.Compare(len(t.inputs), len(other.inputs)),
	) < 0
}

// givesTextForInteger reports whether a trial compares a word with an integer column. MySQL takes any word for 0.
func (s *search) givesTextForInteger(ctx context.Context, t *trial) bool {
	names := s.names([]*trial{t})
	sql, _ := t.query(names)
	integers := s.Deriver.Integers(ctx, s.spell(names).template, sql)
	for part, name := range names {
		if integers[name] && !s.isNumber(part) {
			return true
		}
	}
	return false
}

// byResults returns the statements on some tables that the values show, with an id from the results of another in one slot.
func (s *search) byResults(ctx context.Context, earlier []*trial, tables []sources.Table) (found []*trial) {
	for _, st := range s.statements {
		if !slices.ContainsFunc(st.tables, func(t sources.Table) bool { return slices.Contains(tables, t) }) {
			continue
		}
		for _, in := range idsOf(earlier) {
			for slot := range st.slots {
				if t := s.try(ctx, st, map[int]input{slot: in}); t != nil {
					found = append(found, t)
				}
			}
		}
	}
	return found
}

// idsOf returns the columns of some results that hold integers or UUIDs.
func idsOf(trials []*trial) (ids []input) {
	for _, t := range trials {
		rows := slices.Concat(t.rows...)
		for column := range t.width() {
			if slices.ContainsFunc(rows, func(row []sources.Value) bool {
				return row[column].Kind == sources.Integer || row[column].Kind == sources.UUID
			}) {
				ids = append(ids, input{from: t, column: column})
			}
		}
	}
	return ids
}

// choose adds to some trials those candidates that explain the most, for as long as any explains more.
func choose(chosen, candidates []*trial) []*trial {
	for len(candidates) > 0 {
		news := map[*trial]int{}
		for _, t := range candidates {
			for text := range t.shown {
				if !slices.ContainsFunc(chosen, func(other *trial) bool { return other.shown[text] }) {
					news[t]++
				}
			}
		}
		slices.SortStableFunc(candidates, func(a, b *trial) int {
			return cmp.Or(cmp.Compare(news[b], news[a]), cmp.Compare(len(a.tables), len(b.tables)))
		})
		best := candidates[0]
		if news[best] == 0 {
			break
		}
		for _, t := range candidates[:min(len(candidates), maxAlike)] {
			if maps.Equal(t.shown, best.shown) {
				chosen = append(chosen, t)
			}
		}
	}
	return chosen
}

// results returns all the cells that some trials gave for a sample.
func results(trials []*trial, sample int) (cells []sources.Value) {
	for _, t := range trials {
		cells = append(cells, slices.Concat(t.rows[sample]...)...)
	}
	return cells
}

// strayTables returns those whose rows show in the values, and in no result.
func (s *search) strayTables(chosen []*trial) (tables []sources.Table) {
	for i, sample := range s.samples {
		cells := results(chosen, i)
		for text, table := range sample.Texts {
			holdsText := func(v sources.Value) bool { return strings.Contains(v.Whole().Text, text) }
			explained := strings.Contains(sample.Key, text) || slices.ContainsFunc(cells, holdsText)
			if !explained && !slices.Contains(tables, table) {
				tables = append(tables, table)
			}
		}
	}
	slices.SortFunc(tables, sources.Table.Compare)
	return tables
}

// hasStrayNumbers reports whether a value holds a number that is neither in its key, nor in a result, nor in all the values.
// A long number is taken for a time, and does not count.
func (s *search) hasStrayNumbers(chosen []*trial) bool {
	const longest = 6
	for i, sample := range s.samples {
		known := infer.Numbers(append(results(chosen, i), sources.Value{Text: sample.Key})...)
		for number := range s.numbers(i) {
			inAll := len(s.samples) > 1
			for other := range s.samples {
				inAll = inAll && s.numbers(other)[number]
			}
			if !known[number] && !inAll && number != "" && len(number) <= longest {
				return true
			}
		}
	}
	return false
}

// match derives the rules of the chosen statements, and says what of the values those leave unexplained.
func (s *search) match(ctx context.Context, chosen []*trial) Match {
	names := s.names(chosen)
	spelt := s.spell(names)
	m := Match{Key: spelt.template, Fits: spelt.fits.MatchString}
	request := derive.Request{Key: spelt.template, Wildcards: spelt.wildcards}
	var tables []sources.Table
	for _, t := range chosen {
		sql, shown := t.query(names)
		request.Queries = append(request.Queries, sql)
		m.Queries = append(m.Queries, shown)
		tables = append(tables, t.tables...)
		for _, in := range t.inputs {
			if in.from == nil && !s.isNumber(in.part) {
				m.FreeText = true
			}
		}
	}
	var err error
	m.Rules, err = s.Deriver.Derive(ctx, request)
	if err != nil {
		m.Doubt = err.Error()
	}
	m.Doubt = cmp.Or(infer.Doubt(s.literal(), tables...), m.Doubt)

	if strays := s.strayTables(chosen); strays != nil {
		m.Lacks = "rows of " + strays[0].Name
	} else if s.hasStrayNumbers(chosen) {
		m.Lacks = "numbers"
	}
	_, isSpelt := s.samples[0].Value.Spelt()
	m.Whole = m.Lacks == "" && isSpelt
	return m
}

// names names each part of the key, after a column that it is compared with.
func (s *search) names(chosen []*trial) (names []string) {
	for part := range s.parts {
		wish := "any"
		for _, t := range slices.Backward(chosen) {
			for slot := range t.slots {
				if in, has := t.inputs[slot]; has && in.from == nil && in.part == part {
					wish = t.column(slot)
				}
			}
		}
		names = append(names, freeName(wish, names))
	}
	return names
}

// query returns the statement with the key's placeholders, for derive and to be shown. The results of another become a subquery.
func (t *trial) query(names []string) (sql, shown string) {
	filled := map[int]string{}
	filledShown := map[int]string{}
	for slot, in := range t.inputs {
		if in.from == nil {
			filled[slot] = t.equal(slot, "{"+names[in.part]+"}")
			filledShown[slot] = filled[slot]
			continue
		}
		var columns []string
		for i := range in.from.width() {
			columns = append(columns, fmt.Sprint("c", i+1))
		}
		earlier, _ := in.from.query(names)
		filled[slot] = fmt.Sprintf("IN (WITH earlier (%s) AS (%s) SELECT %s FROM earlier)", strings.Join(columns, ", "), earlier, columns[in.column])
		filledShown[slot] = fmt.Sprintf("IN (column %d of a query above)", in.column+1)
	}
	sql, _ = t.forDerive(filled)
	_, shown = t.forDerive(filledShown)
	return sql, shown
}
