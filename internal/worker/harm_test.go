package worker

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/deadletter"
	"github.com/invalidator/invalidator/internal/testbed"
	"github.com/invalidator/invalidator/sources"
)

// The ledger says, with no help from the worker's own shapes, which deletes are owed. A delete is owed to a change
// of its key, or to a gap whose scope holds it. A gap pays for two, or for one if it is unhurried.
type ledger struct {
	cache *testbed.Fleet

	mu sync.Mutex
	// changed says when each key's row did.
	changed map[string]time.Time
	credits []credit
	// forgiven are the deletes of passes that a worker's end cut short, and which the next may make again.
	forgiven map[string][]time.Time
	// faults are the kinds and nodes of the gaps that a fault has given cause for, as "history b". Causeless are the others.
	faults    map[string]bool
	causeless []string
	seen      map[string]bool
}

// A credit is what one gap pays for each key that starts with one of some prefixes, on one node or on all.
type credit struct {
	at       time.Time
	prefixes []string
	node     string
	deletes  int
}

var prefixesOf = map[string][]string{"p": {"p:"}, "l": {"q:"}, "pages": {"pages:"}, "o": {"order:", "owner:"}, "u": {"user:"}, "b": {"big:"}, "g": {"g"}}

// residents are hot keys that no change names. Those of each template lie on every node.
func residents() (keys []string) {
	for id := -6; id < 0; id++ {
		for _, format := range []string{"p:%d", "q:%d", "pages:%d:1", "order:a:%d", "order:b:%d", "owner:a:%d", "owner:b:%d"} {
			keys = append(keys, fmt.Sprintf(format, id))
		}
	}
	return append(keys, "user:ann")
}

// strangers are hot keys that no rule can spell.
var strangers = []string{"session:1", "p:count", "order:c:1", "owner:a:1:lock", "user:lock"}

func newLedger(w *world) *ledger {
	l := &ledger{cache: w.cache, changed: map[string]time.Time{}, forgiven: map[string][]time.Time{}, faults: map[string]bool{}, seen: map[string]bool{}}
	for _, tx := range w.db.Log {
		for _, key := range keysOf(tx) {
			l.changed[key] = tx.Committed
		}
	}
	w.onLetter = l.noteLetter
	return l
}

func costOf(kind sources.GapKind) int {
	if kind == sources.GapColumns || kind == sources.GapStart {
		return 1
	}
	return 2
}

func (l *ledger) credit(node string, deletes int, prefixes ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.credits = append(l.credits, credit{time.Now(), prefixes, node, deletes})
}

func (l *ledger) allow(kind sources.GapKind, node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.faults[fmt.Sprint(kind, " ", node)] = true
}

// noteLetter credits the gaps that come from faults, and not from the database's log.
func (l *ledger) noteLetter(value []byte) {
	var letter struct {
		deadletter.Summary
		Scopes []struct{ Occurrence string }
	}
	if json.Unmarshal(value, &letter) != nil || letter.Kind != sources.GapHistory && letter.Kind != sources.GapStart {
		if letter.Kind == sources.GapIncomplete && letter.Rule != "o" && letter.Rule != "l" {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.causeless = append(l.causeless, letter.Reason)
		}
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.faults[fmt.Sprint(letter.Kind, " ", letter.Node)] {
		at := time.Now().Format(time.TimeOnly)
		l.causeless = append(l.causeless, fmt.Sprintf("%s %s of %s on node %s: %s", at, letter.Kind, letter.Rule, letter.Node, letter.Reason))
	}
	creditOnce := func(gap string, at time.Time) {
		if !l.seen[gap] {
			l.seen[gap] = true
			l.credits = append(l.credits, credit{at, prefixesOf[letter.Rule], letter.Node, costOf(letter.Kind)})
		}
	}
	for _, s := range letter.Scopes {
		creditOnce(s.Occurrence, letter.Last)
	}
	// A gap that waits long to be stored is purged meanwhile. If it recurs before then, only its time is stored.
	l.seen[fmt.Sprint(letter.Subject, letter.Last)] = true
	creditOnce(fmt.Sprint(letter.Subject, letter.First), letter.First)
}

// interrupt forgives each key its last delete, if that pass may not have been stored as whole.
// Scopes that overlap have a pass each, so it also forgives any delete that is too recent for its pass to have been stored.
func (l *ledger) interrupt() {
	const longestPass, unstored = 30 * time.Second, 2 * time.Second
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range l.keys() {
		times := l.cache.Deleted(key)
		for i, at := range times {
			mayBeUnderWay := time.Since(at) < longestPass || l.cache.Home(key).AwaySince(at)
			if time.Since(at) < unstored || i == len(times)-1 && mayBeUnderWay {
				l.forgiven[key] = append(l.forgiven[key], at)
			}
		}
	}
}

func (l *ledger) keys() []string {
	keys := residents()
	for key := range l.changed {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	return keys
}

// harm lists the keys that have had a delete which was not owed.
func (l *ledger) harm() (found []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range strangers {
		if len(l.cache.Deleted(key)) > 0 {
			found = append(found, key+" is no rule's")
		}
	}
	for _, key := range l.keys() {
		made := 0
		for i, at := range l.cache.Deleted(key) {
			if changed, ok := l.changed[key]; ok && !at.Before(changed) {
				break
			}
			if !slices.Contains(l.forgiven[key], at) {
				made++
			}
			if paid := l.paid(key, at); made > paid || paid == 0 {
				found = append(found, fmt.Sprintf("%.20s has had %d deletes by %s, and its gaps pay for %d", key, i+1, at.Format(time.TimeOnly), paid))
				break
			}
		}
	}
	return found
}

func (l *ledger) paid(key string, by time.Time) (deletes int) {
	for _, c := range l.credits {
		if !c.at.After(by) && (c.node == "" || c.node == l.cache.Home(key).Name) && hasAnyPrefix(key, c.prefixes) {
			deletes += c.deletes
		}
	}
	return deletes
}

func hasAnyPrefix(key string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// excuses reports whether the scope of an open gap holds a key.
func excuses(l *deadletter.Letter, key, node string) bool {
	if l.Node != "" && l.Node != node || !hasAnyPrefix(key, prefixesOf[l.Rule]) {
		return false
	}
	return slices.ContainsFunc(l.Occurrences(), func(o deadletter.Occurrence) bool {
		head, _, _ := strings.Cut(o.Template, "{")
		tenant, ofTenant := strings.CutPrefix(o.Table.Name, "o_")
		return strings.HasPrefix(key, head) && (!ofTenant || strings.Contains(key, ":"+tenant+":"))
	})
}
