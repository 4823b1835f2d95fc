package sqlvalue

import (
	"strings"

	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/docpath"
)

// Follow reads a JSON column, or a path into it. A text column takes a path
// too: that is how MariaDB stores JSON.
func Follow(v sources.Value, path []string) sources.Value {
	switch {
	case v.Kind == sources.Unknown, v.Kind == sources.Null, v.Kind != sources.List && len(path) == 0:
		return v
	case v.Kind != sources.List && v.Kind != sources.Text, !gjson.Valid(v.Text):
		return Unknown("the column does not hold JSON")
	}
	return docpath.Resolve(jsonNode{gjson.Parse(v.Text)}, path)
}

type jsonNode struct{ json gjson.Result }

func (n jsonNode) Field(name string) (jsonNode, bool) {
	child := n.json.Get(gjson.Escape(name))
	return jsonNode{child}, n.json.IsObject() && child.Exists()
}

func (n jsonNode) Elements() ([]jsonNode, bool) {
	if !n.json.IsArray() {
		return nil, false
	}
	var elements []jsonNode
	for _, e := range n.json.Array() {
		elements = append(elements, jsonNode{e})
	}
	return elements, true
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
