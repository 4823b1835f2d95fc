//go:build e2e

package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// TestTheMainJob runs the binary with default settings, from every kind of database to both kinds of cache.
func TestTheMainJob(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		databases := map[string]database{
			"mysql":    sqlDatabase(t, lab.MySQL84, lab.MySQL84.Recommended()...),
			"mariadb":  sqlDatabase(t, lab.MariaDB),
			"postgres": postgresDatabase(t, lab.PostgreSQL),
			"mongodb":  mongoDatabase(t),
			"topic":    topicDatabase(t),
		}
		redis, memcached := lab.StartRedis(t, lab.Redis), lab.StartMemcached(t, 3)
		caches := []lab.Cache{redis, memcached}
		sources := lab.Map{}
		var rules []lab.Map
		var changed []string
		untouched := []string{bystander}
		for name, db := range databases {
			sources[name] = db.settings
			table := "table"
			if name == "mongodb" {
				table = "collection"
			}
			rules = append(rules, lab.Map{
				"name": name, "source": name, table: "t.p", "cache": []string{"redis", "memcached"},
				"keys": []string{name + ":{" + db.id + "}", name + ":named:{name}"},
			})
			changed = append(changed, name+":1", name+":named:new", name+":2", name+":named:before", name+":named:after", name+":3", name+":named:doomed")
			untouched = append(untouched, name+":4", name+":named:untouched")
		}
		config := lab.Map{"sources": sources, "caches": lab.Map{"redis": redis.Settings(), "memcached": memcached.Settings()}, "rules": rules}
		for _, db := range databases {
			db.write("p", 2, "", "before")
			db.write("p", 3, "", "doomed")
			db.write("p", 4, "", "untouched")
		}
		w := startWorker(t, config.With(queue).With(defaults))

		for _, cache := range caches {
			cache.Fill(slices.Concat(changed, untouched)...)
		}
		for _, db := range databases {
			db.write("p", 1, "", "new")
			db.write("p", 2, "before", "after")
			db.write("p", 3, "doomed", "")
			db.write("other", 4, "", "untouched")
		}
		for _, cache := range caches {
			gone(t, cache, changed...)
		}
		require.Empty(t, w.settle().DeadLetters)
		require.Empty(t, w.healed(), "no key needed a purge")
		for _, cache := range caches {
			kept(t, cache, untouched...)
		}
		require.Contains(t, w.run(0, "status", "--check"), "no problems")
		require.Zero(t, w.Stop())
	})
}
