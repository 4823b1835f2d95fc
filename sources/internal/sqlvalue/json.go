package sqlvalue

import (
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/docpath"
)

// Prose returns the value of a TEXT column. MariaDB keeps JSON in one, so an array or a
// string of JSON stands both for its own text and for the plain values that it holds.
func Prose(s string) sources.Value {
	v := sources.Value{Kind: sources.Text, Text: s}
	mayBeJSON := strings.HasPrefix(s, "[") || strings.HasPrefix(s, `"`)
	if !mayBeJSON || !isJSON(s) {
		return v
	}
	held := docpath.Resolve(jsonNode{gjson.Parse(s)}, nil)
	if held.Kind != sources.List {
		held.Items = []sources.Value{held}
	}
	unprintable := func(item sources.Value) bool { return item.Kind == sources.Document || item.Kind == sources.Float }
	readings := append([]sources.Value{v}, slices.DeleteFunc(held.Items, unprintable)...)
	return sources.Value{Kind: sources.List, Subtype: sources.OneOf, Text: s, Items: readings}
}

// isJSON takes the library that limits the depth.
func isJSON(s string) bool { return json.Valid([]byte(s)) }

// Follow reads a JSON column, or a path into it. A text column takes a path
// too: that is how MariaDB stores JSON.
func Follow(v sources.Value, path []string) sources.Value {
	isJSONColumn := v.Kind == sources.List && v.Subtype != sources.OneOf
	switch {
	case v.Kind == sources.Unknown, v.Kind == sources.Null:
		return v
	case len(path) == 0 && !isJSONColumn:
		return v
	case v.Kind != sources.List && v.Kind != sources.Text, !isJSON(v.Text):
		return Unknown("the column does not hold JSON")
	}
	return docpath.Resolve(jsonNode{gjson.Parse(v.Text)}, path)
}

type jsonNode struct{ json gjson.Result }

func (n jsonNode) Field(name string) (jsonNode, bool) {
	child := n.json.Get(gjson.Escape(name))
	return jsonNode{child}, n.json.IsObject() && child.Exists()
}

func (n jsonNode) Elements() (iter.Seq[jsonNode], bool) {
	if !n.json.IsArray() {
		return nil, false
	}
	return func(yield func(jsonNode) bool) {
		n.json.ForEach(func(_, element gjson.Result) bool { return yield(jsonNode{element}) })
	}, true
}

func (n jsonNode) Value() sources.Value {
	switch n.json.Type {
	case gjson.Null:
		return sources.Value{Kind: sources.Null}
	case gjson.True, gjson.False:
		return sources.Value{Kind: sources.Bool, Text: n.json.Raw}
	case gjson.String:
		return sources.Value{Kind: sources.Text, Text: n.json.Str}
	case gjson.Number:
		if strings.ContainsAny(n.json.Raw, ".eE") || n.json.Num == 0 {
			return sources.Double(n.json.Num)
		}
		return sources.Value{Kind: sources.Integer, Text: n.json.Raw}
	default:
		return sources.Value{Kind: sources.Document}
	}
}
