// Package docpath gives dotted paths one meaning in BSON documents, JSON
// columns and the rows of rule tests.
package docpath

import (
	"strconv"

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
		if child, ok := n.Field(path[0]); ok {
			return Resolve(child, path[1:])
		}
		return sources.Value{Kind: sources.Null}
	}
	if len(path) > 0 {
		if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 && i < len(elements) {
			return Resolve(elements[i], path[1:])
		}
	}
	list := sources.Value{Kind: sources.List}
	for _, element := range elements {
		if v := Resolve(element, path); v.Kind == sources.List {
			list.Items = append(list.Items, v.Items...)
		} else {
			list.Items = append(list.Items, v)
		}
	}
	return list
}
