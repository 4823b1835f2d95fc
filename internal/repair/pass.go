package repair

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/invalidator/invalidator/internal/scan"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sinks"
)

// A purpose is what a pass does with the keys that fit its scope.
type purpose int

const (
	// toPurge deletes those that are sure to be the rule's, and leaves the rest in doubt.
	toPurge purpose = iota
	// toRecount deletes nothing, and finds which are still in doubt.
	toRecount
	// toCheck deletes nothing, and holds all in doubt that no row spells, whatever their purge_match says.
	toCheck
)

// A pass is one round over the keys of a scope. It is handed to the lister, and from there to the deleter
// and the speller. Only while it is idle may its schedule look at what they have found.
type pass struct {
	// id is the same for the passes whose scopes differ only in their node.
	id   string
	rule string
	keymap.Scope
	node      string
	purpose   purpose
	unhurried bool
	began     time.Time
	// last says that some gap needs no further pass after it.
	last bool

	// working counts the stages that have it. Abandoned asks them to let it go.
	working   atomic.Int32
	abandoned atomic.Bool

	targets []scan.Target
	// listed, once it is set, counts the keys that it is sure of.
	listed atomic.Pointer[int]
	// process is that of its node before the scan, if the node can fail over.
	process string
	// scanned says that its node has listed any key at all, and listFailure why some may have been missed.
	scanned     bool
	listFailure error
	// strayed names the other nodes to which keys have moved during its scan.
	strayed []string
	// seen are the keys that the scans so far have found. It is kept only while none was whole.
	seen *keySet

	// sure has the deletes of the keys that fit, and spelt those of the keys in doubt that a row has spelt.
	sure, spelt job
	// doubts are the keys that fit a template with free text. SpellFailure is why the rows could not be read for them.
	doubts       *keySet
	spellFailure error
	// earlier are the doubts that a recount looks for. Without them it reads the rows again.
	earlier *keySet
	// sharers are the passes that delete some of its keys for it.
	sharers []*pass

	// These are its scope's. Reported is how many of its deletes have been, resumed says that
	// it has been taken up again after a failure, and settled that it has left no key but those in doubt.
	reported         int
	resumed, settled bool
}

// A job is a list of deletes, which the deleter tries once each.
type job struct {
	pass *pass
	// items are yet to be tried. Those that failed join them when the deleter lets the job go.
	items, failed list
	failure       error
	// lost says that some have gone astray, or may have been undone, so that only another scan can find them.
	lost bool
	// removed counts those that were made, and ended is when the deleter let it go.
	removed atomic.Int64
	ended   time.Time
	// done says that none is left. Other passes may look at it at any time.
	done atomic.Bool
}

func newPass(s *scope, why purpose, began time.Time) *pass {
	p := &pass{id: s.id, rule: s.rule, Scope: s.Scope, node: s.node, purpose: why, began: began, doubts: &keySet{}}
	p.sure.pass = p
	p.spelt.pass = p
	return p
}

func (p *pass) idle() bool { return p.working.Load() == 0 }

func (p *pass) removed() int { return int(p.sure.removed.Load() + p.spelt.removed.Load()) }

// failure returns why an idle pass may have left keys that are not in doubt.
func (p *pass) failure() error {
	err := cmp.Or(p.listFailure, p.sure.failure, p.spellFailure, p.spelt.failure)
	if err == nil && p.needsScan() {
		return errors.New("the list of its keys could not be kept in the temporary directory")
	}
	return err
}

// needsScan reports whether an idle pass may have left keys that are on none of its lists.
func (p *pass) needsScan() bool { return p.listFailure != nil || p.sure.lost || p.spelt.lost }

// again returns a pass that takes over from an idle one whose listing was not whole. It spares the keys which that has dealt with.
func (p *pass) again(s *scope) *pass {
	next := newPass(s, p.purpose, p.began)
	next.unhurried = p.unhurried
	next.resumed = true
	next.last = p.last
	next.earlier = p.earlier
	p.earlier = nil
	next.scanned = p.scanned
	next.process = p.process
	if !p.sure.lost && !p.spelt.lost {
		next.seen = p.seen
		p.seen = nil
		next.sure.items = p.sure.items
		p.sure.items = list{}
	}
	return next
}

// release frees what an idle pass holds.
func (p *pass) release() {
	for _, j := range []*job{&p.sure, &p.spelt} {
		j.items.clear()
		j.failed.clear()
	}
	p.seen.release()
	p.doubts.release()
	p.earlier.release()
	p.sharers = nil
}

// fail keeps some items for the next try.
func (j *job) fail(err error, items ...item) {
	j.failure = cmp.Or(j.failure, fmt.Errorf("a key that the scan found was not deleted: %w", err))
	for _, it := range items {
		if j.failed.push(it) != nil {
			j.lost = true
		}
	}
}

// requeue puts the items that have failed among those that are yet to be tried.
func (j *job) requeue() {
	if j.items.len == 0 {
		j.items.clear()
		j.items = j.failed
		j.failed = list{}
	}
	for j.failed.len > 0 && !j.lost {
		items, err := j.failed.pop(keysPerRound)
		j.lost = err != nil
		for _, it := range items {
			if j.items.push(it) != nil {
				j.lost = true
			}
		}
	}
	j.failed.clear()
}

func (p *pass) deleteOf(it item) sinks.Delete {
	d := sinks.Delete{Op: it.op, Key: it.key, Field: it.field, Rule: p.rule, Node: p.node}
	if it.anywhere {
		d.Node = ""
	}
	return d
}

// A turn is what decides how long a pass waits for the cache that its own follows.
type turn struct{ last, unhurried bool }

func (p *pass) turn() turn { return turn{p.last, p.unhurried} }

// isQuickerThan reports whether p would come to one more key sooner than another pass.
func (p *pass) isQuickerThan(other *pass) bool {
	if p.unhurried != other.unhurried {
		return other.unhurried
	}
	return p.sure.items.len < other.sure.items.len
}
