package keymap

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/invalidator/invalidator/sources"
)

func TestAPurgeMatchFitsTheKeysOfItsTemplateOrIsRefused(t *testing.T) {
	for _, c := range []struct{ key, match, fits, spares, refusal string }{
		{key: "{$1}:user:{name}", match: "{$1}:user:*", fits: "app:a:user:x", spares: "app:b:user:x"},
		{key: "{$db}:{name}", match: "{$db|upper}*", fits: "app:T:x", spares: "app:u:x"},
		{key: "{lang}:{name}", match: "{lang}:*", fits: "app:de:x", spares: "app:fr:x"},
		{key: "{id}:{name}", match: "{id}:*", fits: "app:7:x", spares: "app:session:x"},
		{key: "{{{$1}}}:{name}", match: "{{{$1}}}:*", fits: "app:{a}:x", spares: "app:a:x"},
		{key: "{{tag}}:{name}", match: "{tag}:*", fits: "app:{tag}:x", spares: "app:tag:x"},
		{key: "{{tag}}:{name}", match: "{{tag}}:*", fits: "app:{tag}:x", spares: "app:tag:x"},
		{key: "{{id}}:{id}:{name}", match: "{id}:*", fits: "app:{id}:7:x", spares: "app:7:x"},
		{key: "{{u:{name}}}:x", match: "{u:*}:x", fits: "app:{u:ann}:x", spares: "app:u:ann:x"},
		{key: "user:{name}", match: "us[a-f]r:?*", fits: "app:user:x", spares: "app:user:"},
		{key: "user:{name}", match: "user:{name}", refusal: "in its purge_match, {name} is free text"},
		{key: "user:{name}", match: "users:*", refusal: "fits none of its keys"},
		{key: "user:{name}", match: "app:user:*", refusal: "fits none of its keys"},
		{key: "user:{name}:card", match: "user:*:cart", refusal: "fits none of its keys"},
	} {
		r := Rule{
			Name: "r", Tables: []sources.Table{{DB: "t", Name: "users_*"}}, Caches: []Cache{{Name: "c", Prefix: "app:"}},
			Vars: map[string]Var{"lang": {Items: []string{"de", "en"}}}, Keys: []Key{{Key: c.key, PurgeMatch: c.match}},
		}
		m, known := compile(t, r), &Columns{}
		m.Learn(known, []sources.TableInfo{{
			Table: sources.Table{DB: "t", Name: "users_a"}, Columns: []sources.Column{{Name: "id", Kind: sources.Integer}, {Name: "name", Kind: sources.Text}},
		}})
		shapes, err := m.Shapes("r", "c", known, Scope{})
		if c.refusal != "" {
			require.ErrorContains(t, err, c.refusal, c.match)
			continue
		}
		require.NoError(t, err, c.match)
		require.True(t, shapes[0].Fits(c.fits) && strings.HasPrefix(c.fits, shapes[0].Prefix), c.match)
		require.False(t, shapes[0].Fits(c.spares), c.match)
	}
}
