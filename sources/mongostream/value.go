package mongostream

import (
	"strconv"
	"time"

	"github.com/google/uuid"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/invalidator/invalidator/sources"
)

// itself returns the one form in which a lookup takes v. Its author chooses the type, with a filter if need be.
func itself(v sources.Value) (bson.A, error) {
	own, err := parameter(v)
	return bson.A{own}, err
}

// spellings returns each BSON value that gives the text of v in a key. One side of a join
// often holds an id as text, and the other as an ObjectId, a UUID or a number.
func spellings(v sources.Value) (bson.A, error) {
	forms, err := itself(v)
	switch v.Kind {
	case sources.ObjectID, sources.UUID, sources.Integer:
		forms = append(forms, v.Text)
	case sources.Text:
		for _, kind := range []sources.Kind{sources.ObjectID, sources.UUID} {
			if other, err := parameter(sources.Value{Kind: kind, Text: v.Text}); err == nil {
				forms = append(forms, other)
			}
		}
		if n, err := strconv.ParseInt(v.Text, 10, 64); err == nil && strconv.FormatInt(n, 10) == v.Text {
			forms = append(forms, n)
		}
	}
	return forms, err
}

// parameter turns v back into the BSON that equals it.
func parameter(v sources.Value) (any, error) {
	switch v.Kind {
	case sources.Null:
		return nil, nil //nolint:nilnil // BSON null
	case sources.Integer:
		if n, err := strconv.ParseInt(v.Text, 10, 64); err == nil {
			return n, nil
		}
		return strconv.ParseFloat(v.Text, 64)
	case sources.Float:
		return strconv.ParseFloat(v.Text, 64)
	case sources.Decimal:
		return bson.ParseDecimal128(v.Text)
	case sources.Bool:
		return v.Text == "true", nil
	case sources.ObjectID:
		return bson.ObjectIDFromHex(v.Text)
	case sources.Instant:
		return time.UnixMicro(v.UnixMicro), nil
	case sources.Binary:
		return bson.Binary{Subtype: v.Subtype, Data: []byte(v.Text)}, nil
	case sources.UUID:
		id, err := uuid.Parse(v.Text)
		return bson.Binary{Subtype: bson.TypeBinaryUUID, Data: id[:]}, err
	default:
		return v.Text, nil
	}
}
