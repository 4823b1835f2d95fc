package tape

import (
	"bufio"
	"context"
	"database/sql"
	"io"
	"net"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	// linger lets a scene last long enough for a heartbeat, and for the questions that are asked each second.
	linger = 2200 * time.Millisecond
	// quiet is the silence that ends a reply.
	quiet = 15 * time.Millisecond
)

// A recorder passes on what clients and a real server say, and adds it to the tape.
type recorder struct {
	*Server
	admin *sql.Conn
	// changing is held while the database changes, and shared while it is asked.
	changing sync.RWMutex
}

func newRecorder(s *Server, path string) *recorder {
	db, err := s.protocol.connect(*recordFrom)
	require.NoError(s.t, err)
	admin, err := db.Conn(s.t.Context())
	require.NoError(s.t, err)
	s.t.Cleanup(func() {
		assert.NoError(s.t, db.Close())
		if !s.t.Failed() {
			assert.NoError(s.t, s.tape.save(path))
		}
	})
	return &recorder{Server: s, admin: admin}
}

func (r *recorder) exec(statements []string) {
	if r.isStreaming() {
		time.Sleep(linger)
	}
	r.changing.Lock()
	defer r.changing.Unlock()
	for _, statement := range statements {
		_, err := r.admin.ExecContext(r.t.Context(), statement)
		require.NoError(r.t, err, statement)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.scene++
	r.tape.Scenes = append(r.tape.Scenes, statements)
}

func (r *recorder) isStreaming() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.streams > 0
}

func (r *recorder) relay(ctx context.Context, client net.Conn, from *bufio.Reader) {
	server, err := net.Dial("tcp", *recordFrom)
	if !assert.NoError(r.t, err) {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	conversation := r.protocol.converse()
	for {
		request, err := conversation.next(from)
		if err != nil {
			return
		}
		if request.streams {
			r.relayStream(client, server, request)
			return
		}
		reply, err := r.ask(server, request)
		if err != nil {
			return
		}
		if _, err := client.Write(reply); err != nil {
			return
		}
	}
}

func (r *recorder) ask(server net.Conn, request request) ([]byte, error) {
	r.changing.RLock()
	defer r.changing.RUnlock()
	streaming := r.isStreaming()
	if _, err := server.Write(request.raw); err != nil {
		return nil, err
	}
	if request.fixed != nil && len(request.fixed) == 0 {
		return nil, nil
	}
	reply, err := readReply(server)
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.tape.Answers = append(r.tape.Answers, answer{Scene: r.scene, Streaming: streaming, Request: request.key, Reply: reply})
	}
	return reply, err
}

// readReply waits for a server to speak, and then to fall silent.
func readReply(server net.Conn) (reply []byte, err error) {
	part := make([]byte, 1<<16)
	for {
		n, err := server.Read(part)
		if err != nil && reply == nil {
			return nil, err
		}
		if err != nil {
			return reply, server.SetReadDeadline(time.Time{})
		}
		reply = append(reply, part[:n]...)
		if err := server.SetReadDeadline(time.Now().Add(quiet)); err != nil {
			return nil, err
		}
	}
}

func (r *recorder) relayStream(client, server net.Conn, request request) {
	ended := r.countStream()
	defer ended()
	r.mu.Lock()
	s := &stream{Scene: r.scene, Request: request.key}
	r.tape.Streams = append(r.tape.Streams, s)
	r.mu.Unlock()

	var confirming sync.WaitGroup
	defer confirming.Wait()
	defer client.Close()
	if _, err := server.Write(request.raw); err != nil {
		return
	}
	confirming.Go(func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	})
	for log := bufio.NewReader(server); ; {
		m, err := r.protocol.readMessage(log)
		if err != nil {
			return
		}
		r.add(s, m)
		if _, err := client.Write(m); err != nil {
			return
		}
	}
}

// add waits for a change to end, so that its events belong to the scene that it begins.
func (r *recorder) add(s *stream, m []byte) {
	r.changing.RLock()
	defer r.changing.RUnlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	s.Messages = append(s.Messages, message{r.scene, m})
}
