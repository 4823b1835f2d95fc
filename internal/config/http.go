package config

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/keymap/template"
)

var (
	httpToken  = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$")
	httpMethod = regexp.MustCompile(`^[A-Z][A-Z_-]*$`)
	// unfitForPath is what a browser would have encoded, and a percent sign that encodes nothing.
	unfitForPath = regexp.MustCompile(`[^!-~]|#|%([^[:xdigit:]]|.[^[:xdigit:]]|.?$)`)
)

// HasPaths reports whether the keys are paths, in which the values of rows are percent-encoded.
func (c *Cache) HasPaths() bool { return c.Type == Web && c.KeyHeader == "" }

func (d *decoder) checkHTTP(path string, c *Cache) {
	if len(c.Addresses) == 0 {
		d.report(path+".addresses", "it names no server")
	}
	for i, address := range c.Addresses {
		u, err := url.Parse(strings.TrimPrefix(address, "dns+"))
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(address, "?#") {
			d.report(fmt.Sprintf("%s.addresses[%d]", path, i), "expected a URL such as http://varnish:6081, with no login and no query")
		}
	}
	d.checkMethod(path+".method", c.Method)
	for name, value := range c.Headers {
		switch at := path + ".headers." + name; {
		case !httpToken.MatchString(name):
			d.report(at, "that is not the name of a header")
		case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }):
			d.report(at, "its value has a line break or another control character")
		case strings.EqualFold(name, c.KeyHeader):
			d.report(at, "it is the key_header, which holds the tags")
		}
	}
	if c.KeyHeader != "" && (!httpToken.MatchString(c.KeyHeader) || strings.EqualFold(c.KeyHeader, "Host")) {
		d.report(path+".key_header", "%q is not the name of a header that can hold tags", c.KeyHeader)
	}
	if c.Rate == 0 {
		d.report(path+".rate", "it must be at least 1")
	}
	if c.Purge != nil {
		d.checkMethod(path+".purge.method", c.Purge.Method)
		if !strings.HasPrefix(c.Purge.Path, "/") || unfitForPath.MatchString(c.Purge.Path) {
			d.report(path+".purge.path", "expected a path that starts with /, and is percent-encoded")
		}
	}
}

func (d *decoder) checkMethod(path, method string) {
	if !httpMethod.MatchString(method) {
		d.report(path, "%q is not a method in capitals, such as PURGE or POST", method)
	}
}

// checkOrder sees to it that after names another cache, and that no cache comes to follow itself.
func (d *decoder) checkOrder(c *Config) {
	for _, name := range slices.Sorted(maps.Keys(c.Caches)) {
		cache, path := c.Caches[name], "caches."+name+".after"
		if cache.After == "" {
			continue
		}
		cache.After = choose(d, path, cache.After, c.Caches)
		if c.depth(name) > len(c.Caches) {
			d.report(path, "the cache would have to follow itself")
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

// checkRequests holds a rule's keys against one of its caches, which is reached by HTTP.
func (d *decoder) checkRequests(path string, r *Rule, name string, c *Config) {
	cache := c.Caches[name]
	lacksPaths := func(other string) bool { return c.Caches[other] != nil && !c.Caches[other].HasPaths() }
	if cache.HasPaths() && slices.ContainsFunc(r.Cache, lacksPaths) {
		d.report(path+".cache", "the keys of cache %s are paths, which are spelt differently; give it a rule of its own", name)
	}
	for variable, v := range r.Vars {
		if v.Cached {
			d.report(path+".vars."+variable, "nothing can be read from cache %s", name)
		}
	}
	for i, k := range r.Keys {
		at := fmt.Sprintf("%s.keys[%d]", path, i)
		segments, err := template.Parse(template.Escape(cache.Prefix) + k.Key)
		switch {
		case k.Key == "" || k.Field != "" || k.IgnoreCase || k.Audit != nil || k.PurgeMatch != "":
			d.report(at, "cache %s is reached by HTTP, and takes only a plain key", name)
		case err != nil: // the compiler says why
		case cache.HasPaths() && !strings.HasPrefix(segments[0].Text, "/"):
			d.report(at, "a key of cache %s is a path, and must start with /; for tags, give the cache a key_header", name)
		case cache.HasPaths() && slices.ContainsFunc(segments, func(s template.Segment) bool { return unfitForPath.MatchString(s.Text) }):
			d.report(at, "write the path as a browser sends it: percent-encoded, and with no #")
		case cache.Purge == nil && slices.ContainsFunc(segments, func(s template.Segment) bool { return s.Name != "" }):
			d.report(at, "it has a placeholder, so cache %s needs a purge for its gaps, such as purge: {method: BAN, path: /}", name)
		}
	}
}
