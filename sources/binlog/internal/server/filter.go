package server

import (
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
	"github.com/invalidator/invalidator/sources"
)

// A filter holds the lists of a replica's filter settings, by name.
type filter map[string]string

var filterSettings = []string{
	"replicate_rewrite_db", "replicate_do_db", "replicate_ignore_db",
	"replicate_do_table", "replicate_ignore_table", "replicate_wild_do_table", "replicate_wild_ignore_table",
}

func (f filter) isEmpty() bool {
	return !slices.ContainsFunc(filterSettings, func(name string) bool { return f[name] != "" })
}

// passes reports whether the rows of t arrive under its name, in the server's order of judging.
func (f filter) passes(t sources.Table) bool {
	has := func(setting, name string) bool { return slices.Contains(strings.Split(f[setting], ","), name) }
	fits := func(setting string) bool {
		return slices.ContainsFunc(strings.Split(f[setting], ","), func(pattern string) bool { return glob.Match(likeAsGlob.Replace(pattern), t.String()) })
	}
	// MySQL lists (from,to), and MariaDB from->to.
	rewrites := "," + f["replicate_rewrite_db"]
	switch {
	case strings.Contains(rewrites, ",("+t.DB+","), strings.Contains(rewrites, ","+t.DB+"->"):
		return false
	case f["replicate_do_db"] != "" && !has("replicate_do_db", t.DB):
		return false
	case f["replicate_do_db"] == "" && has("replicate_ignore_db", t.DB):
		return false
	case has("replicate_do_table", t.String()):
		return true
	case has("replicate_ignore_table", t.String()):
		return false
	case fits("replicate_wild_do_table"):
		return true
	}
	return !fits("replicate_wild_ignore_table") && f["replicate_do_table"] == "" && f["replicate_wild_do_table"] == ""
}

// likeAsGlob turns a pattern of LIKE into one of glob.Match. Both escape with a backslash.
var likeAsGlob = strings.NewReplacer(`\%`, `\%`, `\_`, `\_`, `\\`, `\\`, `%`, `*`, `_`, `?`, `*`, `\*`, `?`, `\?`, `[`, `\[`)
