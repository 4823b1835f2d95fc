//go:build kubernetes

package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

const (
	chart = "../../deploy/chart"
	// bystander is the key of another program, and unchanged one of a row that nothing writes.
	bystander, unchanged = "session:1", "p:999999999"
)

// A release is the chart in a namespace of its own, with its servers and an application that writes all the while.
type release struct {
	t         *testing.T
	node      node
	namespace string
	files     *lab.Process
	db        *lab.MySQL
	mongo     *lab.Mongo
	cache     *lab.RedisCache
	// config is the text of a good configuration, in which the servers have these addresses.
	config, dbAddress, cacheAddress string

	mu sync.Mutex
	// written are the keys that were cached before their rows were written, and are not known to have gone.
	written []string
	total   int
}

// newRelease installs nothing yet. Kafka is the address of a broker, or empty for the embedded queue.
func newRelease(t *testing.T, n node, namespace, kafka string) *release {
	r := &release{t: t, node: n, namespace: namespace, files: lab.NewProcess(t)}
	r.db = lab.StartMySQL(t, lab.MySQL84, lab.MySQL84.Recommended()...)
	r.db.Exec("CREATE TABLE p (id INT PRIMARY KEY); CREATE TABLE q (id INT PRIMARY KEY)")
	r.mongo = lab.StartMongo(t, 1)
	r.mongo.Exec(`{"create": "u"}`)
	r.cache = lab.StartRedis(t, lab.Redis)
	r.dbAddress = lab.NewAliasOn(t, bridge, r.db.Addr).Addr
	r.cacheAddress = lab.NewAliasOn(t, bridge, r.cache.Nodes[0].Addr).Addr
	r.config = fmt.Sprintf(`version: 1
sources:
  shop: {type: mysql, address: %q, user: "${MYSQL_USER}", password_file: /etc/invalidator-secret/MYSQL_PASSWORD, database: t}
  app: {type: mongodb, uri: "mongodb://%s/?directConnection=true", database: t}
caches:
  objects: {type: redis, addresses: [%q]}
rules:
  - {name: p, source: shop, table: p, keys: ["p:{id}"]}
  - {name: u, source: app, collection: u, keys: ["u:{_id}"]}
`, r.dbAddress, lab.NewAliasOn(t, bridge, r.mongo.Nodes[0].Addr).Addr, r.cacheAddress)
	if kafka != "" {
		r.config = fmt.Sprintf("kafka: {brokers: [%q]}\n", kafka) + r.config
	} else {
		r.makeVolume()
	}
	n.MakeNamespace(t, namespace)
	r.setPassword(lab.Password)
	t.Cleanup(func() {
		if t.Failed() {
			pods, _ := r.try("kubectl", "get", "pods,jobs,configmaps")
			logs, _ := r.try("kubectl", "logs", "-l", "app.kubernetes.io/name=invalidator", "--all-containers", "--prefix", "--tail=12", "--ignore-errors")
			t.Logf("%s\n%s", pods, logs)
		}
	})
	return r
}

func (r *release) makeVolume() {
	dir := r.files.Path("volume")
	require.NoError(r.t, os.Mkdir(dir, 0o755))
	r.kubectl("create", "-f", r.files.Write("volume.yaml", fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: state}, spec: {
  capacity: {storage: 2Gi}, accessModes: [ReadWriteOnce], local: {path: %q},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}}}`, dir)))
}

func (r *release) setPassword(password string) {
	secret := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "invalidator"}, "stringData": {"MYSQL_USER": %q, "MYSQL_PASSWORD": %q}}`, lab.User, password)
	r.kubectl("apply", "-f", r.files.Write("secret.json", secret))
}

func (r *release) command(tool string, args ...string) *exec.Cmd {
	return r.node.Command(r.t, tool, append([]string{"-n", r.namespace}, args...)...)
}

// try returns all that a command has printed, and whether it has succeeded.
func (r *release) try(tool string, args ...string) (out string, ok bool) {
	printed, err := r.command(tool, args...).CombinedOutput()
	return string(printed), err == nil
}

func (r *release) kubectl(args ...string) string {
	r.t.Helper()
	return lab.Output(r.t, r.command("kubectl", args...))
}

func (r *release) helm(args ...string) string {
	r.t.Helper()
	return lab.Output(r.t, r.command("helm", args...))
}

// upgrading returns the arguments of helm for changing some values.
func upgrading(values ...string) []string {
	return append([]string{"upgrade", "invalidator", chart, "--reuse-values", "--timeout=2m"}, values...)
}

func (r *release) withConfig(text string) []string {
	return upgrading("--set-file", "config="+r.files.Write("invalidator.yaml", text))
}

// refuses runs helm, which must fail, and returns what it has printed.
func (r *release) refuses(args ...string) string {
	r.t.Helper()
	out, ok := r.try("helm", args...)
	require.False(r.t, ok, out)
	return out
}

// A pod is one of the workers'.
type pod struct {
	gjson.Result
	name  string
	ready bool
}

// workers leaves out those that are being deleted.
func (r *release) workers() (all []pod) {
	for _, p := range gjson.Get(r.kubectl("get", "pods", "-l", "app.kubernetes.io/component=worker", "-o", "json"), "items").Array() {
		if !p.Get("metadata.deletionTimestamp").Exists() {
			all = append(all, pod{p, p.Get("metadata.name").Str, p.Get(`status.conditions.#(type=="Ready").status`).Str == "True"})
		}
	}
	return all
}

// await asks now and then, since each question starts kubectl.
func (r *release) await(what string, done func() bool) {
	r.t.Helper()
	lab.Await(r.t, what, func() error {
		if done() {
			return nil
		}
		time.Sleep(500 * time.Millisecond)
		return errors.New("it has not happened")
	})
}

// unreadyWorker waits for one whose log says something.
func (r *release) unreadyWorker(says string) (found pod) {
	r.t.Helper()
	r.await("a new worker to say "+says, func() bool {
		return slices.ContainsFunc(r.workers(), func(p pod) bool {
			found = p
			log, _ := r.try("kubectl", "logs", p.name)
			return !p.ready && strings.Contains(log, says)
		})
	})
	return found
}

// readiness returns what a worker's /readyz says.
func (r *release) readiness(p pod) string {
	address := r.kubectl("get", "pod", p.name, "-o", "jsonpath={.status.podIP}")
	reply, err := http.Get("http://" + address + ":9480/readyz")
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	require.NoError(r.t, err)
	return string(page)
}

func (r *release) rolledOut() {
	r.t.Helper()
	r.kubectl("rollout", "status", "deployment/invalidator", "--timeout=2m")
}

// keepWriting caches a key and then writes its row, over and over. No row is written twice, so no later delete can hide a lost one.
func (r *release) keepWriting() {
	var writing sync.WaitGroup
	r.t.Cleanup(writing.Wait)
	ctx := r.t.Context()
	writing.Go(func() {
		for id := 1; ctx.Err() == nil; id++ {
			key := fmt.Sprint("p:", id)
			err := r.cache.Client.Set(context.Background(), key, "old", 0).Err()
			_, failure := r.db.DB.Exec("INSERT INTO p VALUES (?)", id)
			if cmp.Or(err, failure) == nil {
				r.mu.Lock()
				r.written = append(r.written, key)
				r.mu.Unlock()
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
}

// isFresh waits until no key is stale of all that have been written so far.
func (r *release) isFresh() {
	r.t.Helper()
	var keys []string
	r.await("more writes", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		keys, r.written = append(keys, r.written...), nil
		return len(keys) > 0
	})
	r.total += len(keys)
	r.gone(keys...)
	require.Len(r.t, r.cache.Present(bystander), 1)
}

func (r *release) gone(keys ...string) {
	r.t.Helper()
	lab.Await(r.t, "keys to go", func() error {
		if keys = r.cache.Present(keys...); len(keys) > 0 {
			return fmt.Errorf("%d are stale, such as %s", len(keys), keys[0])
		}
		return nil
	})
}
