package binlog

import (
	"context"
	"fmt"
	"slices"
)

// maxUnreadable is how often a stretch of the log is tried before it is given up.
const maxUnreadable = 3

// resume decides where a session starts, and says what is lost by that. The
// server accepts several wrong positions without an error, so they are checked
// here first.
//
// A position with an offset is resumed there, and any other by GTID. On the
// server that issued it, the offset is the stricter of the two: a GTID set
// skips what was written while GTIDs were off, and cannot tell a reset log.
func (st *stream) resume(ctx context.Context, v server) (at position, lost string, err error) {
	now, err := present(ctx, st.db, v)
	if err != nil {
		return at, "", err
	}
	fresh := position{Version: positionVersion, point: now}
	if now.GTIDs != nil {
		// The offset can be ahead of the set, by commits that are under way.
		fresh.Offset = 0
	}
	at = st.sent.clone()
	switch {
	case at.isZero():
		return fresh, "", nil
	case st.unreadable >= maxUnreadable:
		return fresh, fmt.Sprintf("the log after %s cannot be read, or was reset", at), nil
	}

	files, err := st.logFiles(ctx)
	if err != nil {
		return at, "", err
	}
	i := slices.IndexFunc(files, func(f logFile) bool { return f.name == at.File })
	sameServer := at.Server == now.Server
	if !v.hasGTIDs() {
		at.GTIDs, at.Ahead = nil, nil
	}
	switch {
	case sameServer && at.Offset != 0 && i >= 0 && uint64(at.Offset) <= files[i].size:
		return at, "", nil
	case sameServer && at.Offset != 0 && compareFiles(at.File, files[0].name) >= 0:
		return fresh, fmt.Sprintf("the log ends before %s:%d: it was reset or restored", at.File, at.Offset), nil
	case at.GTIDs != nil:
		return st.resumeByGTID(ctx, at, fresh)
	case !sameServer:
		return fresh, fmt.Sprintf("the position belongs to server %s, but %s answers", at.Server, now.Server), nil
	case at.Offset == 0:
		return fresh, "GTIDs were turned off", nil
	default:
		lost = fmt.Sprintf("%s has been purged", at.File)
		at.File, at.Offset, at.FileCreated = files[0].name, firstOffset, 0
		return at, lost, nil
	}
}

func (st *stream) resumeByGTID(ctx context.Context, at, fresh position) (_ position, lost string, err error) {
	// On the same server, what lies ahead may be logged and not yet executed.
	read := at.GTIDs.String()
	seen := read
	if at.Server != fresh.Server {
		seen = at.GTIDs.union(at.Ahead).String()
	}
	at.Server, at.File, at.Offset, at.FileCreated = fresh.Server, fresh.File, 0, 0
	// A replica that was just promoted may still be applying its relay log.
	if _, err := textRow(ctx, st.db, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 3)", seen); err != nil {
		return at, "", err
	}
	sets, err := textRow(ctx, st.db, `SELECT
		GTID_SUBTRACT(?, @@global.gtid_executed),
		GTID_SUBTRACT(@@global.gtid_purged, ?),
		GTID_SUBTRACT(?, GTID_SUBTRACT(?, @@global.gtid_executed))`, seen, read, read, read)
	if err != nil {
		return at, "", err
	}
	missing, purged, shared := sets[0], sets[1], sets[2]
	switch {
	case missing != "" && shared == "" && read != "":
		return fresh, fmt.Sprintf("server %s has none of the transactions read so far", fresh.Server), nil
	case missing != "":
		at.Ahead = nil
		lost = fmt.Sprintf("server %s lacks %s, which the cache may reflect", fresh.Server, missing)
	case purged != "":
		lost = purged + " has been purged"
	}
	// Whatever is left of the log still names its keys.
	at.GTIDs, err = parseGTIDs(shared)
	if err == nil {
		err = at.GTIDs.Update(purged)
	}
	return at, lost, err
}
