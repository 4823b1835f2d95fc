// Package golden reads, for tests, the files that pin the stored formats.
package golden

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Read returns a file of a stored format. Such a file is never changed: a new
// version of the format gets a new one, and the old one must go on opening.
func Read(t *testing.T, name string) []byte {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	return []byte(strings.TrimSpace(string(text)))
}
