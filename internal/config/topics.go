package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/invalidator/invalidator/sources/topic/coltype"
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
		if _, err := coltype.Declare(name, s.Columns[name]); err != nil {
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

// Cluster returns the brokers that hold the topics of a source of type kafka.
func (s *Source) Cluster() *Kafka {
	return cmp.Or(s.cluster, &Kafka{Brokers: s.Brokers, SASL: s.SASL, TLS: s.TLS})
}
