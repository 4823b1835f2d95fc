package config

import (
	"encoding/hex"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// maxRange refuses a range before it is spelt out.
const maxRange = 10_000

// A Var is written as a list, a range, a template, or the key of a cached value.
type Var keymap.Var

// decodeVar reads a var in any of its four forms, and spells a range out.
func (d *decoder) decodeVar(n *Node, path string) Var {
	v := Var{Items: []string{}}
	switch n.kind {
	case yaml.ScalarNode:
		return Var{Template: n.text}
	case yaml.SequenceNode:
		for _, item := range n.items {
			if d.expect(item, yaml.ScalarNode, path) {
				v.Items = append(v.Items, item.text)
			}
		}
		return v
	}
	if key := n.get("cached"); key != nil && len(n.names) == 1 {
		if !d.expect(key, yaml.ScalarNode, path+".cached") {
			return Var{}
		}
		return Var{Template: key.text, Cached: true}
	}
	first, last := n.get("from"), n.get("to")
	if first == nil || last == nil || len(n.names) != 2 {
		d.report(path, "expected a list, a range {from: 0, to: 9}, {cached: key} or a template"+quoteHint)
		return Var{}
	}
	from, errFrom := strconv.ParseInt(first.text, 10, 32)
	to, errTo := strconv.ParseInt(last.text, 10, 32)
	if errFrom != nil || errTo != nil || from > to || to-from >= maxRange {
		d.report(path, "a range goes upwards, over at most %d whole numbers", maxRange)
		return Var{}
	}
	width := 0
	if strings.HasPrefix(first.text, "0") { // from: 00 keeps its zeros
		width = len(first.text)
	}
	for i := from; i <= to; i++ {
		v.Items = append(v.Items, fmt.Sprintf("%0*d", width, i))
	}
	return v
}

// Names returns the names of a mapping.
func (n *Node) Names() []string {
	names := make([]string, len(n.names))
	for i, name := range n.names {
		names[i] = name.text
	}
	return names
}

// Field implements docpath.Node.
func (n *Node) Field(name string) (*Node, bool) {
	child := n.get(name)
	return child, child != nil
}

// Elements implements docpath.Node.
func (n *Node) Elements() (iter.Seq[*Node], bool) {
	return slices.Values(n.items), n.kind == yaml.SequenceNode
}

var number = regexp.MustCompile(`^-?[0-9]+(\.[0-9]+)?$`)

// Value implements docpath.Node. As in Extended JSON, {$oid: ...} is an ObjectId
// and {$date: ...} an instant; {$hex: ...} is bytes.
func (n *Node) Value() sources.Value {
	v := sources.Value{Kind: sources.Text, Text: n.text}
	switch parts := number.FindStringSubmatch(n.text); {
	case n.kind != yaml.ScalarNode:
		return n.typed()
	case n.isNull():
		v = sources.Value{Kind: sources.Null}
	case n.tag == "!!bool":
		v = sources.Value{Kind: sources.Bool, Text: strings.ToLower(n.text)}
	case n.tag == "!!str" || parts == nil:
	case parts[1] == "":
		v.Kind = sources.Integer
	default:
		v.Kind = sources.Decimal
	}
	return v
}

// typed reads a mapping such as {$oid: ...}. Any other is a document.
func (n *Node) typed() sources.Value {
	if len(n.names) == 1 {
		switch text := n.items[0].text; n.names[0].text {
		case "$oid":
			return sources.Value{Kind: sources.ObjectID, Text: strings.ToLower(text)}
		case "$hex":
			if b, err := hex.DecodeString(text); err == nil {
				return sources.Value{Kind: sources.Binary, Text: string(b)}
			}
		case "$date":
			if t, err := time.Parse(time.RFC3339, text); err == nil {
				return sources.Value{Kind: sources.Instant, Text: text, UnixMicro: t.UnixMicro()}
			}
		}
	}
	return sources.Value{Kind: sources.Document}
}

// Equal reports whether two nodes say the same.
func (n *Node) Equal(other *Node) bool {
	return n.kind == other.kind && n.isNull() == other.isNull() && n.text == other.text &&
		slices.EqualFunc(n.names, other.names, (*Node).Equal) && slices.EqualFunc(n.items, other.items, (*Node).Equal)
}
