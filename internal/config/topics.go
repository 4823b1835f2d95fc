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

func (sc *serverCheck) checkTopics(path string, s *Source) {
	if s.Topics != nil && len(s.Topics) == 0 {
		sc.report(path+".topics", "it names no topic")
	}
	for i, name := range s.Topics {
		if !topicGlob.MatchString(name) {
			sc.report(fmt.Sprintf("%s.topics[%d]", path, i), "%q is not the name of a topic, with * for any run of characters", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.Columns)) {
		if _, err := coltype.Declare(name, s.Columns[name]); err != nil {
			sc.report(path+".columns."+name, "%v", err)
		}
	}
	sc.checkSASL(path+".sasl", s.SASL)
	switch {
	case s.Brokers != nil:
		sc.checkAddresses(path+".brokers", s.Brokers)
	case sc.kafka == nil:
		sc.report(path, "brokers is missing; give it, or a section kafka")
	default: // a login goes only to the brokers that it was given for
		s.cluster = &Kafka{Brokers: sc.kafka.Brokers, SASL: cmp.Or(s.SASL, sc.kafka.SASL), TLS: cmp.Or(s.TLS, sc.kafka.TLS)}
	}
}

var errRelayed = errors.New("a source of type kafka has no database to ask")

// Cluster returns the brokers that hold the topics of a source of type kafka.
func (s *Source) Cluster() *Kafka {
	return cmp.Or(s.cluster, &Kafka{Brokers: s.Brokers, SASL: s.SASL, TLS: s.TLS})
}
