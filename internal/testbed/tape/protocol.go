package tape

import (
	"bufio"
	"database/sql"
)

// A Protocol is what a tape must know of one kind of server.
type Protocol interface {
	// converse returns the state of a new connection.
	converse() conversation
	// readMessage reads one message of a stream.
	readMessage(from *bufio.Reader) ([]byte, error)
	isHeartbeat(message []byte) bool
	// resume returns what a server would send for a request that was never recorded,
	// given a stream that begins earlier. It returns nil if it cannot tell.
	resume(request []byte, whole []message) []message
	// connect returns an administrator's connections to the database t of a real server.
	connect(address string) (*sql.DB, error)
}

// A conversation splits what one client sends into requests.
type conversation interface {
	next(from *bufio.Reader) (request, error)
}

// A request is what a client sends before it waits.
type request struct {
	// raw is as it was sent. Key leaves out what differs from one run to the next.
	raw, key []byte
	// fixed, if set, is the reply in any case. It is empty for a request that has none.
	fixed []byte
	// streams says that the server answers with its log.
	streams bool
}
