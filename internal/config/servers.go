package config

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/glob"
)

// Names become parts of Kafka's names, and of files'.
var plainName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]{0,63}$`)

// A serverCheck checks the settings of the sources, the caches and the queue, and loads the secrets and certificates that they name.
type serverCheck struct {
	*decoder
	// name and kafka are those top-level settings.
	name  string
	kafka *Kafka
}

func (sc *serverCheck) checkName(path, name string) {
	if !plainName.MatchString(name) {
		sc.report(path, "%q is not a name of up to 64 letters, digits, dots, dashes and underscores", name)
	}
}

func (sc *serverCheck) checkAddress(path, address string) {
	_, port, _ := net.SplitHostPort(address)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || strings.ContainsAny(address, "/@, ") {
		sc.report(path, "expected one host:port, with no scheme or login")
	}
}

func (sc *serverCheck) checkAddresses(path string, addresses []string) {
	if len(addresses) == 0 {
		sc.report(path, "it names no server")
	}
	for i, address := range addresses {
		sc.checkAddress(fmt.Sprintf("%s[%d]", path, i), address)
	}
}

// checkServers checks all but the rules, and gives each cache the delays that it inherits.
func checkServers(decoded *decoder, c *Config) {
	sc := &serverCheck{decoder: decoded, name: c.Name, kafka: c.Kafka}
	sc.checkName("name", c.Name)
	sc.checkAddress("http.listen", c.HTTP.Listen)
	for name, s := range c.Sources {
		sc.checkName("sources."+name, name)
		sc.checkSource("sources."+name, s)
		sc.loadTLS("sources."+name, s.TLS)
	}
	for name, cache := range c.Caches {
		sc.checkName("caches."+name, name)
		sc.checkCache("caches."+name, cache)
		sc.loadTLS("caches."+name, cache.TLS)
		cache.ruleDelays = map[string][]time.Duration{}
	}
	sc.checkOrder(c)
	for _, name := range c.CachesInOrder() {
		c.Caches[name].inheritDelays(c)
	}
	if c.QueueLimit < 8<<20 {
		sc.report("queue_limit", "it must be at least 8MiB")
	}
	if k := c.Kafka; k != nil {
		sc.checkAddresses("kafka.brokers", k.Brokers)
		sc.checkSASL("kafka.sasl", k.SASL)
		sc.loadTLS("kafka", k.TLS)
		if k.Partitions == 0 {
			sc.report("kafka.partitions", "it must be at least 1")
		}
	}
}

func (sc *serverCheck) checkSource(path string, s *Source) {
	var err error
	s.Location, err = time.LoadLocation(s.Timezone)
	if err != nil {
		if t, err := time.Parse("-07:00", s.Timezone); err == nil {
			_, offset := t.Zone()
			s.Location = time.FixedZone(s.Timezone, offset)
		} else {
			sc.report(path+".timezone", "%q is not a zone such as UTC, Europe/Paris or +08:00", s.Timezone)
		}
	}
	if check := s.Kind().check; check != nil {
		check(sc, path, s)
	}
}

func (sc *serverCheck) checkMySQL(path string, s *Source) {
	sc.checkAddress(path+".address", s.Address)
	s.secret = sc.secretFile(path+".password", s.Password, s.PasswordFile)
	if len(s.WaitForReplicas) > 0 {
		sc.checkAddresses(path+".wait_for_replicas", s.WaitForReplicas)
	}
}

// uriSecrets finds the password of a connection string, before its host or among its parameters.
var uriSecrets = regexp.MustCompile(`^[a-z+]+://[^:@]*:(.*)@|[?&](?:ssl)?password=([^&]*)`)

// uriPasswords returns those of a connection string, as they are written and as they are meant.
func uriPasswords(uri string) (passwords []string) {
	for _, parts := range uriSecrets.FindAllStringSubmatch(uri, -1) {
		plain, _ := url.PathUnescape(parts[1] + parts[2]) // the driver refuses what cannot be
		passwords = append(passwords, parts[1]+parts[2], plain)
	}
	return passwords
}

func (sc *serverCheck) checkURI(path string, s *Source, schemes ...string) {
	s.secret = sc.secretFile(path+".uri", s.URI, s.URIFile)
	sc.hider.fixed = append(sc.hider.fixed, uriPasswords(s.URI)...)
	switch {
	case s.secret != nil:
	case s.URI == "" && !sc.doubtful[path+".uri"]:
		sc.report(path, "uri is missing; give it, or uri_file")
	case !slices.ContainsFunc(schemes, func(scheme string) bool { return strings.HasPrefix(s.URI, scheme) }):
		sc.report(path+".uri", "it must start with %s", strings.Join(schemes, " or "))
	}
}

func (sc *serverCheck) checkMongoDB(path string, s *Source) {
	sc.checkURI(path, s, "mongodb://", "mongodb+srv://")
}

// DefaultPublication is that of a PostgreSQL source that names none.
const DefaultPublication = "invalidator"

var slotName = regexp.MustCompile(`^[a-z0-9_]{1,63}$`)

func (sc *serverCheck) checkPostgres(path string, s *Source) {
	sc.checkURI(path, s, "postgres://", "postgresql://")
	if len(s.WaitForReplicas) > 0 {
		sc.checkAddresses(path+".wait_for_replicas", s.WaitForReplicas)
	}
	s.Database = cmp.Or(s.Database, "public")
	s.Publication = cmp.Or(s.Publication, DefaultPublication)
	name := strings.ToLower(sc.name + "_" + strings.TrimPrefix(path, "sources."))
	s.Slot = cmp.Or(s.Slot, strings.NewReplacer(".", "_", "-", "_").Replace(name))
	if s.MaxHeld != 0 && s.MaxHeld < 8<<20 {
		sc.report(path+".max_held", "it must be at least 8MiB")
	}
	if !slotName.MatchString(s.Slot) {
		sc.report(path+".slot", "%q is not a name of up to 63 small letters, digits and underscores; give the source a slot that is", s.Slot)
	}
}

var saslExtension = regexp.MustCompile(`^[A-Za-z]+\x01[ -~]+$`)

func (sc *serverCheck) checkSASL(path string, s *SASL) {
	if s == nil {
		return
	}
	s.secret = sc.secretFile(path+".password", s.Password, s.PasswordFile)
	if s.Password == "" && s.secret == nil {
		sc.report(path, "password is missing; give it, or password_file")
	}
	for name, value := range s.Extensions {
		switch {
		case s.Mechanism != "oauthbearer":
			sc.report(path+".extensions", "only oauthbearer sends extensions")
		case name == "auth" || !saslExtension.MatchString(name+"\x01"+value):
			sc.report(path+".extensions."+name, "an extension has a name of letters, other than auth, and a value of printable ASCII")
		}
	}
	if s.User == "" && s.Mechanism != "oauthbearer" {
		sc.report(path, "user is missing")
	}
}

func (sc *serverCheck) checkCache(path string, c *Cache) {
	if !c.Kind().Unlisted {
		sc.checkAddresses(path+".addresses", c.Addresses)
	}
	if c.ScanRate == 0 {
		sc.report(path+".scan_rate", "it must be at least 1")
	}
	for i, pattern := range c.ExcludeKeys {
		switch at := fmt.Sprintf("%s.exclude_keys[%d]", path, i); {
		case strings.Trim(pattern, "*") == "":
			sc.report(at, "%q would exclude every key, or none", pattern)
		case c.Prefix != "" && strings.HasPrefix(glob.Prefix(pattern), c.Prefix):
			sc.report(at, "%q repeats the cache's prefix, which goes before it anyway; leave that out", pattern)
		}
	}
	if check := c.Kind().check; check != nil {
		check(sc, path, c)
	}
}

func (sc *serverCheck) checkRedis(path string, c *Cache) {
	c.secret = sc.secretFile(path+".password", c.Password, c.PasswordFile)
	c.sentinelSecret = sc.secretFile(path+".sentinel_password", c.SentinelPassword, c.SentinelPasswordFile)
	switch {
	case (c.Mode == "sentinel") != (c.MasterName != ""):
		sc.report(path+".mode", "mode: sentinel and master_name go together")
	case c.Mode == "cluster" && c.DB != 0:
		sc.report(path+".db", "a cluster has only database 0")
	case c.Mode == "standalone" && len(c.Addresses) > 1:
		sc.report(path+".addresses", "a standalone server has one address; set mode, or make each server a cache of its own")
	}
}
