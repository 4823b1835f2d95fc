package mongostream

import (
	"context"
	"errors"

	"github.com/invalidator/invalidator/sources"
)

// A checker says what stands in the way of streaming from a deployment, and what would be better.
type checker struct{ *deployment }

// Check implements sources.Source.
func (c checker) Check(ctx context.Context) (problems []sources.Problem, err error) {
	if _, err := c.now(ctx); err != nil {
		return nil, c.named(err)
	}
	cursor, err := newStream(c.deployment).open(ctx, position{})
	if err != nil {
		problems = append(problems, c.denied(err))
	} else {
		_ = cursor.Close(ctx) // opening it was the test
	}
	if id, sharded, err := c.clusterID(ctx); err == nil && sharded && id == "" {
		problems = append(problems, sources.Problem{
			Warning: true,
			What:    "the cluster's id cannot be read, so resharding or movePrimary is taken for a rebuilt cluster, and is a gap",
			Remedy:  "grant the user find on config.version",
		})
	}
	return problems, nil
}

func (c checker) denied(err error) sources.Problem {
	if errors.Is(err, errNoImages) {
		return sources.Problem{What: err.Error(), Remedy: "key on _id alone, or upgrade the server"}
	}
	role := "readAnyDatabase, since the rules span databases"
	if db := newScope(c.opts.Watches).database; db != "" {
		role = "read on " + db
	}
	return sources.Problem{What: "the change stream cannot be opened: " + err.Error(), Remedy: "grant the user the role " + role}
}

// Advise implements sources.Advisor.
func (c checker) Advise(ctx context.Context) (found []sources.Problem, err error) {
	primary, err := hello(ctx, c.client())
	if err != nil || primary.Host == "" {
		return nil, c.named(err)
	}
	if _, err := status(ctx, c.client()); isRefused(err) {
		found = append(found, sources.Problem{
			Warning: true,
			What:    "the user may not run serverStatus, so every election and every restart of the primary is a gap",
			Remedy:  "grant the user the action serverStatus, or the role clusterMonitor",
		})
	}
	if _, err := wasHandedOver(ctx, c.client(), 0); isRefused(err) && len(primary.readable()) > 1 {
		found = append(found, sources.Problem{
			Warning: true,
			What:    "the user may not run replSetGetStatus, so even a clean stop of the primary is a gap",
			Remedy:  "grant the user the action replSetGetStatus, or the role clusterMonitor",
		})
	}
	return found, nil
}
