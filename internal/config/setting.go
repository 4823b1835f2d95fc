package config

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/sources"
)

// A setting is what the tags of one field say.
type setting struct {
	reflect.StructField
	name string
	// only names the types of source or cache to which it applies, if not all, with "or" between them.
	only     string
	fallback string
	enum     []string
	doc      string
	required bool
	secret   bool
	// short takes the text that is given instead of the whole mapping.
	short bool
	// verbatim turns off ${NAME}, which would clash with templates.
	verbatim bool
}

// settingsOf returns those of a struct: each field that has a yaml tag.
func settingsOf(t reflect.Type) []setting {
	var all []setting
	for f := range t.Fields() {
		name, rest, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		if name == "" {
			continue
		}
		has := func(flag string) bool { return slices.Contains(strings.Split(rest, ","), flag) }
		all = append(all, setting{
			StructField: f,
			name:        name,
			only:        f.Tag.Get("for"),
			fallback:    f.Tag.Get("default"),
			enum:        enum(f.Tag.Get("enum")),
			doc:         f.Tag.Get("doc"),
			required:    has("required"),
			secret:      has("secret"),
			short:       has("short"),
			verbatim:    has("verbatim"),
		})
	}
	return all
}

// placements are those of sinks/memcache, whose client this package must not need.
var placements = strings.Fields("all dalli gomemcache libketama pymemcache")

// enum returns the values that a tag allows. One that starts with $ names a list that is kept elsewhere.
func enum(tag string) (values []string) {
	switch tag {
	case "$sources":
		return slices.Sorted(maps.Keys(sourceKinds))
	case "$caches":
		return slices.Sorted(maps.Keys(cacheKinds))
	case "$placements":
		return placements
	case "$gaps":
		for _, kind := range sources.GapKinds() {
			values = append(values, string(kind))
		}
		return values
	}
	return strings.Fields(tag)
}

// defaultAt returns the default of s as if it stood at a place. One in brackets is a list.
func (s setting) defaultAt(p place) *Node {
	items, isList := strings.CutPrefix(s.fallback, "[")
	if !isList {
		return &Node{kind: yaml.ScalarNode, text: s.fallback, place: p}
	}
	list := &Node{kind: yaml.SequenceNode, place: p}
	for item := range strings.SplitSeq(strings.TrimSuffix(items, "]"), ", ") {
		list.items = append(list.items, &Node{kind: yaml.ScalarNode, text: item, place: p})
	}
	return list
}
