package lab

import (
	"path/filepath"
	"strings"
)

// StartVarnish starts one in front of an origin. The VCL must name the origin's address as "app:8080".
func StartVarnish(t T, vcl, origin string) *Process {
	t.Helper()
	p := NewProcess(t)
	modules, err := filepath.Glob(filepath.Join(Varnish.Dir(t), "usr/lib/*/varnish/vmods"))
	Must(t, err)
	file := p.Write("default.vcl", strings.ReplaceAll(vcl, `"app:8080"`, `"`+origin+`"`))
	p.Cmd = Varnish.Command(t, "varnishd", "-F", "-j", "none", "-T", "none", "-n", p.Path("work"), "-a", p.Addr, "-f", file, "-s", "malloc,32m",
		"-p", "vmod_path="+strings.Join(modules, ":"), "-p", "thread_pools=1", "-p", "thread_pool_min=20", "-p", "vsl_space=1m")
	p.Start()
	return p
}
