// Package docpath gives dotted paths one meaning in BSON documents, JSON
// columns and the rows of rule tests.
package docpath

import (
	"slices"
	"strconv"
	"strings"

	"github.com/invalidator/invalidator/sources"
)

// A Node is a document, an array or a scalar.
type Node[N any] interface {
	// Field returns the named field, if the node is a document that has it.
	Field(name string) (N, bool)
	// Elements returns the elements, if the node is an array.
	Elements() ([]N, bool)
	// Value converts a node that is not an array.
	Value() sources.Value
}

// Resolve follows path from n. At an array, a number picks one element and
// any other name is followed into each of them.
func Resolve[N Node[N]](n N, path []string) sources.Value {
	elements, isArray := n.Elements()
	if !isArray {
		if len(path) == 0 {
			return n.Value()
		}
		return resolveField(n, path)
	}
	if len(path) > 0 {
		if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 && i < len(elements) {
			return Resolve(elements[i], path[1:])
		}
	}
	list := sources.Value{Kind: sources.List}
	for _, element := range elements {
		list.Items = append(list.Items, items(Resolve(element, path))...)
	}
	return list
}

// resolveField also tries names that hold dots themselves, which a path has no
// other way to spell. If several readings give a value, all count.
func resolveField[N Node[N]](n N, path []string) sources.Value {
	found := sources.Value{Kind: sources.Null}
	for end := 1; end <= len(path); end++ {
		child, ok := n.Field(strings.Join(path[:end], "."))
		if !ok {
			continue
		}
		switch v := Resolve(child, path[end:]); {
		case found.Kind == sources.Null:
			found = v
		case v.Kind != sources.Null:
			found = sources.Value{Kind: sources.List, Items: slices.Concat(items(found), items(v))}
		}
	}
	return found
}

func items(v sources.Value) []sources.Value {
	if v.Kind == sources.List {
		return v.Items
	}
	return []sources.Value{v}
}
