//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A webShop is a small application. It builds its pages from Redis, and Redis from MySQL, and keeps its roles in memory too.
type webShop struct {
	t     *testing.T
	addr  string
	db    *lab.MySQL
	cache *lab.RedisCache

	roles           atomic.Pointer[string]
	builds, reloads atomic.Int64
	// failWith, unless it is 0, is the status that a reload answers.
	failWith atomic.Int64
}

const reloadToken = "a-token-that-is-never-logged"

func startWebShop(t *testing.T) *webShop {
	s := &webShop{t: t, db: mysqlWithP(t), cache: redisThatKeeps(t, bystander), addr: lab.Loopback(lab.Port(t))}
	s.db.Exec(`CREATE TABLE products (id INT PRIMARY KEY, slug VARCHAR(40), title TEXT); CREATE TABLE roles (name VARCHAR(20));
		INSERT INTO products VALUES (1, 'tea', 'Old tea'), (2, 'a/b c?', 'Old odd'), (3, 'cup', 'Old cup'); INSERT INTO roles VALUES ('old')`)
	s.roles.Store(new("old"))
	mux := http.NewServeMux()
	mux.HandleFunc("GET /products/{slug}", func(w http.ResponseWriter, r *http.Request) { s.serveProduct(w, r.PathValue("slug")) })
	mux.HandleFunc("GET /lists/{id}/{slug}", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("xkey", "product-"+r.PathValue("id"))
		s.serveProduct(w, r.PathValue("slug"))
	})
	mux.HandleFunc("GET /about", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, s.builds.Add(1)) })
	mux.HandleFunc("GET /front", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, s.cached("front", "SELECT MIN(title) FROM products"))
	})
	mux.HandleFunc("POST /admin/reload/roles", s.reload)
	listener, err := net.Listen("tcp", s.addr)
	require.NoError(t, err)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return s
}

func (s *webShop) cached(key, query string, args ...any) string {
	text, err := s.cache.Client.Get(context.Background(), key).Result()
	if errors.Is(err, redis.Nil) {
		_ = s.db.DB.QueryRow(query, args...).Scan(&text) // a product that is gone has no title
		s.cache.Client.Set(context.Background(), key, text, 0)
	}
	return text
}

func (s *webShop) serveProduct(w http.ResponseWriter, slug string) {
	w.Header().Set("Cache-Control", "max-age=3600")
	fmt.Fprint(w, s.cached("product:"+slug, "SELECT title FROM products WHERE slug = ?", slug), " #", s.builds.Add(1))
}

func (s *webShop) reload(w http.ResponseWriter, r *http.Request) {
	s.reloads.Add(1)
	if r.Header.Get("Authorization") != "Bearer "+reloadToken {
		w.WriteHeader(http.StatusUnauthorized)
	} else if status := s.failWith.Load(); status != 0 {
		w.WriteHeader(int(status))
	} else {
		s.roles.Store(new(s.cached("roles", "SELECT MAX(name) FROM roles")))
	}
}

// recipeBlock returns the block in some language under a heading of the recipes.
func recipeBlock(t *testing.T, heading, language string) string {
	_, section, _ := strings.Cut(read(t, "../docs/recipes.md"), "\n## "+heading+"\n")
	return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(section)[1]
}

// recipe returns a recipe's configuration with default settings. Its names are replaced by the test's addresses.
func (s *webShop) recipe(heading string, addresses ...string) (config lab.Map) {
	addresses = append(addresses, "redis:6379", s.cache.Nodes[0].Addr, "shop:8080", s.addr, "table: shop.", "table: t.", "${RELOAD_TOKEN}", reloadToken)
	asJSON, err := json.Marshal(parse(strings.NewReplacer(addresses...).Replace(recipeBlock(s.t, heading, "yaml"))))
	require.NoError(s.t, err)
	require.NoError(s.t, json.Unmarshal(asJSON, &config))
	return config.With(lab.Map{"sources": lab.Map{"db": s.db.Source()}, "ignore_gaps": "start"}).With(defaults)
}

func pageAt(t *testing.T, address, path string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+path, nil)
	require.NoError(t, err)
	request.Host = "shop.example"
	reply, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, reply.StatusCode, "%s", body)
	return string(body)
}

func TestPagesInVarnishNeverEndStale(t *testing.T) {
	eachQueue(t, func(t *testing.T, queue lab.Map) {
		s := startWebShop(t)
		varnish := lab.StartVarnish(t, recipeBlock(t, "Pages in Varnish", "vcl"), s.addr)
		link := lab.NewLink(t, s.cache.Nodes[0].Addr)
		config := s.recipe("Pages in Varnish", "varnish:6081", varnish.Addr, "redis:6379", link.Addr).With(queue)
		w := startWorker(t, config)
		if queue["kafka"] != nil { // so that a page and its key can be with different workers
			startWorker(t, config)
		}
		require.Contains(t, w.run(0, "check"), "cannot tell what it holds")
		page := func(path string) string { t.Helper(); return pageAt(t, varnish.Addr, path) }
		show := func(title string, paths ...string) {
			t.Helper()
			for _, path := range paths {
				require.Regexp(t, "^"+title+" #", page(path), path)
			}
		}
		tea, odd := []string{"/products/tea", "/lists/1/tea"}, []string{"/products/a%2Fb%20c%3F", "/lists/2/a%2Fb%20c%3F"}
		show("Old tea", tea...)
		show("Old odd", odd...)
		about, cup, cups := page("/about"), page("/products/cup"), page("/lists/3/cup")

		s.db.Exec("UPDATE products SET title = 'New odd' WHERE id = 2")
		w.waits()
		show("New odd", odd...)

		// Redis is away for the worker alone, and for longer than the last repeat. Readers go on building pages from it.
		link.Cut()
		s.db.Exec("UPDATE products SET title = 'New tea' WHERE id = 1")
		lab.Await(t, "the deletes to have waited", func() error {
			show("Old tea", tea...)
			status, err := w.Get("/status")
			return cmp.Or(err, unless(gjson.Get(status, "replicas.#.caches.#(waiting_seconds>12)#.name|@flatten|#").Int() > 0, "they have not"))
		})
		link.Mend()
		w.waits()
		// A slow reader stores the old row in Redis, and a page is built from that.
		s.cache.Store("product:tea", "Old tea")
		show("Old tea", tea...)
		w.settle()
		show("New tea", tea...)
		require.Equal(t, []string{cup, cups}, []string{page("/products/cup"), page("/lists/3/cup")})

		s.db.Exec("TRUNCATE products")
		w.waits()
		show("", "/products/cup", "/lists/3/cup")
		require.Equal(t, about, page("/about"))
		require.Contains(t, w.run(0, "why", "/products/cup"), "product_pages")
	})
}

func TestAnEndpointReloadsAfterRedisAndHoldsUpNothing(t *testing.T) {
	t.Parallel()
	s := startWebShop(t)
	w := startWorker(t, s.recipe("A reload endpoint").With(lab.Map{"retry": lab.Map{"max_retries": 0}, "log": lab.Map{"level": "debug"}}))
	s.cache.Store("roles", "old")
	s.db.Exec("INSERT INTO roles SELECT 'role' FROM JSON_TABLE(CONCAT('[', REPEAT('0,', 999), '0]'), '$[*]' COLUMNS (n FOR ORDINALITY)) j")
	w.waits()
	require.Equal(t, "role", *s.roles.Load())
	require.LessOrEqual(t, s.reloads.Load(), int64(3))

	for _, status := range []int{http.StatusServiceUnavailable, http.StatusForbidden} {
		s.failWith.Store(int64(status))
		s.cache.Fill("roles")
		name := fmt.Sprint("z", 1000-status)
		s.db.Exec("INSERT INTO roles VALUES (?)", name)
		gone(t, s.cache, "roles")
		w.shows("problems.#.what", fmt.Sprint("POST was answered with ", status))
		require.Contains(t, w.run(1, "wait", "--timeout", "300ms"), "cache maps has deletes")
		s.failWith.Store(0)
		w.waits()
		require.Equal(t, name, *s.roles.Load())
	}
	w.shows("dead_letters.0", "")

	// Redis comes back with a key that had been deleted, from which the map may have been loaded.
	redis := s.cache.Nodes[0]
	redis.Do("save")
	s.db.Exec("INSERT INTO roles VALUES ('zz')")
	w.waits()
	redis.Kill()
	s.roles.Store(new("loaded from the old key"))
	redis.Start()
	w.logs("cache objects came back with old keys")
	w.waits()
	require.Equal(t, "zz", *s.roles.Load())

	s.db.Exec("TRUNCATE roles")
	w.waits()
	require.Empty(t, *s.roles.Load())
	status, err := w.Get("/status")
	require.NoError(t, err)
	require.NotContains(t, w.Log()+status, reloadToken)
}

func TestAHotKeyIsFilledAgainAfterEachDelete(t *testing.T) {
	t.Parallel()
	s := startWebShop(t)
	// This one takes connections and never answers.
	frozen := lab.StartMemcached(t, 1).Nodes[0]
	frozen.Signal(syscall.SIGSTOP)
	config := s.recipe("Filling a hot key again")
	config["caches"].(map[string]any)["slow"] = lab.Map{"type": "http", "addresses": "http://" + frozen.Addr, "method": "POST"}
	config["rules"] = append(config["rules"].([]any), parse(`{name: slow, table: products, cache: slow, keys: ["/reload"]}`))
	w := startWorker(t, config)
	s.cache.Store("front", "Old cup")
	s.db.Exec("UPDATE products SET title = 'New cup' WHERE id = 3")
	w.reaches(2, "invalidator_deletes_total", `cache="refill"`)
	require.Equal(t, "New cup", s.cache.Value("front"))
	require.Zero(t, w.Metric("invalidator_deletes_total", `cache="slow"`))
}
