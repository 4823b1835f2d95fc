// Package envelope turns the records of Canal, Debezium and Maxwell into changes and gaps, with
// values spelt as the database's own log gives them. It knows nothing of Kafka.
package envelope

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/arena"
	"github.com/invalidator/invalidator/sources/internal/tail"
	"github.com/invalidator/invalidator/sources/topic/coltype"
)

// Limits of a record. MySQL and MongoDB let documents nest 100 deep.
const (
	maxBytes  = 16 << 20
	maxDepth  = 128
	maxValues = 200_000
)

const (
	// maxCells bounds the values that the changes of one record hold, and fullCells those of a batch.
	maxCells  = 250_000
	fullCells = 50_000
	// maxTables bounds what is remembered of tables. Any record can name a new one.
	maxTables = 100_000
)

// A format reads one record, which is valid JSON.
type format func(d *Decoder, key, value string) error

var formats = map[string]format{"canal": (*Decoder).canal, "debezium": (*Decoder).debezium, "maxwell": (*Decoder).maxwell}

// Options configure a Decoder.
type Options struct {
	Format   string
	Watches  sources.Watches
	Location *time.Location
	Declared []coltype.Declaration
}

// A Decoder gathers what a series of records says. It is for one goroutine.
type Decoder struct {
	opts    Options
	format  format
	tables  map[sources.Table]*table // nil for one that is not watched
	history history

	last lastStatement
	// opensTopic is nil unless the next record is the first that its partition ever had.
	opensTopic func() bool

	// batch has what has been gathered, but for the changes, which are in rows. Cells counts their values.
	batch   sources.Batch
	rows    tail.Buffer
	cells   int
	strings arena.Strings
}

// New returns an empty Decoder.
func New(opts Options) (*Decoder, error) {
	d := &Decoder{opts: opts, format: formats[opts.Format], tables: map[sources.Table]*table{}, history: newHistory()}
	if d.format == nil {
		return nil, fmt.Errorf("the format %q is not canal, debezium or maxwell", opts.Format)
	}
	return d, nil
}

// Open says that the next record is the first that its partition ever had. Where it matters,
// opensTopic is called to find out whether no other partition has had an earlier one.
func (d *Decoder) Open(opensTopic func() bool) { d.opensTopic = opensTopic }

// Add takes a record. Its error says why that cannot be read, and quotes nothing of it.
func (d *Decoder) Add(key, value []byte) error {
	defer func() { d.opensTopic = nil }()
	d.release()
	switch {
	case len(value) == 0: // a tombstone
		return nil
	case len(value)+len(key) > maxBytes:
		return fmt.Errorf("it is larger than %d MiB", maxBytes>>20)
	case value[0] == 0:
		return errors.New("it looks like Avro or protobuf from a schema registry; only JSON is read")
	}
	text := string(value)
	switch err := validate(text); {
	case errors.Is(err, errNoJSON) && strings.ContainsFunc(text[:min(len(text), 16)], isControl):
		return errors.New("it looks like Avro or protobuf; only JSON is read, as Canal writes it with canal.mq.flatMessage=true")
	case err != nil:
		return err
	}
	return d.format(d, string(key), text)
}

func isControl(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\r\n", r) }

// Full reports whether it is time to Take.
func (d *Decoder) Full() bool { return d.cells+len(d.batch.Gaps)+len(d.batch.Seen) > fullCells }

// Take returns what has been gathered. Its changes last until the next Add.
func (d *Decoder) Take() sources.Batch {
	d.release()
	b := d.batch
	b.Changes = d.rows.Changes
	d.batch = sources.Batch{}
	d.cells = 0
	return b
}

// release gives up the changes that were last taken, unless others have come since.
func (d *Decoder) release() {
	if d.cells == 0 {
		d.rows.Reset()
	}
}

func (d *Decoder) add(c sources.Change, committed time.Time) {
	d.rows.Changes = append(d.rows.Changes, c)
	d.cells += 2 + len(c.Before) + len(c.After)
	for _, row := range [][]sources.Value{c.Before, c.After} {
		for _, v := range row {
			d.cells += len(v.Items)
		}
	}
	if committed.Unix() > 0 && (d.batch.Committed.IsZero() || committed.Before(d.batch.Committed)) {
		d.batch.Committed = committed
	}
}

func (d *Decoder) gap(g sources.Gap) {
	if d.opts.Watches.Cover(g.Table) {
		d.batch.Gaps = append(d.batch.Gaps, g)
	}
}

func (d *Decoder) errNoEvent() error {
	return fmt.Errorf("it is no change event of the format %s", d.opts.Format)
}
