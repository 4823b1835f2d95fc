package scaffold

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"os"
	"slices"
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

// password prefers that of the URL. The file refers to a variable in any case, since it will be committed.
func password(u *url.URL, variable string) (value string, line setting) {
	if value, ok := u.User.Password(); ok {
		return value, setting{"password", `"${` + variable + `}"`}
	}
	return os.Getenv(variable), setting{"password", `"${` + variable + `:-}"`}
}

var (
	errDatabaseURL = errors.New("--database is mysql://user@host:3306/database, postgres://user@host:5432/database, mongodb://host:27017/database or kafka://host:9092/topic?format=canal, with special characters percent-encoded")
	errCacheURL    = errors.New("--cache is redis://host:6379/0, redis://host:6379?mode=cluster or memcached://host-1:11211,host-2:11211")
)

// parseDatabase never quotes its argument, which may hold a password.
func parseDatabase(text string) (*config.Source, []setting, error) {
	if strings.HasPrefix(text, "mongodb") { // whose list of hosts is no URL
		return parseMongoDB(text)
	}
	u, err := url.Parse(text)
	if err != nil {
		return nil, nil, errDatabaseURL
	}
	switch u.Scheme {
	case "mysql", "mariadb":
		return parseMySQL(u)
	case config.Postgres, "postgresql":
		return parsePostgres(u, text)
	case config.Topics:
		return parseTopics(u)
	}
	return nil, nil, errDatabaseURL
}

func parseMongoDB(text string) (*config.Source, []setting, error) {
	uri, err := connstring.ParseAndValidate(text)
	if err != nil {
		return nil, nil, errDatabaseURL
	}
	written := literal(text)
	if uri.PasswordSet || uri.SSLClientCertificateKeyPasswordSet || uri.AuthMechanismPropertiesSet {
		written = `"${MONGODB_URI}"`
	}
	s := &config.Source{Type: config.MongoDB, URI: text, Database: uri.Database}
	return s, []setting{{"type", s.Type}, {"uri", written}}, nil
}

func parsePostgres(u *url.URL, text string) (*config.Source, []setting, error) {
	written := literal(text)
	_, hasPassword := u.User.Password()
	if hasPassword || strings.Contains(u.RawQuery, "password=") {
		written = `"${POSTGRES_URI}"`
	}
	s := &config.Source{Type: config.Postgres, URI: text, Database: "public", Publication: config.DefaultPublication}
	return s, []setting{{"type", s.Type}, {"uri", written}}, nil
}

func parseMySQL(u *url.URL) (*config.Source, []setting, error) {
	if u.User.Username() == "" {
		return nil, nil, errDatabaseURL
	}
	secret, line := password(u, "MYSQL_PASSWORD")
	s := &config.Source{
		Type:     config.MySQL,
		Address:  withPort(u.Host, "3306"),
		User:     u.User.Username(),
		Password: secret,
		Database: strings.TrimPrefix(u.Path, "/"),
	}
	return s, []setting{{"type", s.Type}, {"address", literal(s.Address)}, {"user", literal(s.User)}, line}, nil
}

// parseTopics takes a login as user:password@, with mechanism=…, and tls=true.
func parseTopics(u *url.URL) (*config.Source, []setting, error) {
	query := u.Query()
	s := &config.Source{
		Type:    config.Topics,
		Format:  query.Get("format"),
		Brokers: []string{withPort(u.Host, "9092")},
		Topics:  []string{strings.TrimPrefix(u.Path, "/")},
	}
	if u.Host == "" || s.Topics[0] == "" || s.Format == "" {
		return nil, nil, errDatabaseURL
	}
	settings := []setting{
		{"type", s.Type},
		{"format", literal(s.Format)},
		{"topics", "[" + literal(s.Topics[0]) + "]"},
		{"brokers", "[" + literal(s.Brokers[0]) + "]"},
	}
	if u.User != nil {
		secret, line := password(u, "KAFKA_PASSWORD")
		s.SASL = &config.SASL{Mechanism: cmp.Or(query.Get("mechanism"), "plain"), User: u.User.Username(), Password: secret}
		const indent = "\n      "
		login := indent + "mechanism: " + literal(s.SASL.Mechanism)
		login += indent + "user: " + literal(s.SASL.User)
		login += indent + "password: " + line.Value
		settings = append(settings, setting{"sasl", login})
	}
	if query.Get("tls") == "true" {
		s.TLS = config.SystemTLS()
		settings = append(settings, setting{"tls", "{}"})
	}
	return s, settings, nil
}

// parseCache returns the cache of a URL, and its lines for the file.
func parseCache(text string) (*config.Cache, []setting, error) {
	if hosts, ok := strings.CutPrefix(text, "memcached://"); ok && hosts != "" {
		c := &config.Cache{Type: config.Memcached}
		var quoted []string
		for host := range strings.SplitSeq(strings.TrimSuffix(hosts, "/"), ",") {
			c.Addresses = append(c.Addresses, withPort(host, "11211"))
			quoted = append(quoted, literal(withPort(host, "11211")))
		}
		return c, []setting{{"type", c.Type}, {"addresses", "[" + strings.Join(quoted, ", ") + "]"}}, nil
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || !slices.Contains([]string{"redis", "rediss"}, u.Scheme) {
		return nil, nil, errCacheURL
	}
	db, err := strconv.ParseUint(cmp.Or(strings.Trim(u.Path, "/"), "0"), 10, 16)
	if err != nil {
		return nil, nil, errCacheURL
	}
	secret, line := password(u, "REDIS_PASSWORD")
	c := &config.Cache{
		Type:      config.Redis,
		Addresses: []string{withPort(u.Host, "6379")},
		DB:        int(db),
		User:      u.User.Username(),
		Password:  secret,
	}
	settings := []setting{{"type", c.Type}, {"addresses", "[" + literal(c.Addresses[0]) + "]"}, {"db", strconv.Itoa(c.DB)}, line}
	if c.User != "" {
		settings = append(settings, setting{"user", literal(c.User)})
	}
	if u.Query().Get("mode") == "cluster" {
		c.Mode = "cluster"
		settings = append(settings, setting{"mode", "cluster"})
	}
	if u.Scheme == "rediss" {
		c.TLS = config.SystemTLS()
		settings = append(settings, setting{"tls", "{}"})
	}
	return c, settings, nil
}
