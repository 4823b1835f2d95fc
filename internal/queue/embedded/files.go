package embedded

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
)

// files is a state.Store in a directory, with one file for each key.
type files struct {
	dir string
	// last is what Load found, if the directory had not changed for a while before that.
	last atomic.Pointer[loaded]
}

type loaded struct {
	changed time.Time
	values  map[string][]byte
}

func newFiles(dir string) *files { return &files{dir: dir} }

const suffix = ".json"

func (f *files) path(key string) string { return filepath.Join(f.dir, key+suffix) }

func (f *files) Get(_ context.Context, key string) ([]byte, error) {
	value, err := os.ReadFile(f.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return value, err
}

// Load reads the files again only if the directory has changed, as it does with every Write.
func (f *files) Load(ctx context.Context) (map[string][]byte, error) {
	info, unknown := os.Stat(f.dir)
	if last := f.last.Load(); unknown == nil && last != nil && last.changed.Equal(info.ModTime()) {
		return maps.Clone(last.values), nil
	}
	settled := unknown == nil && time.Since(info.ModTime()) > 2*time.Second // else a write might leave the time as it is
	values, err := f.read(ctx)
	if err == nil && settled {
		f.last.Store(&loaded{info.ModTime(), maps.Clone(values)})
	}
	return values, err
}

// read lists the directory again after the files, until the two lists agree. A value that moves from one
// key to another is written before it is removed, and a single list could miss both.
func (f *files) read(ctx context.Context) (map[string][]byte, error) {
	values := map[string][]byte{}
	var before []string
	for first := true; ctx.Err() == nil; first = false {
		keys, err := f.keys()
		if err != nil {
			return nil, err
		}
		whole := !first && slices.Equal(keys, before)
		listed := make(map[string][]byte, len(keys))
		for _, key := range keys {
			value := values[key]
			if value == nil {
				value, err = f.Get(ctx, key)
				if err != nil {
					return nil, err
				}
			}
			if value != nil { // else it was removed meanwhile
				listed[key] = value
			}
		}
		if whole {
			return listed, nil
		}
		values = listed
		before = keys
	}
	return nil, ctx.Err()
}

func (f *files) keys() (keys []string, err error) {
	entries, err := os.ReadDir(f.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if key, ok := strings.CutSuffix(entry.Name(), suffix); ok && !strings.HasPrefix(key, ".") {
			keys = append(keys, key)
		}
	}
	return keys, nil
}

func (f *files) Write(_ context.Context, values map[string][]byte) error {
	if err := os.MkdirAll(f.dir, 0o750); err != nil {
		return err
	}
	for key, value := range values {
		path := f.path(key)
		if value != nil {
			// The directory keeps others out. The worker must read what root's commands write.
			if err := renameio.WriteFile(path, value, 0o644, renameio.WithTempDir(f.dir), renameio.IgnoreUmask()); err != nil {
				return err
			}
		} else if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// A checkpoint must not outlive, in a power cut, the dead letter that it passed.
	d, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
