package tape

import (
	"bufio"
	"context"
	"flag"
	"net"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

var recordFrom = flag.String("record", "", "replace the test's recording by one of the server at this `address`")

// A Server is a recording, or with -record the way to a real server.
type Server struct {
	Addr string

	t        *testing.T
	protocol Protocol
	tape     *tape
	recorder *recorder // nil unless it records

	mu    sync.Mutex
	scene int
	// streams counts those that are open.
	streams int
	// asked counts the requests of this scene, so that each gets its replies in their order.
	asked map[circumstance]int
	// cutAt, unless it is negative, is the number of bytes after which the next stream breaks.
	cutAt int
}

type circumstance struct {
	streaming bool
	request   string
}

// Open returns the server of testdata/NAME.tape, which ends with t.
func Open(t *testing.T, name string, protocol Protocol) *Server {
	path := filepath.Join("testdata", name+".tape")
	if *recordFrom != "" {
		s := newServer(t, protocol, &tape{Scenes: make([][]string, 1)}, 0)
		s.recorder = newRecorder(s, path)
		s.listen(s.recorder.relay)
		return s
	}
	recorded, err := load(path)
	require.NoError(t, err)
	s := newServer(t, protocol, recorded, 0)
	s.listen(s.replay)
	return s
}

func newServer(t *testing.T, protocol Protocol, recorded *tape, scene int) *Server {
	return &Server{t: t, protocol: protocol, tape: recorded, scene: scene, asked: map[circumstance]int{}, cutAt: -1}
}

// listen serves each connection until it ends, or the test does.
func (s *Server) listen(serve func(ctx context.Context, client net.Conn, from *bufio.Reader)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	s.Addr = listener.Addr().String()
	ctx, end := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			ctx, hangUp := context.WithCancel(ctx)
			context.AfterFunc(ctx, func() { _ = client.Close() })
			serving.Go(func() {
				defer hangUp()
				serve(ctx, client, bufio.NewReader(client))
			})
		}
	})
	s.t.Cleanup(func() {
		_ = listener.Close()
		end()
		serving.Wait()
	})
}

// Exec begins the next scene, in which some statements have run, in order and on one connection.
func (s *Server) Exec(statements ...string) {
	s.t.Helper()
	if s.recorder != nil {
		s.recorder.exec(statements)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.scene++
	clear(s.asked)
	require.Less(s.t, s.scene, len(s.tape.Scenes), "the test has changed; run make generate")
	require.Equal(s.t, s.tape.Scenes[s.scene], statements, "the test has changed; run make generate")
}

// Cuts returns places in the first stream of this scene: after each message, and within each.
func (s *Server) Cuts() (places []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	end := 0
	for _, m := range s.tape.firstStream(s.scene).Messages {
		places = append(places, end+len(m.Bytes)/2, end+len(m.Bytes))
		end += len(m.Bytes)
	}
	return places
}

// CutAt returns another server, which plays this scene again. Its first stream breaks at one of the Cuts.
func (s *Server) CutAt(t *testing.T, place int) *Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	soFar := *s.tape
	again := newServer(t, s.protocol, &soFar, s.scene)
	again.cutAt = place
	again.listen(again.replay)
	return again
}

// countStream notes that a stream is open until the result is called.
func (s *Server) countStream() (closed func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.streams--
	}
}
