package testbed

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/invalidator/invalidator/internal/config"
)

// Config loads the text of a configuration, which must be right.
func Config(t *testing.T, text string) *config.Config {
	t.Helper()
	path := filepath.Join(t.TempDir(), "invalidator.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(path, config.Nothing)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}
