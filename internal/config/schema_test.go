package config

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

var update = flag.Bool("update", false, "rewrite the generated files")

func generated(t *testing.T, path, want string) {
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(want), 0o644))
	}
	have, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, want, string(have), "run make generate")
}

func TestTheSchemaIsInStepAndJudgesAsTheDecoderDoes(t *testing.T) {
	const path = "../../docs/invalidator.schema.json"
	text, err := Schema()
	require.NoError(t, err)
	generated(t, path, string(text))
	schema, err := jsonschema.NewCompiler().Compile(path)
	require.NoError(t, err)
	validate := func(text string) error {
		var v any
		require.NoError(t, yaml.Unmarshal([]byte(text), &v))
		return schema.Validate(v)
	}

	files, err := filepath.Glob("../../deploy/*/invalidator.yaml")
	require.NoError(t, err)
	require.Len(t, files, 2)
	for _, file := range append(files, "../../docs/example.yaml") {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, validate(string(text)), file)
		_, err = Load(file, Nothing)
		require.NoError(t, err)
	}
	for _, fault := range []string{"on_gaps: park", "on_gap: later", "shutdown_timeout: 20", "kafka: {}"} {
		require.Error(t, validate(clean+fault), fault)
	}
}

// reference lists the settings of t and of all that lies under it.
func reference(t reflect.Type, prefix string) (rows string) {
	for _, s := range settingsOf(t) {
		doc, fallback := s.doc, ""
		if s.only != "" {
			doc = "(" + s.only + ") " + doc
		}
		if len(s.enum) > 1 {
			doc += " Values: `" + strings.Join(s.enum, "`, `") + "`."
		}
		if s.required {
			fallback = "required"
		} else if s.fallback != "" {
			fallback = "`" + s.fallback + "`"
		}
		rows += fmt.Sprintf("| `%s%s` | %s | %s |\n", prefix, s.name, fallback, doc)
		inner, path := s.Type, prefix+s.name
		for ; inner != nodeType && (inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Map || inner.Kind() == reflect.Slice); inner = inner.Elem() {
			path += map[reflect.Kind]string{reflect.Map: ".NAME", reflect.Slice: "[]"}[inner.Kind()]
		}
		if inner.Kind() == reflect.Struct && inner != reflect.TypeFor[TLS]() {
			rows += reference(inner, path+".")
		}
	}
	return rows
}

func TestTheManualListsEverySetting(t *testing.T) {
	const path, head = "../../docs/configuration.md", "| Setting | Default | Meaning |\n|---|---|---|\n"
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	prose, _, _ := strings.Cut(string(text), head)
	generated(t, path, prose+head+reference(reflect.TypeFor[Config](), "")+reference(reflect.TypeFor[TLS](), "….tls."))
}
