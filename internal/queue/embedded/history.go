package embedded

import (
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/queue"
)

// Since implements queue.History. It only reads the files, since a worker may be writing them, and to open the log would mend its end.
func (l *Log) Since(ctx context.Context, cache string, since time.Time, visit func(queue.Record) error) (whole bool, _ error) {
	stored, err := l.cursors.load(ctx)
	if err != nil {
		return false, err
	}
	disk := segments{dir: l.disk.dir}
	if err := disk.list(); err != nil {
		return false, err
	}
	// The log is whole if it has every entry from one that is too old, or from its very first, up to its end.
	whole = true
	var next int64
	for _, file := range disk.files {
		entries, err := readSegment(file.path)
		if err != nil {
			return false, err
		}
		for i, e := range entries {
			offset := file.first + int64(i)
			if e.appended.Before(since) {
				whole = true
			} else if offset != next {
				whole = false
			}
			next = offset + 1
			if e.appended.Before(since) || e.cache != cache {
				continue
			}
			if err := visit(queue.Record{Offset: offset, Committed: e.committed, Deletes: e.deletes}); err != nil {
				return false, err
			}
		}
	}
	return whole && next >= stored.End, nil
}

// Backwards implements queue.History. Like Since, it only reads the files.
func (l *Log) Backwards(ctx context.Context, cache string, visit func(partition int, r queue.Record)) error {
	disk := segments{dir: l.disk.dir}
	if err := disk.list(); err != nil {
		return err
	}
	for _, file := range slices.Backward(disk.files) {
		if err := ctx.Err(); err != nil {
			return err
		}
		entries, err := readSegment(file.path)
		if err != nil {
			return err
		}
		for i, e := range slices.Backward(entries) {
			if e.cache == cache {
				visit(0, queue.Record{Offset: file.first + int64(i), Committed: e.committed, Deletes: e.deletes})
			}
		}
	}
	return nil
}

// readSegment returns the entries of a file up to the first that is damaged. A file that has just been trimmed away has none.
func readSegment(path string) (entries []entry, _ error) {
	data, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for {
		encoded, rest := cutEntry(data)
		e, ok := decode(encoded)
		if !ok {
			return entries, nil
		}
		entries = append(entries, e)
		data = rest
	}
}

// cutEntry splits the first off the bytes of a file, in which each follows its length. It returns nil if that is not all there.
func cutEntry(data []byte) (encoded, rest []byte) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > uint64(len(data)-n) {
		return nil, nil
	}
	return data[n:][:size], data[n:][size:]
}
