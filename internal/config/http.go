package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var (
	httpToken  = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	httpMethod = regexp.MustCompile(`^[A-Z][A-Z_-]*$`)
	// unfitForPath is what a browser would have encoded, and a percent sign that encodes nothing.
	unfitForPath = regexp.MustCompile(`[^!-~]|#|%([^[:xdigit:]]|.[^[:xdigit:]]|.?$)`)
)

// HasPaths reports whether the keys are paths, in which the values of rows are percent-encoded.
func (c *Cache) HasPaths() bool { return c.Type == Web && c.KeyHeader == "" }

func (sc *serverCheck) checkHTTP(path string, c *Cache) {
	if len(c.Addresses) == 0 {
		sc.report(path+".addresses", "it names no server")
	}
	for i, address := range c.Addresses {
		if !isServerURL(strings.TrimPrefix(address, "dns+")) {
			sc.report(fmt.Sprintf("%s.addresses[%d]", path, i), "expected a URL such as http://varnish:6081, with no login and no query")
		}
	}
	sc.checkMethod(path+".method", c.Method)
	for name, value := range c.Headers {
		switch at := path + ".headers." + name; {
		case !httpToken.MatchString(name):
			sc.report(at, "that is not the name of a header")
		case strings.ContainsFunc(value, isControl):
			sc.report(at, "its value has a line break or another control character")
		case strings.EqualFold(name, c.KeyHeader):
			sc.report(at, "it is the key_header, which holds the tags")
		}
	}
	if c.KeyHeader != "" && (!httpToken.MatchString(c.KeyHeader) || strings.EqualFold(c.KeyHeader, "Host")) {
		sc.report(path+".key_header", "%q is not the name of a header that can hold tags", c.KeyHeader)
	}
	if c.Rate == 0 {
		sc.report(path+".rate", "it must be at least 1")
	}
	if c.Purge != nil {
		sc.checkMethod(path+".purge.method", c.Purge.Method)
		if !strings.HasPrefix(c.Purge.Path, "/") || unfitForPath.MatchString(c.Purge.Path) {
			sc.report(path+".purge.path", "expected a path that starts with /, and is percent-encoded")
		}
	}
}

func isServerURL(address string) bool {
	u, err := url.Parse(address)
	if err != nil || strings.ContainsAny(address, "?#") {
		return false
	}
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	return isHTTP && u.Hostname() != "" && u.User == nil
}

// isControl reports whether a character may not stand in a header's value.
func isControl(r rune) bool { return (r < ' ' && r != '\t') || r == 0x7f }

func (sc *serverCheck) checkMethod(path, method string) {
	if !httpMethod.MatchString(method) {
		sc.report(path, "%q is not a method in capitals, such as PURGE or POST", method)
	}
}

// checkOrder sees to it that after names another cache, and that no cache comes to follow itself.
func (sc *serverCheck) checkOrder(c *Config) {
	for _, name := range slices.Sorted(maps.Keys(c.Caches)) {
		cache := c.Caches[name]
		path := "caches." + name + ".after"
		if cache.After == "" {
			continue
		}
		cache.After = choose(sc.faultList, path, cache.After, c.Caches)
		if c.depth(name) > len(c.Caches) {
			sc.report(path, "the cache would have to follow itself")
		}
	}
}

// depth counts the caches that one follows. In a circle it is more than there are.
func (c *Config) depth(name string) (depth int) {
	for cache := c.Caches[name]; cache != nil && cache.After != "" && depth <= len(c.Caches); cache = c.Caches[cache.After] {
		depth++
	}
	return depth
}

// CachesInOrder returns their names, each after the one that it follows.
func (c *Config) CachesInOrder() []string {
	names := slices.Sorted(maps.Keys(c.Caches))
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(c.depth(a), c.depth(b)) })
	return names
}

// Followers returns the caches whose setting after names one.
func (c *Config) Followers(name string) []string {
	return slices.DeleteFunc(c.CachesInOrder(), func(other string) bool { return c.Caches[other].After != name })
}
