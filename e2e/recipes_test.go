//go:build e2e && recipes

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

// A recipe is one block of docs/recipes.md, and the application that it is for.
type recipe struct {
	heading, cache string
	block          int
	// app takes the ports of MySQL and the cache, and the cache's type.
	app func(t *testing.T, args ...string) *exec.Cmd
	// changes turn every "Old" that the application prints into "New".
	changes []string
	// found are the templates for which init --from-cache writes a rule.
	found []string
}

func TestRecipes(t *testing.T) {
	t.Parallel()
	users := []string{"UPDATE shop.users SET name = REPLACE(name, 'Old', 'New')"}
	blog := []string{
		"UPDATE shop.wp_posts SET post_title = REPLACE(post_title, 'Old', 'New') WHERE post_title LIKE 'Old%'",
		"UPDATE shop.wp_postmeta SET meta_value = REPLACE(meta_value, 'Old', 'New')",
		"UPDATE shop.wp_options SET option_value = REPLACE(option_value, 'Old', 'New')",
	}
	const laravelRedis = "shop.users laravel_database_laravel_cache:user.{id}"
	for _, r := range []recipe{
		{"django-cacheops", "redis", 0, cacheopsApp, users, nil},
		{"django-cachalot", "redis", 0, cachalotApp, users, nil},
		{"MyBatis", "redis", 0, myBatisApp, users, []string{"shop.users UserMapper"}},
		{"Spring", "redis", 0, springApp, users, []string{"shop.users users::{id}", "shop.users user:{id}", "shop.users names"}},
		{"Rails", "redis", 0, railsApp, users, []string{"shop.users app:user/{id}", "shop.users app:handle/{handle}"}},
		{"Rails", "memcached", 1, railsApp, users, []string{"shop.users app:user/{id}"}},
		{"Laravel", "redis", 0, laravelApp, users, []string{laravelRedis}},
		{"Laravel", "memcached", 1, laravelApp, users, []string{"shop.users laravel_cache:user.{id}"}},
		{"WordPress", "redis", 0, wordpressApp, blog, []string{
			"shop.wp_posts wp:posts:{ID}", "shop.wp_postmeta wp:post_meta:{post_id}", "shop.wp_options wp:options:alloptions",
			// These two are needless. They cost misses, and leave nothing stale.
			"shop.wp_comments wp:options:alloptions", "shop.wp_commentmeta wp:options:alloptions",
		}},
		{"WordPress", "memcached", 1, wordpressApp, blog, nil},
	} {
		t.Run(r.heading+"/"+r.cache, func(t *testing.T) { t.Parallel(); r.run(t) })
	}
}

func (r recipe) run(t *testing.T) {
	db := mysqlWithP(t)
	insert(db, 1, 40)
	db.Exec(`CREATE DATABASE shop; GRANT SELECT ON shop.* TO ` + lab.User + `;
		CREATE TABLE shop.users (id INT PRIMARY KEY, team_id INT, handle VARCHAR(40) UNIQUE, name TEXT, KEY (team_id));
		INSERT INTO shop.users SELECT id, id % 5 + 1, CONCAT('Zoë 100% ', LEFT(SHA1(id), 6)), CONCAT('Old ', LEFT(MD5(id), 9)) FROM p`)
	var server *lab.Process
	if r.cache == "redis" {
		server = lab.StartRedis(t, lab.Redis).Nodes[0].Process
	} else {
		server = lab.StartMemcached(t, 1).Nodes[0]
	}
	show := func() string { return lab.Output(t, r.app(t, db.Port, server.Port, r.cache)) }
	old := show()
	require.Contains(t, old, "Old")

	config := r.configuration(t, server.Addr)
	w := startWorker(t, config.With(lab.Map{"sources": lab.Map{"db": db.Source()}}))
	w.run(0, "check")
	require.Zero(t, w.Stop())
	url := r.cache + "://" + server.Addr
	if r.heading == "Laravel" && r.cache == "redis" {
		url += "/1"
	}
	r.infer(t, "--database", mysqlURL(db, "shop"), "--cache", url)

	for _, change := range r.changes {
		db.Exec(change)
	}
	require.Equal(t, old, show(), "without the worker, all of it comes from the cache")
	w.Start()
	require.Empty(t, w.settle().DeadLetters)
	require.Equal(t, strings.ReplaceAll(old, "Old", "New"), show())
}

// configuration returns the recipe's block, with its caches at one address.
func (r recipe) configuration(t *testing.T, address string) (config lab.Map) {
	_, section, found := strings.Cut(read(t, "../docs/recipes.md"), "\n## "+r.heading+"\n")
	require.True(t, found)
	block := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(section, -1)[r.block][1]
	block = regexp.MustCompile(`addresses: \[.*?\]`).ReplaceAllString(block, fmt.Sprintf("addresses: [%q]", address))
	asJSON, err := json.Marshal(parse(block))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(asJSON, &config))
	return config
}

func (r recipe) infer(t *testing.T, args ...string) {
	if r.found == nil {
		w := newWorker(t, lab.Map{})
		w.Cmd.Env = append(w.Cmd.Env, "MYSQL_PASSWORD="+lab.Password)
		require.Contains(t, w.run(0, append(args, "init", "-c", "none.yaml", "--from-cache")...), "with 0 rules")
		t.Log(read(t, w.Path("none.yaml")))
		return
	}
	text, templates := inferred(t, args...)
	require.ElementsMatch(t, r.found, templates, text)
	t.Log(text)
}

func cacheopsApp(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.Command("python3", append([]string{"testdata/recipes/cacheops_app.py"}, args...)...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+lab.Cacheops.Dir(t))
	return cmd
}

func cachalotApp(t *testing.T, args ...string) *exec.Cmd {
	return lab.Cachalot.Python(t, append([]string{"testdata/recipes/cachalot_app.py"}, args...)...)
}

func myBatisApp(t *testing.T, args ...string) *exec.Cmd {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "redis.properties"), []byte("host=127.0.0.1\nport="+args[1]), 0o600))
	cmd := lab.MyBatis.Java(t, "testdata/recipes/MyBatisApp.java", args[0])
	cmd.Args[slices.Index(cmd.Args, "-cp")+1] += ":" + dir
	return cmd
}

func springApp(t *testing.T, args ...string) *exec.Cmd {
	return lab.Spring.Java(t, append([]string{"testdata/recipes/SpringApp.java"}, args...)...)
}

// under lists what some globs find in the directory of a program.
func under(t *testing.T, p lab.Program, globs ...string) (paths []string) {
	for _, pattern := range globs {
		found, err := filepath.Glob(filepath.Join(p.Dir(t), pattern))
		require.NoError(t, err)
		paths = append(paths, found...)
	}
	return paths
}

func railsApp(t *testing.T, args ...string) *exec.Cmd {
	cmd := lab.Rails.Command(t, "ruby", append([]string{"testdata/recipes/rails_app.rb"}, args...)...)
	libraries := under(t, lab.Rails, "usr/lib/ruby/vendor_ruby", "usr/lib/*/ruby/vendor_ruby/3*", "usr/lib/ruby/3*", "usr/lib/*/ruby/3*")
	gems := under(t, lab.Rails, "usr/share/rubygems-integration/*", "usr/lib/*/rubygems-integration/*", "usr/lib/ruby/gems/*")
	cmd.Env = append(cmd.Env, "LANG=C.UTF-8", "MARIADB_PLUGIN_DIR="+strings.Join(under(t, lab.Rails, "usr/lib/*/libmariadb3/plugin"), ""),
		"RUBYLIB="+strings.Join(libraries, ":"), "GEM_PATH="+strings.Join(gems, ":"))
	return cmd
}

func php(t *testing.T, script string, args ...string) *exec.Cmd {
	flags := []string{"-n", "-d", "display_errors=stderr", "-d", "include_path=" + under(t, lab.PHP, "usr/share/php")[0], "-d", "extension_dir=" + under(t, lab.PHP, "usr/lib/php/2*")[0]}
	for extension := range strings.FieldsSeq("ctype mbstring igbinary msgpack redis memcached mysqlnd mysqli pdo pdo_mysql") {
		flags = append(flags, "-d", "extension="+extension)
	}
	return lab.PHP.Command(t, "php.default", append(append(flags, "testdata/recipes/"+script), args...)...)
}

func laravelApp(t *testing.T, args ...string) *exec.Cmd { return php(t, "laravel_app.php", args...) }

func wordpressApp(t *testing.T, args ...string) *exec.Cmd {
	return php(t, "wordpress_app.php", append(args, under(t, lab.PHP, "usr/share/wordpress")...)...)
}
