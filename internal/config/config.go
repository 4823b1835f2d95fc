// Package config reads the configuration, strictly, and compiles its rules. It
// touches no server.
//
// The tags of the types below are the one description of each setting: the
// decoder, the JSON Schema and the reference in the manual all come from them.
package config

import (
	"crypto/tls"
	"slices"
	"strings"
	"time"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// The values of type and on_gap.
const (
	MySQL     = "mysql"
	Postgres  = "postgres"
	MongoDB   = "mongodb"
	Topics    = "kafka"
	Redis     = "redis"
	Memcached = "memcached"
	Web       = "http"
	Purge     = "purge"
)

// A Config is a whole configuration. After Load, what a cache or a rule
// inherits has been filled in.
type Config struct {
	Version         int           `yaml:"version,required" enum:"1" doc:"The version of this format."`
	Name            string        `yaml:"name" default:"invalidator" doc:"The prefix of Kafka topics and groups."`
	StateDir        string        `yaml:"state_dir" default:"./invalidator-state" doc:"Where the embedded queue keeps its log, checkpoints and dead letters. INVALIDATOR_STATE_DIR overrides it."`
	QueueLimit      Bytes         `yaml:"queue_limit" default:"1GiB" doc:"The size of the embedded queue's log. A cache that fills it by standing still loses its backlog to a gap; if every cache stands still, sources wait."`
	HTTP            HTTP          `yaml:"http" doc:"Health, metrics and the status page."`
	Log             Log           `yaml:"log" doc:"The log, on standard error."`
	ShutdownTimeout time.Duration `yaml:"shutdown_timeout" default:"20s" doc:"How long a stop waits for the queue and the dead letters to store what has been read."`
	LateAfter       time.Duration `yaml:"late_after" default:"10s" doc:"How long a change may wait for its deletes before that is a problem; a pattern may wait three times as long."`

	DeleteAgainAfter []time.Duration   `yaml:"delete_again_after" default:"[500ms, 2s, 10s]" doc:"How long after the first delete each repeat comes; [] for none."`
	Retry            Retry             `yaml:"retry" doc:"What happens when one node or one key fails."`
	OnGap            OnGap             `yaml:"on_gap" default:"purge" enum:"park purge" doc:"Whether a gap is purged at once or waits for an operator: one word, or one for each kind of gap and a default."`
	IgnoreGaps       []sources.GapKind `yaml:"ignore_gaps" enum:"$gaps" doc:"Kinds of gap that are only logged and counted."`

	Sources   map[string]*Source `yaml:"sources,required" doc:"The databases, by name."`
	Caches    map[string]*Cache  `yaml:"caches,required" doc:"The caches, by name."`
	Kafka     *Kafka             `yaml:"kafka" doc:"Leave it out for the embedded queue."`
	RuleFiles []string           `yaml:"rule_files" doc:"Globs of files that each hold a list named rules."`
	Rules     []*Rule            `yaml:"rules,verbatim" doc:"Which keys depend on which rows."`

	// Path is where the file lies, or empty if there is none.
	Path string
	// Warnings are about what is valid, but probably not meant.
	Warnings []string
	hider    *hider
	named    map[string]*Rule
}

// Bytes is a size, which is written with its unit.
type Bytes int64

// HTTP is the section http.
type HTTP struct {
	Listen string `yaml:"listen" default:"127.0.0.1:9480" doc:"The address to listen on. INVALIDATOR_HTTP_LISTEN overrides it."`
}

// Log is the section log.
type Log struct {
	Level  string `yaml:"level" default:"info" enum:"debug info warn error" doc:"At debug, keys are logged too."`
	Format string `yaml:"format" default:"text" enum:"text json" doc:"The form of each line."`
}

// Retry is the section retry.
type Retry struct {
	MaxRetries int           `yaml:"max_retries" default:"3" doc:"Further attempts before a dead letter."`
	Backoff    time.Duration `yaml:"backoff" default:"100ms" doc:"The wait before the first; it doubles."`
	MaxBackoff time.Duration `yaml:"max_backoff" default:"5s" doc:"The longest wait."`
}

// A Source is one database.
type Source struct {
	Type               string            `yaml:"type,required" enum:"$sources" doc:"mysql also serves MariaDB; kafka reads the topics of Canal, Debezium or Maxwell."`
	Address            string            `yaml:"address,required" for:"mysql" doc:"host:port of the primary."`
	User               string            `yaml:"user,required" for:"mysql" doc:"The login."`
	Password           string            `yaml:"password,secret" for:"mysql" doc:"Its password."`
	PasswordFile       string            `yaml:"password_file" for:"mysql" doc:"Instead: a file that holds it, which is read for each new connection."`
	URI                string            `yaml:"uri,secret" for:"mongodb or postgres" doc:"The connection string."`
	URIFile            string            `yaml:"uri_file" for:"mongodb or postgres" doc:"Instead: a file that holds it. When that changes, new connections are made."`
	Publication        string            `yaml:"publication" for:"postgres" doc:"The publication that lists the tables. By default, invalidator."`
	Slot               string            `yaml:"slot" for:"postgres" doc:"The replication slot, which the worker makes. By default the top-level name, an underscore, and the source's name."`
	MaxHeld            Bytes             `yaml:"max_held" for:"postgres" doc:"How much of its log the server may keep for the slot, before a running worker drops that, which is a gap. By default 10GiB. Unless it is set, a first start needs the server's max_slot_wal_keep_size."`
	Format             string            `yaml:"format,required" for:"kafka" enum:"canal debezium maxwell" doc:"Who writes the records."`
	Topics             []string          `yaml:"topics,required" for:"kafka" doc:"Names or globs; topics that appear later count too."`
	Brokers            []string          `yaml:"brokers" for:"kafka" doc:"host:port of some brokers. By default those of the section kafka, with its sasl and tls."`
	SASL               *SASL             `yaml:"sasl" for:"kafka" doc:"The login."`
	Columns            map[string]string `yaml:"columns" for:"kafka" doc:"SQL types that the records do not carry, by database.table.column; * covers shards."`
	Database           string            `yaml:"database" doc:"For tables and lookups that name none. On PostgreSQL it is a schema, by default public."`
	Timezone           string            `yaml:"timezone" default:"UTC" doc:"The zone in which instants are printed in keys."`
	TLS                *TLS              `yaml:"tls" doc:"Turns on verified TLS."`
	WaitForReplicas    []string          `yaml:"wait_for_replicas" for:"mysql or postgres" doc:"Delete once more when these have applied the change."`
	WaitForSecondaries bool              `yaml:"wait_for_secondaries" for:"mongodb" doc:"Delete once more when every secondary has applied the change."`
	ReplicaTimeout     time.Duration     `yaml:"replica_timeout" default:"5m" doc:"How long a replica may be unreachable before that is a gap."`
	CascadeSnapshot    time.Duration     `yaml:"cascade_snapshot" for:"mysql" default:"1m" doc:"How long the transaction may stay open from which the rows of cascades are read. With 0 there is none, and cascades are gaps."`

	Location *time.Location
	// Map is its compiled rules, or nil if it has none.
	Map    *keymap.Map
	secret Secret
	// cluster holds the topics of a source of type kafka.
	cluster *Kafka
}

// WaitsForReplicas reports whether deletes are repeated once read replicas have their changes.
func (s *Source) WaitsForReplicas() bool { return len(s.WaitForReplicas) > 0 || s.WaitForSecondaries }

// A Cache is one Redis or Memcached deployment, or some servers that are reached by HTTP.
type Cache struct {
	Type                 string            `yaml:"type,required" enum:"$caches" doc:"redis also serves Valkey; http is for pages in a proxy, and for endpoints that reload."`
	Addresses            []string          `yaml:"addresses,required" doc:"host:port of the server, some nodes of the cluster, the sentinels, or every Memcached node (dns+host:port for all addresses of a name). For http they are URLs, which can have dns+ too."`
	Mode                 string            `yaml:"mode" for:"redis" default:"standalone" enum:"standalone cluster sentinel" doc:"The topology."`
	MasterName           string            `yaml:"master_name" for:"redis" doc:"The name that the sentinels know."`
	SentinelPassword     string            `yaml:"sentinel_password,secret" for:"redis" doc:"The sentinels' own password."`
	SentinelPasswordFile string            `yaml:"sentinel_password_file" for:"redis" doc:"Instead: a file that holds it, which is read for each new connection."`
	DB                   int               `yaml:"db" for:"redis" doc:"The number of the database."`
	User                 string            `yaml:"user" for:"redis" doc:"The ACL user."`
	Password             string            `yaml:"password,secret" for:"redis" doc:"Its password."`
	PasswordFile         string            `yaml:"password_file" for:"redis" doc:"Instead: a file that holds it, which is read for each new connection."`
	Encoding             string            `yaml:"encoding" for:"redis" default:"plain" enum:"plain java" doc:"java is a String as a default RedisTemplate serialises it."`
	FieldEncoding        string            `yaml:"field_encoding" for:"redis" default:"plain" enum:"plain java" doc:"The same, for the fields of hashes."`
	Notify               string            `yaml:"notify" for:"redis" doc:"A channel on which each deleted key is published. The globs of patterns and purges go to its name with .patterns after it."`
	Placement            string            `yaml:"placement" for:"memcached" default:"all" enum:"$placements" doc:"all deletes each key on every node. The name of a client deletes it only on the node where that client stores it."`
	Method               string            `yaml:"method,required" for:"http" doc:"That of each request, such as PURGE, POST or GET."`
	Headers              map[string]string `yaml:"headers,secret" for:"http" doc:"Sent with each request, and never logged."`
	KeyHeader            string            `yaml:"key_header" for:"http" doc:"Makes the keys tags, which are sent together in this header, instead of paths."`
	After                string            `yaml:"after" for:"http" doc:"The cache from which this one's entries are made. Each request follows that cache's deletes for the same change."`
	Rate                 int               `yaml:"rate" for:"http" default:"100" doc:"Requests a second to each address, from all workers together."`
	Purge                *PurgeRequest     `yaml:"purge" for:"http" doc:"One request that stands for all keys, after a gap or for a backlog of over a minute. It is required if a key has a placeholder."`
	Prefix               string            `yaml:"prefix" doc:"Goes before every key, pattern and glob."`
	ExcludeKeys          []string          `yaml:"exclude_keys" for:"redis or memcached" doc:"Globs of keys that are never deleted, whatever fits them or names them."`
	TLS                  *TLS              `yaml:"tls" doc:"Turns on verified TLS."`
	DeleteAgainAfter     []time.Duration   `yaml:"delete_again_after" doc:"Replaces the top-level setting. For http the default is one repeat, a second after the last of the cache in after, or of the top-level setting."`
	ScanRate             int               `yaml:"scan_rate" for:"redis or memcached" default:"100000" doc:"Keys a second that a scan may pass. One for patterns and one for purges can run at once."`
	TrackPatterns        bool              `yaml:"track_patterns" for:"redis" default:"true" doc:"Keep the keys that fit the rules' patterns in memory, where the server tells of writes, so that a pattern needs no scan."`
	PurgeRate            int               `yaml:"purge_rate" for:"redis or memcached" default:"10000" doc:"Keys a second that purges may delete; 0 is no limit."`

	secret, sentinelSecret Secret
	// ruleDelays are those of its rules that have their own.
	ruleDelays map[string][]time.Duration
}

// A PurgeRequest is the one that empties a cache of type http.
type PurgeRequest struct {
	Method string `yaml:"method,required" doc:"Its method, such as BAN."`
	Path   string `yaml:"path" default:"/" doc:"Its path."`
}

// Excludes reports whether a stored key is never to be deleted. A set, or another program's record, may name one that lacks the prefix.
func (c *Cache) Excludes(key string) bool {
	key = strings.TrimPrefix(key, c.Prefix)
	return slices.ContainsFunc(c.ExcludeKeys, func(pattern string) bool { return glob.Match(pattern, key) })
}

// Kafka is the section kafka.
type Kafka struct {
	Brokers    []string `yaml:"brokers,required" doc:"host:port of some brokers."`
	Partitions int      `yaml:"partitions" default:"6" doc:"For the topic of invalidations, if the worker creates it."`
	SASL       *SASL    `yaml:"sasl" doc:"The login."`
	TLS        *TLS     `yaml:"tls" doc:"Turns on verified TLS."`
}

// SASL is a login to Kafka.
type SASL struct {
	Mechanism    string            `yaml:"mechanism,required" enum:"plain scram-sha-256 scram-sha-512 oauthbearer" doc:"How to log in."`
	User         string            `yaml:"user" doc:"The login; oauthbearer needs none."`
	Password     string            `yaml:"password,secret" doc:"Its password, or the token."`
	PasswordFile string            `yaml:"password_file" doc:"Instead: a file that holds it, which is read for each new connection."`
	Extensions   map[string]string `yaml:"extensions" doc:"For oauthbearer: what is sent with the token, such as Confluent Cloud's logicalCluster and identityPoolId."`

	secret Secret
}

// TLS is the same block everywhere.
type TLS struct {
	CAFile     string `yaml:"ca_file" doc:"The authorities to trust, instead of the system's."`
	CertFile   string `yaml:"cert_file" doc:"The client's certificate; read again for each connection."`
	KeyFile    string `yaml:"key_file" doc:"Its key."`
	ServerName string `yaml:"server_name" doc:"The name to verify, if not that of the address."`
	Verify     string `yaml:"verify" default:"full" enum:"full ca" doc:"ca checks the chain and not the name, for certificates that have none."`

	config *tls.Config
	// authorities is what CAFile held.
	authorities string
}

// A Rule is a keymap.Rule as it is written.
type Rule struct {
	Name             string            `yaml:"name,required" doc:"Names the rule in metrics, dead letters and commands."`
	Source           string            `yaml:"source" doc:"May be left out if there is one source."`
	Table            []string          `yaml:"table" doc:"database.table; * covers shards."`
	Collection       []string          `yaml:"collection" doc:"The same, for MongoDB."`
	Cache            []string          `yaml:"cache" doc:"May be left out if there is one cache."`
	Keys             []Key             `yaml:"keys,required" doc:"The templates."`
	Vars             map[string]Var    `yaml:"vars" doc:"Names for use in keys: a list, a range {from, to}, a template, or {cached: template} for the value under a key."`
	When             string            `yaml:"when" doc:"A condition on the old and on the new row."`
	OnlyChanged      []string          `yaml:"only_changed" doc:"An update counts only if it changes one of these."`
	IgnoreChanged    []string          `yaml:"ignore_changed" doc:"An update of only these does not count."`
	DependsOn        []Dependency      `yaml:"depends_on" doc:"Other tables whose rows show in the cached values."`
	Lookup           *Lookup           `yaml:"lookup" doc:"Finds the other rows whose keys depend on this one."`
	DeleteAgainAfter []time.Duration   `yaml:"delete_again_after" doc:"Replaces the setting of its caches, as for hot keys that cannot afford a miss for each repeat."`
	OnGap            OnGap             `yaml:"on_gap" enum:"park purge" doc:"Overrides the top-level setting, for the kinds of gap that it names."`
	IgnoreGaps       []sources.GapKind `yaml:"ignore_gaps" enum:"$gaps" doc:"Replaces the top-level setting."`
	Tests            []*Test           `yaml:"tests" doc:"Examples for invalidator test."`

	Tables []sources.Table
	// Spec is what its source's Map was compiled from.
	Spec keymap.Rule
	// Digest changes with whatever decides which keys the rule deletes, and not when a cache moves.
	// DigestV1 is its first version, which did; it serves to recognise what is stored.
	Digest, DigestV1 string
	// KeysDigest changes only with its tables and templates, and so outlives a name.
	KeysDigest string
}

// A Key is one template. Text alone stands for the setting key.
type Key struct {
	Key          string        `yaml:"key,short" doc:"The template of a key."`
	Field        string        `yaml:"field" doc:"The template of one field of the hash at key."`
	Pattern      string        `yaml:"pattern" doc:"Instead of key: a glob; every key that fits it is deleted."`
	MembersOf    string        `yaml:"members_of" doc:"Instead of key: a Redis set or sorted set, whose members are deleted."`
	MemberPrefix string        `yaml:"member_prefix" doc:"Text that goes before each member, instead of the cache's prefix."`
	Bump         string        `yaml:"bump" doc:"Instead of key: a counter, which grows by one if it exists."`
	Create       time.Duration `yaml:"create" doc:"With bump: a missing counter is made, with a value that it cannot have had, and this TTL."`
	IgnoreCase   bool          `yaml:"ignore_case" doc:"With key or pattern: the values of its placeholders in any case. It is served as a pattern is."`
	PurgeMatch   string        `yaml:"purge_match" doc:"For a key with free text: a glob of the keys that a purge may delete. It may name the template's placeholders."`
	Audit        *Audit        `yaml:"audit" doc:"Compares cached values with their rows."`
}

// Audit is the setting audit of a key.
type Audit struct {
	Compare  map[string]string `yaml:"compare" doc:"Paths in the cached JSON or hash, and the columns that they equal."`
	Contains []string          `yaml:"contains" doc:"Columns whose text the cached value holds, in any serialisation."`
}

// A Dependency is a keymap.Dependency as it is written. Text alone stands for the setting table.
type Dependency struct {
	Table         string            `yaml:"table,short" doc:"Its name; without a database, that of the rule's row. It may hold {$1}."`
	Collection    string            `yaml:"collection" doc:"The same, for MongoDB."`
	Match         map[string]string `yaml:"match" doc:"How the tables are joined, as {a column of this table: the column that it equals}. That column is in the rule's own table or, with through, in the last table there. By default, the one foreign key between the two."`
	Ancestors     string            `yaml:"ancestors" doc:"The column that refers to a row's parent, if the value also shows all ancestors of the joined rows. Without a table, those are the rows of the step before."`
	Descendants   string            `yaml:"descendants" doc:"The same, if it shows all their descendants."`
	Through       []Link            `yaml:"through" doc:"The tables in between, starting next to the rule's own."`
	OnlyChanged   []string          `yaml:"only_changed" doc:"An update of it counts only if it changes one of these."`
	IgnoreChanged []string          `yaml:"ignore_changed" doc:"An update of only these does not count."`
	MaxRows       int               `yaml:"max_rows" default:"100000" doc:"If one changed row is joined to more rows than this, the rule's keys are purged instead."`
	Timeout       time.Duration     `yaml:"timeout" default:"10s" doc:"A query that is this slow three times is a gap."`
}

// A Link is one table of through.
type Link struct {
	Table       string            `yaml:"table,short" doc:"Its name."`
	Collection  string            `yaml:"collection" doc:"The same, for MongoDB."`
	Match       map[string]string `yaml:"match" doc:"How it is joined, as {a column of this table: the column of the table before it that it equals}."`
	Ancestors   string            `yaml:"ancestors" doc:"As for the dependency itself."`
	Descendants string            `yaml:"descendants" doc:"As for the dependency itself."`
	OnlyChanged []string          `yaml:"only_changed" doc:"As for the dependency itself."`
}

// A Lookup is a keymap.Lookup as it is written.
type Lookup struct {
	SQL        string            `yaml:"sql" doc:"A SELECT; placeholders become bound parameters."`
	Collection string            `yaml:"collection" doc:"On MongoDB: where to look. It may hold {$1}."`
	Match      map[string]*Node  `yaml:"match" doc:"On MongoDB: fields, and the placeholders or constants that they equal."`
	Fields     map[string]string `yaml:"fields" doc:"On MongoDB: names for use in keys, and their paths."`
	MaxRows    int               `yaml:"max_rows" default:"100000" doc:"If it finds more rows than this for one change, the rule's keys are purged instead."`
	Timeout    time.Duration     `yaml:"timeout" default:"10s" doc:"A lookup that is this slow three times is a gap."`
}

// A Test is one change and the keys that it must give.
type Test struct {
	Name   string            `yaml:"name" doc:"For the report."`
	Table  string            `yaml:"table" doc:"Where the row lives, if not in the rule's first plain table. It may be a table of depends_on."`
	Before *Node             `yaml:"before" doc:"The old row; none for an insert."`
	After  *Node             `yaml:"after" doc:"The new row; none for a delete."`
	Lookup []*Node           `yaml:"lookup" doc:"The rows that the lookup finds, or the rule's own that are joined to the row."`
	Cached map[string]string `yaml:"cached" doc:"What the cache holds for cached vars, by stored key."`
	Keys   []string          `yaml:"keys,required" doc:"Exactly the stored keys, with prefixes; a hash field follows its key after a space, and members_of or bump goes before one."`

	// Place is file:line:column, and At the table with its database.
	Place string
	At    sources.Table
}

// RulesOf returns the rules of a source.
func (c *Config) RulesOf(source string) []*Rule {
	return slices.DeleteFunc(slices.Clone(c.Rules), func(r *Rule) bool { return r.Source != source })
}

// RulesFor returns the rules that delete from a cache.
func (c *Config) RulesFor(cache string) []*Rule {
	return slices.DeleteFunc(slices.Clone(c.Rules), func(r *Rule) bool { return !slices.Contains(r.Cache, cache) })
}

// SourcesOf returns, in order, those with rules that delete from any of some caches.
func (c *Config) SourcesOf(caches ...string) (names []string) {
	for _, r := range c.Rules {
		if slices.ContainsFunc(r.Cache, func(cache string) bool { return slices.Contains(caches, cache) }) {
			names = append(names, r.Source)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// CachesOf returns, in order, those from which the rules of a source delete.
func (c *Config) CachesOf(source string) (names []string) {
	for _, r := range c.RulesOf(source) {
		names = append(names, r.Cache...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Heals reports whether a worker purges a rule's gaps of some kind by itself.
func (c *Config) Heals(rule string, kind sources.GapKind) bool {
	return c.named[rule] != nil && c.named[rule].OnGap.Purges(kind)
}

// Rule returns the rule of that name, or nil.
func (c *Config) Rule(name string) *Rule { return c.named[name] }

// Patterns returns globs that cover all that the rules' patterns can render in a cache.
func (c *Config) Patterns(cache string) (globs []string) {
	for _, source := range c.Sources {
		if source.Map != nil {
			globs = append(globs, source.Map.Patterns(cache)...)
		}
	}
	slices.Sort(globs)
	return slices.Compact(globs)
}
