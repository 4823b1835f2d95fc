package binlog

import "time"

// A pace keeps a recurring query to a hundredth of the time.
type pace struct {
	next time.Time
	took time.Duration
}

// run calls query if that is due. The pause goes by the quicker of the last two calls,
// so that one which waited a minute for a lock does not put off the next for hours.
func (p *pace) run(query func()) {
	started := time.Now()
	if started.Before(p.next) {
		return
	}
	query()
	took := time.Since(started)
	p.next = started.Add(100 * min(took, p.took))
	p.took = took
}
