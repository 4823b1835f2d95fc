package embedded

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sort"
	"strconv"
	"sync"
	"time"

	"github.com/tidwall/wal"
)

// segmentBytes is small, since the library holds the last file in memory, and room is made a file at a time.
const segmentBytes = 1 << 20

// segments are the entries on disk, in files of the library wal. That counts from 1, and offsets from 0.
// The library only writes them: to read one entry, it would load the whole file.
type segments struct {
	dir string

	// mu is held for reads too, which change the indexes.
	mu sync.Mutex
	// log is nil until it is opened, and after a failure, which leaves its memory unlike its files.
	log *wal.Log
	// files are as of the last call of list. Size is theirs, and that of what was appended since.
	files []segment
	size  int64
	// encoded and batch are memory that writes and reads reuse.
	encoded []byte
	batch   wal.Batch

	indexes indexes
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
	s.files = nil
	s.size = 0
	for _, e := range entries {
		if index, err := strconv.ParseInt(e.Name(), 10, 64); err == nil {
			info, err := e.Info()
			if err != nil {
				return err
			}
			s.files = append(s.files, segment{filepath.Join(s.dir, e.Name()), index - 1, info.Size(), info.ModTime()})
			s.size += info.Size()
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
	s.log, err = wal.Open(s.dir, &wal.Options{SegmentSize: segmentBytes, AllowEmpty: true, NoSync: true})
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
	written := min(max(end-offset, 0), int64(len(entries)))
	err = s.write(offset+written, entries[written:])
	if err == nil {
		err = s.log.Sync()
	}
	if err != nil {
		s.close()
		s.indexes = indexes{} // the end of the last file may be cut off
	}
	return err
}

// write gives the library some entries a part at a time, since it needs a copy of them.
func (s *segments) write(offset int64, entries []entry) error {
	const partBytes = 128 << 10
	s.batch.Clear()
	held := 0
	for i, e := range entries {
		s.encoded = e.encode(s.encoded)
		s.batch.Write(uint64(offset)+uint64(i)+1, s.encoded)
		s.size += int64(len(s.encoded))
		held += len(s.encoded)
		if held >= partBytes {
			if err := s.log.WriteBatch(&s.batch); err != nil {
				return err
			}
			held = 0
		}
	}
	return s.log.WriteBatch(&s.batch)
}

// ErrDamaged marks entries that cannot be read, however often that is tried.
var ErrDamaged = errors.New("records of the log in state_dir are missing or damaged")

// Read returns the entry at an offset, and where to read on. With ErrDamaged, that is past the damage.
// Of an entry whose cache is not wanted it returns only that name.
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
	e, err = s.read(offset, wanted)
	if errors.Is(err, errNotInFiles) { // a file may have been added or removed since they were listed
		if err := s.list(); err != nil {
			return e, offset, err
		}
		e, err = s.read(offset, wanted)
	}
	switch {
	case errors.Is(err, errNotInFiles):
		if i := s.filesUpTo(offset); i < len(s.files) {
			end = s.files[i].first
		}
		return e, end, ErrDamaged
	case err != nil && !errors.Is(err, ErrDamaged):
		return e, offset, err
	}
	return e, offset + 1, err
}

var errNotInFiles = errors.New("no file holds the entry")

// filesUpTo counts those that begin at an offset or before it.
func (s *segments) filesUpTo(offset int64) int {
	return sort.Search(len(s.files), func(i int) bool { return s.files[i].first > offset })
}

// read returns the entry at an offset from its file, or errNotInFiles if no listed file has it.
func (s *segments) read(offset int64, wanted func(cache string) bool) (entry, error) {
	count := s.filesUpTo(offset)
	if count == 0 {
		return entry{}, errNotInFiles
	}
	file := s.files[count-1]
	p, found, err := s.indexes.find(file.path, offset-file.first)
	var data []byte
	if found && !p.damaged() {
		if cache := p.cache.Value(); !wanted(cache) {
			return entry{cache: cache}, nil
		}
		data, err = readAt(s.encoded, file.path, int64(p.at), int64(p.size))
		s.encoded = data
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && !found:
		return entry{}, errNotInFiles
	case err != nil:
		return entry{}, err
	}
	e, ok := decode(data)
	if !ok {
		return e, ErrDamaged
	}
	return e, nil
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
			finished = append(finished, f)
			bytes += f.size
		}
	}
	for _, f := range finished {
		if bytes <= keepBytes && time.Since(f.written) < keepFor {
			break
		}
		s.close()
		s.indexes.forget(f.path)
		if err := os.Remove(f.path); err != nil {
			return s.size, err
		}
		bytes -= f.size
		s.size -= f.size
	}
	return s.size, nil
}
