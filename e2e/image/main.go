// Command image writes the image of deploy/Dockerfile as an OCI archive, with no container engine.
package main

import (
	"archive/tar"
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/pem"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"

	"go.yaml.in/yaml/v3"

	"github.com/invalidator/invalidator/e2e/lab"
)

const user = 65532

// config returns how the Dockerfile says that the image runs.
func config(t lab.T) (c v1.Config) {
	text, err := os.ReadFile(filepath.Join(lab.Root(t), "deploy/Dockerfile"))
	lab.Must(t, err)
	for line := range strings.Lines(string(text)) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); instruction {
		case "FROM":
			c = v1.Config{}
		case "USER":
			c.User = rest
		case "WORKDIR":
			c.WorkingDir = rest
		case "ENV":
			c.Env = append(c.Env, strings.Fields(rest)...)
		case "EXPOSE":
			c.ExposedPorts = map[string]struct{}{rest + "/tcp": {}}
		case "ENTRYPOINT":
			lab.Must(t, json.Unmarshal([]byte(rest), &c.Entrypoint))
		case "CMD":
			lab.Must(t, json.Unmarshal([]byte(rest), &c.Cmd))
		}
	}
	return c
}

func main() {
	out := flag.String("o", "invalidator.oci.tar", "the archive to write")
	arch := flag.String("arch", runtime.GOARCH, "the processor")
	name := flag.String("name", "docker.io/library/invalidator", "the image's name in the archive")
	tag := flag.String("tag", "", "its tag, by default the one that the chart asks for")
	flag.Parse()
	s := lab.NewSession()

	files := filesystem(s, compile(s, *arch))
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil }, tarball.WithMediaType(types.OCILayer))
	lab.Must(s, err)
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
		&v1.ConfigFile{OS: "linux", Architecture: *arch, RootFS: v1.RootFS{Type: "layers"}, Config: config(s)})
	lab.Must(s, err)
	image, err = mutate.AppendLayers(image, layer)
	lab.Must(s, err)

	dir, err := layout.Write(lab.Dir(s), empty.Index)
	lab.Must(s, err)
	lab.Must(s, dir.AppendImage(image, layout.WithAnnotations(names(*name, cmp.Or(*tag, appVersion(s))))))
	lab.Must(s, os.MkdirAll(filepath.Dir(*out), 0o755))
	lab.Output(s, exec.Command("tar", "-cf", *out, "-C", string(dir), "oci-layout", "index.json", "blobs"))
	s.Exit(0)
}

// names returns the annotations by which skopeo finds the image, and under which containerd and Docker import it.
func names(name, tag string) map[string]string {
	return map[string]string{"org.opencontainers.image.ref.name": tag, "io.containerd.image.name": name + ":" + tag}
}

func appVersion(t lab.T) string {
	text, err := os.ReadFile(filepath.Join(lab.Root(t), "deploy/chart/Chart.yaml"))
	lab.Must(t, err)
	var chart struct {
		AppVersion string `yaml:"appVersion"`
	}
	lab.Must(t, yaml.Unmarshal(text, &chart))
	return chart.AppVersion
}

func compile(t lab.T, arch string) []byte {
	path := filepath.Join(lab.Dir(t), "invalidator")
	cmd := lab.Go("build", "-ldflags=-s", "-o", path, "./cmd/invalidator")
	cmd.Dir, cmd.Env = lab.Root(t), append(cmd.Env, "GOOS=linux", "GOARCH="+arch)
	lab.Output(t, cmd)
	binary, err := os.ReadFile(path)
	lab.Must(t, err)
	return binary
}

// filesystem returns the one layer. Its authorities are Mozilla's, not those that the building machine trusts.
func filesystem(t lab.T, binary []byte) []byte {
	var authorities []byte
	for root := range bundle.Roots() {
		if root.Constraint == nil { // a file cannot say how far another is trusted
			authorities = append(authorities, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for _, file := range []struct {
		name    string
		owner   int
		content []byte
	}{
		{"etc/invalidator/", 0, nil},
		{"etc/ssl/certs/ca-certificates.crt", 0, authorities},
		{"tmp/", user, nil},
		{"usr/local/bin/invalidator", 0, binary},
		{"var/lib/invalidator/", user, nil},
	} {
		lab.Must(t, w.WriteHeader(&tar.Header{Name: file.name, Mode: 0o755, Uid: file.owner, Gid: file.owner, Size: int64(len(file.content))}))
		_, err := w.Write(file.content)
		lab.Must(t, err)
	}
	lab.Must(t, w.Close())
	return layer.Bytes()
}
