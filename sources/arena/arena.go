// Package arena makes many short strings with few allocations.
package arena

import "strings"

const blockSize = 16 << 10

// Strings cuts strings from shared blocks. A block lives as long as any string
// in it. The zero value is ready to use, and must not be copied afterwards.
type Strings struct {
	block strings.Builder
}

// From returns a copy of b.
func (s *Strings) From(b []byte) string {
	if len(b) > blockSize/4 {
		return string(b)
	}
	if s.block.Cap()-s.block.Len() < len(b) {
		s.block.Reset()
		s.block.Grow(blockSize)
	}
	start := s.block.Len()
	s.block.Write(b)
	return s.block.String()[start:]
}
