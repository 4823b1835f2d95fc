package embedded

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// files is a state.Store in a directory, with one file for each key.
type files string

const suffix = ".json"

func (dir files) path(key string) string { return filepath.Join(string(dir), key+suffix) }

func (dir files) Get(_ context.Context, key string) ([]byte, error) {
	value, err := os.ReadFile(dir.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return value, err
}

func (dir files) Load(ctx context.Context) (map[string][]byte, error) {
	entries, err := os.ReadDir(string(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	values := map[string][]byte{}
	for _, entry := range entries {
		key, ok := strings.CutSuffix(entry.Name(), suffix)
		if !ok || strings.HasPrefix(key, ".") {
			continue
		}
		value, err := dir.Get(ctx, key)
		if err != nil {
			return nil, err
		}
		if value != nil { // else it was removed meanwhile
			values[key] = value
		}
	}
	return values, nil
}

func (dir files) Write(_ context.Context, values map[string][]byte) error {
	if err := os.MkdirAll(string(dir), 0o750); err != nil {
		return err
	}
	for key, value := range values {
		path := dir.path(key)
		if value != nil {
			// The directory keeps others out. The worker must read what root's commands write.
			if err := renameio.WriteFile(path, value, 0o644, renameio.WithTempDir(string(dir)), renameio.IgnoreUmask()); err != nil {
				return err
			}
		} else if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// A checkpoint must not outlive, in a power cut, the dead letter that it passed.
	d, err := os.Open(string(dir))
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}
