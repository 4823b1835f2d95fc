package ddl

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func TestARedefinitionIsAGapIfItMayChangeAValue(t *testing.T) {
	const never, unlessStrict, always = 0, 1, 2
	for _, c := range []struct {
		from, to string
		gap      int
	}{
		{"INT(11)", "INTEGER DEFAULT 5 COMMENT 'NOT NULL'", never},
		{"BOOL", "INT8", never},
		{"INT UNSIGNED", "BIGINT", never},
		{"INT NOT NULL", "INT NULL CHECK (c IS NOT NULL)", never},
		{"INT", "INT UNSIGNED", unlessStrict},
		{"BIGINT", "INT", unlessStrict},
		{"INT", "INT NOT NULL", unlessStrict},
		{"INT", "INT PRIMARY KEY", unlessStrict},
		{"INT NOT NULL", "SERIAL", always},
		{"INT", "INT(5) ZEROFILL", always},
		{"INT(4) ZEROFILL", "INT(5) ZEROFILL", always},
		{"NUMERIC", "DECIMAL(12,0)", never},
		{"DECIMAL(8,2)", "DEC(6,2)", unlessStrict},
		{"DECIMAL(8,2)", "DECIMAL(9,3)", always},
		{"FLOAT(30)", "DOUBLE PRECISION", never},
		{"FLOAT", "DOUBLE", always},
		{"CHAR(5)", "CHARACTER VARYING(5)", never},
		{"VARCHAR(5)", "CHAR(9)", always},
		{"VARCHAR(5)", "VARCHAR(4)", always},
		{"VARCHAR(60000)", "TEXT", never},
		{"VARCHAR(300)", "TINYTEXT", always},
		{"TEXT", "LONG VARCHAR", never},
		{"TEXT", "VARCHAR(300)", always},
		{"TEXT", "BLOB", always},
		{"TEXT", "TEXT CHARSET utf8mb4", always}, // which takes more bytes for the same text
		{"TEXT", "MEDIUMTEXT CHARSET utf8mb4", never},
		{"TEXT CHARSET utf8", "TEXT COLLATE utf8mb4_bin", never},
		{"VARCHAR(5) CHARSET utf8mb4", "VARCHAR(9)", always}, // back to the table's latin1
		{"VARCHAR(5)", "VARCHAR(5) COLLATE latin1_bin", never},
		{"BINARY(4)", "BINARY(5)", always},
		{"BINARY(4)", "VARCHAR(5) CHARSET binary", never},
		{"ENUM('a')", "ENUM('a ', \"b\")", never},
		{"ENUM('a')", "ENUM('A')", always},
		{"SET('a','b')", "SET('a','c','b')", always},
		{"DATETIME(0)", "DATETIME DEFAULT NOW() ON UPDATE NOW()", never},
		{"DATETIME", "DATETIME(3)", always},
		{"DATETIME", "TIMESTAMP", always},
		{"TIMESTAMP NULL", "TIMESTAMP NOT NULL", always},
		{"INT GENERATED ALWAYS AS ((`id` + 1)) STORED", "BIGINT AS (ID+1) STORED", never},
		{"INT AS (id + 1)", "INT AS (id + 2)", always},
	} {
		for i, strict := range []bool{false, true} {
			s := Schema{}
			s.Apply("CREATE TABLE p (id INT, c "+c.from+") DEFAULT CHARSET=latin1", Context{})
			st := s.Apply("ALTER TABLE p MODIFY c "+c.to, Context{Strict: strict})
			assert.Equal(t, c.gap > i, len(st.Gaps) > 0, "%s to %s, strict: %t", c.from, c.to, strict)
		}
	}
}

func TestColumnsAreArrangedAsTheServerDoesIt(t *testing.T) {
	for clauses, want := range map[string][2]string{
		"ADD (d INT, e INT), ADD f INT AFTER a":        {"afbcde", "alter t.p d?, alter t.p e?, alter t.p f?"},
		"MODIFY c INT FIRST, MODIFY a INT AFTER b":     {"cba", ""},
		"CHANGE a b INT, CHANGE b a INT":               {"bac", "alter t.p a, alter t.p b, alter t.p b, alter t.p a"},
		"DROP a, ADD A INT":                            {"bcA", "alter t.p a, alter t.p A?"},
		"RENAME COLUMN a TO A":                         {"Abc", ""},
		"DROP IF EXISTS z, ADD IF NOT EXISTS a TEXT":   {"abc", ""},
		"ADD CONSTRAINT u UNIQUE (a), DROP COLUMN `b`": {"ac", "alter t.p b?"},
	} {
		s, c := Schema{}, Context{DB: "t"}
		s.Apply("CREATE TABLE p (a INT, b INT, c INT)", c)
		gaps := gapsIn(s.Apply("ALTER TABLE p "+clauses, c))
		names := ""
		for _, column := range s[sources.Table{DB: "t", Name: "p"}].Columns {
			names += column.Name
		}
		assert.Equal(t, want, [2]string{names, gaps}, clauses)
	}
}

func TestForeignKeysFollowRenames(t *testing.T) {
	s, c := Schema{}, Context{DB: "t"}
	child := sources.Table{DB: "t", Name: "c"}
	s.Apply("CREATE TABLE c (p INT, CONSTRAINT k FOREIGN KEY (p) REFERENCES p (id) MATCH FULL ON UPDATE NO ACTION ON DELETE SET NULL)", c)
	first := s[child]
	for _, query := range []string{"ALTER TABLE p CHANGE id no INT, RENAME o.q", "ALTER TABLE c RENAME COLUMN P TO q"} {
		s.Apply(query, c)
	}
	require.Equal(t, "[{k [q] {o q} [no] set null }]", fmt.Sprint(s[child].Keys))
	require.Equal(t, "[{k [p] {t p} [id] set null }]", fmt.Sprint(first.Keys), "a definition never changes")
	s.Apply("ALTER TABLE c DROP FOREIGN KEY K", c)
	require.Empty(t, s[child].Keys)
}

func TestAGeneratedColumnChangesWithItsBase(t *testing.T) {
	s, c := Schema{}, Context{DB: "t"}
	s.Apply("CREATE TABLE p (a INT, b INT, twice INT AS (2 * `A`), other INT AS (b))", c)
	require.Equal(t, "alter t.p a, alter t.p twice", gapsIn(s.Apply("ALTER TABLE p MODIFY a TINYINT", c)))
}

func TestATimestampMayBeNotNullWithoutSayingSo(t *testing.T) {
	s, c := Schema{}, Context{DB: "t", Strict: true, ImplicitTimestamps: true}
	s.Apply("CREATE TABLE p (at TIMESTAMP NULL)", c)
	require.Empty(t, s.Apply("ALTER TABLE p MODIFY at TIMESTAMP NULL COMMENT 'x'", c).Gaps)
	require.Equal(t, "alter t.p at", gapsIn(s.Apply("ALTER TABLE p MODIFY at TIMESTAMP", c)))
}
