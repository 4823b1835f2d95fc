// Package value converts between PostgreSQL's text and values. The log and queries both go through it.
package value

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/postgres/internal/server"
)

const moneyOID = 790

// kinds has the built-in types that are not plain text. JSON has the kind List.
var kinds = map[uint32]sources.Kind{
	pgtype.BoolOID: sources.Bool, pgtype.ByteaOID: sources.Binary, pgtype.UUIDOID: sources.UUID,
	pgtype.Int2OID: sources.Integer, pgtype.Int4OID: sources.Integer, pgtype.Int8OID: sources.Integer, pgtype.OIDOID: sources.Integer, pgtype.VarbitOID: sources.Integer,
	pgtype.NumericOID: sources.Decimal, moneyOID: sources.Decimal, pgtype.Float4OID: sources.Float, pgtype.Float8OID: sources.Float,
	pgtype.DateOID: sources.Date, pgtype.TimestampOID: sources.Date, pgtype.TimestamptzOID: sources.Instant, pgtype.TimeOID: sources.Duration,
	pgtype.JSONOID: sources.List, pgtype.JSONBOID: sources.List,
	pgtype.BitOID: sources.Unknown, // a Bool or an Integer, by its length
}

// A Type is what is left of one without its domains.
type Type struct {
	// Base is no array, and Depth counts the arrays around it.
	Base  uint32 `json:"base"`
	Depth int    `json:"depth,omitempty"`
	Enum  bool   `json:"enum,omitempty"`
	// Name is that of Base, in SQL. Schema, if set, is where Base has an operator = of its own, as the type of an extension does.
	Name, Schema string `json:"-"`
}

// IsJSON reports whether t, or each of its elements, is json or jsonb.
func (t Type) IsJSON() bool { return kinds[t.Base] == sources.List }

// RoundTrips reports whether a value of t is sure to be the same when it comes back as a Parameter.
func (t Type) RoundTrips() bool {
	return t.Depth == 0 && slices.Contains([]uint32{
		pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.UUIDOID, pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.ByteaOID,
		pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID,
	}, t.Base)
}

// IsPadded reports whether t is char(n), under which trailing spaces do not count.
func (t Type) IsPadded() bool { return t.Base == pgtype.BPCharOID }

// HasCollation reports whether t is one of the server's own types of text.
func (t Type) HasCollation() bool {
	return t.Base == pgtype.TextOID || t.Base == pgtype.VarcharOID || t.IsPadded()
}

// ParameterOID returns the type with which to send a value of t, or an element of it. It is 0, for the
// server to infer, if the value is text, which fits anywhere, or is not spelt as the server would.
func (t Type) ParameterOID() uint32 {
	if t.IsJSON() || slices.Contains([]uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.BitOID, pgtype.VarbitOID}, t.Base) {
		return 0
	}
	return t.Base
}

// Kind returns that of a value of t or, for an array, List.
func (t Type) Kind() sources.Kind {
	kind, special := kinds[t.Base]
	switch {
	case t.Depth > 0:
		return sources.List
	case special:
		return kind
	}
	return sources.Text
}

// Describe returns a column of t. Labels are those of its enum, if they are known.
func (t Type) Describe(name string, labels []string) sources.Column {
	if t.Depth == 0 {
		return sources.Column{Name: name, Kind: t.Kind(), Labels: labels}
	}
	t.Depth = 0
	return sources.Column{Name: name, Kind: sources.List, Element: new(t.Describe(name, labels))}
}

// Types resolves those of one database. Its methods may be called concurrently.
type Types struct {
	DB    *pgxpool.Pool
	known sync.Map
}

// Forget is for when the address may lead to another database.
func (ts *Types) Forget() { ts.known.Clear() }

// Resolve takes a type that has been dropped for text. The column has gone with it, which is a gap.
func (ts *Types) Resolve(ctx context.Context, oid uint32) (Type, error) {
	if t, known := ts.known.Load(oid); known {
		return t.(Type), nil
	}
	ctx, cancel := context.WithTimeout(ctx, server.AskTimeout)
	defer cancel()
	t := Type{Base: oid}
	var under, element uint32
	err := ts.DB.QueryRow(ctx, `SELECT typtype = 'e', typbasetype, CASE typoutput WHEN 'array_out'::regproc THEN typelem ELSE 0 END,
			typnamespace::regnamespace || '.' || quote_ident(typname),
			coalesce((SELECT min(oprnamespace)::regnamespace::text FROM pg_operator WHERE oprname = '=' AND oprleft = $1 AND oprright = $1 AND oid >= 16384), '')
		FROM pg_type WHERE oid = $1`, oid).Scan(&t.Enum, &under, &element, &t.Name, &t.Schema)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return t, nil
	case under != 0:
		t, err = ts.Resolve(ctx, under)
	case element != 0:
		t, err = ts.Resolve(ctx, element)
		t.Depth++
	}
	if err == nil {
		ts.known.Store(oid, t)
	}
	return t, err
}
