package lab

import (
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"
)

func run(name string, args ...string) error {
	if out, err := exec.Command(name, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", name, err, out[max(len(out)-2000, 0):])
	}
	return nil
}

func need(advice string, commands ...string) error {
	for _, c := range commands {
		if _, err := exec.LookPath(c); err != nil {
			return fmt.Errorf("%s is not on PATH; %s", c, advice)
		}
	}
	return nil
}

func conda(specs ...string) func(string) error {
	return func(dir string) error {
		// Two runs at once would unpack the packages that they share over each other.
		lock := flock.New(cacheDir("conda.lock"))
		if err := lock.Lock(); err != nil {
			return err
		}
		defer lock.Close()
		for _, tool := range []string{"micromamba", "mamba", "conda"} {
			if _, err := exec.LookPath(tool); err == nil {
				return run(tool, append([]string{"create", "-q", "-y", "-p", dir, "--override-channels", "-c", "conda-forge"}, specs...)...)
			}
		}
		return errors.New("install micromamba, mamba or conda")
	}
}

// debian unpacks packages, and the libraries that the system lacks, without
// installing them.
func debian(packages ...string) func(string) error {
	return func(dir string) error {
		if err := need("install "+packages[0]+" yourself", "apt-get", "dpkg"); err != nil {
			return err
		}
		state := filepath.Join(dir, "apt")
		defer os.RemoveAll(state)
		for _, sub := range []string{"lists/partial", "archives/partial"} {
			if err := os.MkdirAll(filepath.Join(state, sub), 0o755); err != nil {
				return err
			}
		}
		apt := func(args ...string) error {
			return run("apt-get", append([]string{"-qq", "-o", "Debug::NoLocking=1", "-o", "Dir::Cache=" + state, "-o", "Dir::State::Lists=" + state + "/lists"}, args...)...)
		}
		// One repository that is away need not be the one with the packages.
		stale := apt("update")
		if err := apt(append([]string{"install", "-y", "--reinstall", "--download-only", "--no-install-recommends"}, packages...)...); err != nil {
			return errors.Join(stale, err)
		}
		archives, err := filepath.Glob(filepath.Join(state, "archives", "*.deb"))
		for _, archive := range archives {
			err = errors.Join(err, run("dpkg", "-x", archive, dir))
		}
		return err
	}
}

// kafkaJars lists the broker's libraries as sha256sum does, by their paths in Maven Central.
//
//go:embed kafka.sha256
var kafkaJars string

// jars fetches a fixed list of libraries, for which neither Maven nor Java is needed.
func jars(list string) func(string) error {
	return func(dir string) error {
		lib := filepath.Join(dir, "lib")
		if err := os.MkdirAll(lib, 0o755); err != nil {
			return err
		}
		var downloads errgroup.Group
		downloads.SetLimit(4)
		for line := range strings.Lines(list) {
			sum, jar, _ := strings.Cut(strings.TrimSpace(line), "  ")
			downloads.Go(func() error { return download("https://repo.maven.apache.org/maven2/"+jar, sum, lib) })
		}
		return downloads.Wait()
	}
}

// download stores a file in dir, if it has the SHA-256 sum.
func download(url, sum, dir string) error {
	reply, err := (&http.Client{Timeout: 5 * time.Minute}).Get(url)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, reply.Status)
	}
	content, err := io.ReadAll(reply.Body)
	if err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	if fmt.Sprintf("%x", sha256.Sum256(content)) != sum {
		return fmt.Errorf("%s does not have the checksum %s", url, sum)
	}
	return os.WriteFile(filepath.Join(dir, path.Base(url)), content, 0o644)
}

func maven(artifacts ...string) func(string) error {
	return func(dir string) error {
		if err := errors.Join(need("install Java 17 or later, and Maven", "java", "mvn"), os.MkdirAll(dir, 0o755)); err != nil {
			return err
		}
		pom := "<project><modelVersion>4.0.0</modelVersion><groupId>lab</groupId><artifactId>lab</artifactId><version>1</version><dependencies>"
		for _, artifact := range artifacts {
			id := strings.Split(artifact, ":")
			pom += fmt.Sprintf("<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>", id[0], id[1], id[2])
		}
		file := filepath.Join(dir, "pom.xml")
		if err := os.WriteFile(file, []byte(pom+"</dependencies></project>"), 0o644); err != nil {
			return err
		}
		return run("mvn", "-B", "-q", "-f", file, "-DoutputDirectory="+filepath.Join(dir, "lib"),
			"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies")
	}
}

func pip(requirements ...string) func(string) error {
	return func(dir string) error {
		if err := need("install Python 3.10 or later, with pip", "python3"); err != nil {
			return err
		}
		return run("python3", append([]string{"-m", "pip", "install", "-q", "--target", dir}, requirements...)...)
	}
}

func npm(packages ...string) func(string) error {
	return func(dir string) error {
		if err := need("install Node.js 20 or later, with npm", "node", "npm"); err != nil {
			return err
		}
		return run("npm", append([]string{"install", "--silent", "--no-audit", "--ignore-scripts", "--prefix", dir}, packages...)...)
	}
}
