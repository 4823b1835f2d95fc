package keymap

import (
	"errors"
	"fmt"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap/template"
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
	key     []byte
	buf     []byte
	strings arena.Strings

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
		i := len(r.picks) - 1
		for ; i >= 0 && r.picks[i] == len(r.choices[i])-1; i-- {
			r.picks[i] = 0
		}
		if i < 0 {
			return first
		}
		r.picks[i]++
	}
}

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

// delete renders the current combination: its key into r.key, for stored to finish.
func (r *renderer) delete(k *key) (d sinks.Delete, err error) {
	appendParts := (*renderer).appendParts
	if k.op&sinks.OpCached != 0 {
		appendParts = (*renderer).appendDraft
	}
	d.Op, d.Field = k.op, k.fixedField()
	parts := k.text
	if k.IgnoreCase && !r.asStored {
		d.Op, parts = sinks.OpPattern, k.anyCase
	}
	r.key, err = appendParts(r, r.key[:0], parts, d.Op.Base() == sinks.OpPattern)
	if err == nil && k.Field != "" {
		r.buf, err = appendParts(r, r.buf[:0], k.field, false)
		d.Field = r.strings.From(r.buf)
	}
	r.spent.bytes += len(r.key) + len(d.Field)
	return d, err
}

// stored returns what delete rendered, behind a cache's prefix.
func (r *renderer) stored(k *key, d sinks.Delete, prefix string) sinks.Delete {
	head := prefix
	if d.Op.Base() == sinks.OpPattern {
		head = glob.Escape(prefix)
	}
	if k.op&sinks.OpCached == 0 {
		r.buf = append(append(r.buf[:0], head...), r.key...)
		d.Key = r.strings.From(r.buf)
		return d
	}
	d.Key = quoteDraft(head) + placePrefix(string(r.key), prefix)
	if k.Field != "" {
		d.Field = placePrefix(d.Field, prefix)
	}
	return d
}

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
	v, err = p.filter(v)
	if err == nil && v.Kind == sources.Null {
		r.null, err = p.name, errNull
	}
	return v, err
}

func (p *part) filter(v sources.Value) (_ sources.Value, err error) {
	longest := 3*len(v.Text) + template.MaxGrowth // percent-encoding takes three bytes for one
	for _, f := range p.filters {
		switch {
		case f.Fallback != nil && v.Kind == sources.Null:
			v = *f.Fallback
		case f.Fallback == nil && v.Kind != sources.Null:
			if err := printable(p, v); err != nil {
				return v, err
			}
			v, err = f.Apply(v)
			if err == nil && len(v.Text) > longest {
				err = template.ErrGrown
			}
			if err != nil {
				return v, fmt.Errorf("{%s}: %w", p.name, err)
			}
		}
	}
	return v, nil
}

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
