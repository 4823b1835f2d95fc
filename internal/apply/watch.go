package apply

import (
	"context"
	"slices"
	"time"

	"github.com/invalidator/invalidator/internal/state"
	"github.com/invalidator/invalidator/internal/status"
	"github.com/invalidator/invalidator/internal/wait"
	"github.com/invalidator/invalidator/sinks"
	"github.com/invalidator/invalidator/sources"
)

// watchNodes probes the cache each second, and as soon as a partition is adopted. Formerly are earlier names of the cache.
func (a *Applier) watchNodes(ctx context.Context, formerly []string) error {
	var stored state.Snapshot
	err := wait.Retry(ctx, func(err error) { a.Logger.Warn("waiting for the checkpoints", "error", err) }, func() (err error) {
		stored, err = a.Checkpoints.Load(ctx)
		return err
	})
	if err != nil {
		return err
	}
	migration := newNodeMigration(a.Checkpoints, stored, append([]string{a.Name}, formerly...))
	met := map[string]bool{}
	connections := links{}
	for {
		p := a.pipeline.Load()
		var partitions []*partitionState
		if p != nil {
			partitions = p.partitionList()
			migration.seed(p, partitions)
		}
		nodes := a.probe(ctx, partitions)
		connections.note(nodes)
		a.doubtUntraceable(nodes, met)
		if len(partitions) > 0 && ctx.Err() == nil {
			a.compare(ctx, p, partitions, nodes, connections)
			migration.finish(ctx, p, partitions)
		}
		if err := a.adopted.Wait(ctx, time.Now().Add(time.Second)); err != nil {
			return err
		}
	}
}

// links has this worker's present connection to each node, by the node's name.
type links map[string]link

// A link is a sinks.Node.Link, and the time of the first probe that showed it.
type link struct {
	number int
	since  time.Time
}

func (l links) note(nodes []sinks.Node) {
	for _, node := range nodes {
		last, known := l[node.Name]
		if node.Err == nil && (!known || last.number != node.Link) {
			l[node.Name] = link{number: node.Link, since: time.Now()}
		}
	}
}

// doubtUntraceable raises a gap at the first sight of a node that can show neither its process nor a marker. It may
// have failed over while no worker ran. Met holds the nodes that have been seen.
func (a *Applier) doubtUntraceable(nodes []sinks.Node, met map[string]bool) {
	for _, node := range nodes {
		if node.Err != nil || met[node.Name] {
			continue
		}
		met[node.Name] = true
		if node.Process == "" && node.Markers == nil && !node.Empty {
			const reason = "it neither tells its process nor takes markers, so it may have come back with old keys while no worker ran"
			a.DeadLetters.RaiseForNode(sources.GapStart, a.Name, node.Name, reason, func() {}) // the next start raises it again
		}
	}
}

func (a *Applier) compare(ctx context.Context, p *Pipeline, partitions []*partitionState, nodes []sinks.Node, connections links) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	c := comparison{
		Pipeline:    p,
		all:         nodes,
		links:       connections,
		directUntil: a.directUntil,
		undone:      a.doubtFollowers,
		raised:      map[string]bool{},
	}
	if err := c.run(ctx, partitions); err != nil {
		a.Logger.Warn("cannot yet tell which deletes a node lacks", "error", err)
	}
}

func (a *Applier) directUntil(ctx context.Context) (time.Time, error) {
	stored, err := a.Checkpoints.Load(ctx)
	return state.Snapshot(stored).DirectUntil(a.Name), err
}

// probe asks the nodes for the markers of some partitions, and shows those that are away. It returns nil if ctx has ended.
func (a *Applier) probe(ctx context.Context, partitions []*partitionState) []sinks.Node {
	var markers []string
	for _, t := range partitions {
		markers = append(markers, t.nodes.marker)
	}
	a.probing.Store(new(time.Now()))
	health := a.Sink.Probe(ctx, markers)
	a.probing.Store(nil)
	if ctx.Err() != nil {
		return nil
	}
	a.nodes.Store(&health.Nodes)
	defer a.probed.Ring()
	nodes := make([]status.Node, len(health.Nodes))
	for i, n := range health.Nodes {
		nodes[i].Name = n.Name
		if n.Err != nil {
			a.Logger.Warn("a node of the cache is away", "node", n.Name, "error", n.Err)
			nodes[i].Error = n.Err.Error()
		}
	}
	for _, doubt := range health.Doubts {
		if !slices.Contains(a.doubts, doubt) {
			a.doubts = append(a.doubts, doubt)
			a.Logger.Warn(doubt.What, "remedy", doubt.Remedy)
		}
	}
	a.Board.Nodes(a.Name, nodes)
	return health.Nodes
}

// Answers reports whether a node, or with no name every node, is not known to be away.
func (a *Applier) Answers(node string) bool {
	nodes := a.nodes.Load()
	return nodes != nil && !slices.ContainsFunc(*nodes, func(n sinks.Node) bool { return n.Err != nil && (node == "" || node == n.Name) })
}

// Away reports whether the last probe found a node not to answer.
func (a *Applier) Away(node string) bool { return a.nodes.Load() != nil && !a.Answers(node) }

// Stuck reports whether a call to the cache has taken far longer than any may.
func (a *Applier) Stuck() bool {
	since := a.probing.Load()
	return since != nil && time.Since(*since) > 2*time.Minute
}
