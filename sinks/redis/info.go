package redis

import (
	"context"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// An info is the reply to INFO.
type info map[string]string

func parseInfo(text string) info {
	reply := info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			reply[name] = value
		}
	}
	return reply
}

// askInfo gives an empty reply for a server that refuses the command.
func askInfo(ctx context.Context, client goredis.Cmdable) (info, error) {
	text, err := client.Info(ctx).Result()
	if refusesCommand(err) {
		return info{}, nil
	}
	return parseInfo(text), err
}

// askCalls returns how often each command has been called, by its name. It is empty for a server that does not tell.
func askCalls(ctx context.Context, client goredis.Cmdable) (map[string]string, error) {
	text, err := client.Info(ctx, "commandstats").Result()
	if err != nil && !answered(err) {
		return nil, err
	}
	calls := map[string]string{}
	for name, stats := range parseInfo(text) {
		count, _, _ := strings.Cut(strings.TrimPrefix(stats, "calls="), ",")
		calls[strings.TrimPrefix(name, "cmdstat_")] = count
	}
	return calls, nil
}

// swapsField is where a probe notes among the server's own fields how often SWAPDB has been called.
const swapsField = "swapdb_calls"

// refusesCommand reports whether err comes from an ACL, or from a proxy or a service that lacks a command.
func refusesCommand(err error) bool {
	return goredis.HasErrorPrefix(err, "NOPERM") || goredis.HasErrorPrefix(err, "unknown command") || goredis.HasErrorPrefix(err, "unsupported command")
}

// promoted reports whether the process has been a replica.
func (i info) promoted() bool { return strings.Trim(i["master_replid2"], "0") != "" }

// process is a sinks.Node.Process. The replication id alone would not do, since it also changes with the first replica.
func (i info) process() string {
	process := i["run_id"]
	if process != "" && i.promoted() {
		process += " " + i["master_replid"]
	}
	if process != "" && i[swapsField] != "" {
		process += " after " + i[swapsField] + " swaps"
	}
	return process
}

// startedEmpty is a sinks.Node.StartedEmpty. Redis 6 does not tell whether it loaded keys.
func (i info) startedEmpty() time.Time {
	uptime, err := strconv.Atoi(i["uptime_in_seconds"])
	mayHaveLoadedKeys := i["rdb_last_load_keys_loaded"] != "0" || i["aof_enabled"] == "1"
	if err != nil || mayHaveLoadedKeys || i.promoted() || i[swapsField] != "" {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(uptime+1) * time.Second)
}

// keys counts those of a database, if the server tells.
func (i info) keys(db int) (n int, known bool) {
	text, _, _ := strings.Cut(strings.TrimPrefix(i["db"+strconv.Itoa(db)], "keys="), ",")
	n, _ = strconv.Atoi(text) // an empty database has no line
	return n, i["run_id"] != ""
}
