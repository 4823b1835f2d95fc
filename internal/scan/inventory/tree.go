package inventory

import (
	"regexp"
	"strings"
)

const (
	// maxBranches is how many words in one place it takes to call them free text.
	// The first place holds the families of keys, of which there may be more.
	maxBranches, maxFamilies = 30, 1000
	maxSegments              = 8
	anyText                  = "*"
)

var (
	segment = regexp.MustCompile(`[^:/|]*[:/|]*`)
	id      = regexp.MustCompile(`(?i)\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[0-9a-f]{20,}\b|[0-9]+`)
)

// segments cuts a key after its separators, and blanks the ids in it.
func segments(key string) []string {
	parts := segment.FindAllString(id.ReplaceAllStringFunc(key, func(match string) string {
		switch {
		case strings.Contains(match, "-"):
			return "<uuid>"
		case len(match) > 20:
			return "<hex>"
		}
		return "<n>"
	}), maxSegments+1)
	if len(parts) > maxSegments {
		parts[maxSegments] = anyText
	}
	return parts
}

// A tree holds groups by the segments of their shape, and stays small however
// many keys it is given.
type tree struct {
	group    Group
	branches map[string]*tree
	// free says that branches are told apart only by their separator.
	free bool
}

func (t *tree) add(path []string, g Group, limit int) {
	if len(path) == 0 {
		t.group.add(g)
		return
	}
	t.branch(path[0]).add(path[1:], g, maxBranches)
	t.prune(limit)
}

func (t *tree) branch(name string) *tree {
	if i := strings.IndexAny(name, ":/|"); t.free && i < 0 {
		name = anyText
	} else if t.free {
		name = anyText + name[i:i+1]
	}
	if t.branches == nil {
		t.branches = map[string]*tree{}
	}
	if t.branches[name] == nil {
		t.branches[name] = &tree{}
	}
	return t.branches[name]
}

// prune makes t free once it has too many branches.
func (t *tree) prune(limit int) {
	if len(t.branches) <= limit {
		return
	}
	old := t.branches
	t.branches, t.free = nil, true
	for name, b := range old {
		t.branch(name).merge(b)
	}
}

func (t *tree) merge(other *tree) {
	t.group.add(other.group)
	for name, b := range other.branches {
		t.branch(name).merge(b)
		t.prune(maxBranches)
	}
}

func (t *tree) each(shape string, visit func(shape string, g Group)) {
	if t.group.Keys > 0 {
		visit(shape, t.group)
	}
	for name, b := range t.branches {
		b.each(shape+name, visit)
	}
}
