package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/gofrs/flock"
)

// A Program is something that the lab can get.
type Program struct {
	name string
	// command is used from PATH if its --version matches fits.
	command, fits string
	install       func(dir string) error
}

// The programs.
var (
	MySQL84     = Program{"mysql-8.4", "mysqld", `Ver 8\.4\.`, conda("mysql-server=8.4")}
	MySQL96     = Program{"mysql-9.6", "mysqld", `Ver 9\.6\.`, conda("mysql-server=9.6")}
	MySQL80     = Program{"mysql-8.0", "mysqld", `Ver 8\.0\.`, conda("mysql-server=8.0")}
	MySQLClient = Program{name: "mysql-client-8.4", install: conda("mysql-client=8.4")}
	MariaDB     = Program{"mariadb", "mariadbd", `Ver 10\.11\.`, debian("mariadb-server-core", "mariadb-client-core")}
	MongoDB     = Program{"mongodb-8.0", "mongod", `v8\.0\.`, conda("mongodb=8.0")}
	MongoDB5    = Program{"mongodb-5.0", "mongod", `v5\.0\.`, conda("mongodb=5.0")}
	Redis       = Program{"redis", "redis-server", `Redis server v=[78]\.`, conda("redis-server=8")}
	Valkey      = Program{"valkey", "valkey-server", `v=[89]\.`, conda("valkey-server")}
	Memcached   = Program{"memcached", "memcached", `1\.6\.`, debian("memcached")}
	Twemproxy   = Program{"twemproxy", "nutcracker", `0\.5\.`, debian("nutcracker")}
	Varnish     = Program{name: "varnish", install: debian("varnish", "varnish-modules", "libvarnishapi3")}
	Percona     = Program{"percona-toolkit", "pt-online-schema-change", `change 3\.`, debian("percona-toolkit")}
	Promtool    = Program{"promtool", "promtool", `version [23]\.`, debian("prometheus")}
	Chromium    = Program{"chromium", "chromium", `Chromium`, debian("chromium", "fonts-dejavu-core")}
	Linter      = Program{"golangci-lint-2.12", "golangci-lint", `version 2\.12\.`, conda("golangci-lint=2.12")}
	Kubernetes  = Program{name: "kubernetes-1.34", install: conda("kubernetes-server=1.34", "kubernetes-client=1.34", "etcd=3.4", "kubernetes-helm=4")}
	Kubelet     = Program{name: "kubelet-1.34", install: conda("kubernetes-node=1.34")}
	Containerd  = Program{name: "containerd", install: debian("containerd", "runc", "containernetworking-plugins")}
	Helm3       = Program{name: "helm-3", install: conda("kubernetes-helm=3")}
	Django      = Program{name: "django-5.2-clients", install: pip("django==5.2.*", "pymemcache==4.*", "redis==6.*", "pymysql==1.1.*")}
	SQLAlchemy  = Program{name: "sqlalchemy-2.0", install: pip("sqlalchemy==2.0.*", "redis==6.*", "pymysql==1.1.*", "pg8000==1.*")}
	Java        = Program{"openjdk-21", "java", `(?m)^(openjdk|java) (1[7-9]|[2-9]\d)`, conda("openjdk=21")}
	Kafka       = Program{name: "kafka-4.1.2", install: jars(kafkaJars)}
	Debezium    = Program{name: "debezium-connect-3.6.1", install: maven(
		"io.debezium:debezium-embedded:3.6.1.Final", "io.debezium:debezium-connector-mysql:3.6.1.Final",
		"io.debezium:debezium-connector-mongodb:3.6.1.Final", "io.debezium:debezium-connector-postgres:3.6.1.Final",
		"redis.clients:jedis:8.0.2", "org.slf4j:slf4j-simple:1.7.36")}
	Canal        = Program{name: "canal-1.1.7", install: maven("com.alibaba.otter:canal.server:1.1.7", "com.alibaba.otter:connector.kafka:1.1.7", "redis.clients:jedis:8.0.2")}
	PostgreSQL   = Program{name: "postgresql-18", install: conda("postgresql=18")}
	PostgreSQL15 = Program{name: "postgresql-15", install: conda("postgresql=15")}
)

// The frameworks of the recipes.
var (
	Cachalot = Program{name: "cachalot-2.8", install: pip("django==5.2.*", "django-cachalot==2.8.*", "redis==6.*", "pymysql")}
	Cacheops = Program{name: "cacheops-7.2", install: pip("django==5.2.*", "django-cacheops==7.2", "pymysql")}
	MyBatis  = Program{name: "mybatis-3.5", install: maven("org.mybatis:mybatis:3.5.16", "org.mybatis.caches:mybatis-redis:1.0.0-beta2", "com.mysql:mysql-connector-j:9.1.0")}
	PHP      = Program{name: "php", install: debian("php-cli", "php-redis", "php-memcached", "php-mysql", "php-illuminate-cache", "php-illuminate-redis", "wordpress")}
	Rails    = Program{name: "rails", install: debian("ruby", "ruby-activerecord", "ruby-mysql2", "ruby-redis", "ruby-dalli")}
	IORedis  = Program{name: "ioredis-5", install: npm("ioredis@5")}
	Spring   = Program{name: "spring-4.2", install: maven("org.springframework.data:spring-data-redis:4.2.0", "tools.jackson.core:jackson-databind:3.3.0", "redis.clients:jedis:8.0.2", "com.mysql:mysql-connector-j:9.1.0")}
)

// cacheDir lies outside the checkout, so that every clone shares it.
func cacheDir(parts ...string) string {
	root := os.Getenv("INVALIDATOR_LAB")
	if root == "" {
		home, _ := os.UserCacheDir() // without one, the temporary directory serves
		if home == "" {
			home = os.TempDir()
		}
		root = filepath.Join(home, "invalidator-lab")
	}
	return filepath.Join(append([]string{root}, parts...)...)
}

// CheckoutCache returns a directory of the cache that only runs from the
// present working directory share.
func CheckoutCache(t T, name string) string {
	t.Helper()
	here, err := os.Getwd()
	Must(t, err)
	return cacheDir(name, here)
}

// Get installs what is missing, and names in one message all that cannot be had.
func Get(t T, programs ...Program) {
	t.Helper()
	var failures error
	for _, p := range programs {
		if _, err := p.get(); err != nil {
			failures = errors.Join(failures, fmt.Errorf("cannot get %s: %w", p.name, err))
		}
	}
	Must(t, failures)
}

// found holds, by name, the one search for each program.
var found sync.Map

// get returns the directory under which p lies.
func (p Program) get() (string, error) {
	search, _ := found.LoadOrStore(p.name, sync.OnceValues(p.find))
	return search.(func() (string, error))()
}

func (p Program) find() (string, error) {
	if path, err := exec.LookPath(p.command); err == nil {
		version, _ := exec.Command(path, "--version").CombinedOutput() // one that fails does not fit
		if regexp.MustCompile(p.fits).Match(version) {
			return filepath.Dir(path), nil
		}
	}
	return once(p.name, func(dir string) error {
		fmt.Fprintf(os.Stderr, "getting %s into %s\n", p.name, dir)
		return p.install(dir)
	})
}

// once fills a directory of the cache, unless some process has done so.
func once(name string, fill func(dir string) error) (string, error) {
	dir := cacheDir(name)
	if err := os.MkdirAll(cacheDir(), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(dir + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	done := filepath.Join(dir, ".complete")
	if _, err := os.Stat(done); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", err
	}
	return dir, os.WriteFile(done, nil, 0o644)
}

// Dir returns the directory of p, which it gets if need be.
func (p Program) Dir(t T) string {
	t.Helper()
	dir, err := p.get()
	if err != nil {
		t.Fatalf("cannot get %s: %v", p.name, err)
	}
	return dir
}

// Command returns one of p's commands.
func (p Program) Command(t T, name string, args ...string) *exec.Cmd {
	t.Helper()
	dir := p.Dir(t)
	for _, sub := range []string{"bin", "usr/lib/" + name, "usr/bin", "usr/sbin", "."} {
		if path, err := exec.LookPath(filepath.Join(dir, sub, name)); err == nil {
			cmd := exec.Command(path, args...)
			libraries, _ := filepath.Glob(filepath.Join(dir, "usr/lib/*-linux-gnu"))
			private, _ := filepath.Glob(filepath.Join(dir, "usr/lib/*-linux-gnu/pulseaudio"))
			merged, _ := filepath.Glob(filepath.Join(dir, "lib/*-linux-gnu"))
			cmd.Env = append(os.Environ(), "TZ=UTC", "LD_LIBRARY_PATH="+strings.Join(append(append(libraries, private...), merged...), ":"))
			return cmd
		}
	}
	t.Fatalf("%s has no command %s", dir, name)
	return nil
}

// Python returns a command of the interpreter, with p's packages.
func (p Program) Python(t T, args ...string) *exec.Cmd {
	cmd := exec.Command("python3", args...)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+p.Dir(t), "PYTHONDONTWRITEBYTECODE=1")
	return cmd
}

// Java returns a command that runs a class from p's libraries.
func (p Program) Java(t T, args ...string) *exec.Cmd {
	t.Helper()
	return Java.Command(t, "java", append([]string{"-cp", filepath.Join(p.Dir(t), "lib", "*")}, args...)...)
}

// Output runs cmd and returns what it printed.
func Output(t T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}
