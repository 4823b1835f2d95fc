package binlog

import (
	"context"
	"fmt"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/invalidator/invalidator/internal/text/arena"
	"github.com/invalidator/invalidator/sources"
)

// A session turns the events of one connection into batches.
type session struct {
	*stream
	ctx      context.Context // the link's callbacks take none
	server   server
	charsets *charsets
	history  *history
	programs *programs // nil until a statement needs them
	past     past

	// at is the end of the last whole transaction.
	at position
	// offset is where the last event ended, or 0 if that is not known.
	offset uint32
	// streaming is set once the server has accepted the position.
	streaming bool
	tx        transaction
	// readUpTo is when the session was last at the end of the log.
	readUpTo time.Time
	// ends are points at which the watch saw the log end; nextEnd is the one to reach.
	ends    chan point
	nextEnd *point

	out     outbox
	layouts map[uint64]*layout // by table id
	strings arena.Strings
	scratch []byte
	steps   []step // of one rows event
}

// A transaction is the group of events being read.
type transaction struct {
	open bool
	// explicit says that an XID, COMMIT or XA PREPARE ends it, not its first query.
	explicit bool
	// early says that it precedes the time from which the stream starts.
	early     bool
	id        gtid
	committed time.Time
	progress  progress
	// xa collects the rows of an XA transaction, and xid names it.
	xa  *chunk
	xid string
}

// progress counts the rows events read of the transaction at one place.
type progress struct {
	start  point
	events int
}

func (s *session) handle(e event) error {
	switch typed := e.Event.(type) {
	case *replication.RotateEvent:
		s.rotate(string(typed.NextLogName))
		return nil
	case *replication.HeartbeatEvent:
		return s.heartbeat(typed, e.Header)
	case *replication.FormatDescriptionEvent:
		return s.openFile(e.Header.Timestamp)
	}
	if end := e.Header.LogPos; end != 0 && s.offset != 0 {
		if end < s.offset {
			end = 0 // past 4 GiB; the server rotates after this transaction
		}
		s.offset = end
	}
	if err := s.apply(e); err != nil {
		return err
	}
	if !s.tx.open {
		s.advance()
	}
	if s.out.full() || s.finished() || s.past.wanted && !s.tx.open && !s.past.next.alive() {
		return s.flush()
	}
	return nil
}

func (s *session) apply(e event) error {
	switch typed := e.Event.(type) {
	case *replication.GTIDEvent:
		return s.beginMySQL(typed, e.Header)
	case *replication.GtidTaggedLogEvent:
		return s.beginMySQL(&typed.GTIDEvent, e.Header)
	case *replication.MariadbGTIDEvent:
		return s.beginMariaDB(typed, e.Header)
	case *replication.QueryEvent:
		if e.cut {
			s.written(sources.Table{}, "a statement was not read: "+errTooLarge.Error())
		}
		return s.query(typed)
	case *replication.RowsEvent:
		return s.rows(typed, e)
	case *replication.XIDEvent:
		s.end()
	case *replication.PreviousGTIDsEvent:
		if s.at.GTIDs == nil && s.server.hasGTIDs() {
			return s.adoptGTIDs(typed.GTIDSets)
		}
	default:
		s.other(e)
	}
	return nil
}

// adoptGTIDs gives a position by offset its set. The head of a file does not list
// the transactions that were never logged.
func (s *session) adoptGTIDs(previous string) error {
	purged, err := textRow(s.ctx, s.db, "SELECT @@global.gtid_purged")
	if err != nil {
		return err
	}
	set, err := parseGTIDs(previous)
	if err != nil {
		return err
	}
	s.at.GTIDs = set
	return set.Update(purged[0])
}

// other handles the events that the library gives no useful type.
func (s *session) other(e event) {
	const ignorable = 0x80
	switch e.Header.EventType {
	case replication.XA_PREPARE_LOG_EVENT:
		s.prepareXA(e.RawData[replication.EventHeaderSize] == 1)
	case replication.EXECUTE_LOAD_QUERY_EVENT:
		s.written(sources.Table{}, "LOAD DATA was logged as a statement")
	case replication.TABLE_MAP_EVENT, replication.STOP_EVENT, replication.ROWS_QUERY_EVENT,
		replication.IGNORABLE_EVENT, replication.TRANSACTION_CONTEXT_EVENT, replication.VIEW_CHANGE_EVENT,
		replication.MARIADB_ANNOTATE_ROWS_EVENT, replication.MARIADB_BINLOG_CHECKPOINT_EVENT,
		replication.MARIADB_GTID_LIST_EVENT, replication.MARIADB_START_ENCRYPTION_EVENT,
		// These come before a statement, which raises the gap.
		replication.INTVAR_EVENT, replication.RAND_EVENT, replication.USER_VAR_EVENT,
		replication.BEGIN_LOAD_QUERY_EVENT, replication.APPEND_BLOCK_EVENT, replication.DELETE_FILE_EVENT:
	default:
		if e.Header.Flags&ignorable == 0 {
			s.past.forgetAll()
			s.gap(sources.GapHistory, sources.Table{},
				fmt.Sprintf("the log holds an event of type %d (%s), which may stand for lost changes", e.Header.EventType, e.Header.EventType))
		}
	}
}

func (s *session) rotate(file string) {
	switch {
	case !s.streaming:
		s.at.File = file // with GTIDs, the server chooses
	case file != s.at.File:
		s.at.File, s.at.FileCreated, s.offset = file, 0, firstOffset
		s.tx = transaction{} // none spans files: a crash cut this one short
		s.advance()
	}
}

func (s *session) openFile(created uint32) error {
	if s.at.FileCreated != 0 && s.at.FileCreated != created {
		s.unreadable = maxUnreadable
		return fmt.Errorf("%s is not the file that was read before", s.at.File)
	}
	s.at.FileCreated, s.streaming, s.out.moved = created, true, true
	clear(s.layouts) // a restarted server uses its table ids again
	return nil
}

// heartbeat notes the server's place in the log. Heartbeats also come while
// the server skips, and wait in the socket while the worker stalls, so only a
// comparison with the end of the log shows that the stream has caught up.
func (s *session) heartbeat(e *replication.HeartbeatEvent, h *replication.EventHeader) error {
	if s.tx.open || !s.streaming {
		return nil
	}
	if offset := max(uint64(h.LogPos), e.Offset); s.offset == 0 && e.Filename == s.at.File && offset < 1<<32 {
		s.offset = uint32(offset)
		s.advance()
	}
	asked := time.Now()
	end, err := present(s.ctx, s.db, s.server)
	if err != nil {
		return err
	}
	if err := s.account(end); err != nil {
		return err
	}
	s.accountForAhead(end)
	if s.at.reached(end) {
		s.out.asOf, s.out.caughtUp, s.readUpTo = asked, true, asked
		s.unreadable = 0
		if !s.at.Time.IsZero() && asked.After(s.at.Time) {
			s.at.Time = time.Time{}
			s.out.moved = true
		}
	}
	s.out.due = true
	return nil
}

func (s *session) beginMySQL(e *replication.GTIDEvent, h *replication.EventHeader) error {
	committed := time.Unix(int64(h.Timestamp), 0) // the start of the statement, on old servers
	if e.ImmediateCommitTimestamp != 0 {
		committed = time.UnixMicro(int64(e.ImmediateCommitTimestamp))
	}
	err := s.begin(committed, h)
	s.tx.id = gtid{server: uuid.UUID(e.SID), tag: e.Tag, number: e.GNO}
	s.out.unconfirmed.add(s.tx.id)
	return err
}

func (s *session) beginMariaDB(e *replication.MariadbGTIDEvent, h *replication.EventHeader) error {
	const preparedXA = 0x40
	// The log has whole seconds, so a start by time must not skip its own second.
	committed := time.Unix(int64(h.Timestamp), 0)
	if !s.at.Time.IsZero() {
		s.at.Time = s.at.Time.Truncate(time.Second)
	}
	err := s.begin(committed, h)
	s.tx.explicit = !e.IsStandalone()
	if e.Flags&preparedXA != 0 {
		s.tx.xa = &chunk{}
	}
	return err
}

func (s *session) begin(committed time.Time, h *replication.EventHeader) error {
	if s.until != nil && !s.until.Time.IsZero() && committed.After(s.until.Time) {
		if err := s.flush(); err != nil {
			return err
		}
		return errEndOfRange
	}
	if s.offset == 0 && s.at.Offset == 0 {
		s.offset = h.LogPos // the first transaction after a start by GTID
	}
	if s.offset != 0 && h.LogPos > h.EventSize {
		s.past.pass(point{Server: s.at.Server, File: s.at.File, Offset: h.LogPos - h.EventSize})
	}
	s.tx = transaction{open: true, committed: committed, early: committed.Before(s.at.Time)}
	s.tx.progress.start = point{Server: s.at.Server, File: s.at.File, Offset: h.LogPos}
	if !s.tx.early {
		s.at.Time = time.Time{}
	}
	return nil
}

func (s *session) end() {
	if s.at.GTIDs != nil {
		s.at.GTIDs.add(s.tx.id)
	}
	s.out.asOf, s.out.caughtUp, s.out.moved = s.tx.committed, false, true
	s.tx = transaction{}
	s.unreadable = 0
}

// advance moves the position to the end of the last event.
func (s *session) advance() {
	if s.offset != 0 {
		s.at.Offset, s.out.moved = s.offset, true
	}
	if s.at.Ahead != nil && s.at.GTIDs.holds(s.at.Ahead) {
		s.at.Ahead = nil
	}
	s.confirm()
}

// finished reports whether a bounded range has been read.
func (s *session) finished() bool {
	switch {
	case s.until == nil || !s.streaming || s.tx.open:
		return false
	case s.until.Time.IsZero():
		// After a failover, the end of the range may be among what was lost.
		return s.at.reached(s.until.point) || s.at.beyond(s.until.point) || s.until.Server != s.at.Server && !s.readUpTo.IsZero()
	}
	return s.readUpTo.After(s.until.Time)
}
