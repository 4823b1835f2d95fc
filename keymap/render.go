package keymap

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
)

// A renderer turns templates into text. Its buffers are reused, so that a key
// without filters costs no allocation of its own.
type renderer struct {
	choices [][]sources.Value // for each axis
	picks   []int             // the choice in use
	places  []sources.Value   // $db, $table and captures
	buf     []byte
	strings arena.Strings

	// These are the delete that was rendered last, without a cache's prefix.
	op    sinks.Op
	key   []byte
	field string

	// asStored has a key with IgnoreCase rendered as its row spells it.
	asStored bool

	spent budget
	// null names the last placeholder for want of which a key was left out.
	null string
}

// A budget is what one rule has made of one change.
type budget struct{ keys, bytes int }

var (
	errNull    = errors.New("a value is NULL")
	errTooMany = fmt.Errorf("one change gives more than %d keys or %d MiB of them", maxKeysPerChange, maxBytesPerChange>>20)
	errLongKey = fmt.Errorf("the key is longer than %d KiB; hash the value, as in {name|sha1}", maxKeyBytes>>10)
	nullValue  = []sources.Value{{Kind: sources.Null}}
)

// each calls visit for every combination of k's axes. It goes on past those that
// fail, so that every key that can be named is, and returns the first error.
func (r *renderer) each(b *bound, k *key, row, joined []sources.Value, visit func() error) (first error) {
	r.choices = r.choices[:0]
	r.picks = r.picks[:0]
	r.places = r.places[:0]
	r.null = ""
	for _, a := range k.axes {
		r.choices = append(r.choices, r.choicesOf(a, b, row, joined))
		r.picks = append(r.picks, 0)
	}
	for {
		r.spent.keys++
		if r.spent.keys > maxKeysPerChange || r.spent.bytes > maxBytesPerChange {
			return errTooMany
		}
		if err := visit(); first == nil && !errors.Is(err, errNull) {
			first = err
		}
		if !r.advance() {
			return first
		}
	}
}

// advance moves on to the next combination, as an odometer does. It reports false after the last.
func (r *renderer) advance() bool {
	for i := len(r.picks) - 1; i >= 0; i-- {
		r.picks[i]++
		if r.picks[i] < len(r.choices[i]) {
			return true
		}
		r.picks[i] = 0
	}
	return false
}

// choicesOf returns the values of an axis for one row: several for a list, and NULL for an empty one.
func (r *renderer) choicesOf(a axis, b *bound, row, joined []sources.Value) []sources.Value {
	choices := a.items
	switch a.from {
	case fromList:
	case fromRow:
		choices = row[b.slots[a.index]:][:1]
	case fromLookup:
		choices = joined[a.index:][:1]
	default:
		r.places = append(r.places, text(b.place(a)))
		choices = r.places[len(r.places)-1:]
	}
	if len(choices) == 1 && choices[0].Kind == sources.List {
		choices = choices[0].Items
	}
	if len(choices) == 0 {
		return nullValue
	}
	return choices
}

// render spells the current combination into r.op, r.key and r.field.
func (r *renderer) render(k *key) (err error) {
	appendParts := (*renderer).appendParts
	if k.op&sinks.OpCached != 0 {
		appendParts = (*renderer).appendDraft
	}
	r.op = k.op
	r.field = k.fixedField()
	parts := k.text
	if k.IgnoreCase && !r.asStored {
		r.op = sinks.OpPattern
		parts = k.anyCase
	}
	r.key, err = appendParts(r, r.key[:0], parts, r.op.Base() == sinks.OpPattern)
	if err == nil && k.Field != "" {
		r.buf, err = appendParts(r, r.buf[:0], k.field, false)
		r.field = r.strings.From(r.buf)
	}
	r.spent.bytes += len(r.key) + len(r.field)
	return err
}

// stored returns what render has spelt, behind a cache's prefix.
func (r *renderer) stored(k *key, prefix string) (key, field string) {
	head := prefix
	if r.op.Base() == sinks.OpPattern {
		head = glob.Escape(prefix)
	}
	if k.op&sinks.OpCached == 0 {
		r.buf = append(append(r.buf[:0], head...), r.key...)
		return r.strings.From(r.buf), r.field
	}
	key = quoteDraft(head) + placePrefix(string(r.key), prefix)
	if k.Field == "" {
		return key, r.field
	}
	return key, placePrefix(r.field, prefix)
}

// appendParts appends the text of some parts. With escape, their values stay text in a glob.
func (r *renderer) appendParts(dst []byte, parts []part, escape bool) ([]byte, error) {
	for i := range parts {
		p := &parts[i]
		s := p.text
		if p.name != "" {
			v, err := r.value(p)
			if err == nil {
				err = printable(p, v)
			}
			if err != nil {
				return dst, err
			}
			s = v.Text
			if p.anyCase {
				s = glob.AnyCase(s)
			} else if escape {
				s = glob.Escape(s)
			}
		}
		if len(dst)+len(s) > maxKeyBytes {
			return dst, errLongKey
		}
		dst = append(dst, s...)
	}
	return dst, nil
}

// value evaluates a placeholder. It gives errNull for no value.
func (r *renderer) value(p *part) (v sources.Value, err error) {
	if p.axis >= 0 {
		v = r.choices[p.axis][r.picks[p.axis]]
	} else {
		inner, err := r.appendParts(nil, p.nested, false)
		switch {
		case errors.Is(err, errNull):
			v.Kind = sources.Null
		case err != nil:
			return v, err
		default:
			v = text(string(inner))
		}
	}
	if len(p.filters) > 0 {
		v, err = p.filter(v)
	}
	if err == nil && v.Kind == sources.Null {
		r.null = p.name
		err = errNull
	}
	return v, err
}

// printable fails for a value that cannot stand in a key.
func printable(p *part, v sources.Value) error {
	switch v.Kind {
	case sources.Unknown:
		return fmt.Errorf("{%s}: %s", p.name, v.Text)
	case sources.Float:
		return fmt.Errorf("{%s} is a floating-point number, which languages print differently", p.name)
	case sources.Document:
		return fmt.Errorf("{%s} is a document or another value with no text; name a field of it", p.name)
	default:
		return nil
	}
}

func text(s string) sources.Value { return sources.Value{Kind: sources.Text, Text: s} }

// arguments returns those of a lookup for the current combination.
func (r *renderer) arguments(l *lookup) ([]sources.Value, error) {
	args := make([]sources.Value, len(l.args))
	for i := range l.args {
		arg := &l.args[i]
		if arg.name == "" {
			args[i] = arg.constant
			continue
		}
		v, err := r.value(&arg.part)
		if err == nil && v.Kind != sources.Float {
			err = printable(&arg.part, v)
		}
		if err != nil {
			return nil, err
		}
		args[i] = v
	}
	return args, nil
}

// appendDraft is appendParts for parts of which some wait for the cache.
func (r *renderer) appendDraft(dst []byte, parts []part, escape bool) ([]byte, error) {
	for i := range parts {
		known := parts[i : i+1]
		if p := &parts[i]; p.waits {
			draft, err := r.draftOf(p)
			if !errors.Is(err, errNull) {
				dst = append(dst, draft...)
				if err != nil {
					return dst, err
				}
				continue
			}
			// With a NULL in it, it is NULL whatever the cache holds.
			v, err := p.filter(sources.Value{Kind: sources.Null})
			if err != nil || v.Kind == sources.Null {
				return dst, cmp.Or(err, errNull)
			}
			if escape {
				v.Text = glob.Escape(v.Text)
			}
			known = []part{{text: v.Text}}
		}
		text, err := r.appendParts(nil, known, escape)
		if err != nil {
			return dst, err
		}
		dst = append(dst, quoteDraft(string(text))...)
	}
	if len(dst) > maxKeyBytes {
		return dst, errLongKey
	}
	return dst, nil
}

func (r *renderer) draftOf(p *part) ([]byte, error) {
	open := "{="
	if p.cached {
		open = "{@" + prefixMark
	}
	draft, err := r.appendDraft([]byte(open), p.nested, false)
	for _, f := range p.filters {
		draft = append(draft, "|"+f.Call.Name...)
		separator := ":"
		for _, arg := range f.Call.Args {
			draft = append(draft, separator+quoteDraft(arg)...)
			separator = ","
		}
	}
	return append(draft, '}'), err
}
