package binlog

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/go-mysql-org/go-mysql/replication"
	"github.com/google/uuid"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/binlog/internal/dump"
	"github.com/invalidator/invalidator/sources/binlog/internal/position"
	"github.com/invalidator/invalidator/sources/binlog/internal/row"
	"github.com/invalidator/invalidator/sources/binlog/internal/server"
	"github.com/invalidator/invalidator/sources/internal/tail"
)

// A session groups the events of one connection into transactions, and hands each event to the part that reads it.
type session struct {
	*cursor
	rows       *rowEvents
	statements *statements
	xa         xaTransactions
	accounts   *accounts
	visibility *visibility
	emitter    *emitter

	// offset is where the last event ended, or 0 if that is not known.
	offset uint32
	// handled counts the events since the last whole transaction, and again how many of those a new link has yet to repeat.
	handled, again int
}

func newSession(c *cursor) (*session, error) {
	charsets, err := row.LoadCharsets(c.ctx, c.conn.DB, c.settings.MariaDB())
	if err != nil {
		return nil, err
	}
	decoder := &row.Decoder{Charsets: charsets, MariaDB: c.settings.MariaDB(), Zone: c.stream.opts.Location}
	tables := &tables{history: c.history, cascades: c.cascades, decoder: decoder, fold: c.settings.Fold, byID: map[uint64]*table{}}

	s := &session{cursor: c, offset: c.at.Offset}
	s.xa = xaTransactions{c}
	s.accounts = &accounts{cursor: c, ends: make(chan position.Point, 1)}
	s.visibility = newVisibility(c)
	s.emitter = newEmitter(c, s.accounts, s.visibility)
	s.rows = &rowEvents{cursor: c, tables: tables, xa: s.xa, emitter: s.emitter}
	s.statements = &statements{cursor: c, decoder: decoder, xa: s.xa, emitter: s.emitter}
	return s, nil
}

// run reads the log of the server that host names, until something fails.
func (s *session) run(host string) error {
	link := dump.Link{Endpoint: s.conn.Endpoint, MariaDB: s.settings.MariaDB(), Who: host, Handle: s.handle, Drained: s.emitter.flush}
	err := link.Follow(s.ctx, s.at.Point)
	var lastCut position.Point
	for errors.Is(err, dump.ErrCut) && s.outlivesLink(lastCut) {
		lastCut = s.at.Point
		s.stream.opts.Logger.Warn("reconnecting", "error", s.conn.Named(err))
		s.again = s.handled
		err = link.Follow(s.ctx, lastCut)
	}
	return err
}

// outlivesLink reports whether a session should go on over a new link, having moved since the last cut. A new session
// would have no snapshot for the cascades meanwhile. That the snapshot lives also shows that the server has not restarted.
func (s *session) outlivesLink(lastCut position.Point) bool {
	knowsOffset := s.at.Offset != 0 && s.offset != 0
	moved := s.at.Offset != lastCut.Offset || s.at.File != lastCut.File
	return s.ctx.Err() == nil && knowsOffset && moved && s.cascades.HasSnapshot()
}

// handle takes one event, moves the position past it, and emits the batch if that is due.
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
	needsSnapshot := !s.tx.open && s.cascades.Urgent()
	if s.out.Full() || s.finished() || needsSnapshot {
		return s.emitter.flush()
	}
	return nil
}

// apply passes an event of a transaction to the part that reads its kind.
func (s *session) apply(e dump.Event) error {
	switch typed := e.Event.(type) {
	case *replication.GTIDEvent:
		return s.beginMySQL(typed, e.Header)
	case *replication.GtidTaggedLogEvent:
		return s.beginMySQL(&typed.GTIDEvent, e.Header)
	case *replication.MariadbGTIDEvent:
		return s.beginMariaDB(typed, e)
	case *replication.QueryEvent:
		return s.statements.handle(typed, e.Cut)
	case *replication.RowsEvent:
		return s.rows.handle(typed, e)
	case *replication.XIDEvent:
		s.endTransaction()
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
		onePhase := e.RawData[replication.EventHeaderSize] == 1
		s.xa.prepare(onePhase)
	case replication.EXECUTE_LOAD_QUERY_EVENT:
		s.loseWrites(sources.Table{}, "LOAD DATA was logged as a statement")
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
	clear(s.rows.tables.byID) // a restarted server uses its table ids again
	return nil
}

// heartbeat notes the server's place in the log. Heartbeats also come while
// the server skips, and wait in the socket while the worker stalls, so only a
// comparison with the end of the log shows that the stream has caught up.
func (s *session) heartbeat(e *replication.HeartbeatEvent, h *replication.EventHeader) error {
	if s.tx.open || !s.streaming {
		return nil
	}
	offset := max(uint64(h.LogPos), e.Offset)
	if s.offset == 0 && e.Filename == s.at.File && offset <= math.MaxUint32 {
		s.offset = uint32(offset)
		s.advance()
	}
	asked := time.Now()
	end, err := server.Present(s.ctx, s.conn.DB, s.settings)
	if err != nil {
		return err
	}
	if err := s.accounts.checkUnlogged(end); err != nil {
		return err
	}
	s.accounts.checkAhead(end)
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

// begin opens a transaction, or ends the stream if that was committed after the end of its range.
func (s *session) begin(committed time.Time, h *replication.EventHeader) error {
	if end := s.stream.until.Time; !end.IsZero() && committed.After(end) {
		if err := s.emitter.flush(); err != nil {
			return err
		}
		return tail.ErrEnd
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

// advance moves the position to the end of the last event.
func (s *session) advance() {
	s.handled = 0
	if s.offset != 0 {
		s.at.Offset = s.offset
		s.out.moved = true
	}
	if s.at.Ahead != nil && s.at.GTIDs.Holds(s.at.Ahead) {
		s.at.Ahead = nil
	}
	s.confirm()
}
