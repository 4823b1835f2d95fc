package binlog

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/cascade"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/reach"
	"github.com/invalidator/invalidator/sources/binlog/internal/schema"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
)

// A session turns the events of one connection into batches.
type session struct {
	ctx      context.Context // the link's callbacks take none
	stream   *stream
	conn     *server.Server
	settings server.Settings
	logger   *slog.Logger
	// joins says that a watch is Joined.
	joins bool

	history    *schema.History
	tables     *tables
	cascades   *cascade.Tracker
	visibility *visibility
	programs   *reach.Programs // nil until a statement needs them

	// at is the end of the last whole transaction.
	at position.Position
	// offset is where the last event ended, or 0 if that is not known.
	offset uint32
	// streaming is set once the server has accepted the position.
	streaming bool
	tx        transaction
	// handled counts the events since at, and again how many of those a new link has yet to repeat.
	handled, again int
	// readUpTo is when the session was last at the end of the log.
	readUpTo time.Time
	// ends are points at which the watch saw the log end; nextEnd is the one to reach.
	ends    chan position.Point
	nextEnd *position.Point
	// births is what the watch has seen of when the tables were made.
	births chan map[sources.Table]string
	// stalled and behind are what was last noted of the server's own replication.
	stalled bool
	behind  time.Duration

	out outbox
}

// A transaction is the group of events being read.
type transaction struct {
	open bool
	// explicit says that an XID, COMMIT or XA PREPARE ends it, not its first query.
	explicit bool
	// tentative says that it only starts, or takes back, an ALTER that MariaDB logs in two phases.
	tentative bool
	// early says that it precedes the time from which the stream starts.
	early     bool
	id        position.GTID
	committed time.Time
	progress  progress
	// xa collects the rows of an XA transaction, and xid names it.
	xa  *chunk
	xid string
}

func (tx *transaction) forCascades() cascade.Transaction {
	return cascade.Transaction{ID: tx.id, Prepared: tx.xa != nil}
}

// progress counts the rows events read of the transaction at one place.
type progress struct {
	start  position.Point
	events int
}

func (s *session) handle(e dump.Event) error {
	switch typed := e.Event.(type) {
	case *replication.RotateEvent:
		s.rotate(string(typed.NextLogName))
		return nil
	case *replication.HeartbeatEvent:
		return s.heartbeat(typed, e.Header)
	case *replication.FormatDescriptionEvent:
		return s.openFile(e.Header.Timestamp)
	}
	if s.again > 0 {
		s.again--
		return nil
	}
	s.handled++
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
	if s.out.full() || s.finished() || !s.tx.open && s.cascades.Urgent() {
		return s.flush()
	}
	return nil
}

func (s *session) apply(e dump.Event) error {
	switch typed := e.Event.(type) {
	case *replication.GTIDEvent:
		return s.beginMySQL(typed, e.Header)
	case *replication.GtidTaggedLogEvent:
		return s.beginMySQL(&typed.GTIDEvent, e.Header)
	case *replication.MariadbGTIDEvent:
		return s.beginMariaDB(typed, e)
	case *replication.QueryEvent:
		return s.query(typed, e.Cut)
	case *replication.RowsEvent:
		return s.rows(typed, e)
	case *replication.XIDEvent:
		s.end()
	case *replication.PreviousGTIDsEvent:
		if s.at.GTIDs == nil && s.settings.HasGTIDs() {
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
	purged, err := server.TextRow(s.ctx, s.conn.DB, "SELECT @@global.gtid_purged")
	if err != nil {
		return err
	}
	set, err := position.ParseGTIDs(previous)
	if err != nil {
		return err
	}
	s.at.GTIDs = set
	return set.Update(purged[0])
}

// other handles the events that the library gives no useful type.
func (s *session) other(e dump.Event) {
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
			reason := fmt.Sprintf("the log holds an event of type %d (%s), which may stand for lost changes", e.Header.EventType, e.Header.EventType)
			s.lose(sources.Gap{Kind: sources.GapHistory, Reason: reason})
		}
	}
}

func (s *session) rotate(file string) {
	switch {
	case !s.streaming:
		s.at.File = file // with GTIDs, the server chooses
	case file != s.at.File:
		s.at.File = file
		s.at.FileCreated = 0
		s.offset = position.FirstOffset
		s.tx = transaction{} // none spans files: a crash cut this one short
		s.advance()
	}
}

func (s *session) openFile(created uint32) error {
	if s.at.FileCreated != 0 && s.at.FileCreated != created {
		s.stream.unreadable = maxUnreadable
		return fmt.Errorf("%s is not the file that was read before", s.at.File)
	}
	s.at.FileCreated = created
	s.streaming = true
	s.out.moved = true
	clear(s.tables.byID) // a restarted server uses its table ids again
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
	end, err := server.Present(s.ctx, s.conn.DB, s.settings)
	if err != nil {
		return err
	}
	if err := s.account(end); err != nil {
		return err
	}
	s.accountForAhead(end)
	if s.at.Reached(end) {
		s.out.asOf = asked
		s.out.caughtUp = true
		s.readUpTo = asked
		s.stream.unreadable = 0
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
	s.tx.id = position.GTID{Server: uuid.UUID(e.SID), Tag: e.Tag, Number: e.GNO}
	s.visibility.unconfirmed.Add(s.tx.id)
	return err
}

func (s *session) beginMariaDB(e *replication.MariadbGTIDEvent, whole dump.Event) error {
	const preparedXA = 0x40
	h := whole.Header
	// The log has whole seconds, so a start by time must not skip its own second.
	committed := time.Unix(int64(h.Timestamp), 0)
	if !s.at.Time.IsZero() {
		s.at.Time = s.at.Time.Truncate(time.Second)
	}
	err := s.begin(committed, h)
	s.tx.explicit = !e.IsStandalone()
	s.tx.tentative = dump.IsTentativeAlter(whole)
	if e.Flags&preparedXA != 0 {
		s.tx.xa = &chunk{}
	}
	return err
}

func (s *session) begin(committed time.Time, h *replication.EventHeader) error {
	if s.stream.until != nil && !s.stream.until.Time.IsZero() && committed.After(s.stream.until.Time) {
		if err := s.flush(); err != nil {
			return err
		}
		return errEndOfRange
	}
	if s.offset == 0 && s.at.Offset == 0 {
		s.offset = h.LogPos // the first transaction after a start by GTID
	}
	if s.offset != 0 && h.LogPos > h.EventSize {
		s.cascades.Pass(position.Point{Server: s.at.Server, File: s.at.File, Offset: h.LogPos - h.EventSize})
	}
	s.tx = transaction{open: true, committed: committed, early: committed.Before(s.at.Time)}
	s.tx.progress.start = position.Point{Server: s.at.Server, File: s.at.File, Offset: h.LogPos}
	if !s.tx.early {
		s.at.Time = time.Time{}
	}
	return nil
}

func (s *session) end() {
	if s.at.GTIDs != nil {
		s.at.GTIDs.Add(s.tx.id)
	}
	s.out.asOf = s.tx.committed
	s.out.caughtUp = false
	s.out.moved = true
	s.tx = transaction{}
	s.stream.unreadable = 0
}

// advance moves the position to the end of the last event.
func (s *session) advance() {
	s.handled = 0
	if s.offset != 0 {
		s.at.Offset, s.out.moved = s.offset, true
	}
	if s.at.Ahead != nil && s.at.GTIDs.Holds(s.at.Ahead) {
		s.at.Ahead = nil
	}
	s.confirm()
}

// confirm settles what was read or judged by the catalogue of a point that has now been reached.
func (s *session) confirm() {
	if gaps := append(s.history.Confirm(&s.at), s.history.Vacant(s.out.asOf)...); len(gaps) > 0 {
		s.lose(gaps...)
	}
	if s.at.Narrowed != nil && s.at.Reached(*s.at.Narrowed) {
		s.at.Narrowed = nil
	}
}

// finished reports whether a bounded range has been read.
func (s *session) finished() bool {
	switch {
	case s.stream.until == nil || !s.streaming || s.tx.open:
		return false
	case s.stream.until.Time.IsZero():
		// After a failover, the end of the range may be among what was lost.
		return s.at.Reached(s.stream.until.Point) || s.at.Beyond(s.stream.until.Point) || s.stream.until.Server != s.at.Server && !s.readUpTo.IsZero()
	}
	return s.readUpTo.After(s.stream.until.Time)
}
