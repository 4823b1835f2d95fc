package keymap

import (
	"slices"

	"github.com/invalidator/invalidator/sources"
)

func (r *rule) narrows() bool { return len(r.OnlyChanged) > 0 || len(r.IgnoreChanged) > 0 }

// counts reports whether an update matters to the rule. In doubt it does.
func (b *bound) counts(c *sources.Change) bool {
	if !b.narrows() || c.Changed == nil {
		return true
	}
	// A misspelt only_changed would otherwise hide every update.
	for _, slot := range b.slots[b.used:] {
		if c.After[slot].Kind == sources.Unknown {
			return true
		}
	}
	return slices.ContainsFunc(c.Changed, func(changed string) bool {
		overlaps := func(name string) bool {
			return b.under(changed, name) || b.under(name, changed) || b.crossesArray(changed, name)
		}
		if slices.ContainsFunc(b.fields[:b.used], overlaps) || slices.ContainsFunc(b.joinedBy, overlaps) {
			return true
		}
		ignored := slices.ContainsFunc(b.IgnoreChanged, func(name string) bool { return b.under(changed, name) })
		return !ignored && (len(b.OnlyChanged) == 0 || slices.ContainsFunc(b.OnlyChanged, overlaps))
	})
}

// under reports whether path is parent, or lies below it.
func (r *rule) under(path, parent string) bool {
	n := len(parent)
	return len(path) >= n && r.sameName(path[:n], parent) && (len(path) == n || path[n] == '.')
}

// crossesArray reports whether the paths part at an index, as items.3.sku and
// items.sku do. They may well name the same value.
func (r *rule) crossesArray(changed, name string) bool {
	isDigit := func(c byte) bool { return '0' <= c && c <= '9' }
	for i := range len(changed) - 1 {
		if changed[i] == '.' && r.under(name, changed[:i]) && (isDigit(changed[i+1]) || len(name) > i+1 && isDigit(name[i+1])) {
			return true
		}
	}
	return false
}
