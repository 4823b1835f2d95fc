package mongostream

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/invalidator/invalidator/sources"
)

// elections follows who the primary is.
//
// A change stream shows only what a majority holds, but readers see a write as soon as the primary has it. One
// that is then rolled back, or lost with the server's files, is in no event. So a new primary is a gap, unless the
// old one has handed over to it, or shows that it has lost nothing.
type elections struct {
	*progress
	// greeted is when the primary was last asked who it is.
	greeted time.Time
}

// rejoinTime is how long an old primary may take to follow the new one.
const rejoinTime = 10 * time.Second

var errRestored = errors.New("the replica set has gone back to an earlier term, as when its files are restored")

// A reign is one process's time as the primary. The zero reign is not known.
type reign struct {
	Host    string `json:"host"`
	Process string `json:"process"`
	Term    int64  `json:"term"`
	// Rollbacks grows with each rollback and each crash. It is 0 if the user may not ask.
	Rollbacks int `json:"rollbacks,omitempty"`
}

// follow notes who the primary is, at most once a second.
func (el *elections) follow(ctx context.Context) error {
	if !el.until.isZero() || time.Since(el.greeted) < time.Second {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	primary, err := hello(ctx, el.client())
	el.greeted = time.Now()
	if err != nil {
		return err
	}
	old := el.at.Primary
	now := primary.reign()
	isRouter := now.Host == ""
	unchanged := now.Process == old.Process && now.Term == old.Term
	if isRouter || unchanged {
		return nil
	}
	if detailed, err := status(ctx, el.client()); err == nil {
		now.Rollbacks = detailed.Rollbacks
	} else if !isRefused(err) {
		return err
	}
	if old != (reign{}) {
		if now.Term <= old.Term {
			return errRestored
		}
		lost, settled := el.judge(ctx, old, now)
		el.elected = cmp.Or(el.elected, time.Now())
		if !settled && time.Since(el.elected) < rejoinTime {
			return nil
		}
		if lost != "" {
			el.gap(sources.GapHistory, sources.Table{}, "readers may have seen writes that are gone: "+lost)
		}
	}
	el.at.Primary = now
	el.elected = time.Time{}
	return nil
}

// judge says why a reign may have lost writes, if it may. Settled is false if waiting could still clear it.
func (el *elections) judge(ctx context.Context, old, now reign) (lost string, settled bool) {
	if now.Term > old.Term+1 {
		return "there were several elections, and not every primary is known", true
	}
	if handedOver, _ := wasHandedOver(ctx, el.client(), now.Term); handedOver { // if that cannot be told, the old primary may tell
		return "", true
	}
	if old.Rollbacks == 0 {
		return "there was an election, and the user may not run serverStatus, which would tell whether writes were rolled back", true
	}
	former := now
	if now.Host != old.Host {
		direct, err := el.clients.direct(old.Host)
		defer direct.close() //nolint:errcheck // it has answered, or cannot
		var m member
		if err == nil {
			m, err = status(ctx, direct.Client)
		}
		if err != nil {
			return "the old primary " + old.Host + " does not answer", true
		}
		former = m.reign()
	}
	switch {
	case former.Rollbacks != old.Rollbacks:
		return "the old primary " + old.Host + " has rolled writes back, or has crashed", true
	case former.Term < now.Term:
		return "the old primary " + old.Host + " does not follow the new one", false
	}
	return "", true
}
