package infer

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/invalidator/invalidator/sources"
)

const (
	maxPlaceholders = 3
	maxWays         = 200
)

// A spelling is a placeholder, and the text that it gives for one row. With no placeholder it is literal text.
type spelling struct {
	placeholder, text string
	// field is the column that it shows, or -1.
	field int
	// form is an expression for all that it can give, if that is not any word.
	form string
	// wild, in place of a placeholder, is the glob for a part that no row spells.
	wild string
}

func (s spelling) literal() bool { return s.placeholder == "" && s.wild == "" }

// digestsOf returns spellings whose placeholder is only the filters.
func digestsOf(v sources.Value) (all []spelling) {
	if v.Kind != sources.Text && v.Kind != sources.Integer {
		return nil
	}
	add := func(filter, text string) {
		m := md5.Sum([]byte(text))
		s := sha1.Sum([]byte(text))
		l := sha256.Sum256([]byte(text))
		all = append(all,
			spelling{placeholder: filter + "|md5", text: hex.EncodeToString(m[:]), form: "[0-9a-f]{32}"},
			spelling{placeholder: filter + "|sha1", text: hex.EncodeToString(s[:]), form: "[0-9a-f]{40}"},
			spelling{placeholder: filter + "|sha256", text: hex.EncodeToString(l[:]), form: "[0-9a-f]{64}"})
	}
	add("", v.Text)
	if v.Kind == sources.Text {
		add("|lower", strings.ToLower(v.Text))
	}
	return all
}

// spellings returns those of a row that occur in text.
func (t *table) spellings(text string, member sources.Table, r row) []spelling {
	all := t.places(member)
	hashed := idLike.MatchString(text)
	for i, v := range r {
		var ways []spelling
		switch v.Kind {
		case sources.Integer:
			ways = []spelling{{text: v.Text, form: "-?[0-9]+"}}
		case sources.ObjectID, sources.UUID, sources.Date:
			ways = []spelling{{text: v.Text}}
		case sources.Text:
			ways = []spelling{{text: v.Text}, {placeholder: "|lower", text: strings.ToLower(v.Text)}}
			if escaped := strings.ReplaceAll(url.QueryEscape(v.Text), "+", "%20"); escaped != v.Text {
				ways = append(ways, spelling{placeholder: "|urlencode", text: escaped})
			}
		case sources.Binary:
			ways = []spelling{{placeholder: "|hex", text: hex.EncodeToString([]byte(v.Text))}}
			if id, err := uuid.FromBytes([]byte(v.Text)); err == nil {
				ways = append(ways, spelling{placeholder: "|uuid", text: id.String()})
			}
		default:
		}
		if hashed {
			ways = append(ways, digestsOf(v)...)
		}
		for _, s := range ways {
			if !unspeakable(t.fields[i]) {
				s.placeholder = "{" + t.fields[i] + s.placeholder + "}"
				s.field = i
				all = append(all, s)
			}
		}
	}
	return slices.DeleteFunc(all, func(s spelling) bool { return s.text == "" || !strings.Contains(text, s.text) })
}

// spell returns the ways to write text from literal parts and spellings, among them one of each needed field.
func spell(text string, spellings []spelling, needed []int) (ways [][]spelling) {
	var extend func(parts []spelling, from, placeholders int)
	extend = func(parts []spelling, from, placeholders int) {
		if !slices.ContainsFunc(needed, func(field int) bool { return !shows(parts, field) }) {
			ways = append(ways, append(slices.Clone(parts), spelling{text: text[from:], field: -1}))
		}
		for at := from; at < len(text) && placeholders < maxPlaceholders && len(ways) < maxWays; at++ {
			for _, s := range spellings {
				// Two values with nothing between them could be cut apart anywhere.
				isApart := at > from || from == 0
				end := at + len(s.text)
				if isApart && strings.HasPrefix(text[at:], s.text) && atEdge(text, at) && atEdge(text, end) {
					between := spelling{text: text[from:at], field: -1}
					extend(append(slices.Clip(parts), between, s), end, placeholders+1)
				}
			}
		}
	}
	extend(nil, 0, 0)
	return ways
}

func shows(parts []spelling, field int) bool {
	return slices.ContainsFunc(parts, func(s spelling) bool { return s.field == field })
}
