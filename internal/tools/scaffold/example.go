package scaffold

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/capture/mapping"
	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/internal/tools/scaffold/infer"
	"github.com/invalidator/invalidator/keymap"
	"github.com/invalidator/invalidator/sources"
)

// testFor returns an item of tests: an invented row of t, and the keys that it gives.
func testFor(source *config.Source, f *infer.Family, keys []key) (string, error) {
	spec := keymap.Rule{Tables: []sources.Table{f.Table}, Caches: []keymap.Cache{{}}}
	for _, k := range keys {
		spec.Keys = append(spec.Keys, k.Key)
	}
	t := f.Members[0]
	t.Table.DB = strings.ReplaceAll(f.Table.DB, "*", "example")
	m, err := source.Compile(spec)
	if err != nil {
		return "", err
	}
	watch, _ := m.Watches().For(t.Table)
	after := map[string]any{}
	row := []sources.Value{}
	for _, field := range watch.Fields {
		v := invent(t, field)
		row = append(row, v)
		if v.Kind == sources.Integer {
			setPath(after, field, json.Number(v.Text))
		} else {
			setPath(after, field, v.Text)
		}
	}
	mapper := m.NewMapper()
	mapper.Add(&sources.Change{Table: t.Table, After: row})
	deletes, _ := mapper.Take() // a gap shows as a test that fails
	var stored []string
	for _, d := range deletes[""] {
		stored = append(stored, literal(mapping.KeyOf("", d).Expected()))
	}
	return fmt.Sprintf("{table: %s, after: %s, keys: [%s]}", literal(t.Table.String()), flow(after), strings.Join(stored, ", ")), nil
}

// invent returns an example for a field: an integer, or else a text.
func invent(t sources.TableInfo, field string) sources.Value {
	for _, c := range slices.Concat(t.Columns, t.Fields) {
		if c.Name != field {
			continue
		}
		v := sources.Value{Kind: sources.Text, Text: ruletext.Invent(c)}
		if c.Kind == sources.Integer {
			v.Kind = sources.Integer
		}
		return v
	}
	return sources.Value{Kind: sources.Text, Text: "Example"}
}

// setPath sets a field that a dotted path names, and makes the documents on the way.
func setPath(document map[string]any, path string, value any) {
	head, rest, nested := strings.Cut(path, ".")
	if !nested {
		document[head] = value
		return
	}
	inner, ok := document[head].(map[string]any)
	if !ok {
		inner = map[string]any{}
		document[head] = inner
	}
	setPath(inner, rest, value)
}

// flow writes a document as YAML on one line.
func flow(value any) string {
	switch v := value.(type) {
	case map[string]any:
		var pairs []string
		for _, name := range slices.Sorted(maps.Keys(v)) {
			pairs = append(pairs, literal(name)+": "+flow(v[name]))
		}
		return "{" + strings.Join(pairs, ", ") + "}"
	case string:
		return literal(v)
	}
	return fmt.Sprint(value)
}
