package tape

import (
	"bufio"
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/invalidator/invalidator/internal/wait"
)

// heartbeat is far shorter than a server's, so that a reader soon knows that it has caught up.
const heartbeat = 20 * time.Millisecond

// replay answers one client from the tape. It hangs up on a request that the tape lacks.
func (s *Server) replay(ctx context.Context, client net.Conn, from *bufio.Reader) {
	conversation := s.protocol.converse()
	for {
		r, err := conversation.next(from)
		if err != nil {
			return
		}
		if r.streams {
			s.replayStream(ctx, client, r)
			return
		}
		reply := r.fixed
		if reply == nil {
			reply = s.nextReply(r.key)
		}
		if reply == nil {
			s.lacks(r)
			return
		}
		if _, err := client.Write(reply); err != nil {
			return
		}
	}
}

func (s *Server) lacks(r request) {
	s.t.Logf("the recording lacks %.300q; if the product has changed, run make generate", r.key)
}

// nextReply repeats the last reply once all have been given.
func (s *Server) nextReply(request []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := circumstance{s.streams > 0, string(request)}
	replies := s.tape.replies(s.scene, now.streaming, request)
	if replies == nil {
		return nil
	}
	n := min(s.asked[now], len(replies)-1)
	s.asked[now]++
	return replies[n]
}

// openStream returns the messages for a request, and the number of bytes after which they break off, or -1.
func (s *Server) openStream(request []byte) (messages []message, cutAt int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cutAt = s.cutAt
	s.cutAt = -1
	if recorded := s.tape.streamOf(s.scene, request); recorded != nil {
		return recorded.Messages, cutAt
	}
	if whole := s.tape.firstStream(s.scene); whole != nil {
		return s.protocol.resume(request, whole.Messages), cutAt
	}
	return nil, cutAt
}

func (s *Server) hasReached(scene int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.scene >= scene
}

// replayStream sends each message once its scene has begun.
func (s *Server) replayStream(ctx context.Context, client net.Conn, r request) {
	messages, cutAt := s.openStream(r.key)
	if messages == nil {
		s.lacks(r)
		return
	}
	ctx, end := context.WithCancel(ctx)
	var listening sync.WaitGroup
	defer listening.Wait()
	defer client.(*net.TCPConn).CloseWrite() //nolint:errcheck // the client may have left
	ended := s.countStream()
	defer ended()
	listening.Go(func() {
		defer end()
		_, _ = io.Copy(io.Discard, client)
	})

	var last []byte
	sent := 0
	for len(messages) > 0 || ctx.Err() == nil {
		switch {
		case len(messages) > 0 && s.hasReached(messages[0].Scene):
			last = messages[0].Bytes
			messages = messages[1:]
		case wait.For(ctx, heartbeat) != nil:
			return
		case last == nil || !s.protocol.isHeartbeat(last):
			continue
		}
		if cutAt >= 0 && sent+len(last) >= cutAt {
			_, _ = client.Write(last[:cutAt-sent]) // the stream ends either way
			return
		}
		if _, err := client.Write(last); err != nil {
			return
		}
		sent += len(last)
	}
}
