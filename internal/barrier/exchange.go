package barrier

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
	"github.com/invalidator/invalidator/internal/wait"
)

// ErrElsewhere is how a worker's own Finisher says that a part is not this worker's, or no longer.
var ErrElsewhere = errors.New("another worker has that part of the work")

const (
	messageVersion = 1
	// A question is asked again at this interval, since it may be lost or its part may change hands.
	askEvery = 500 * time.Millisecond
	// forgetAfter is how long a question is worked on after it was last heard.
	forgetAfter = 10 * askEvery
)

// A message asks for parts, or says that they are done. Both are by the ID of a question.
type message struct {
	Version   int             `json:"v"`
	Questions map[string]Part `json:"questions,omitempty"`
	Done      []string        `json:"done,omitempty"`
}

// An Exchange is a Finisher that asks the other workers for the parts which this process does not have, and answers them in turn.
type Exchange struct {
	// own is nil in a command, and messenger if there can be no other worker.
	own       Finisher
	messenger queue.Messenger
	wake      wait.Signal

	mu     sync.Mutex
	outbox message
	// asked has a signal for each question of this process, and answering a timer for each that it works on.
	asked     map[string]wait.Signal
	answering map[string]*time.Timer
}

// NewExchange returns one that reaches no other process until Run is called.
func NewExchange(own Finisher, backend queue.Backend) *Exchange {
	messenger, _ := backend.(queue.Messenger)
	return &Exchange{
		own:       own,
		messenger: messenger,
		wake:      wait.NewSignal(),
		asked:     map[string]wait.Signal{},
		answering: map[string]*time.Timer{},
	}
}

// Finish implements Finisher.
func (e *Exchange) Finish(ctx context.Context, p Part) error {
	id := rand.Text()[:12]
	answer := wait.NewSignal()
	e.locked(func() { e.asked[id] = answer })
	defer e.locked(func() { delete(e.asked, id) })
	for {
		if e.own != nil {
			if err := e.own.Finish(ctx, p); !errors.Is(err, ErrElsewhere) {
				return err
			}
		}
		e.post(func(m *message) { m.Questions[id] = p })
		limited, cancel := context.WithTimeout(ctx, askEvery)
		err := answer.Wait(limited, time.Time{})
		cancel()
		if err == nil || ctx.Err() != nil {
			return err
		}
	}
}

func (e *Exchange) locked(do func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	do()
}

// post adds something to the next message.
func (e *Exchange) post(add func(*message)) {
	if e.messenger == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.outbox.Version == 0 {
		e.outbox = message{Version: messageVersion, Questions: map[string]Part{}}
	}
	add(&e.outbox)
	e.wake.Ring()
}

// Run sends and answers until ctx ends.
func (e *Exchange) Run(ctx context.Context) error {
	if e.messenger == nil {
		return nil
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	startSending := func() { helpers.Go(func() { e.keepSending(ctx) }) }
	return e.messenger.Listen(ctx, startSending, func(value []byte) {
		var m message
		if json.Unmarshal(value, &m) == nil && m.Version == messageVersion {
			e.take(ctx, m, &helpers)
		}
	})
}

func (e *Exchange) keepSending(ctx context.Context) {
	for e.wake.Wait(ctx, time.Time{}) == nil {
		var m message
		e.locked(func() {
			m = e.outbox
			e.outbox = message{}
		})
		if m.Version != 0 {
			value, _ := json.Marshal(m)      // texts and numbers cannot fail
			_ = e.messenger.Send(ctx, value) // its questions come again
		}
	}
}

// take wakes those whose questions a message answers, and starts work on the questions that it asks.
func (e *Exchange) take(ctx context.Context, m message, helpers *sync.WaitGroup) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range m.Done {
		if answer := e.asked[id]; answer != nil {
			answer.Ring()
		}
	}
	for id, p := range m.Questions {
		switch {
		case e.own == nil:
		case e.answering[id] != nil:
			e.answering[id].Reset(forgetAfter)
		default:
			working, cancel := context.WithCancel(ctx)
			e.answering[id] = time.AfterFunc(forgetAfter, cancel)
			helpers.Go(func() {
				defer cancel()
				e.answer(working, id, p)
			})
		}
	}
}

func (e *Exchange) answer(ctx context.Context, id string, p Part) {
	if e.own.Finish(ctx, p) == nil {
		e.post(func(m *message) { m.Done = append(m.Done, id) })
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.answering[id].Stop()
	delete(e.answering, id)
}
