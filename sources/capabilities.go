package sources

import (
	"context"
	"time"
)

// Each interface here is something that a Source may be able to do besides. Callers
// find out by a type assertion. All methods may be called concurrently.

// MaxUnited bounds the copies of a query in one union. The time to plan that grows with the square of their number.
const MaxUnited = 100

// A Reader reads rows as they are now, on the primary. It never writes.
type Reader interface {
	// Query visits the rows of q.Table whose q.Match fields equal any of the sets, each in the order of q.Fields.
	// Without q.Match it visits whichever rows come first. Visit must be quick, since the database waits for it.
	Query(ctx context.Context, q Query, sets [][]Value, visit func(row []Value) error) error
	// QueryEach also tells which set has found each row, and also takes q.SQL. It gives errors.ErrUnsupported for
	// several sets if only one query each is sure to give the same rows, and may do so for more than MaxUnited.
	QueryEach(ctx context.Context, q Query, sets [][]Value, visit func(set int, row []Value) error) error
	// Sweep calls page with every row of t, a few hundred at a time. Page may be slow.
	Sweep(ctx context.Context, t Table, fields []string, page func([][]Value) error) error
	// Estimate returns about how many rows t has.
	Estimate(ctx context.Context, t Table) (int64, error)
	// Describe returns what is known of the kinds of q.Fields, without reading rows.
	Describe(ctx context.Context, q Query, args []Value) ([]Column, error)
	// Transient reports whether a query that failed with err may succeed when it is repeated.
	Transient(err error) bool
}

// Collect returns the rows that Query visits. It is for a q.Limit that is small.
func Collect(ctx context.Context, r Reader, q Query, sets ...[]Value) (rows [][]Value, err error) {
	err = r.Query(ctx, q, sets, func(row []Value) error {
		rows = append(rows, row)
		return nil
	})
	return rows, err
}

// A Query selects rows either by SQL, with a ? for each argument, or from Table,
// with one argument for each field of Match. In PostgreSQL's SQL, ?? stands for a ? of its own.
type Query struct {
	SQL    string
	Table  Table
	Match  []string
	Fields []string
	// From, if set, is the table from whose rows the arguments come, and Origins has the column of each, or "". The
	// types of those decide what equals them.
	From    Table
	Origins []string
	// Limit is the most rows to return, for all sets of arguments together.
	Limit int
}

// A Catalog lists and describes the watched tables.
type Catalog interface {
	// Names lists all that is watched and exists, views too.
	Names(ctx context.Context) ([]Table, error)
	// Inspect describes those of some watched tables that exist, and says which of
	// them cannot be followed. Its cost grows with their number.
	Inspect(ctx context.Context, tables []Table) ([]TableInfo, map[Table]Problem, error)
}

// A Sampler has no database to ask, and shows what its recent changes hold instead.
// That is too costly for anything but a command.
type Sampler interface {
	// SampleTables describes the tables of recent changes, and those that watches name in full.
	SampleTables(ctx context.Context) ([]TableInfo, error)
	// SampleRows returns rows that were recently written to q.Table. It takes no q.Match.
	SampleRows(ctx context.Context, q Query) ([][]Value, error)
}

// A PathFinder has tables that declare no columns.
type PathFinder interface {
	// SamplePaths returns those that lead to plain values in a few rows of t.
	SamplePaths(ctx context.Context, t Table) ([]string, error)
}

// A Rewinder can go back in its log.
type Rewinder interface {
	// Locate turns what an operator typed into a position.
	Locate(ctx context.Context, t Target) (Position, error)
	// Retention measures the log behind p, up to which it had been read at the time asOf.
	Retention(ctx context.Context, p Position, asOf time.Time) (Retention, error)
}

// A Target names a place in the log. The zero Target is the present.
type Target struct {
	Text string // a resume token, GTID set or file:offset
	Time time.Time
}

// Retention is how far a position is from being lost.
type Retention struct {
	// Behind is the span of the log that is older than the position.
	Behind time.Duration
	// Trimmed says that the server has dropped some of its log.
	Trimmed bool
	// Lost, if set, is why a stream from the position would begin with a gap.
	Lost string
	// Held is how many bytes of its log the server keeps for this source alone, if it is a Holder.
	Held *int64
}

// A ReplicaWaiter knows the database's read replicas.
type ReplicaWaiter interface {
	// AwaitReplicas blocks until the replicas have applied everything up to p, however long
	// that takes. It gives up on, and returns, only those that have been unreachable for too long.
	AwaitReplicas(ctx context.Context, p Position) (away []string, err error)
}

// A ReplicaLister can tell how far the database's read replicas are, though the configuration names none of them.
type ReplicaLister interface {
	// ListReplicas returns those that can be seen now.
	ListReplicas(ctx context.Context) ([]Replica, error)
}

// A Replica is what was seen of one.
type Replica struct {
	Name string
	// Has reports whether its readers saw everything up to a position.
	Has func(Position) bool
}

// A Rememberer can lose changes after they were read, as in a failover.
type Rememberer interface {
	// Remember returns p with a note of all that had been read at a later position. A stream
	// from the result raises a gap if the server has lost any of that: readers may have cached it.
	Remember(p, read Position) Position
}

// A Fencer can have changes that are committed, and that a position which has reached Now may still lack.
type Fencer interface {
	// Fence is what the function of that name does for it.
	Fence(ctx context.Context) (passed func(Position) bool, err error)
}

// Fence returns a test for the positions that come after every change that was committed before the call.
// Gaps that belong to no position have been emitted when it returns, if this process has the stream whose positions are saved.
func Fence(ctx context.Context, s Source) (passed func(Position) bool, err error) {
	if fencer, ok := s.(Fencer); ok {
		return fencer.Fence(ctx)
	}
	now, err := s.Now(ctx)
	return func(p Position) bool { return s.Reached(p, now) }, err
}

// An Advisor has more to say than Check does, at a cost that only a command should pay.
type Advisor interface {
	Advise(ctx context.Context) ([]Problem, error)
}

// A Holder has the server keep its log until the worker has read it, which fills the server's disk if no worker runs.
type Holder interface {
	// KeepLimiting ends the source's own hold whenever that has grown too large, which is a gap for its stream. It runs until ctx
	// ends, and needs no stream: a hold grows just when there is none.
	KeepLimiting(ctx context.Context)
	// Release ends the source's own hold. It fails while a worker reads.
	Release(ctx context.Context) error
	// ReleaseFormer ends that of a source that is no longer configured, if its last position was on this server.
	ReleaseFormer(ctx context.Context, p Position) error
}

// A Preparer has a database in which tables are logged only if an administrator asks for it.
type Preparer interface {
	// Preparations returns the statements that the watches call for, in an order in which the application's writes keep working.
	Preparations(ctx context.Context) ([]string, error)
}
