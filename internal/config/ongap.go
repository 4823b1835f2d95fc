package config

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/keymap/nearest"
	"github.com/invalidator/invalidator/sources"
)

const otherKinds = "default"

// An OnGap holds park or purge for each kind of gap, and for the others. One word
// alone is written for all.
type OnGap map[string]string

var onGapType = reflect.TypeFor[OnGap]()

func onGapNames() []string { return append(enum("$gaps"), otherKinds) }

// Purges reports whether a kind of gap is purged at once.
func (o OnGap) Purges(kind sources.GapKind) bool {
	return cmp.Or(o[string(kind)], o[otherKinds]) == Purge
}

// over returns o with what it leaves open taken from the wider setting.
func (o OnGap) over(wider OnGap) OnGap {
	if o[otherKinds] != "" {
		return o
	}
	merged := OnGap{}
	maps.Copy(merged, wider)
	maps.Copy(merged, o)
	return merged
}

// expandOnGap returns n as a mapping, and reports the names in it that mean nothing.
func (d *decoder) expandOnGap(n *Node, path string) *Node {
	if n.kind == yaml.ScalarNode {
		return &Node{kind: yaml.MappingNode, place: n.place, names: []*Node{{text: otherKinds}}, items: []*Node{n}}
	}
	for _, name := range n.names {
		if !slices.Contains(onGapNames(), name.text) {
			d.fail(name.place, "%s: %q is not a kind of gap%s", path, name.text, nearest.Hint(name.text, onGapNames()))
		}
	}
	return n
}
