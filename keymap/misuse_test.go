package keymap

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func TestCompileRefusesARuleThatCouldNeverGiveAKey(t *testing.T) {
	for setting, spoil := range map[string]func(*Rule){
		"table":  func(r *Rule) { r.Tables = nil },
		"cache":  func(r *Rule) { r.Caches = nil },
		"keys":   func(r *Rule) { r.Keys = nil },
		"vars.v": func(r *Rule) { r.Vars = map[string]Var{"v": {Items: []string{}}} },
		"lookup": func(r *Rule) { r.Lookup = &Lookup{SQL: "SELECT id FROM q"} },
	} {
		first, r := ruleOf("k"), ruleOf("k")
		spoil(&r)
		_, err := Compile([]Rule{first, r}, Options{})
		var fault *RuleError
		require.ErrorAs(t, err, &fault, setting)
		require.Equal(t, []any{1, setting}, []any{fault.Rule, fault.Setting})
	}
}

func TestARowThatLacksItsFieldsIsAGapOrAnError(t *testing.T) {
	r := ruleOf("p:{id}", "q:{other}")
	r.Lookup = &Lookup{SQL: "SELECT other FROM q", MaxRows: 9, Timeout: time.Second}
	m := compile(t, r)
	mp := m.NewMapper()
	mp.Add(&sources.Change{Table: table, After: []sources.Value{}})
	_, gaps := take(mp)
	require.Len(t, gaps, 1)

	mp.Add(m.change(nil, row{"id": integer(1)}))
	join := mp.Joins()[0]
	mp.AddFound(join, nil, func() {})
	mp.AddFound(join, []sources.Value{integer(2)}, func() {})
	keys, gaps := take(mp)
	require.Equal(t, []string{"p:1", "q:2"}, keys)
	require.Len(t, gaps, 1)

	_, err := m.Templates(table)[0].Render(nil, Cache{})
	require.Error(t, err)
}
