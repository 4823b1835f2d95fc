package value

import (
	"encoding/hex"
	"math/big"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

const (
	printedInstant = time.DateTime + ".999999"
	// maxElements is more than a change may have keys.
	maxElements = 200_000
)

// Read converts the text of a column, or of a path into its JSON. Values are spelt as they are through Debezium.
func (t Type) Read(text string, path []string, zone *time.Location) sources.Value {
	if t.Depth > 0 {
		return t.elements(text, path, zone)
	}
	return sqlvalue.Follow(t.scalar(text, zone), path)
}

var moneyMarks = strings.NewReplacer("$", "", ",", "")

// scalar returns the value of a text that is no array, spelt as keys have it.
func (t Type) scalar(text string, zone *time.Location) sources.Value {
	v := sources.Value{Kind: t.Kind(), Text: text}
	switch t.Base {
	case pgtype.BoolOID:
		v.Text = strconv.FormatBool(text == "t")
	case pgtype.ByteaOID:
		data, _ := hex.DecodeString(strings.TrimPrefix(text, `\x`)) // the session asks for hex
		v.Text = string(data)
	case moneyOID:
		v.Text = moneyMarks.Replace(text)
	case pgtype.BitOID, pgtype.VarbitOID:
		if t.Base == pgtype.BitOID && len(text) == 1 {
			return sources.Value{Kind: sources.Bool, Text: strconv.FormatBool(text == "1")}
		}
		return bits(text)
	case pgtype.TimestamptzOID:
		at, err := time.Parse(printedInstant+"-07", text)
		if err != nil { // infinity, or a year outside 1 to 9999
			return sources.Value{Kind: sources.Date, Text: text}
		}
		v.Text = at.In(zone).Format(printedInstant)
		v.UnixMicro = at.UnixMicro()
	case pgtype.TimetzOID:
		for _, offset := range []string{"-07", "-07:00"} {
			if at, err := time.Parse(time.TimeOnly+offset, text); err == nil {
				v.Text = at.UTC().Format(time.TimeOnly + ".999999Z07")
			}
		}
	}
	return v
}

func bits(text string) sources.Value {
	const most = 4096
	if len(text) > most {
		return sqlvalue.Unknown("it has more than 4,096 bits")
	}
	n, _ := new(big.Int).SetString("0"+text, 2) // it has only those digits
	return sources.Value{Kind: sources.Integer, Text: n.String()}
}

// parsers holds values that may not be used concurrently.
var parsers = sync.Pool{New: func() any { return pgtype.NewMap() }}

// elements lists those of an array of any number of dimensions.
func (t Type) elements(text string, path []string, zone *time.Location) sources.Value {
	if strings.Count(text, ",") >= maxElements {
		return sqlvalue.Unknown("its array has more than 200,000 elements")
	}
	parser := parsers.Get().(*pgtype.Map)
	defer parsers.Put(parser)
	var elements pgtype.FlatArray[*string]
	if parser.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, []byte(text), &elements) != nil {
		return sqlvalue.Unknown("its array cannot be read")
	}
	if len(path) > 0 {
		if i, err := strconv.Atoi(path[0]); err == nil && i >= 0 { // as in JSON, a number picks one element
			elements = elements[min(i, len(elements)):min(i+1, len(elements))]
			path = path[1:]
		}
	}
	t.Depth--
	list := sources.Value{Kind: sources.List}
	for _, element := range elements {
		v := sources.Value{Kind: sources.Null}
		if element != nil {
			v = t.Read(*element, path, zone)
		}
		if v.Kind == sources.List {
			list.Items = append(list.Items, v.Items...)
		} else {
			list.Items = append(list.Items, v)
		}
	}
	return list
}

// Parameter returns v as the server reads it, and its type if the server is not to infer that.
func Parameter(v sources.Value) (text []byte, oid uint32) {
	switch v.Kind {
	case sources.Null:
		return nil, 0
	case sources.Binary:
		return hex.AppendEncode([]byte(`\x`), []byte(v.Text)), pgtype.ByteaOID
	case sources.Instant:
		return time.UnixMicro(v.UnixMicro).UTC().AppendFormat(nil, printedInstant+"-07"), pgtype.TimestamptzOID
	}
	return append([]byte{}, v.Text...), 0
}

var escapeElement = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// Array returns the first value of each set as one parameter, whose type the server infers.
func Array(sets [][]sources.Value) sources.Value {
	var elements []string
	for _, set := range sets {
		if text, _ := Parameter(set[0]); text != nil {
			elements = append(elements, `"`+escapeElement.Replace(string(text))+`"`)
		}
	}
	return sources.Value{Kind: sources.Text, Text: "{" + strings.Join(elements, ",") + "}"}
}
