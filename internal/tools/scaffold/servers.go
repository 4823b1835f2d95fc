package scaffold

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"

	"github.com/invalidator/invalidator/internal/config"
)

// A setting is one line under a source or a cache, with its value in YAML.
type setting struct{ Name, Value string }

// literal quotes text so that it is neither misread nor expanded.
func literal(text string) string { return strconv.Quote(strings.ReplaceAll(text, "${", "$${")) }

func withPort(host, port string) string {
	if _, _, err := net.SplitHostPort(host); err != nil {
		return net.JoinHostPort(strings.Trim(host, "[]"), port)
	}
	return host
}

// password prefers that of the URL, and else refers to a variable.
func password(u *url.URL, variable string) (value string, line setting) {
	if value, ok := u.User.Password(); ok {
		return value, setting{"password", literal(value) + ` # better: "${` + variable + `}"`}
	}
	return os.Getenv(variable), setting{"password", `"${` + variable + `:-}"`}
}

var (
	errDatabaseURL = errors.New("--database is mysql://user@host:3306/database or mongodb://host:27017/database, with special characters percent-encoded")
	errCacheURL    = errors.New("--cache is redis://host:6379/0 or memcached://host-1:11211,host-2:11211")
)

// parseDatabase never quotes its argument, which may hold a password.
func parseDatabase(text string) (*config.Source, []setting, error) {
	if strings.HasPrefix(text, "mongodb") {
		uri, err := connstring.ParseAndValidate(text)
		if err != nil || uri.Database == "" {
			return nil, nil, errDatabaseURL
		}
		return &config.Source{Type: config.MongoDB, URI: text, Database: uri.Database},
			[]setting{{"type", config.MongoDB}, {"uri", literal(text) + ` # with a login, better: "${MONGODB_URI}"`}, {"database", literal(uri.Database)}}, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "mysql" && u.Scheme != "mariadb" || len(u.Path) < 2 || u.User.Username() == "" {
		return nil, nil, errDatabaseURL
	}
	secret, line := password(u, "MYSQL_PASSWORD")
	s := &config.Source{Type: config.MySQL, Address: withPort(u.Host, "3306"), User: u.User.Username(), Password: secret, Database: u.Path[1:]}
	return s, []setting{{"type", config.MySQL}, {"address", literal(s.Address)}, {"user", literal(s.User)}, line, {"database", literal(s.Database)}}, nil
}

func parseCache(text string) ([]setting, error) {
	if hosts, ok := strings.CutPrefix(text, "memcached://"); ok && hosts != "" {
		var addresses []string
		for host := range strings.SplitSeq(strings.TrimSuffix(hosts, "/"), ",") {
			addresses = append(addresses, literal(withPort(host, "11211")))
		}
		return []setting{{"type", config.Memcached}, {"addresses", "[" + strings.Join(addresses, ", ") + "]"}}, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "redis" && u.Scheme != "rediss" || u.Host == "" {
		return nil, errCacheURL
	}
	db, err := strconv.ParseUint(cmp.Or(strings.Trim(u.Path, "/"), "0"), 10, 16)
	if err != nil {
		return nil, errCacheURL
	}
	_, line := password(u, "REDIS_PASSWORD")
	settings := []setting{{"type", config.Redis}, {"addresses", "[" + literal(withPort(u.Host, "6379")) + "]"}, {"db", strconv.FormatUint(db, 10)}, line}
	if user := u.User.Username(); user != "" {
		settings = append(settings, setting{"user", literal(user)})
	}
	if u.Scheme == "rediss" {
		settings = append(settings, setting{"tls", "{}"})
	}
	return settings, nil
}
