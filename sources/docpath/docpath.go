// Package docpath gives dotted paths one meaning in BSON documents, JSON
// columns and the rows of rule tests.
package docpath

import (
	"iter"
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
	Elements() (iter.Seq[N], bool)
	// Value converts a node that is not an array.
	Value() sources.Value
}

// A walk visits at most maxNodes, which is more than a change may have keys. No database nests deeper than maxDepth.
const (
	maxNodes = 200_000
	maxDepth = 200
)

// Resolve follows path from n. At an array, a number picks one element and
// any other name is followed into each of them.
func Resolve[N Node[N]](n N, path []string) sources.Value {
	var w walk[N]
	v := w.resolve(n, path, 0)
	if w.visited > maxNodes {
		return sources.Value{Kind: sources.Unknown, Text: "its arrays have more than 200,000 elements, or nest more than 200 deep"}
	}
	return v
}

type walk[N Node[N]] struct{ visited int }

// resolve returns the value at a path. In an array the path picks an element by its number, or else applies to each.
func (w *walk[N]) resolve(n N, path []string, depth int) sources.Value {
	w.visited++
	if depth > maxDepth {
		w.visited = maxNodes + 1
	}
	elements, isArray := n.Elements()
	switch {
	case w.visited > maxNodes:
		return sources.Value{}
	case !isArray && len(path) == 0:
		return n.Value()
	case !isArray:
		return w.field(n, path, depth)
	}
	if element, ok := numbered(elements, path); ok {
		return w.resolve(element, path[1:], depth+1)
	}
	list := sources.Value{Kind: sources.List}
	for element := range elements {
		list.Items = append(list.Items, items(w.resolve(element, path, depth+1))...)
		if w.visited > maxNodes {
			break
		}
	}
	return list
}

// numbered returns the element whose number starts a path.
func numbered[N any](elements iter.Seq[N], path []string) (none N, ok bool) {
	if len(path) == 0 {
		return none, false
	}
	if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 {
		for element := range elements {
			i--
			if i < 0 {
				return element, true
			}
		}
	}
	return none, false
}

// field also tries names that hold dots themselves, which a path has no
// other way to spell. If several readings give a value, all count.
func (w *walk[N]) field(n N, path []string, depth int) sources.Value {
	found := sources.Value{Kind: sources.Null}
	for end := 1; end <= len(path); end++ {
		child, ok := n.Field(strings.Join(path[:end], "."))
		if !ok {
			continue
		}
		switch v := w.resolve(child, path[end:], depth+1); {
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
