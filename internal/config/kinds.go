package config

import "github.com/invalidator/invalidator/sources/sqltext"

// The tables below say what the settings of each back end mean; package system has those
// that open them. Other code asks a Kind what it can do, and never compares the name of a type.

// A SourceKind is one value of a source's type.
type SourceKind struct {
	// SQL says that rows lie in tables with declared columns, and that lookups
	// are written in SQL. Otherwise they are documents in collections.
	SQL bool
	// Relayed says that changes come through another tool, so there is no database to ask.
	Relayed bool
	// Syntax says how the SQL of lookups is read.
	Syntax sqltext.Mode

	check func(sc *serverCheck, path string, s *Source)
}

// A CacheKind is one value of a cache's type.
type CacheKind struct {
	// Hashes says that a key can have fields, or members.
	Hashes bool
	// Unlisted says that it cannot tell what it holds, or how it is. It takes only plain keys, and is purged whole.
	Unlisted bool

	check func(sc *serverCheck, path string, c *Cache)
}

var sourceKinds = map[string]SourceKind{
	MySQL:    {SQL: true, check: (*serverCheck).checkMySQL},
	Postgres: {SQL: true, Syntax: sqltext.Mode{Postgres: true}, check: (*serverCheck).checkPostgres},
	MongoDB:  {check: (*serverCheck).checkMongoDB},
	Topics:   {SQL: true, Relayed: true, check: (*serverCheck).checkTopics},
}

var cacheKinds = map[string]CacheKind{
	Redis:     {Hashes: true, check: (*serverCheck).checkRedis},
	Memcached: {},
	Web:       {Unlisted: true, check: (*serverCheck).checkHTTP},
}

// Kind returns the zero SourceKind if the type is not known.
func (s *Source) Kind() SourceKind { return sourceKinds[s.Type] }

// Kind returns the zero CacheKind if the type is not known.
func (c *Cache) Kind() CacheKind { return cacheKinds[c.Type] }
