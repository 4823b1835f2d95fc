package postgres

import (
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

const positionVersion = 1

// A position is the stored form of a sources.Position. Its zero value names no place.
type position struct {
	Version int `json:"v"`
	server.Identity
	Timeline int32 `json:"timeline,omitempty"`
	// LSN is a place before which every transaction has been read.
	LSN pglogrepl.LSN `json:"lsn"`
	// Time, if set, is what an operator typed instead. LSN is then the end of the log as it was at the typing.
	Time time.Time `json:"time,omitzero"`
	// Last is the last transaction that was read. A server that has been put back to an earlier state has another in its place.
	Last commit `json:"last,omitzero"`
	Slot string `json:"slot,omitempty"`
	// Epoch counts connections. Each confirms only its own positions, which are stored after any gap with which it began.
	Epoch int `json:"epoch,omitempty"`
	// Schema is the id of the stored catalogue. Horizon is a transaction before which all had ended when that last held.
	Schema  string `json:"schema,omitempty"`
	Horizon uint32 `json:"horizon,omitempty"`
}

// A commit tells a transaction from any other.
type commit struct {
	LSN       pglogrepl.LSN `json:"lsn"`
	UnixMicro int64         `json:"time"`
}

func (p position) isZero() bool { return p.Version == 0 }

// isPlace reports whether p is a place in the log, and not a time that is yet to be found there.
func (p position) isPlace() bool { return !p.isZero() && p.Time.IsZero() }

func decode(p sources.Position) (at position, err error) {
	if p.IsZero() {
		return at, nil
	}
	if json.Unmarshal(p.State, &at) != nil || at.Version != positionVersion || at.System == "" {
		return at, errors.New("the position is not one of PostgreSQL that this version can read; run `invalidator checkpoint set`")
	}
	return at, nil
}

func (p position) encode() sources.Position {
	state, _ := json.Marshal(p) // numbers and texts cannot fail
	if !p.Time.IsZero() {
		return sources.Position{Text: p.Time.UTC().Format(time.RFC3339), State: state}
	}
	return sources.Position{Text: p.LSN.String(), State: state}
}

// Reached implements sources.Source.
func (*Source) Reached(a, b sources.Position) bool {
	p, errA := decode(a)
	q, errB := decode(b)
	if errA != nil || errB != nil {
		return false
	}
	return p.isPlace() && p.System == q.System && p.LSN >= q.LSN
}

// brokenBy returns why a server may not have all that happened up to p, or "". The log cannot
// show that a write is gone which readers had seen and this worker had not.
func (p position) brokenBy(pulse server.Pulse, timeline int32) string {
	switch {
	case p.isZero():
		return ""
	case p.System != pulse.System:
		return "the position belongs to another cluster"
	case p.Timeline != 0 && p.Timeline != timeline:
		return "the server is on a new timeline: a failover or a restore may have lost writes"
	case p.Recovered != pulse.Recovered:
		return "the server has recovered from a crash or a backup, or is another one, and may have lost writes"
	case p.LSN > pulse.Flushed:
		return "the position lies past the end of the log: the server has been put back to an earlier state"
	}
	return ""
}

// wasReadThrough reports whether p came from that very slot. One that somebody has made since would be past it.
func (p position) wasReadThrough(slot server.Slot, pulse server.Pulse) bool {
	isSameSlot := p.Slot == slot.Name && p.System == pulse.System
	isNotPast := slot.Confirmed != 0 && slot.Confirmed <= p.LSN
	return isSameSlot && isNotPast && slot.Reader == 0
}
