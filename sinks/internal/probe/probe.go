// Package probe has what the sinks do alike to tell whether a node is still the server that it was.
package probe

import (
	"slices"
	"sync"
)

// A Report is what one connection told of its server.
type Report[R any] interface {
	// Agrees reports whether another may be of the same server, with the same data.
	Agrees(other R) bool
}

// An Outcome says what to do with a node's connections.
type Outcome int

// The outcomes.
const (
	// KeepOld says that no new connection could be had, and that the old one serves on.
	KeepOld Outcome = iota
	// Replace says that the new one takes the place of any old one.
	Replace
	// Relink is Replace where the old one was lost or led elsewhere, so those for deletes may too.
	Relink
)

// Renew asks a node on its last connection and on a new one, at the same time. AskOld is nil if there is none.
// The error is that of the new one, unless the old one serves on.
func Renew[R Report[R]](askOld, askNew func() (R, error)) (R, Outcome, error) {
	if askOld == nil {
		now, err := askNew()
		return now, Replace, err
	}
	var before R
	var lost error
	var asking sync.WaitGroup
	asking.Go(func() { before, lost = askOld() })
	now, err := askNew()
	asking.Wait()
	switch {
	case err != nil && lost == nil:
		return before, KeepOld, nil
	case lost != nil || !now.Agrees(before):
		return now, Relink, err
	default:
		return now, Replace, nil
	}
}

// Each visits all nodes at once, and returns the results in their order.
func Each[N, T any](nodes []N, visit func(N) T) []T {
	results := make([]T, len(nodes))
	var visits sync.WaitGroup
	for i, n := range nodes {
		visits.Go(func() { results[i] = visit(n) })
	}
	visits.Wait()
	return results
}

// Mark has all nodes marked at once, and returns the names of those that took their markers.
func Mark[N any](nodes []N, mark func(N) (name string, took bool)) []string {
	names := Each(nodes, func(n N) string {
		if name, took := mark(n); took {
			return name
		}
		return ""
	})
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}
