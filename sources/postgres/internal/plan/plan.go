// Package plan works out what an administrator must do so that the log has all that the rules need,
// and so that the publication makes no write of the application fail. It does no I/O.
package plan

import (
	"slices"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/catalog"
)

// A Plan judges the tables of a catalogue. Those that no watch covers count only if they refuse writes.
type Plan struct {
	*catalog.Catalog
	// Name is that of the publication.
	Name          string
	Watches       sources.Watches
	ServerVersion int
}

// checksGenerated reports whether the server can publish stored generated columns. It then also refuses
// the updates of a table whose identity has a generated column that is not published.
func (p Plan) checksGenerated() bool { return p.ServerVersion >= 180000 }

// fields lists the columns that the rules of a table need, with their old values.
func (p Plan) fields(t *catalog.Table) (columns []catalog.Column) {
	watch, _ := p.Watches.For(t.Name)
	names := slices.Clone(watch.Fields)
	for _, k := range t.ForeignKeys {
		if parent, _ := p.Watches.For(k.Parent); watch.InJoin && parent.InJoin {
			names = append(names, k.Columns...)
		}
	}
	for _, name := range names {
		c, found := t.Column(name)
		if found && !slices.ContainsFunc(columns, func(other catalog.Column) bool { return other.Name == c.Name }) {
			columns = append(columns, c)
		}
	}
	return columns
}

// unkeyed names the fields whose old values the log lacks for a member.
func (p Plan) unkeyed(t *catalog.Table, m catalog.Member) (names []string) {
	for _, c := range p.fields(t) {
		if !m.Full && !slices.Contains(m.Identity, c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}

// unlisted names the fields that a member's column list leaves out.
func (p Plan) unlisted(t *catalog.Table, m catalog.Member) (names []string) {
	for _, c := range p.fields(t) {
		if m.Limits.Omits(c.Name) {
			names = append(names, c.Name)
		}
	}
	return names
}

func hasGenerated(columns []catalog.Column, kind string) bool {
	return slices.ContainsFunc(columns, func(c catalog.Column) bool { return c.Generated == kind })
}

// barsFull reports whether updates of t would fail under REPLICA IDENTITY FULL, whatever is published.
func (p Plan) barsFull(t *catalog.Table) bool {
	return p.checksGenerated() && hasGenerated(t.Columns, catalog.Virtual)
}

// refusesWrites reports whether the server refuses to update a member, or to delete from it, because it is published.
func (p Plan) refusesWrites(t *catalog.Table, m catalog.Member) bool {
	if m.Entry == "" || m.Omission == catalog.Unlogged || !p.Publication.NeedsIdentity {
		return false
	}
	hasIdentity := m.Full || m.Identity != nil
	if !hasIdentity {
		return true
	}
	return slices.ContainsFunc(t.Columns, func(c catalog.Column) bool { return p.barsWrites(m, c) })
}

// barsWrites reports whether one column of a published member makes the server refuse its writes. These do:
//   - A column outside the replica identity that a row filter reads.
//   - A column of the identity that a column list leaves out. Under FULL, any column list counts as that.
//   - From version 18, a generated column of the identity that is not published.
func (p Plan) barsWrites(m catalog.Member, c catalog.Column) bool {
	inIdentity := m.Full || slices.Contains(m.Identity, c.Name)
	if !inIdentity {
		return m.Limits != nil && slices.Contains(m.Limits.FilterReads, c.Name)
	}
	if m.Limits != nil && m.Limits.Columns != nil {
		return m.Full || m.Limits.Omits(c.Name)
	}
	unpublished := c.Generated == catalog.Virtual || (c.Generated == catalog.Stored && !p.Publication.Generated)
	return unpublished && p.checksGenerated()
}
