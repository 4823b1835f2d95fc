package embedded

import (
	"errors"
	"io"
	"os"
	"slices"
	"unique"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// maxPlaces is how many entries the indexes in memory hold together. Each takes 16 bytes.
const maxPlaces = 1 << 18

// An index says where the entries of one file lie, and whose they are. With it, each of many caches reads only its own.
type index struct {
	places []place
	// size is how much of the file has been read.
	size int64
}

// A place is that of one entry in its file. The entry is damaged if it has no cache.
type place struct {
	at, size uint32
	cache    unique.Handle[string]
}

func (p place) damaged() bool { return p.cache == unique.Handle[string]{} }

// indexes holds those of the files that were read last. The zero value is ready to use.
type indexes struct {
	byPath *simplelru.LRU[string, *index]
	places int
}

// find returns the place of the nth entry of a file, and reports whether the file has so many.
func (all *indexes) find(path string, n int64) (_ place, found bool, err error) {
	if all.byPath == nil {
		forget := func(_ string, ix *index) { all.places -= len(ix.places) }
		all.byPath, _ = simplelru.NewLRU(maxPlaces, forget) // it refuses only a size of 0
	}
	ix, known := all.byPath.Get(path)
	if !known {
		ix = &index{}
		all.byPath.Add(path, ix)
	}
	if before := len(ix.places); n >= int64(before) {
		err = ix.extend(path)
		all.places += len(ix.places) - before
	}
	for all.places > maxPlaces && all.byPath.Len() > 1 {
		all.byPath.RemoveOldest()
	}
	if err != nil || n >= int64(len(ix.places)) {
		return place{}, false, err
	}
	return ix.places[n], true, nil
}

// forget drops the index of a file that has been removed.
func (all *indexes) forget(path string) {
	if all.byPath != nil {
		all.byPath.Remove(path)
	}
}

// extend adds the entries that have been appended to the file.
func (ix *index) extend(path string) error {
	info, err := os.Stat(path)
	if err != nil || info.Size() <= ix.size {
		return err
	}
	rest, err := readAt(nil, path, ix.size, info.Size()-ix.size)
	if err != nil {
		return err
	}
	for len(rest) > 0 {
		encoded, after := cutEntry(rest)
		if encoded == nil {
			break
		}
		ix.size += int64(len(rest) - len(after))
		p := place{at: uint32(ix.size - int64(len(encoded))), size: uint32(len(encoded))}
		if e, ok := decode(encoded); ok {
			p.cache = unique.Make(e.cache)
		}
		ix.places = append(ix.places, p)
		rest = after
	}
	return nil
}

// readAt reads part of a file, into the memory of buffer if that is large enough. It returns fewer bytes if the file ends before them.
func readAt(buffer []byte, path string, at, size int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := slices.Grow(buffer[:0], int(size))[:size]
	n, err := f.ReadAt(data, at)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}
