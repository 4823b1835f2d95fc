//go:build e2e

package e2e

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/e2e/lab"
)

func TestTheImageRuns(t *testing.T) {
	t.Parallel()
	archive, root := filepath.Join(lab.Dir(t), "image.tar"), lab.Dir(t)
	lab.Output(t, lab.Go("run", "./image", "-o", archive))
	lab.Output(t, exec.Command("tar", "-xf", archive, "-C", filepath.Dir(archive)))
	index, err := layout.ImageIndexFromPath(filepath.Dir(archive))
	require.NoError(t, err)
	require.NoError(t, validate.Index(index))
	manifest, err := index.IndexManifest()
	require.NoError(t, err)
	require.Equal(t, "docker.io/library/invalidator:0.1.0", manifest.Manifests[0].Annotations["io.containerd.image.name"])
	require.Contains(t, read(t, chart+"/Chart.yaml"), "appVersion: 0.1.0")
	image, err := index.Image(manifest.Manifests[0].Digest)
	require.NoError(t, err)
	parts, err := image.Manifest()
	require.NoError(t, err)
	for _, layer := range parts.Layers { // tar inflates them far quicker than Go does under the race detector
		lab.Output(t, exec.Command("tar", "-xzf", filepath.Join(filepath.Dir(archive), "blobs", layer.Digest.Algorithm, layer.Digest.Hex), "-C", root))
	}
	require.Greater(t, strings.Count(read(t, root+"/etc/ssl/certs/ca-certificates.crt"), "BEGIN"), 50)
	file, err := image.ConfigFile()
	require.NoError(t, err)
	config := file.Config

	db, cache := mysqlWithP(t), lab.StartRedis(t, lab.Redis)
	w := newWorkerOf(t, filepath.Join(root, "usr/local/bin", config.Entrypoint[0]), settings(db.Source(), cache.Settings(), ruleP))
	lab.Output(t, exec.Command("cp", w.Path("invalidator.yaml"), root+config.WorkingDir))
	w.Cmd.Args, w.Cmd.Dir, w.Cmd.Env = slices.Concat(config.Entrypoint, config.Cmd), root+config.WorkingDir, nil
	for _, variable := range config.Env {
		w.Cmd.Env = append(w.Cmd.Env, strings.NewReplacer("=/", "="+root+"/", ":9480", w.Addr).Replace(variable))
	}
	w.Start()
	clears(t, db, cache, 1, 1)
	require.DirExists(t, root+"/var/lib/invalidator/checkpoints")
}
