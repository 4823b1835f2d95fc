package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/invalidator/invalidator/internal/config"
	"github.com/invalidator/invalidator/internal/system"
	"github.com/invalidator/invalidator/internal/tools/derive"
	"github.com/invalidator/invalidator/internal/tools/ruletext"
	"github.com/invalidator/invalidator/keymap/nearest"
	"github.com/invalidator/invalidator/sources"
)

func (a *app) derive() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "derive",
		Short: "Print the rules of a key, from the query that fills it",
		Example: `  invalidator derive --key 'order:{id}' --sql 'SELECT o.total, c.name FROM orders o JOIN customers c ON c.id = o.customer_id WHERE o.id = {id}' > rules/order.yaml
  invalidator derive --key 'feed:{user}:{page}' --sql - < feed.sql`,
		Args: cobra.NoArgs,
	}
	key := cmd.Flags().String("key", "", "the `TEMPLATE` of the key")
	queries := cmd.Flags().StringArray("sql", nil, "the `SELECT`, with the key's placeholders; - reads standard input. Repeat it if the value is made from several")
	name := cmd.Flags().String("name", "", "the name of the first rule; by default, the words of the key")
	source := a.name(cmd, "source", "the source that the query runs on, if there are several")
	cache := a.name(cmd, "cache", "the cache that holds the key, if there are several")
	required(cmd, "key", "sql")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := config.LoadServers(a.configPath)
		if err != nil {
			return err
		}
		job := derivation{Request: derive.Request{Key: *key, Queries: *queries, Name: *name}, config: cfg}
		job.source, err = oneOf(source, cfg.Sources)
		if err != nil {
			return err
		}
		job.cache, err = oneOf(cache, cfg.Caches)
		if err != nil {
			return err
		}
		text, err := job.run(cmd.Context(), cmd.InOrStdin())
		if err != nil {
			return failure{fmt.Errorf("%s", cfg.Redact(err.Error()))}
		}
		_, err = io.WriteString(a.stdout, text)
		return err
	}
	return cmd
}

// oneOf returns the name that a flag has, or the only one there is.
func oneOf[T any](f *nameFlag, among map[string]T) (string, error) {
	names := slices.Sorted(maps.Keys(among))
	switch {
	case f.value == "" && len(names) == 1:
		return names[0], nil
	case f.value == "":
		return "", fmt.Errorf("--%s is missing; name one of %v", f.kind, names)
	case !slices.Contains(names, f.value):
		return "", fmt.Errorf("--%s: %q is not defined%s", f.kind, f.value, nearest.Hint(f.value, names))
	}
	return f.value, nil
}

// A derivation is the work of one command.
type derivation struct {
	derive.Request
	config        *config.Config
	source, cache string
}

// run returns a file for rule_files.
func (d derivation) run(ctx context.Context, stdin io.Reader) (string, error) {
	var err error
	if i := slices.Index(d.Queries, "-"); i >= 0 {
		d.Queries[i], err = readText(stdin, derive.MaxQueryBytes)
		if err != nil {
			return "", err
		}
	}
	source := d.config.Sources[d.source]
	db, err := system.OpenSource(source, nil, slog.Default(), nil)
	if err != nil {
		return "", err
	}
	defer db.Close()
	dictionary, isSQL := db.(sources.Dictionary)
	if !isSQL {
		return "", fmt.Errorf("source %s is no SQL database that can be asked for its tables; write its rules by hand", d.source)
	}
	deriver := derive.Deriver{Dictionary: dictionary, Postgres: source.Type == config.Postgres, Home: source.Database}
	rules, err := deriver.Derive(ctx, d.Request)
	if err == nil {
		err = ruletext.AddTests(rules, source, d.config.Caches[d.cache])
	}
	if err != nil {
		return "", err
	}

	text := ruletext.Comment("", "The key "+d.Key+" holds the result of:")
	for _, query := range d.Queries {
		text += "#\n" + ruletext.Comment("", strings.TrimSpace(query))
	}
	text += "\nrules:\n"
	for _, r := range rules {
		if len(d.config.Sources) > 1 {
			r.Source = d.source
		}
		if len(d.config.Caches) > 1 {
			r.Cache = d.cache
		}
		text += r.String()
	}
	return text, nil
}

// readText returns more than a limit only by a byte. It takes UTF-16 too, if that starts with its mark.
func readText(r io.Reader, limit int64) (string, error) {
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	return string(text), err
}

// maxQueriesBytes is the limit on the file of init --queries.
const maxQueriesBytes = 16 << 20

func readQueries(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	text, err := readText(f, maxQueriesBytes)
	if len(text) > maxQueriesBytes {
		return "", fmt.Errorf("%s is larger than %d MiB; give each statement once", path, maxQueriesBytes>>20)
	}
	return text, err
}
