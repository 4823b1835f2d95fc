//go:build e2e

package e2e

import (
	"encoding/base64"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// token returns an unsigned JWT, which a broker takes unless it is given a validator.
func token(expires time.Time) string {
	part := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) + "." }
	return part(`{"alg":"none"}`) + part(fmt.Sprintf(`{"sub":%q,"exp":%d}`, lab.User, expires.Unix()))
}

// rotatesEveryLogin voids the logins of a running worker, and ends its connections.
func (f fortress) rotatesEveryLogin(t *testing.T, certs lab.Certs) {
	tls, toMongo := certs.Settings(), lab.NewLink(t, f.mongo.Nodes[0].Addr)
	config := f.config(tls, "", "")
	config["kafka"].(lab.Map)["sasl"] = lab.Map{"mechanism": "oauthbearer", "password_file": "token"}
	config["sources"].(lab.Map)["mysql"].(lab.Map)["password_file"] = "password"
	config["sources"].(lab.Map)["mongo"] = lab.Map{"type": "mongodb", "tls": tls, "uri_file": "uri"}
	config["caches"].(lab.Map)["redis"].(lab.Map)["password_file"] = "password"
	w := newWorker(t, config)
	write := func(password string, expires time.Time) {
		w.Write("password", password+"\r\n")
		w.Write("uri", fmt.Sprintf("mongodb://%s:%s@%s/?directConnection=true\n", lab.User, password, toMongo.Addr))
		w.Write("token", token(expires)+"\n")
	}
	works := func(id int) {
		f.redis.Fill(fmt.Sprint("u:", id))
		f.mongo.Exec(fmt.Sprintf(`{"insert": "u", "documents": [{"_id": %d}]}`, id))
		clears(t, f.mysql, f.redis, id, id)
		gone(t, f.redis, fmt.Sprint("u:", id))
	}
	write(lab.Password, time.Now().Add(time.Hour))
	w.Start()
	works(10)

	const next = "rotated-s3cret"
	f.mysql.Exec("ALTER USER " + lab.User + " IDENTIFIED BY '" + next + "'")
	f.mongo.Admin(fmt.Sprintf(`{"updateUser": %q, "pwd": %q}`, lab.User, next))
	f.redis.Nodes[0].Do("acl", "setuser", lab.User, "resetpass", ">"+next)
	write(next, time.Now().Add(-time.Hour))
	f.mysql.Kill()
	f.mysql.Start()
	f.redis.Nodes[0].Do("client", "kill", "user", lab.User)
	toMongo.Mend()
	f.toKafka.Mend()
	w.logs("the broker refuses the token")
	write(next, time.Now().Add(time.Hour))
	works(11)
	require.NotContains(t, w.Log(), next)
}

func TestASentinelsPasswordRotates(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t), lab.StartRedisSentinel(t)
	primary, sentinel := cache.Nodes[0], cache.Nodes[2]
	w := newWorker(t, settings(db.Source(), cache.Settings().With(lab.Map{"sentinel_password_file": "password"}), ruleP))
	for id, password := range []string{"first-secret", "second-secret"} {
		sentinel.Do("acl", "setuser", "default", "resetpass", ">"+password)
		w.Write("password", password)
		if id == 0 {
			w.Start()
		}
		sentinel.Do("client", "kill", "user", "default")
		primary.Do("client", "kill", "type", "normal")
		primary.AwaitReply("OK", "set", fmt.Sprint("p:", id), "cached")
		insert(db, id, id)
		primary.AwaitReply("0", "exists", fmt.Sprint("p:", id))
	}
	w.shows("problems.0", "")
}

func TestMySQLsOwnCertificateIsVerifiedByItsAuthority(t *testing.T) {
	t.Parallel()
	db, cache := mysqlWithP(t, "--require-secure-transport=ON"), redisThatKeeps(t, bystander, unchanged)
	with := func(tls lab.Map) lab.Map {
		return settings(db.Source().With(lab.Map{"tls": tls}), cache.Settings(), ruleP)
	}
	w := newWorker(t, with(lab.Map{"ca_file": db.Path("data/ca.pem")}))
	require.Contains(t, w.run(1, "check"), "verify: ca")
	w.Configure(with(lab.Map{"ca_file": lab.NewCerts(t).CA, "verify": "ca"}))
	require.Contains(t, w.run(1, "check"), "unknown authority")
	w.Configure(with(lab.Map{"ca_file": db.Path("data/ca.pem"), "verify": "ca"}))
	w.Start()
	clears(t, db, cache, 1, 1)
}

func TestTLSOnClusterAndSentinel(t *testing.T) {
	t.Parallel()
	db, certs := mysqlWithP(t), lab.NewCerts(t)
	id := 0
	for _, cache := range []*lab.RedisCache{lab.StartSecureRedisCluster(t, certs), lab.StartSecureRedisSentinel(t, certs)} {
		w := startWorker(t, settings(db.Source(), cache.Settings(), ruleP))
		clears(t, db, cache, id, id+50)
		cache.Fill(keysP(1, 50)...)
		w.run(0, "purge", "--rule", "r")
		require.Empty(t, cache.Present(keysP(1, 50)...))
		plain := cache.Settings()
		delete(plain, "tls")
		w.Configure(settings(db.Source(), plain, ruleP))
		require.Contains(t, w.run(1, "check"), "error: cache cache")
		id += 100
	}
}
