// Package spool holds lists that may be too long for memory, such as all the keys of a cache.
package spool

import (
	"io"
	"os"

	"github.com/invalidator/invalidator/internal/memory"
)

// A Spool gives back the bytes that were written to it, once and in order. The earlier ones may lie
// in a temporary file. The zero value is empty. It is for one goroutine at a time.
type Spool struct {
	file *os.File
	// read and written are offsets in file, and tail follows what that holds.
	read, written int64
	tail          []byte
	// memory is nil until something is written.
	memory *memory.Account
}

// Write implements io.Writer.
func (s *Spool) Write(p []byte) (int, error) {
	if s.memory == nil {
		s.memory = memory.Lists.Open()
	}
	if s.memory.Short() {
		if err := s.flush(); err != nil {
			return 0, err
		}
	}
	s.tail = append(s.tail, p...)
	s.memory.Add(len(p))
	return len(p), nil
}

// flush moves the tail to the file. That has no name from the start, so that nothing is left behind.
func (s *Spool) flush() error {
	if s.file == nil {
		file, err := os.CreateTemp("", "invalidator-keys-")
		if err != nil {
			return err
		}
		s.file = file
		if err := os.Remove(file.Name()); err != nil {
			return err
		}
	}
	if _, err := s.file.WriteAt(s.tail, s.written); err != nil {
		return err
	}
	s.written += int64(len(s.tail))
	s.dropTail()
	return nil
}

func (s *Spool) dropTail() {
	s.tail = nil
	if s.memory != nil {
		s.memory.Set(0)
	}
}

// Read implements io.Reader. After io.EOF it gives whatever is written next.
func (s *Spool) Read(p []byte) (int, error) {
	if left := s.written - s.read; left > 0 {
		n, err := s.file.ReadAt(p[:min(int64(len(p)), left)], s.read)
		s.read += int64(n)
		return n, err
	}
	if len(s.tail) == 0 {
		s.dropTail()
		return 0, io.EOF
	}
	n := copy(p, s.tail)
	s.tail = s.tail[n:]
	return n, nil
}

// Close drops all that has not been read.
func (s *Spool) Close() {
	s.dropTail()
	if s.file != nil {
		_ = s.file.Close() // it has no name, and nothing in it is wanted
	}
	*s = Spool{}
}
