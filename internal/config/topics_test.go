package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASourceOfTopicsRefusesWhatNeedsADatabase(t *testing.T) {
	_, err := load(t, `version: 1
sources: {db: {type: kafka, format: canal, topics: ["a b"], columns: {t.p.v: money, v: int}}}
caches: {cache: {type: redis, addresses: "redis:6379"}}
rules:
  - {name: a, table: t.p, keys: ["{x}"], lookup: {sql: "SELECT 1 AS x"}}
  - {name: b, table: t.p, keys: [{key: k, audit: {contains: v}}], depends_on: [q]}`)
	for _, want := range []string{
		"brokers is missing", `"a b" is not the name of a topic`, `"money" is not a type`, "database.table.column",
		"lookup: a source of type kafka has no database", "audit: a source of type kafka", "depends_on: a source of type kafka",
	} {
		require.ErrorContains(t, err, want)
	}
}
