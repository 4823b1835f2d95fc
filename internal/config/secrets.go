package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxSecretBytes = 64 << 10
	// maxRotated is how many secrets from files stay hidden. Tokens come without end.
	maxRotated = 200
)

// A hider knows the secrets of a configuration, also those that its files come to hold.
type hider struct {
	mu             sync.Mutex
	fixed, rotated []string
	replacer       *strings.Replacer // nil when outdated
}

func (h *hider) add(secrets ...string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, secret := range secrets {
		if !slices.Contains(h.rotated, secret) {
			h.rotated = append(h.rotated[max(len(h.rotated)-maxRotated, 0):], secret)
			h.replacer = nil
		}
	}
}

func (h *hider) hide(text string) string {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.replacer == nil {
		var pairs []string
		longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
		for _, secret := range slices.SortedFunc(slices.Values(slices.Concat(h.fixed, h.rotated)), longestFirst) {
			// Hiding a letter or two wherever they occur would give them away.
			if len(secret) > 3 {
				pairs = append(pairs, secret, "[hidden]")
			}
		}
		h.replacer = strings.NewReplacer(pairs...)
	}
	return h.replacer.Replace(text)
}

// Redact hides the configuration's secrets. Libraries quote what they cannot
// parse, so all text from them passes through it.
func (c *Config) Redact(text string) string {
	if c.hider == nil {
		return text
	}
	return c.hider.hide(text)
}

// A Secret gives one as it is now, which a file may change.
type Secret = func() (string, error)

// secretOf returns fromFile or, if that is nil, the Secret of a setting.
func secretOf(fromFile Secret, setting string) Secret {
	if fromFile != nil {
		return fromFile
	}
	return func() (string, error) { return setting, nil }
}

// Secret returns the password of a source or, if it has one, its URI.
func (s *Source) Secret() Secret { return secretOf(s.secret, cmp.Or(s.Password, s.URI)) }

// Secret returns the password or token.
func (s *SASL) Secret() Secret { return secretOf(s.secret, s.Password) }

// Secrets returns the password of a cache and that of its sentinels. Each is nil if there is none.
func (c *Cache) Secrets() (password, ofSentinels Secret) {
	if c.secret != nil || c.Password != "" {
		password = secretOf(c.secret, c.Password)
	}
	if c.sentinelSecret != nil || c.SentinelPassword != "" {
		ofSentinels = secretOf(c.sentinelSecret, c.SentinelPassword)
	}
	return password, ofSentinels
}

// secretFile returns the Secret of the setting at path with _file after it, or nil if that names no file.
func (sc *serverCheck) secretFile(path, value, file string) Secret {
	if file == "" {
		return nil
	}
	if value != "" {
		sc.report(path+"_file", "give either it or %s", path[strings.LastIndex(path, ".")+1:])
	}
	read := func() (string, error) {
		secret, err := readSecret(beside(sc.dir, file))
		sc.hider.add(append(uriPasswords(secret), secret)...)
		return secret, err
	}
	if sc.reach.needs(path) && !sc.doubtful[path+"_file"] {
		if _, err := read(); err != nil {
			sc.report(path+"_file", "%v", err)
		}
	}
	return read
}

// readSecret returns the one line of a file. Spaces are part of it.
func readSecret(path string) (string, error) {
	text, err := readText(path, maxSecretBytes)
	secret := strings.Trim(string(text), "\r\n")
	switch {
	case err != nil:
		return "", err
	case len(text) > maxSecretBytes:
		err = fmt.Errorf("it is larger than %d KiB", maxSecretBytes>>10)
	case secret == "":
		err = errors.New("it is empty")
	case strings.ContainsAny(secret, "\r\n"):
		err = errors.New("it has several lines, and must hold only the secret")
	default:
		return secret, nil
	}
	return "", fmt.Errorf("%s: %w", path, err)
}

// readText returns a file as UTF-8, cut just past a limit.
func readText(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), limit+1))
}
