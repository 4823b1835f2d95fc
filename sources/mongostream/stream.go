package mongostream

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
)

const (
	maxBatchEvents = 2048
	// maxSecondsAhead is how far an honest position may lead the cluster's time: a
	// new stream starts one tick ahead, and an idle router learns the time late.
	maxSecondsAhead = 60
	maxPatience     = 12 * time.Hour
)

var (
	errEndOfRange = errors.New("end of range")
	errNoImages   = errors.New("the server has no pre-images, as MongoDB before 6.0 and DocumentDB have none, so its rules can use only _id")
	errToken      = errors.New("the server's resume tokens are not MongoDB's, and hold no time; DocumentDB and Cosmos DB are not supported")
)

// A stream is what outlives a cursor during one call of Stream.
type stream struct {
	*Source
	scope scope
	emit  func(sources.Batch) error
	until position

	// sent is the last position emitted; each cursor starts there.
	sent position
	// lost says why the next cursor must start at the present instead.
	lost string
	// oversize says that the next event can only be had without its images.
	oversize bool

	// elected is when a new primary was first seen, while that is yet to be judged.
	elected time.Time

	// patience is how long one reply may take.
	patience time.Duration

	tables  map[sources.Table]*collection
	strings arena.Strings
}

func (s *Source) newStream() *stream {
	return &stream{Source: s, scope: newScope(s.opts.Watches), tables: map[sources.Table]*collection{}, patience: callTimeout}
}

// A session reads one cursor.
type session struct {
	*stream
	at     position
	opened bson.Timestamp
	// replaced lists the collections whose UUID is not the stored one. A drop or
	// a rename before listed explains that; otherwise this is another cluster.
	replaced []sources.Table
	// listed and compared are when they were last compared, by the cluster's clock and by ours.
	listed   bson.Timestamp
	compared time.Time
	sharded  bool
	// greeted is when the primary was last asked who it is.
	greeted time.Time

	schema *schema

	batch  sources.Batch
	values []sources.Value
}

// recoverFrom prepares the next cursor if err lies in the history rather than
// in the connection, and reports whether it does.
func (st *stream) recoverFrom(err error) bool {
	const (
		badValue, failedToParse, overtaken   = 2, 9, 136
		tokenNotFound, historyLost, tooLarge = 280, 286, 10334
		badKeyString, badTypeBits            = 50811, 50872
	)
	e, ok := errors.AsType[mongo.CommandError](err)
	switch {
	case errors.Is(err, errRestored):
		st.lost = err.Error()
	case !ok || st.lost != "":
		return false
	case e.Code == tooLarge && !st.oversize:
		st.oversize = true
	case slices.Contains([]int32{overtaken, tokenNotFound, historyLost, tooLarge}, e.Code),
		st.sent.Token != "" && slices.Contains([]int32{badValue, failedToParse, badKeyString, badTypeBits}, e.Code):
		st.lost = fmt.Sprintf("the oplog cannot be read from the saved position (%s)", e.Name)
	default:
		return false
	}
	return true
}

// connect reads one cursor. It returns nil if the next should be opened at once.
func (st *stream) connect(ctx context.Context) error {
	clear(st.tables) // what they had shown may not have been emitted
	s := &session{stream: st, at: st.sent, schema: &schema{}}
	var err error
	s.opened, err = st.now(ctx)
	if err != nil {
		return err
	}
	if st.lost == "" && s.at.Seconds > s.opened.T+maxSecondsAhead {
		st.lost = "the saved position lies ahead of the cluster's time"
	}
	if st.lost != "" {
		s.at = position{}
		s.gap(sources.GapHistory, sources.Table{}, st.lost)
	}
	if err := s.listCollections(ctx); err != nil {
		return err
	}
	client := st.client()
	cursor, err := s.open(ctx)
	if err != nil {
		return st.outwait(ctx, err)
	}
	patience := st.patience
	for p, err := range pages(ctx, cursor, patience) {
		if err != nil {
			return st.outwait(ctx, err)
		}
		if err := s.followPrimary(ctx); err != nil {
			return err
		}
		if err := s.read(ctx, p); err != nil {
			return err
		}
		if st.oversize && len(p.events) > 0 {
			st.oversize = false
			break
		}
		if st.patience != patience || st.client() != client {
			break
		}
		if len(s.replaced) == 0 && time.Since(s.compared) > compareInterval {
			if err := s.compareCollections(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// outwait returns nil, and gives the next cursor longer, if a server that answers other
// calls has let a reply take too long. It sends none while it reads through writes to
// other collections, and starts over with each cursor.
func (st *stream) outwait(ctx context.Context, err error) error {
	if !mongo.IsTimeout(err) || ctx.Err() != nil {
		return err
	}
	if _, silent := st.now(ctx); silent != nil {
		return err
	}
	st.patience = min(4*st.patience, maxPatience)
	st.opts.Logger.Info("the server is slow to find the next change; waiting longer", "timeout", st.patience)
	return nil
}

func (s *session) open(ctx context.Context) (*mongo.ChangeStream, error) {
	opts := options.ChangeStream().SetMaxAwaitTime(maxAwait).SetBatchSize(maxBatchEvents)
	images := len(s.scope.paths) > 0 && !s.oversize
	if images {
		// "required" would let one event without an image stop every rule.
		opts.SetFullDocument(options.WhenAvailable).SetFullDocumentBeforeChange(options.WhenAvailable)
	}
	if s.oversize {
		opts.SetBatchSize(1)
	}
	switch at := s.at.time(); {
	case s.at.isZero():
	case s.at.Token != "" && (s.at.Scope == "" || s.at.Scope == s.scope.fingerprint):
		opts.SetStartAfter(bson.M{"_data": s.at.Token})
	default:
		opts.SetStartAtOperationTime(&at)
	}
	ctx, cancel := context.WithTimeout(ctx, s.patience)
	defer cancel()
	cursor, err := s.scope.narrowest(s.client()).Watch(ctx, s.scope.pipeline(images), opts)
	const notSupportedOnView = 166
	refusal, refused := errors.AsType[mongo.CommandError](err)
	if refused && refusal.Code == notSupportedOnView && s.scope.collection != "" {
		s.scope.collection = "" // the stream of its database shows when a collection takes the name
		return s.open(ctx)
	}
	if refused && strings.Contains(err.Error(), "fullDocument") {
		return nil, fmt.Errorf("%w (%s)", errNoImages, err.Error()) // its code must not pass for that of a bad token
	}
	return cursor, err
}

// read emits the events of a page.
func (s *session) read(ctx context.Context, p page) (err error) {
	events := len(p.events)
	past := false
	for i := 0; i < events && !past; i++ {
		past, err = s.event(ctx, p.events[i])
		if err != nil {
			return err
		}
	}
	if err := s.advance(p); err != nil {
		return err
	}

	if events == 0 {
		// The server may be working through writes to other collections.
		now, err := s.now(ctx)
		if err != nil {
			return err
		}
		s.batch.AsOf = time.Unix(int64(s.at.Seconds), 0)
		s.batch.CaughtUp = !s.at.time().Before(now)
		if s.batch.CaughtUp {
			s.batch.AsOf = p.asked
			s.patience = callTimeout
		}
	}
	if s.passed(s.listed, events) {
		for _, t := range s.replaced {
			s.gap(sources.GapHistory, t, "the collection is not the one that was read before: the cluster was rebuilt or restored")
			delete(s.at.Collections, t.String())
		}
		if len(s.replaced) > 0 && s.at.Sampled {
			s.gap(sources.GapHistory, sources.Table{}, "collections are not those that were read before: the cluster was rebuilt or restored")
		}
		s.replaced = nil
	}
	past = past || !s.until.isZero() && (s.passed(s.until.end(), events) || s.batch.CaughtUp && !s.opened.Before(s.until.time()))
	if err := s.flush(); err != nil || !past {
		return err
	}
	return errEndOfRange
}

// advance moves the position to the end of a page.
func (s *session) advance(p page) error {
	if p.token == "" {
		return nil
	}
	s.at.Scope = s.scope.fingerprint
	s.at.Partial = s.mayBeCut(p)
	if p.token == s.at.Token {
		return nil
	}
	first := s.at.isZero()
	if s.at.setToken(p.token) != nil {
		return errToken
	}
	if first && len(p.events) == 0 {
		// This token has the time of the next write, which has not been read.
		s.at.Seconds, s.at.Increment = s.opened.T, s.opened.I
	}
	if len(p.events) > 0 && s.batch.AsOf.IsZero() { // before 6.0, events have no wallTime
		s.batch.AsOf = time.Unix(int64(s.at.Seconds), 0)
		s.batch.Committed = s.batch.AsOf
	}
	return nil
}

// mayBeCut reports whether a page may end before the server's events did. A replica set cuts one only when it is full.
func (s *session) mayBeCut(p page) bool {
	const large = 1 << 20
	bytes := 0
	for _, event := range p.events {
		bytes += len(event)
	}
	return len(p.events) > 0 && (s.sharded || s.oversize || len(p.events) >= maxBatchEvents || bytes > large)
}

// passed reports whether every event up to t has been read. The events of a
// transaction share one time, so only an empty batch shows that t itself is done.
func (s *session) passed(t bson.Timestamp, events int) bool {
	return s.at.time().After(t) || events == 0 && s.at.time().Equal(t)
}

func (s *session) flush() (err error) {
	if s.at.isZero() {
		return errors.New("the server gave no resume token")
	}
	s.batch.Position, err = s.at.encode()
	if err != nil {
		return err
	}
	if s.joins {
		s.batch.Schema = s.schema
	}
	if err := s.emit(s.batch); err != nil {
		return err
	}
	s.sent, s.lost = s.at, ""
	s.sent.Collections = maps.Clone(s.at.Collections)
	s.batch = sources.Batch{Changes: s.batch.Changes[:0]}
	s.values = s.values[:0]
	return nil
}

func (s *session) gap(kind sources.GapKind, t sources.Table, reason string) {
	if s.opts.Watches.Cover(t) {
		s.batch.Gaps = append(s.batch.Gaps, sources.Gap{Kind: kind, Table: t, Reason: reason})
	}
}
