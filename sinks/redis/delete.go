package redis

import (
	"context"
	"errors"
	"strings"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/invalidator/invalidator/sinks"
)

// maxKeysPerCommand keeps one UNLINK from holding up the server's other clients.
const maxKeysPerCommand = 512

// A command covers batch[from:to], all of one rule.
type command struct {
	from, to int
	reply    *goredis.IntCmd
}

// Delete implements sinks.Sink.
func (s *Sink) Delete(ctx context.Context, batch []sinks.Delete) (sinks.Result, error) {
	result, err := s.delete(ctx, batch, !s.oneByOne.Load())
	if errors.Is(err, errSplit) {
		result, err = s.delete(ctx, batch, false)
	}
	if err == nil && s.opts.Notify != "" {
		err = s.notify(ctx, batch, &result)
	}
	return result, s.named(err)
}

var (
	errSplit  = errors.New("one of several keys was refused")
	errNoNode = errors.New("no node answers")
	errOp     = errors.New("the Redis sink takes only keys, fields and counters; the rest must first be found")
)

// delete sends one pipeline. With merge, neighbouring keys of a rule share a command, and errSplit asks for another try without.
func (s *Sink) delete(ctx context.Context, batch []sinks.Delete, merge bool) (sinks.Result, error) {
	result := sinks.Result{Hits: map[string]int{}}
	down := s.downNodes()

	pipe := s.client().Pipeline()
	var commands []command
	args := argumentLists.Get().(*[]any)
	defer releaseArguments(args)
	for to := 0; to < len(batch); {
		from := to
		d := batch[from]
		to++
		if d.Op != sinks.OpKey && d.Op != sinks.OpField && d.Op != sinks.OpBump {
			result.Failures = append(result.Failures, sinks.Failure{Index: from, Err: errOp, Permanent: true})
			continue
		}
		if len(down) > 0 {
			if node := s.nodeOf(ctx, s.encode(d.Key)); down[node] != nil {
				result.Failures = append(result.Failures, sinks.Failure{Index: from, Node: node, Err: down[node]})
				continue
			}
		}
		if d.Op != sinks.OpKey {
			commands = append(commands, command{from, to, s.alter(ctx, pipe, d)})
			continue
		}
		for merge && to < min(len(batch), from+maxKeysPerCommand) && batch[to].Op == sinks.OpKey && batch[to].Rule == d.Rule {
			to++
		}
		reply := s.unlink(ctx, batch[from:to], args)
		_ = pipe.Process(ctx, reply) // only queues it
		commands = append(commands, command{from, to, reply})
	}
	// A failure to connect or to log in is not set on the commands.
	if _, err := pipe.Exec(ctx); err != nil && !failedAny(commands) {
		return result, err
	}

	return s.readReplies(ctx, batch, commands, result, len(down) > 0)
}

// readReplies adds to a result how each command went.
func (s *Sink) readReplies(ctx context.Context, batch []sinks.Delete, commands []command, result sinks.Result, anyDown bool) (sinks.Result, error) {
	for _, c := range commands {
		err := c.reply.Err()
		switch {
		case err == nil:
			result.Hits[batch[c.from].Rule] += int(c.reply.Val())
			continue
		case goredis.HasErrorPrefix(err, "CROSSSLOT"): // from one address with shards behind it
			s.oneByOne.Store(true)
			return result, errSplit
		case refusesKey(err) && c.to-c.from > 1:
			return result, errSplit
		case s.cluster == nil && goredis.HasErrorPrefix(err, "MOVED"):
			return result, errCluster
		}
		failure, err := s.blame(ctx, c.from, batch[c.from].Key, err)
		if err != nil {
			return result, err
		}
		result.Failures = append(result.Failures, failure)
	}
	if anyDown && s.allDown(ctx) {
		return result, errNoNode
	}
	return result, ctx.Err()
}

// bumpScript makes an absent counter only if it is given a TTL, and the value. Reading it and then writing could undo the application's own steps.
const bumpScript = `if redis.call('exists', KEYS[1]) == 0 then
  if ARGV[1] == '0' then return 0 end
  local made = redis.pcall('set', KEYS[1], ARGV[2], 'ex', ARGV[1])
  return made.err and made or 0
end
local reply = redis.pcall('incr', KEYS[1])
if type(reply) == 'number' then return 1 end
if reply.err:find('integer') or reply.err:find('overflow') then return redis.error_reply('WRONGTYPE no counter') end
return reply`

// alter queues the command for a field or a counter.
func (s *Sink) alter(ctx context.Context, pipe goredis.Pipeliner, d sinks.Delete) *goredis.IntCmd {
	if d.Op == sinks.OpField {
		return pipe.HDel(ctx, s.encode(d.Key), s.encodeField(d.Field))
	}
	reply := goredis.NewIntCmd(ctx, "eval", bumpScript, 1, s.encode(d.Key), d.Creates(), sinks.NewCounter())
	reply.SetFirstKeyPos(3)
	_ = pipe.Process(ctx, reply) // only queues it
	return reply
}

// blame returns the failure of one key's command, or an error if that concerns the whole cache.
func (s *Sink) blame(ctx context.Context, index int, key string, err error) (sinks.Failure, error) {
	concernsKey := refusesKey(err) || full(err)
	concernsNode := s.cluster != nil && !refusesLogin(err)
	if !concernsKey && !concernsNode {
		return sinks.Failure{}, err
	}
	f := sinks.Failure{Index: index, Node: s.nodeOf(ctx, s.encode(key)), Err: err, Permanent: refusesKey(err)}
	if !answered(err) && !s.markDown(ctx, f.Node, err) {
		return f, err
	}
	if f.Permanent {
		f.Err = refusal(err)
	}
	return f, nil
}

// unlink returns the one command for some deletes: in a cluster, for just one. Its arguments are appended to all.
func (s *Sink) unlink(ctx context.Context, deletes []sinks.Delete, all *[]any) *goredis.IntCmd {
	if s.cluster != nil {
		return goredis.NewIntCmd(ctx, "unlink", s.encode(deletes[0].Key)) // it finds the slot only in a string
	}
	args := append(*all, "unlink")
	for i := range deletes {
		if s.javaKeys {
			args = append(args, s.encode(deletes[i].Key))
		} else {
			args = append(args, &deletes[i].Key) // a pointer needs no allocation
		}
	}
	own := args[len(*all):]
	*all = args
	return goredis.NewIntCmd(ctx, own...)
}

// argumentLists hold the arguments of a pipeline's commands, which would be a fifth of the worker's garbage.
var argumentLists = sync.Pool{New: func() any { return new([]any) }}

func releaseArguments(args *[]any) {
	clear(*args)
	*args = (*args)[:0]
	argumentLists.Put(args)
}

func failedAny(commands []command) bool {
	for _, c := range commands {
		if c.reply.Err() != nil {
			return true
		}
	}
	return false
}

// notify publishes the keys that are gone. It follows the deletes, so that a
// subscriber cannot refill its own cache from the old value.
func (s *Sink) notify(ctx context.Context, batch []sinks.Delete, result *sinks.Result) error {
	failed := map[int]bool{}
	for _, f := range result.Failures {
		failed[f.Index] = true
	}
	var keys []string
	for i, d := range batch {
		if !failed[i] {
			keys = append(keys, d.Key)
		}
	}
	return s.publish(ctx, s.opts.Notify, keys)
}

// Announce implements sinks.Announcer. A user who may not publish there gets a doubt, and the deletes go on.
func (s *Sink) Announce(ctx context.Context, globs []string) error {
	if s.opts.Notify == "" {
		return nil
	}
	err := s.publish(ctx, s.opts.Notify+".patterns", globs)
	s.silenced.Store(refusesCommand(err))
	if refusesCommand(err) {
		return nil
	}
	return s.named(err)
}

// publish sends messages through the first node that takes them.
func (s *Sink) publish(ctx context.Context, channel string, messages []string) error {
	nodes, err := s.knownNodes(ctx)
	for _, n := range nodes { // any node of a cluster reaches every subscriber
		if s.isDown(n.name) {
			continue
		}
		pipe := n.client.Pipeline()
		for _, message := range messages {
			pipe.Publish(ctx, channel, message)
		}
		_, err = pipe.Exec(ctx)
		if err == nil {
			return nil
		}
	}
	return err
}

// answered reports whether err is a server's reply, not a broken link.
func answered(err error) bool {
	_, ok := errors.AsType[goredis.Error](err)
	return ok
}

// full reports whether a server at maxmemory refused to store. It still deletes.
func full(err error) bool {
	return answered(err) && strings.Contains(err.Error(), "OOM command not allowed")
}

// refusal says why a key was refused. The server's own words may quote it.
func refusal(err error) error {
	if goredis.HasErrorPrefix(err, "WRONGTYPE") {
		return errors.New("WRONGTYPE: the key holds another type of value than its rule says")
	}
	return errors.New("NOPERM: the key lies outside the patterns of the user's ACL")
}

// refusesKey reports whether err concerns one key alone. The server has one code for a forbidden key and a forbidden command, so there its words decide.
func refusesKey(err error) bool {
	isForbiddenKey := goredis.HasErrorPrefix(err, "NOPERM") && !strings.Contains(err.Error(), "to run the")
	return isForbiddenKey || goredis.HasErrorPrefix(err, "WRONGTYPE")
}

// refusesLogin reports whether err would meet every key: the login, the right to
// the command, or the cluster as a whole.
func refusesLogin(err error) bool {
	for _, code := range []string{"NOAUTH", "WRONGPASS", "NOPERM", "CLUSTERDOWN"} {
		if goredis.HasErrorPrefix(err, code) {
			return true
		}
	}
	return false
}
