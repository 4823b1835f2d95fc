package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/glob"
)

// A Reach says which servers a command talks to. The variables and certificates
// of the others need not exist.
type Reach int

// The reaches.
const (
	Everything Reach = iota
	NoDatabases
	Nothing
)

// needs reports whether the setting at a path must have its variables and files.
func (r Reach) needs(path string) bool {
	if r == NoDatabases {
		return !strings.HasPrefix(path, "sources.")
	}
	return r == Everything
}

// Load reads the configuration at path. Every error is an *Error.
func Load(path string, reach Reach) (*Config, error) {
	d := newDecoder(path, reach)
	return d.finish(d.readFile(path), func(c *Config) {
		c.Path, _ = filepath.Abs(path) // it fails only without a working directory
		d.readRuleFiles(c, path)
		checkServers(d, c)
		ruleCompiler{d.faultList}.compile(c)
	})
}

// LoadServers is Load without the rules, of which there need be none yet.
func LoadServers(path string) (*Config, error) {
	d := newDecoder(path, Everything)
	return d.finish(d.readFile(path), func(c *Config) {
		c.Rules = nil
		checkServers(d, c)
	})
}

// Parse is Load for a text, which names no other file and whose servers are not reached.
func Parse(name string, text []byte) (*Config, error) {
	d := newDecoder(name, Nothing)
	return d.finish(d.parse(name, text), func(c *Config) {
		checkServers(d, c)
		ruleCompiler{d.faultList}.compile(c)
	})
}

func newDecoder(path string, reach Reach) *decoder {
	return &decoder{faultList: newFaultList(), reach: reach, hider: &hider{}, dir: filepath.Dir(path)}
}

// finish decodes a file's root, which is nil after a fault, and has check complete the result.
func (d *decoder) finish(root *Node, check func(*Config)) (*Config, error) {
	if root == nil {
		return nil, d.err()
	}
	c := &Config{}
	d.decode(root, reflect.ValueOf(c).Elem(), "", setting{})
	// Where it runs is for the deployment to say, whatever the file was written for.
	c.StateDir = cmp.Or(os.Getenv("INVALIDATOR_STATE_DIR"), beside(d.dir, c.StateDir))
	c.HTTP.Listen = cmp.Or(os.Getenv("INVALIDATOR_HTTP_LISTEN"), c.HTTP.Listen)
	check(c)
	c.hider = d.hider
	if err := d.err(); err != nil {
		return nil, err
	}
	return c, nil
}

// beside resolves a path of the configuration in dir.
func beside(dir, path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

// readRuleFiles adds the rules of each file that rule_files names, once.
func (d *decoder) readRuleFiles(c *Config, configPath string) {
	read := []string{filepath.Clean(configPath)}
	for i, pattern := range c.RuleFiles {
		files, _ := filepath.Glob(beside(glob.Escape(filepath.Dir(configPath)), pattern)) // a bad pattern matches nothing
		// Editors leave hidden copies, and Kubernetes its ..data link.
		files = slices.DeleteFunc(files, func(f string) bool { return strings.HasPrefix(filepath.Base(f), ".") })
		switch path := fmt.Sprintf("rule_files[%d]", i); {
		case len(files) > 0:
		case strings.Contains(pattern, "*"):
			c.Warnings = append(c.Warnings, fmt.Sprintf("%s: no file matches %q", d.places[path], pattern))
		default:
			d.report(path, "there is no file %q", pattern)
		}
		for _, file := range files {
			if !slices.Contains(read, file) {
				read = append(read, file)
				d.readRuleFile(c, file)
			}
		}
	}
}

func (d *decoder) readRuleFile(c *Config, file string) {
	root := d.readFile(file)
	if root == nil {
		return
	}
	var outline struct {
		Rules []*Node `yaml:"rules"`
	}
	d.decode(root, reflect.ValueOf(&outline).Elem(), file, setting{})
	for _, n := range outline.Rules {
		r := &Rule{}
		d.decode(n, reflect.ValueOf(r).Elem(), fmt.Sprintf("rules[%d]", len(c.Rules)), setting{verbatim: true})
		c.Rules = append(c.Rules, r)
	}
}
