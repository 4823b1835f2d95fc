package scaffold

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/invalidator/invalidator/internal/scan/inventory"
	"github.com/invalidator/invalidator/internal/tools/scaffold/infer"
)

const maxShapesShown = 100

// listUnexplained notes the shapes of some keys, the largest first, and why each has no rule.
func (p *Plan) listUnexplained(ctx context.Context, inference *infer.Inference, keys []string) error {
	groups := shapesOf(keys)
	for _, g := range groups[:min(len(groups), maxShapesShown)] {
		samples, err := inference.Read(ctx, g.Examples())
		if err != nil {
			return err
		}
		p.Notes = append(p.Notes, fmt.Sprintf("Not explained: %q, %d keys: %s.", shownShape(g, inference), g.Keys, whyUnexplained(g, samples)))
	}
	if len(groups) > maxShapesShown {
		p.Notes = append(p.Notes, fmt.Sprintf("And %d more shapes; `invalidator keys` lists them.", len(groups)-maxShapesShown))
	}
	return nil
}

var plainText = regexp.MustCompile(`^[\w.{}<>*-]{0,60}$`)

// shownShape returns a shape with a * for each part that varies, or that may be the text of a row. Its first word is taken to be none.
func shownShape(g inventory.Group, inference *infer.Inference) (shown string) {
	segments := inventory.Segments(g.Shape)
	for i, segment := range segments {
		word := strings.TrimRight(segment, inventory.Separators)
		followsName := inventory.IsNamed(shown) && inventory.IsNamed(word)
		isRowText := inference.IsRowText(word)
		isOnlyKey := g.Keys == 1
		endsOnlyKey := isOnlyKey && i == len(segments)-1
		mayBeValue := (followsName && (isRowText || endsOnlyKey)) || (isOnlyKey && isRowText)
		if mayBeValue || !plainText.MatchString(word) {
			segment = inventory.AnyText + segment[len(word):]
		}
		shown += inventory.Hole.ReplaceAllString(segment, inventory.AnyText)
	}
	return shown
}

// whyUnexplained gives the likeliest reason for a shape to have no rule.
func whyUnexplained(g inventory.Group, samples []infer.Reading) string {
	tables := map[string]bool{}
	for _, s := range samples {
		for _, table := range s.Texts {
			tables[table.Name] = true
		}
	}
	names := slices.Sorted(maps.Keys(tables))
	rows := "its values show rows of " + strings.Join(names[:min(len(names), 3)], ", ")
	switch {
	case inventory.NoCacheWord(g.Shape) != "":
		return "it looks like no cache, so deleting it may do harm"
	case len(samples) == 0:
		return "its values are neither texts nor hashes, or have expired"
	case samples[0].Value.Opaque:
		return "its values are encrypted, or compressed in a way that is not known"
	case names == nil:
		return "its values were not seen to hold the text of any row, or the result of any query"
	case strings.Contains(g.Shape, "<hex>") || strings.Contains(g.Shape, "<random>"):
		return rows + ", but part of the key is random, or a digest that no row gives"
	}
	return rows + ", but no column and no query was found that the key names"
}
