package mongostream

import (
	"context"
	"errors"

	"github.com/invalidator/invalidator/sources"
)

// Check implements sources.Source.
func (s *Source) Check(ctx context.Context) (problems []sources.Problem, err error) {
	if _, err := s.now(ctx); err != nil {
		return nil, s.named(err)
	}
	probe := session{stream: s.newStream()}
	cursor, err := probe.open(ctx)
	if err != nil {
		problems = append(problems, s.denied(err))
	} else {
		_ = cursor.Close(ctx) // opening it was the test
	}
	if id, sharded, err := s.clusterID(ctx); err == nil && sharded && id == "" {
		problems = append(problems, sources.Problem{
			Warning: true, What: "the cluster's id cannot be read, so resharding or movePrimary is taken for a rebuilt cluster, and is a gap",
			Remedy: "grant the user find on config.version",
		})
	}
	return problems, nil
}

func (s *Source) denied(err error) sources.Problem {
	if errors.Is(err, errNoImages) {
		return sources.Problem{What: err.Error(), Remedy: "key on _id alone, or upgrade the server"}
	}
	role := "readAnyDatabase, since the rules span databases"
	if db := newScope(s.opts.Watches).database; db != "" {
		role = "read on " + db
	}
	return sources.Problem{What: "the change stream cannot be opened: " + err.Error(), Remedy: "grant the user the role " + role}
}
