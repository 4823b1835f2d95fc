package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/topic"
)

var topicGlob = regexp.MustCompile(`^[A-Za-z0-9._*-]+$`)

func (d *decoder) checkTopics(path string, s *Source) {
	if s.Topics != nil && len(s.Topics) == 0 {
		d.report(path+".topics", "it names no topic")
	}
	for i, name := range s.Topics {
		if !topicGlob.MatchString(name) {
			d.report(fmt.Sprintf("%s.topics[%d]", path, i), "%q is not the name of a topic, with * for any run of characters", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Columns)) {
		if err := topic.CheckColumn(name, s.Columns[name]); err != nil {
			d.report(path+".columns."+name, "%v", err)
		}
	}
	d.checkSASL(path+".sasl", s.SASL)
	switch {
	case s.Brokers != nil:
		d.checkAddresses(path+".brokers", s.Brokers)
	case d.kafka == nil:
		d.report(path, "brokers is missing; give it, or a section kafka")
	default: // a login goes only to the brokers that it was given for
		s.cluster = &Kafka{Brokers: d.kafka.Brokers, SASL: cmp.Or(s.SASL, d.kafka.SASL), TLS: cmp.Or(s.TLS, d.kafka.TLS)}
	}
}

var errRelayed = errors.New("a source of type kafka has no database to ask")

// refuseQueries reports the settings of a rule that need a database.
func (d *decoder) refuseQueries(path string, r *Rule) {
	refuse := func(setting string, used bool) {
		if used {
			d.report(path+"."+setting, "%v", errRelayed)
			d.doubtful[path+"."+setting] = true
		}
	}
	refuse("lookup", r.Lookup != nil)
	refuse("depends_on", len(r.DependsOn) > 0)
	for i, k := range r.Keys {
		refuse(fmt.Sprintf("keys[%d].audit", i), k.Audit != nil)
	}
}

func openTopics(s *Source, watches sources.Watches, logger *slog.Logger, onError func(error)) (Database, error) {
	cluster := cmp.Or(s.cluster, &Kafka{Brokers: s.Brokers, SASL: s.SASL, TLS: s.TLS}).Cluster()
	source, err := topic.New(topic.Options{
		Brokers: cluster.Brokers, TLS: cluster.TLS, Mechanism: cluster.Mechanism, User: cluster.User, Password: cluster.Password, ReadPassword: cluster.ReadPassword,
		Format: s.Format, Topics: s.Topics, Columns: s.Columns, Location: s.Location, Watches: watches, Logger: logger, OnError: onError,
	})
	return relayed{source}, err
}

// relayed completes a Database with the calls that refuseQueries keeps every rule from needing.
type relayed struct{ *topic.Source }

func (relayed) Sweep(context.Context, sources.Table, []string, func([][]sources.Value) error) error {
	return errRelayed
}

func (relayed) QueryAny(context.Context, sources.Query, [][]sources.Value) ([][]sources.Value, error) {
	return nil, errRelayed
}

func (relayed) QueryEach(context.Context, sources.Query, [][]sources.Value) ([][][]sources.Value, error) {
	return nil, errRelayed
}

func (relayed) Describe(context.Context, sources.Query) ([]sources.Column, error) {
	return nil, errRelayed
}

func (relayed) Passing(error) bool { return false }
