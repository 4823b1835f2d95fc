package keymap

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap/template"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// A draft is a key that lacks only its cached vars. It crosses the queue, so it holds all that is
// needed to finish it: {@DRAFT|filter:a,b} is the value stored under a key, {=DRAFT|filter} is
// filtered text, and in other text the marks of this form are percent-encoded.

const (
	// prefixMark stands for a cache's prefix until the cache is known. Quoted text never has it.
	prefixMark = "%^"
	// maxVariants bounds the keys of one draft, where nodes hold different values.
	maxVariants = 1000
)

var (
	quoteDraft = strings.NewReplacer("%", "%25", "{", "%7B", "}", "%7D", "|", "%7C", ",", "%2C").Replace
	errDraft   = errors.New("it is no draft of a key")
)

func placePrefix(draft, prefix string) string {
	return strings.ReplaceAll(draft, prefixMark, quoteDraft(prefix))
}

// Complete returns the deletes that one with sinks.OpCached stands for. Cached gives the values
// of a key, and none if it is absent. Which keys it is asked for may depend on its answers.
func Complete(d sinks.Delete, cached func(key string) []string) (deletes []sinks.Delete, err error) {
	d.Op = d.Op.Base()
	keys, err := finish(d.Key, d.Op == sinks.OpPattern, cached)
	fields := []string{d.Field}
	if err == nil && d.Op == sinks.OpField {
		fields, err = finish(d.Field, false, cached)
	}
	for _, key := range keys {
		for _, field := range fields {
			d.Key = key
			d.Field = field
			deletes = append(deletes, d)
		}
	}
	return deletes, err
}

func finish(draft string, escape bool, cached func(key string) []string) ([]string, error) {
	r := draftReader{rest: draft, cached: cached}
	texts, err := r.sequence(escape)
	if err == nil && r.rest != "" {
		return nil, errDraft
	}
	return texts, err
}

type draftReader struct {
	rest   string
	cached func(key string) []string
	parts  int
}

// text reads up to one of the marks.
func (r *draftReader) text(marks string) (string, error) {
	end := strings.IndexAny(r.rest, marks)
	if end < 0 {
		end = len(r.rest)
	}
	text, err := url.PathUnescape(r.rest[:end])
	r.rest = r.rest[end:]
	if err != nil {
		return "", errDraft // err quotes the key
	}
	return text, nil
}

func (r *draftReader) skip(mark string) (found bool) {
	r.rest, found = strings.CutPrefix(r.rest, mark)
	return found
}

// sequence returns each text that some parts can give.
func (r *draftReader) sequence(escape bool) ([]string, error) {
	texts := []string{""}
	for r.rest != "" && r.rest[0] != '|' && r.rest[0] != '}' {
		choices, err := r.part(escape)
		if err != nil {
			return nil, err
		}
		var longer []string
		for _, text := range texts {
			for _, choice := range choices {
				if len(text)+len(choice) > maxKeyBytes || len(longer) == maxVariants {
					return nil, fmt.Errorf("its cached values give a key longer than %d KiB, or more than %d keys", maxKeyBytes>>10, maxVariants)
				}
				longer = append(longer, text+choice)
			}
		}
		texts = longer
	}
	return texts, nil
}

// part reads literal text, a cached var {@…} or a nested template {=…}, and returns every text that it can stand for.
func (r *draftReader) part(escape bool) ([]string, error) {
	r.parts++
	cached := r.skip("{@")
	switch {
	case r.parts > 2*maxTemplateParts:
		return nil, errDraft
	case !cached && !r.skip("{="):
		if r.skip("{") {
			return nil, errDraft
		}
		text, err := r.text("{|}")
		return []string{text}, err
	}
	inner, err := r.sequence(false)
	if err != nil {
		return nil, err
	}
	var values []sources.Value
	for _, one := range inner {
		found := []string{one}
		if cached {
			found = r.cached(one)
		}
		for _, value := range found {
			values = append(values, text(value))
		}
	}
	if len(values) == 0 {
		values = nullValue
	}
	return r.filtered(values, escape)
}

// filtered reads the end of a placeholder, and applies it.
func (r *draftReader) filtered(values []sources.Value, escape bool) (texts []string, err error) {
	p := part{name: "cached"}
	for r.skip("|") {
		f, err := r.filter()
		if err != nil {
			return nil, err
		}
		p.filters = append(p.filters, f)
	}
	if !r.skip("}") {
		return nil, errDraft
	}
	for _, v := range values {
		v, err = p.filter(v)
		switch {
		case err != nil:
			return nil, err
		case v.Kind == sources.Null:
		case escape:
			texts = append(texts, glob.Escape(v.Text))
		default:
			texts = append(texts, v.Text)
		}
	}
	return texts, nil
}

func (r *draftReader) filter() (_ template.Filter, err error) {
	var c template.Call
	c.Name, err = r.text(":|}")
	for err == nil && (r.skip(":") || r.skip(",")) {
		var arg string
		arg, err = r.text(",|}")
		c.Args = append(c.Args, arg)
	}
	if err != nil {
		return template.Filter{}, err
	}
	return template.NewFilter(c, time.UTC)
}
