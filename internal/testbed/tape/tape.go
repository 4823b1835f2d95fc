// Package tape lets a test talk to a recording of a database server, so that it needs none.
//
// A test is a series of scenes, and each call of Server.Exec begins the next. Nothing writes to the
// database within a scene, so its answers do not depend on the timing of the questions. With -record ADDRESS
// the test talks to a real server instead, and replaces its recording. `make generate` does that for all.
package tape

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"os"
	"slices"
)

// A tape is all that a server said during one test.
type tape struct {
	// Scenes has the statements that led to each. The first has none.
	Scenes  [][]string
	Answers []answer
	Streams []*stream
}

// An answer is what a server sent for one request.
type answer struct {
	Scene int
	// Streaming says that the server was sending its log on some other connection.
	Streaming bool
	Request   []byte
	Reply     []byte
}

// A stream is the log, as a server sent it on one connection.
type stream struct {
	Scene    int
	Request  []byte
	Messages []message
}

// A message is one event of a stream, or one heartbeat, with the scene in which it came.
type message struct {
	Scene int
	Bytes []byte
}

func load(path string) (*tape, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	t := &tape{}
	return t, json.NewDecoder(text).Decode(t)
}

func (t *tape) save(path string) error {
	var packed bytes.Buffer
	text := gzip.NewWriter(&packed)
	err := json.NewEncoder(text).Encode(t)
	if err := errors.Join(err, text.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, packed.Bytes(), 0o644)
}

// replies returns, in order, those that a request had in the circumstances that are closest to the given ones.
func (t *tape) replies(scene int, streaming bool, request []byte) (closest [][]byte) {
	distance := func(a answer) int {
		d := 2 * (scene - a.Scene)
		if a.Scene > scene { // the future is the last resort
			d = 2 * (len(t.Scenes) + a.Scene)
		}
		if a.Streaming != streaming {
			d++
		}
		return d
	}
	least := 0
	for _, a := range t.Answers {
		if !bytes.Equal(a.Request, request) {
			continue
		}
		switch d := distance(a); {
		case closest == nil || d < least:
			closest = [][]byte{a.Reply}
			least = d
		case d == least:
			closest = append(closest, a.Reply)
		}
	}
	return closest
}

// streamOf returns the latest stream that was asked for in just that way, and among those of one scene the longest.
func (t *tape) streamOf(scene int, request []byte) (best *stream) {
	for _, s := range t.Streams {
		if s.Scene > scene || !bytes.Equal(s.Request, request) {
			continue
		}
		if best == nil || s.Scene > best.Scene || len(s.Messages) > len(best.Messages) {
			best = s
		}
	}
	return best
}

// firstStream returns the first that was opened in a scene, or nil.
func (t *tape) firstStream(scene int) *stream {
	i := slices.IndexFunc(t.Streams, func(s *stream) bool { return s.Scene == scene })
	if i < 0 {
		return nil
	}
	return t.Streams[i]
}
