package infer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/keymap/template"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap"
)

// The cache holds only some of the pages and languages that an application can ask for.
// So a part of a key that looks like one of those is a wildcard, however many were seen.

var (
	// pageNumber has the number as its group.
	pageNumber = regexp.MustCompile(`(?i)(?:^|[^a-z])(?:p|pg|page|offset|limit|size|top|latest|recent|newest)[^a-z0-9]?([0-9]{1,6})(?:$|[^a-z0-9])`)
	// After a row's own value, any number but a version varies, and so do a digest and a language.
	anyNumber = regexp.MustCompile(`(?:^|[^v0-9])([0-9]+)(?:$|[^a-z0-9])`)
	anyDigest = regexp.MustCompile(`(?:^|[^a-z0-9])([0-9a-f]{16,})(?:$|[^a-z0-9])`)
	language  = regexp.MustCompile(`[^a-zA-Z0-9](ar|cs|da|de|el|en|es|fi|fr|he|hi|hu|it|ja|ko|nl|pl|pt|ro|ru|sv|th|tr|uk|vi|zh)(?:$|[^a-zA-Z0-9])`)

	digits  = spelling{wild: "[0-9]*", form: "[0-9]+", field: -1}
	hexits  = spelling{wild: "[0-9a-f]*", form: "[0-9a-f]{16,}", field: -1}
	letters = spelling{wild: "[a-z][a-z]", form: "[a-z]{2}", field: -1}
)

// vary puts wildcards into the literal parts of a key, and leaves those of its field.
func vary(parts []spelling) (varied []spelling) {
	for i, s := range parts {
		ofKey, field, inHash := strings.Cut(s.text, inField)
		if s.placeholder != "" {
			varied = append(varied, s)
			continue
		}
		varied = append(varied, varyText(ofKey, i > 0)...)
		if inHash {
			return slices.Concat(varied, []spelling{{text: inField + field, field: -1}}, parts[i+1:])
		}
	}
	return varied
}

func varyText(text string, afterValue bool) []spelling {
	kinds := []struct {
		*regexp.Regexp
		spelling
	}{{pageNumber, digits}, {anyDigest, hexits}, {anyNumber, digits}, {language, letters}}
	if !afterValue {
		kinds = kinds[:1]
	}
	for _, kind := range kinds {
		if at := kind.FindStringSubmatchIndex(text); at != nil {
			return slices.Concat(varyText(text[:at[2]], afterValue), []spelling{kind.spelling}, varyText(text[at[3]:], afterValue))
		}
	}
	return []spelling{{text: text, field: -1}}
}

// keyOf returns the key that some parts spell. That of a hash goes whole: the application may
// fill all of it at once, and would then never miss a field that was taken out.
func keyOf(parts []spelling) keymap.Key {
	wild := slices.ContainsFunc(parts, func(s spelling) bool { return s.wild != "" })
	var text string
	for _, s := range parts {
		switch {
		case !s.literal():
			text += s.placeholder + s.wild
		case wild:
			text += template.Escape(glob.Escape(s.text))
		default:
			text += template.Escape(s.text)
		}
	}
	text, _, _ = strings.Cut(text, inField)
	if wild {
		return keymap.Key{Pattern: text}
	}
	return keymap.Key{Key: text}
}
