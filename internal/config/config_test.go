package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

const clean = `version: 1
sources:
  db:
    type: mysql
    address: "db:3306"
    user: u
    password: "0123"
    database: t
caches:
  cache:
    type: redis
    addresses: ["redis:6379"]
    db: 2
rules:
  - name: r
    table: p
    vars: {n: ["01", "10.50"]}
    keys:
      - "p:{id}:{n}"
`

// load reads text as c.yaml. More files come as names and texts.
func TestExcludedKeysLieBehindThePrefixAndMustNotRepeatIt(t *testing.T) {
	cache := Cache{Prefix: "app:", ExcludeKeys: []string{"session:*", "lock"}}
	for key, excluded := range map[string]bool{"app:session:1": true, "session:1": true, "app:lock": true, "app:locks": false, "app:p:session:1": false} {
		require.Equal(t, excluded, cache.Excludes(key), key)
	}
	for pattern, says := range map[string]string{"app:session:*": "repeats the cache's prefix", "*": "every key"} {
		path := filepath.Join(t.TempDir(), "invalidator.yaml")
		require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, `{version: 1, sources: {db: {type: mysql, address: "db:1", user: u}},
			caches: {c: {type: redis, addresses: "c:1", prefix: "app:", exclude_keys: %q}}, rules: [{name: r, table: t.p, keys: k}]}`, pattern), 0o600))
		_, err := Load(path, Nothing)
		require.ErrorContains(t, err, says)
	}
}

func load(t *testing.T, text string, more ...string) (*Config, error) {
	t.Chdir(t.TempDir())
	for more = append(more, "c.yaml", text); len(more) > 0; more = more[2:] {
		require.NoError(t, os.MkdirAll(filepath.Dir(more[0]), 0o755))
		require.NoError(t, os.WriteFile(more[0], []byte(more[1]), 0o644))
	}
	return Load("c.yaml", Everything)
}

func edited(t *testing.T, old, replacement string) string {
	require.Contains(t, clean, old)
	return strings.Replace(clean, old, replacement, 1)
}

func TestFilesAsPeopleSaveThemGiveTheSameResult(t *testing.T) {
	t.Setenv("NUMBER", "2")
	t.Setenv("EMPTY", "")
	want, err := load(t, clean)
	require.NoError(t, err)
	require.Equal(t, []time.Duration{500 * time.Millisecond, 2 * time.Second, 10 * time.Second}, want.Caches["cache"].DeleteAgainAfter)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "BOM": "\ufeff" + clean, "UTF-16": utf16, "markers": "---\n" + clean + "---\n",
		"no last newline":    strings.TrimSpace(clean),
		"tab after a colon":  edited(t, "user: u", "user:\tu\t# login"),
		"bare template":      edited(t, `"p:{id}:{n}"`, "p:{id}:{n}"),
		"number for text":    edited(t, `"0123"`, "0123"),
		"text for a number":  edited(t, "db: 2", `db: "2"`),
		"bare vars":          edited(t, `["01", "10.50"]`, "[01, 10.50]"),
		"one for a list":     edited(t, `["redis:6379"]`, "redis:6379"),
		"anchors":            "x-redis: &redis {type: redis, db: 9}\n" + edited(t, "type: redis", "<<: *redis"),
		"environment":        edited(t, "db: 2", "db: ${NUMBER}"),
		"default of a value": edited(t, `"0123"`, "0${EMPTY:-1}${NUMBER:-9}${UNSET_NAME:-3}"),
	} {
		got, err := load(t, text)
		require.NoError(t, err, name)
		require.Equal(t, []any{want.Rules, want.Caches, want.Sources["db"].User, "0123"}, []any{got.Rules, got.Caches, got.Sources["db"].User, got.Sources["db"].Password}, name)
	}
}

func TestEachFaultHasOneMessageWithItsCauseAndLine(t *testing.T) {
	bomb := "x-0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 20; i++ {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	for text, want := range map[string]string{
		edited(t, "database:", "databse:") + "    table: t.p\n":          `(?s):8:5: there is no setting "databse"; did you mean "database".*:20:5: table is repeated; it is first set on line 16`,
		edited(t, "    user: u", "\tuser: u"):                            `^c.yaml:6:1: the line is indented with a tab[^\n]*$`,
		edited(t, "    user: u", "    user:\u00a0u"):                     `^c.yaml:6:1: the line holds a no-break space[^\n]*$`,
		edited(t, "    user: u", "\u2002\u2002\u2002\u2002user: u"):      `^c.yaml:6:1: the line holds a no-break space[^\n]*$`,
		"```yaml\n" + clean + "```\n":                                    `^c.yaml:1:1: the line is a Markdown fence; remove it$`,
		edited(t, `"p:{id}:{n}"`, "{id}"):                                `^c.yaml:19:\d+: [^\n]*in quotes[^\n]*$`,
		edited(t, `"p:{id}:{n}"`, "{id}:x"):                              `^c.yaml:19:\d+: [^\n]*in quotes[^\n]*$`,
		edited(t, `"p:{id}:{n}"`, "p: {id}"):                             `^c.yaml:19:\d+: [^\n]*in quotes[^\n]*$`,
		edited(t, "\n      - \"p:{id}:{n}\"", " [p:{id}]"):               `^c.yaml:18:\d+: [^\n]*in quotes[^\n]*$`,
		edited(t, `"0123"`, "*secret"):                                   `^c.yaml:7:1: a value starts with \*, which YAML reads as an alias; put`,
		clean + "    when: ! deleted\n":                                  `^c.yaml:20:11: a value starts with ![^\n]*$`,
		clean + "    when: !deleted\n":                                   `^c.yaml:20:11: a value starts with ![^\n]*$`,
		clean + "    when: a ==\n":                                       `^c.yaml:20:11: rules\[0\].when: [^\n]*$`,
		edited(t, "{n}\"", "{n|lowr}\""):                                 `^c.yaml:19:9: rules\[0\].keys\[0\]: there is no filter "lowr"; did you mean "lower"\?$`,
		edited(t, "db: 2", "db: ${UNSET_NAME}"):                          `^c.yaml:13:9: caches.cache.db: the environment variable UNSET_NAME is not set$`,
		edited(t, "db: 2", "placement: all"):                             `^c.yaml:13:16: [^\n]*a setting of type memcached, not of redis$`,
		edited(t, "db: 2", "tls:"):                                       `^c.yaml:13:\d+: caches.cache.tls: it is empty`,
		edited(t, "db: 2", "tls: {ca_file: no.pem}"):                     `^c.yaml:13:20: [^\n]*no.pem: no such file`,
		edited(t, "type: redis", "type: reddis"):                         `^c.yaml:11:11: [^\n]*did you mean "redis"\?$`,
		edited(t, `"db:3306"`, "db"):                                     `^c.yaml:5:14: sources.db.address: expected one host:port[^\n]*$`,
		edited(t, "    user: u\n", ""):                                   `^c.yaml:4:5: sources.db.user is missing$`,
		edited(t, `["01", "10.50"]`, "{from: 0, to: 2000000000}"):        `^c.yaml:17:\d+: [^\n]*at most 10000[^\n]*$`,
		edited(t, "table: p", "table: p\n    cache: cash"):               `^c.yaml:17:12: [^\n]*did you mean "cache"\?$`,
		edited(t, "user: u", "user: caf\xe9"):                            `^c.yaml:6:1: [^\n]*save the file as UTF-8$`,
		clean + "delete_again_after: 500\n":                              `^c.yaml:20:21: [^\n]*with its unit[^\n]*$`,
		clean + "  - {name: r, table: q, keys: k}\n":                     `^c.yaml:20:12: [^\n]*is also at c.yaml:15:5$`,
		clean + "---\nname: other\n":                                     `^c.yaml:20:1: a second YAML document`,
		clean + "rule_files: nope.yaml\n":                                `^c.yaml:20:13: [^\n]*there is no file "nope.yaml"$`,
		bomb + clean:                                                     `^c.yaml:1:1: with its aliases expanded[^\n]*$`,
		"x-loop: &a [*a]\n" + clean:                                      `^c.yaml:1:1: with its aliases expanded[^\n]*$`,
		clean + strings.Repeat("# "+strings.Repeat("x", 999)+"\n", 5000): `^c.yaml:1:1: the file is larger than 4 MiB[^\n]*$`,
		"": `^c.yaml:1:1: version is missing`,
	} {
		_, err := load(t, text)
		require.Error(t, err, want)
		assert.Regexp(t, want, err.Error())
	}
}

func TestRuleFilesKeepTheirOwnPlacesAndAreNotExpanded(t *testing.T) {
	files := []string{"rules/a.yaml", `rules: [{name: a, table: a, on_gap: park, keys: "${id}"}]`, "rules/.#a.yaml", "{", "rules/empty.yaml", "# none yet"}
	text := clean + "on_gap: purge\nrule_files: [rules/*.yaml, rules/a.yaml, none/*.yaml]\n"
	c, err := load(t, text, files...)
	require.NoError(t, err)
	require.Len(t, c.Rules, 2)
	require.Equal(t, []string{"purge", "park", "${id}"}, []string{c.Rules[0].OnGap["default"], c.Rules[1].OnGap["default"], c.Rules[1].Keys[0].Key})
	require.Len(t, c.Warnings, 1)

	_, err = load(t, text, append(files, "rules/b.yaml", "rules:\n  - {name: b, table: b, keys: '{'}")...)
	require.ErrorContains(t, err, "rules/b.yaml:2:31:")
}

func TestOfflineNeedsNoSecrets(t *testing.T) {
	_, err := load(t, edited(t, "db: 2", "db: ${UNSET_NAME}\n    mode: ${UNSET_NAME}\n    tls: {ca_file: no.pem}")+"kafka: {brokers: '${UNSET_NAME}'}")
	require.Error(t, err)
	_, err = Load("c.yaml", Nothing)
	require.NoError(t, err)
}

func TestAFaultIsReportedBesideASettingThatIsAMapping(t *testing.T) {
	for _, key := range []string{`{key: "p:{id|nosuch}", audit: {contains: v}}`, `k` + "\n    depends_on: [{table: q, match: {a: b}, timeout: 0s, max_rows: 0}]"} {
		_, err := load(t, edited(t, `"p:{id}:{n}"`, key))
		require.Error(t, err, key)
	}
}
