//go:build e2e

package e2e

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"hash"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A fortress is all five kinds of server, each wanting TLS with a client
// certificate and, where it has them, a login.
type fortress struct {
	mysql                             *lab.MySQL
	mongo                             *lab.Mongo
	redis                             *lab.RedisCache
	memcached                         *lab.MemcachedCache
	broker                            *lab.Broker
	toKafka                           *lab.Link
	redisAddr, memcachedAddr, kafkaAt string
}

func newFortress(t *testing.T, certs lab.Certs) fortress {
	redisPort := lab.Port(t)
	f := fortress{
		mysql:     mysqlWithP(t, "--ssl-ca="+certs.CA, "--ssl-cert="+certs.Cert, "--ssl-key="+certs.Key, "--require-secure-transport=ON"),
		mongo:     lab.StartMongo(t, 1, "--tlsMode", "allowTLS", "--tlsCertificateKeyFile", certs.Both, "--tlsCAFile", certs.CA),
		redis:     lab.StartRedis(t, lab.Redis, "--tls-port", redisPort, "--tls-cert-file", certs.Cert, "--tls-key-file", certs.Key, "--tls-ca-cert-file", certs.CA),
		memcached: lab.StartMemcached(t, 1), redisAddr: lab.Loopback(redisPort), memcachedAddr: lab.Loopback(lab.Port(t)), kafkaAt: lab.Loopback(lab.Port(t)),
	}
	f.mysql.Exec("ALTER USER " + lab.User + " REQUIRE X509")
	f.mongo.Admin(fmt.Sprintf(`{"createUser": %q, "pwd": %q, "roles": [{"role": "read", "db": "t"}]}`, lab.User, lab.Password))
	f.mongo.Exec(`{"create": "u"}`)
	f.redis.Nodes[0].Do("acl", "setuser", lab.User, "on", ">"+lab.Password, "~*", "+@all")

	node := f.memcached.Nodes[0]
	node.Kill()
	node.Cmd.Args[slices.Index(node.Cmd.Args, "-l")+1] = "notls:" + node.Addr + "," + f.memcachedAddr
	node.Cmd.Args = append(node.Cmd.Args, "-Z", "-o", "ssl_verify_mode=2,ssl_chain_cert="+certs.Cert+",ssl_key="+certs.Key+",ssl_ca_cert="+certs.CA)
	node.Start()

	f.toKafka = lab.NewLink(t, f.kafkaAt)
	f.broker = lab.StartKafka(t, &lab.Listener{Protocol: "SASL_SSL", Addr: f.kafkaAt, Advertised: f.toKafka.Addr, Properties: fmt.Sprintf(`
ssl.keystore.type=PEM
ssl.keystore.location=%s
ssl.truststore.type=PEM
ssl.truststore.location=%s
listener.name.outside.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.outside.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
listener.name.outside.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_%s="%s";
listener.name.outside.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.outside.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
`, certs.Both, certs.CA, lab.User, lab.Password)})
	f.admitToKafka(t)
	return f
}

// admitToKafka gives the user the rights that the manual lists, and so none to create a topic.
func (f fortress) admitToKafka(t *testing.T) {
	for mechanism, digest := range map[kafka.ScramMechanism]func() hash.Hash{kafka.ScramMechanismSha256: sha256.New, kafka.ScramMechanismSha512: sha512.New} {
		salted, err := pbkdf2.Key(digest, lab.Password, []byte("salt"), 4096, digest().Size())
		require.NoError(t, err)
		reply, err := f.broker.Client.AlterUserScramCredentials(t.Context(), &kafka.AlterUserScramCredentialsRequest{
			Upsertions: []kafka.UserScramCredentialsUpsertion{{Name: lab.User, Mechanism: mechanism, Iterations: 4096, Salt: []byte("salt"), SaltedPassword: salted}},
		})
		require.NoError(t, err)
		require.NoError(t, reply.Results[0].Error)
	}
	allow := func(resource kafka.ResourceType, op kafka.ACLOperationType) kafka.ACLEntry {
		return kafka.ACLEntry{
			ResourceType: resource, ResourceName: "invalidator.", ResourcePatternType: kafka.PatternTypePrefixed,
			Principal: "User:" + lab.User, Host: "*", Operation: op, PermissionType: kafka.ACLPermissionTypeAllow,
		}
	}
	reply, err := f.broker.Client.CreateACLs(t.Context(), &kafka.CreateACLsRequest{ACLs: []kafka.ACLEntry{
		allow(kafka.ResourceTypeTopic, kafka.ACLOperationTypeRead), allow(kafka.ResourceTypeTopic, kafka.ACLOperationTypeWrite),
		allow(kafka.ResourceTypeTopic, kafka.ACLOperationTypeDescribeConfigs), allow(kafka.ResourceTypeGroup, kafka.ACLOperationTypeRead),
	}})
	require.NoError(t, err)
	require.NoError(t, errors.Join(reply.Errors...))
}

func (f fortress) createTopics(t *testing.T) {
	request := &kafka.CreateTopicsRequest{}
	for suffix, policy := range map[string]string{"invalidations": "delete", "checkpoints": "compact", "dead-letters": "compact"} {
		request.Topics = append(request.Topics, kafka.TopicConfig{
			Topic: "invalidator." + suffix, NumPartitions: 2, ReplicationFactor: 1, ConfigEntries: []kafka.ConfigEntry{{ConfigName: "cleanup.policy", ConfigValue: policy}, {ConfigName: "retention.bytes", ConfigValue: "-1"}},
		})
	}
	_, err := f.broker.Client.CreateTopics(t.Context(), request)
	require.NoError(t, err)
}

func (f fortress) config(tls lab.Map, mechanism, password string) lab.Map {
	return lab.Map{
		"log":   lab.Map{"level": "debug"},
		"kafka": lab.Map{"brokers": f.toKafka.Addr, "tls": tls, "sasl": lab.Map{"mechanism": mechanism, "user": lab.User, "password": password}},
		"sources": lab.Map{
			"mysql": f.mysql.Source().With(lab.Map{"tls": tls, "password": password}),
			"mongo": lab.Map{"type": "mongodb", "tls": tls, "uri": strings.Replace(f.mongo.URI, "//", "//"+lab.User+":"+password+"@", 1)},
		},
		"caches": lab.Map{
			"redis":     lab.Map{"type": "redis", "addresses": f.redisAddr, "tls": tls, "user": lab.User, "password": password},
			"memcached": lab.Map{"type": "memcached", "addresses": f.memcachedAddr, "tls": tls},
		},
		"rules": parse(`[{name: p, source: mysql, table: p, cache: [redis, memcached], keys: ["p:{id}"]},
			{name: u, source: mongo, collection: t.u, cache: redis, keys: [{key: "u:{_id}", purge_match: "u:*"}]}]`),
	}
}

func TestTLSAndLoginsToEveryServer(t *testing.T) {
	t.Parallel()
	certs := lab.NewCerts(t)
	f := newFortress(t, certs)
	w := newWorker(t, f.config(certs.Settings(), "plain", lab.Password))
	w.Launch()
	w.logs("create topic invalidator.invalidations")
	f.createTopics(t)
	for id, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		if id > 0 {
			w.Configure(f.config(certs.Settings(), mechanism, lab.Password))
			w.Launch()
		}
		w.AwaitReady()
		f.memcached.Fill(keysP(id, id)...)
		f.redis.Fill(fmt.Sprint("u:", id))
		f.mongo.Exec(fmt.Sprintf(`{"insert": "u", "documents": [{"_id": %d}]}`, id))
		clears(t, f.mysql, f.redis, id, id)
		gone(t, f.memcached, keysP(id, id)...)
		gone(t, f.redis, fmt.Sprint("u:", id))
		require.Zero(t, w.Stop())
	}
	require.Contains(t, w.run(0, "check"), "0 errors, 0 warnings")
	w.run(0, "checkpoint", "set", "--source", "mysql", "--to", "now")
	require.NotContains(t, w.Log(), lab.Password)

	f.readsChangeTopics(t, certs)

	everywhere := []string{"queue", "cache memcached", "cache redis", "source mongo", "source mysql"}
	for name, tls := range map[string]lab.Map{
		"another authority": certs.Settings().With(lab.Map{"ca_file": lab.NewCerts(t).CA}),
		"another name":      certs.Settings().With(lab.Map{"server_name": "elsewhere.test"}),
		"no certificate":    {"ca_file": certs.CA},
	} {
		w.Configure(f.config(tls, "plain", lab.Password))
		out := w.run(1, "check")
		for _, where := range everywhere {
			require.Contains(t, out, "error: "+where, name)
		}
	}

	const wrong = "wr0ng-and-secret"
	w.Configure(f.config(certs.Settings(), "scram-sha-512", wrong))
	out := w.run(1, "check")
	require.Equal(t, 4, strings.Count(out, "check that it runs"), out)
	require.NotContains(t, out+w.run(1, "status"), wrong)

	f.rotatesEveryLogin(t, certs)
}

// readsChangeTopics shows that such a source has the login of the section kafka, or its own.
func (f fortress) readsChangeTopics(t *testing.T, certs lab.Certs) {
	f.broker.CreateTopic("invalidator.canal", 1)
	lab.Await(t, "the topic", func() error { return f.broker.Produce("invalidator.canal", 0, 0, lab.Message{Value: canalInsert(900)}) })
	config, source := f.config(certs.Settings(), "plain", lab.Password), lab.Map{"type": "kafka", "format": "canal", "topics": "invalidator.canal"}
	config["rules"] = parse(`[{name: p, table: t.p, cache: redis, keys: ["p:{id}"]}]`)
	for _, more := range []lab.Map{{"sources": lab.Map{"db": source}}, {"kafka": nil, "sources": lab.Map{"db": source.With(config["kafka"].(lab.Map))}}} {
		merged := config.With(more)
		maps.DeleteFunc(merged, func(_ string, v any) bool { return v == nil })
		require.Contains(t, newWorker(t, merged).run(0, "replay", "--from", "start", "--dry-run"), "p:900")
	}
}

func TestNoPasswordReachesALogAnErrorAPageOrADeadLetter(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-s3cret"
	db, mongo, cache := mysqlWithP(t), lab.StartMongo(t, 1), redisThatKeeps(t, bystander)
	uri := strings.Replace(mongo.URI, "//", "//someone:"+secret+"@", 1)
	config := lab.Map{
		"log": lab.Map{"level": "debug", "format": "json"}, "shutdown_timeout": "1s",
		"sources": lab.Map{"good": db.Source(), "bad": db.Source().With(lab.Map{"password": secret}), "mongo": lab.Map{"type": "mongodb", "uri": uri}},
		"caches":  lab.Map{"cache": cache.Settings().With(lab.Map{"user": "someone", "password": secret})},
		// The server quotes the name of the missing table, which here is the password.
		"rules": parse(`[{name: a, source: good, table: p, lookup: {sql: "SELECT x FROM ` + "`" + secret + "`" + `"}, keys: ["p:{id}", "x:{x}"]},
			{name: b, source: bad, table: p, keys: ["p:{id}"]}, {name: c, source: mongo, collection: t.u, keys: ["u:{_id}"]}]`),
	}
	w := newWorker(t, config)
	w.Launch()
	w.logs("Access denied")
	w.logs("Authentication failed")
	w.logs("WRONGPASS")
	w.becomes(1, "invalidator_source_streaming")
	insert(db, 1, 1)
	require.Contains(t, w.parked("incomplete")[0].Reason, "[hidden]")
	w.reaches(1, "invalidator_dead_letters")
	status, err := w.Get("/status")
	require.NoError(t, err)
	files, err := filepath.Glob(w.Path("invalidator-state/*/*"))
	require.NoError(t, err)
	said := []string{status, w.run(0, "status"), w.run(1, "dead-letters", "retry"), w.run(1, "replay", "--source", "bad", "--from", "1m"), w.Log()}
	for _, file := range files {
		text, _ := os.ReadFile(file) // one may have been replaced meanwhile
		said = append(said, string(text))
	}
	for _, broken := range []string{strings.Replace(uri, "@", "%zz@", 1), strings.Replace(uri, "@", ":/@@", 1), uri + "&w=%zz"} {
		config["sources"].(lab.Map)["mongo"] = lab.Map{"type": "mongodb", "uri": broken}
		w.Configure(config)
		said = append(said, w.run(2, "check"))
	}
	for _, text := range said {
		require.NotContains(t, text, secret)
	}
}

func TestAFailingLookupQuotesNoRow(t *testing.T) {
	t.Parallel()
	const secret = "ann@example.org"
	const rule = `[{name: r, table: t.m, keys: ["m:{id}:{n}"], lookup: {sql: "%s"}}]`
	check := func(t *testing.T, source lab.Map, lookup string, insert func()) {
		w := startWorker(t, settings(source, redisThatKeeps(t, bystander).Settings(), fmt.Sprintf(rule, lookup)))
		insert()
		w.parked("incomplete")
		page, err := w.Get("/status")
		require.NoError(t, err)
		require.NotContains(t, page+w.Log()+w.run(0, "dead-letters", "list"), secret)
	}
	t.Run("mysql", func(t *testing.T) {
		t.Parallel()
		db := mysqlWithP(t)
		db.Exec("CREATE TABLE m (id INT PRIMARY KEY, email TEXT)")
		check(t, db.Source(), "SELECT UUID_TO_BIN({email}) AS n", func() { db.Exec("INSERT INTO m VALUES (1, ?)", secret) })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := postgresWithP(t, lab.PostgreSQL)
		db.Exec("CREATE TABLE m (id int PRIMARY KEY, email text); ALTER TABLE m REPLICA IDENTITY FULL; ALTER PUBLICATION invalidator ADD TABLE m")
		check(t, db.Source(), "SELECT current_setting({email}) AS n", func() { db.Exec("INSERT INTO m VALUES (1, '" + secret + "')") })
	})
}
