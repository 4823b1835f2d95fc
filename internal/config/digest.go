package config

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/invalidator/invalidator/keymap"
)

// digest is short enough for a label, and long enough never to repeat.
func digest(v any) string {
	text, _ := json.Marshal(v) // texts, numbers, lists and maps cannot fail
	return fmt.Sprintf("%.6x", sha256.Sum256(text))
}

// Digest changes with every setting but the secrets, and those that say where
// one worker listens and keeps its files. Comments and layout do not count.
func (c *Config) Digest() string {
	shared := *c
	shared.StateDir = ""
	shared.HTTP = HTTP{}
	shared.RuleFiles = nil
	return digest(settingValues(reflect.ValueOf(shared), false))
}

// AccessDigest changes with the settings that say where a cache is and who logs in, and not with its secrets.
func (c *Cache) AccessDigest() string {
	return digest([]any{c.Type, c.Addresses, c.Mode, c.MasterName, c.DB, c.User, settingValues(reflect.ValueOf(c.TLS), false)})
}

// Same reports whether a worker would run just as it does with another configuration.
func (c *Config) Same(other *Config) bool {
	return reflect.DeepEqual(settingValues(reflect.ValueOf(c), true), settingValues(reflect.ValueOf(other), true))
}

// settingValues returns the settings in v as plain lists and maps.
func settingValues(v reflect.Value, secrets bool) any {
	var values []any
	switch {
	case v.IsZero():
		return nil
	case v.Type() == nodeType:
		return v.Interface().(*Node).plain()
	case v.Type() == varType:
		return v.Interface()
	case v.Kind() == reflect.Pointer:
		return settingValues(v.Elem(), secrets)
	case v.Kind() == reflect.Struct:
		named := map[string]any{}
		if t, ok := v.Interface().(TLS); ok && secrets {
			named["authorities"] = t.authorities
		}
		for _, s := range settingsOf(v.Type()) {
			value := settingValues(v.FieldByIndex(s.Index), secrets)
			if value != nil && (secrets || !s.secret) {
				named[s.name] = value
			}
		}
		return named
	case v.Kind() == reflect.Map:
		named := map[string]any{}
		for name, item := range v.Seq2() {
			named[name.String()] = settingValues(item, secrets)
		}
		return named
	case v.Kind() == reflect.Slice:
		for _, item := range v.Seq2() {
			values = append(values, settingValues(item, secrets))
		}
		return values
	}
	return v.Interface()
}

func (n *Node) plain() any {
	values := []any{n.text}
	for _, child := range slices.Concat(n.names, n.items) {
		values = append(values, child.plain())
	}
	return values
}

// sign gives a rule its digests.
func (r *Rule) sign(spec keymap.Rule, c *Config) {
	spellings := []any{c.Sources[r.Source].Timezone}
	places := slices.Clone(spellings)
	for _, cache := range spec.Caches {
		settings := c.Caches[cache.Name]
		spelling := []any{settings.DB, settings.Encoding}
		if settings.FieldEncoding == "java" { // the default leaves stored digests as they are
			spelling = append(spelling, "java fields")
		}
		spellings = append(spellings, spelling...)
		places = slices.Concat(places, []any{settings.Addresses, settings.MasterName}, spelling)
	}
	r.Digest = digest([]any{spec, spellings})
	r.DigestV1 = digest([]any{spec, places})
	r.KeysDigest = digest([]any{spec.Tables, spec.Keys, spec.Vars})
}
