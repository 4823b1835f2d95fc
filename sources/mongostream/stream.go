package mongostream

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/tail"
)

var (
	errNoImages = errors.New("the server has no pre-images, as MongoDB before 6.0 and DocumentDB have none, so its rules can use only _id")
	errToken    = errors.New("the server's resume tokens are not MongoDB's, and hold no time; DocumentDB and Cosmos DB are not supported")
)

// A stream is what outlives a cursor during one call of Stream.
type stream struct {
	*deployment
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
}

func newStream(d *deployment) *stream {
	return &stream{deployment: d, scope: newScope(d.opts.Watches), patience: callTimeout}
}

// recoverFrom prepares the next cursor if err lies in the history rather than
// in the connection, and reports whether it does.
func (st *stream) recoverFrom(err error) bool {
	const (
		badValue      = 2
		failedToParse = 9
		overtaken     = 136
		tokenNotFound = 280
		historyLost   = 286
		tooLarge      = 10334
		badKeyString  = 50811
		badTypeBits   = 50872
	)
	if errors.Is(err, errRestored) {
		st.lost = err.Error()
		return true
	}
	e, refused := errors.AsType[mongo.CommandError](err)
	if !refused || st.lost != "" {
		return false
	}
	if e.Code == tooLarge && !st.oversize {
		st.oversize = true
		return true
	}
	unreadable := slices.Contains([]int32{overtaken, tokenNotFound, historyLost, tooLarge}, e.Code)
	badToken := st.sent.Token != "" && slices.Contains([]int32{badValue, failedToParse, badKeyString, badTypeBits}, e.Code)
	if !unreadable && !badToken {
		return false
	}
	st.lost = fmt.Sprintf("the oplog cannot be read from the saved position (%s)", e.Name)
	return true
}

// connect reads one cursor.
func (st *stream) connect(ctx context.Context) error {
	opened, err := st.now(ctx)
	if err != nil {
		return err
	}
	s := newSession(st, opened)
	if st.lost == "" && s.at.Seconds > opened.T+maxSecondsAhead {
		st.lost = "the saved position lies ahead of the cluster's time"
	}
	if st.lost != "" {
		s.at = position{}
		s.gap(sources.GapHistory, sources.Table{}, st.lost)
	}
	if err := s.identity.listAll(ctx); err != nil {
		return err
	}
	client := st.client()
	cursor, err := st.open(ctx, s.at)
	if err != nil {
		return st.outwait(ctx, err)
	}
	patience := st.patience
	for p, err := range pages(ctx, cursor, patience) {
		if err != nil {
			return st.outwait(ctx, err)
		}
		if err := s.elections.follow(ctx); err != nil {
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
		if err := s.identity.recheck(ctx); err != nil {
			return err
		}
	}
	return tail.ErrAgain
}

// outwait returns tail.ErrAgain, and gives the next cursor longer, if a server that answers other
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
	return tail.ErrAgain
}

// open returns a cursor from a position, which is zero for the present.
func (st *stream) open(ctx context.Context, from position) (*mongo.ChangeStream, error) {
	opts := options.ChangeStream().SetMaxAwaitTime(maxAwait).SetBatchSize(tail.MaxChanges)
	images := len(st.scope.paths) > 0 && !st.oversize
	if images {
		// "required" would let one event without an image stop every rule.
		opts.SetFullDocument(options.WhenAvailable).SetFullDocumentBeforeChange(options.WhenAvailable)
	}
	if st.oversize {
		opts.SetBatchSize(1)
	}
	sameScope := from.Scope == "" || from.Scope == st.scope.fingerprint
	switch {
	case from.isZero():
	case from.Token != "" && sameScope:
		opts.SetStartAfter(bson.M{"_data": from.Token})
	default:
		opts.SetStartAtOperationTime(new(from.time()))
	}
	ctx, cancel := context.WithTimeout(ctx, st.patience)
	defer cancel()
	cursor, err := st.scope.narrowest(st.client()).Watch(ctx, st.scope.pipeline(images), opts)

	const notSupportedOnView = 166
	refusal, refused := errors.AsType[mongo.CommandError](err)
	if refused && refusal.Code == notSupportedOnView && st.scope.collection != "" {
		st.scope.collection = "" // the stream of its database shows when a collection takes the name
		return st.open(ctx, from)
	}
	// Servers without images each have another code for this, and one of those is that of a bad token.
	if refused && strings.Contains(refusal.Message, "fullDocument") {
		return nil, fmt.Errorf("%w (%s)", errNoImages, err.Error())
	}
	return cursor, err
}

const (
	// maxSecondsAhead is how far an honest position may lead the cluster's time: a
	// new stream starts one tick ahead, and an idle router learns the time late.
	maxSecondsAhead = 60
	maxPatience     = 12 * time.Hour
)
