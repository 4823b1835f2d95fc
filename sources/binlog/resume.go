package binlog

import (
	"context"
	"fmt"
	"slices"

	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
)

// maxUnreadable is how often a stretch of the log is tried before it is given up.
const maxUnreadable = 3

// resume decides where a session starts that should follow from, and says what is lost by that. The
// server accepts several wrong positions without an error, so they are checked
// here first.
//
// A position with an offset is resumed there, and any other by GTID. On the
// server that issued it, the offset is the stricter of the two: a GTID set
// skips what was written while GTIDs were off, and cannot tell a reset log.
func resume(ctx context.Context, conn *server.Server, settings server.Settings, from position.Position, unreadable bool) (at position.Position, lost string, err error) {
	now, err := server.Present(ctx, conn.DB, settings)
	if err != nil {
		return at, "", err
	}
	fresh := position.Position{Version: position.Version, Point: now}
	if now.GTIDs != nil {
		// The offset can be ahead of the set, by commits that are under way.
		fresh.Offset = 0
	}
	at = from.Copy()
	switch {
	case at.IsZero():
		return fresh, "", nil
	case unreadable:
		return fresh, fmt.Sprintf("the log after %s cannot be read, or was reset", at), nil
	}

	files, err := conn.LogFiles(ctx)
	if err != nil {
		return at, "", err
	}
	if !settings.HasGTIDs() {
		at.GTIDs = nil
		at.Ahead = nil
	}
	holdsOffset := func(f server.LogFile) bool { return f.Name == at.File && uint64(at.Offset) <= f.Size }
	sameServer := at.Server == now.Server
	byOffset := sameServer && at.Offset != 0
	switch {
	case byOffset && slices.ContainsFunc(files, holdsOffset):
		return at, "", nil
	case byOffset && position.CompareFiles(at.File, files[0].Name) >= 0:
		return fresh, fmt.Sprintf("the log ends before %s:%d: it was reset or restored", at.File, at.Offset), nil
	case at.GTIDs != nil:
		return resumeByGTID(ctx, conn, at, fresh)
	case !sameServer:
		return fresh, fmt.Sprintf("the position belongs to server %s, but %s answers", at.Server, now.Server), nil
	case at.Offset == 0:
		return fresh, "GTIDs were turned off", nil
	default:
		lost = fmt.Sprintf("%s has been purged", at.File)
		at.File = files[0].Name
		at.Offset = position.FirstOffset
		at.FileCreated = 0
		return at, lost, nil
	}
}

// resumeByGTID compares the transactions that were read with those that the server has executed and purged.
// Fresh is the end of its log, and serves if it has none of them.
func resumeByGTID(ctx context.Context, conn *server.Server, at, fresh position.Position) (_ position.Position, lost string, err error) {
	// On the same server, what lies ahead may be logged and not yet executed.
	read := at.GTIDs.String()
	seen := read
	if at.Server != fresh.Server {
		seen = at.GTIDs.Union(at.Ahead).String()
	}
	at.Server = fresh.Server
	at.File = fresh.File
	at.Offset = 0
	at.FileCreated = 0
	// A replica that was just promoted may still be applying its relay log.
	if _, err := server.TextRow(ctx, conn.DB, "SELECT WAIT_FOR_EXECUTED_GTID_SET(?, 3)", seen); err != nil {
		return at, "", err
	}
	sets, err := server.TextRow(ctx, conn.DB, `SELECT
		GTID_SUBTRACT(?, @@global.gtid_executed),
		GTID_SUBTRACT(@@global.gtid_purged, ?),
		GTID_SUBTRACT(?, GTID_SUBTRACT(?, @@global.gtid_executed))`, seen, read, read, read)
	if err != nil {
		return at, "", err
	}
	missing := sets[0]
	purged := sets[1]
	shared := sets[2]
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
	at.GTIDs, err = position.ParseGTIDs(shared)
	if err == nil {
		err = at.GTIDs.Update(purged)
	}
	return at, lost, err
}
