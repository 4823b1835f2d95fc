package mongostream

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/invalidator/invalidator/sources"
)

// Check implements sources.Source.
func (s *Source) Check(ctx context.Context) (problems []sources.Problem, err error) {
	if _, err := s.now(ctx); err != nil {
		return nil, s.named(err)
	}
	probe := session{stream: s.newStream()}
	cursor, err := probe.open(ctx)
	switch {
	case err == nil:
		_ = cursor.Close(ctx) // opening it was the test
	case !isAboutView(err): // of which checkCollection tells
		problems = append(problems, s.denied(err))
	}
	if id, sharded, err := s.clusterID(ctx); err == nil && sharded && id == "" {
		problems = append(problems, sources.Problem{
			Warning: true, What: "the cluster's id cannot be read, so resharding or movePrimary is taken for a rebuilt cluster, and is a gap",
			Remedy: "grant the user find on config.version",
		})
	}
	return problems, nil
}

func isAboutView(err error) bool {
	const notSupportedOnView = 166
	refusal, ok := errors.AsType[mongo.CommandError](err)
	return ok && refusal.Code == notSupportedOnView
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
