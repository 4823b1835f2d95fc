package embedded

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tidwall/wal"
)

// segmentBytes is small, since the library reads a segment whole. It holds so many in memory.
const segmentBytes, cachedSegments = 1 << 20, 6

// segments are the entries on disk, in files of the library wal. That counts from 1, and offsets from 0.
type segments struct {
	dir string

	// mu is held for reads too, which change the library's cache.
	mu sync.Mutex
	// log is nil until it is opened, and after a failure, which leaves its memory unlike its files.
	log *wal.Log
	// files are as of the last call of list. Size is theirs, and that of what was appended since.
	files []segment
	size  int64
}

type segment struct {
	path        string
	first, size int64
	written     time.Time
}

// list needs the lock, as do the other methods that do not take it.
func (s *segments) list() error {
	entries, err := os.ReadDir(s.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	s.files, s.size = nil, 0
	for _, e := range entries {
		if index, err := strconv.ParseInt(e.Name(), 10, 64); err == nil {
			info, err := e.Info()
			if err != nil {
				return err
			}
			s.files, s.size = append(s.files, segment{filepath.Join(s.dir, e.Name()), index - 1, info.Size(), info.ModTime()}), s.size+info.Size()
		}
	}
	return nil
}

func (s *segments) open() (err error) {
	if s.log != nil {
		return nil
	}
	if err := s.list(); err != nil {
		return err
	}
	if len(s.files) > 0 {
		if err := cutTornEnd(s.files[len(s.files)-1].path); err != nil {
			return err
		}
	}
	s.log, err = wal.Open(s.dir, &wal.Options{SegmentSize: segmentBytes, SegmentCacheSize: cachedSegments, NoCopy: true, AllowEmpty: true})
	return err
}

// cutTornEnd removes what a crash has left of the last write. The library would refuse the whole log.
func cutTornEnd(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for rest := data; len(rest) > 0; {
		encoded, after := cutEntry(rest)
		if !intact(encoded) {
			return os.Truncate(path, int64(len(data)-len(rest)))
		}
		rest = after
	}
	return nil
}

func (s *segments) close() {
	if s.log != nil {
		_ = s.log.Close() // each write was synced, or reported
		s.log = nil
	}
}

// Close releases the files.
func (s *segments) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.close()
}

// Span returns the offsets that are held: from first up to, not including, end.
func (s *segments) Span() (first, end int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.span()
}

func (s *segments) span() (first, end int64, err error) {
	if err := s.open(); err != nil {
		return 0, 0, err
	}
	last, err := s.log.LastIndex()
	if len(s.files) > 0 {
		first = s.files[0].first
	}
	return first, int64(last), err
}

// Append makes entries durable, of which the first has some offset. It passes over those that an earlier call wrote before it failed.
func (s *segments) Append(offset int64, entries []entry) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, end, err := s.span()
	if err != nil {
		return err
	}
	var batch wal.Batch
	var encoded []byte
	for i, e := range entries {
		if offset := offset + int64(i); offset >= end {
			encoded = e.encode(encoded)
			batch.Write(uint64(offset+1), encoded)
			s.size += int64(len(encoded))
		}
	}
	if err = s.log.WriteBatch(&batch); end >= offset+int64(len(entries)) {
		err = s.log.Sync()
	}
	if err != nil {
		s.close()
	}
	return err
}

// ErrDamaged marks entries that cannot be read, however often that is tried.
var ErrDamaged = errors.New("records of the log in state_dir are missing or damaged")

// Read returns the entry at an offset, as decode does, and where to read on. With ErrDamaged, that is past the damage.
func (s *segments) Read(offset int64, wanted func(cache string) bool) (e entry, next int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, end, err := s.span()
	switch {
	case err != nil:
		return e, offset, err
	case offset < first:
		return e, first, ErrDamaged
	case offset >= end:
		return e, offset + 1, ErrDamaged
	}
	data, err := s.read(offset)
	if errors.Is(err, wal.ErrCorrupt) || errors.Is(err, fs.ErrNotExist) {
		if err := s.list(); err != nil {
			return e, offset, err
		}
		if i := slices.IndexFunc(s.files, func(f segment) bool { return f.first > offset }); i >= 0 {
			end = s.files[i].first
		}
		return e, end, ErrDamaged
	} else if err != nil {
		return e, offset, err
	}
	e, ok := decode(data, wanted)
	if !ok {
		err = ErrDamaged
	}
	return e, offset + 1, err
}

func (s *segments) read(offset int64) (data []byte, err error) {
	defer func() {
		if p := recover(); p != nil { // the library trusts that no file has been cut short or removed
			err = fmt.Errorf("%w: %v", wal.ErrCorrupt, p)
		}
	}()
	return s.log.Read(uint64(offset + 1))
}

// Trim removes the oldest files whose entries all lie before an offset, until those that are left of
// them are within a size and an age. The last entry always stays. It returns the size of the log.
//
// The library's own truncation copies a file, for which a full disk has no room.
func (s *segments) Trim(before, keepBytes int64, keepFor time.Duration) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.list(); err != nil {
		return s.size, err
	}
	var finished []segment
	var bytes int64
	for i, f := range s.files[:max(len(s.files)-2, 0)] {
		if s.files[i+1].first <= before {
			finished, bytes = append(finished, f), bytes+f.size
		}
	}
	for _, f := range finished {
		if bytes <= keepBytes && time.Since(f.written) < keepFor {
			break
		}
		s.close()
		if err := os.Remove(f.path); err != nil {
			return s.size, err
		}
		bytes, s.size = bytes-f.size, s.size-f.size
	}
	return s.size, nil
}
