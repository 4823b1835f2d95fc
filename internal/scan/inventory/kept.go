package inventory

import (
	"regexp"
	"strings"
)

var noCache = regexp.MustCompile(`(?i)(?:^|[^a-z])(sess|session|lock|mutex|throttle|ratelimit|queue|job|nonce|cart|basket|token)s?(?:$|[^a-z])`)

// NoCacheWord returns the word by which a key looks like one that the cache alone holds, such as a session or a lock, or "".
func NoCacheWord(key string) string {
	if found := noCache.FindStringSubmatch(key); found != nil {
		return strings.ToLower(found[1])
	}
	return ""
}
