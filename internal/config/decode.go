package config

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/dustin/go-humanize"

	"github.com/invalidator/invalidator/keymap/nearest"
)

// A decoder fills the types of config.go from Nodes, and goes on past faults so
// that all are reported together.
type decoder struct {
	*faultList
	reach Reach
	hider *hider
	// dir is that of the configuration.
	dir string
}

var (
	durationType = reflect.TypeFor[time.Duration]()
	bytesType    = reflect.TypeFor[Bytes]()
	nodeType     = reflect.TypeFor[*Node]()
	varType      = reflect.TypeFor[Var]()
)

// decode fills v from n. Path says where v is, as in "rules[1].keys", and s is the setting that holds it.
func (d *decoder) decode(n *Node, v reflect.Value, path string, s setting) {
	d.places[path] = n.place
	if v.Type() == onGapType {
		n = d.expandOnGap(n, path)
	}
	switch {
	case v.Type() == nodeType:
		v.Set(reflect.ValueOf(n))
	case v.Type() == varType:
		v.Set(reflect.ValueOf(d.decodeVar(n, path)))
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(n, v.Elem(), path, s)
	case v.Kind() == reflect.Struct:
		d.decodeStruct(n, v, path, s.verbatim)
	case v.Kind() == reflect.Slice:
		items := n.items
		if n.kind != yaml.SequenceNode {
			items = []*Node{n} // one value where a list is
		}
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			d.decode(item, v.Index(i), fmt.Sprintf("%s[%d]", path, i), s)
		}
	case v.Kind() == reflect.Map:
		d.expect(n, yaml.MappingNode, path)
		v.Set(reflect.MakeMap(v.Type()))
		for i, name := range n.names {
			item := reflect.New(v.Type().Elem()).Elem()
			d.decode(n.items[i], item, path+"."+name.text, s)
			v.SetMapIndex(reflect.ValueOf(name.text), item)
		}
	case d.expect(n, yaml.ScalarNode, path):
		d.decodeScalar(n, v, path, s)
	}
}

// decodeStruct fills each setting of v that n has, gives the others their defaults, and reports the names that v lacks.
func (d *decoder) decodeStruct(n *Node, v reflect.Value, path string, verbatim bool) {
	settings := settingsOf(v.Type())
	if first := settings[0]; first.short && n.kind == yaml.ScalarNode {
		n = &Node{kind: yaml.MappingNode, place: n.place, names: []*Node{{text: first.name}}, items: []*Node{n}}
	}
	if !n.isNull() && !d.expect(n, yaml.MappingNode, path) {
		return
	}
	var names []string
	kind := "" // the value of type, which comes first
	for _, s := range settings {
		s.verbatim = s.verbatim || verbatim
		at := strings.TrimPrefix(path+"."+s.name, ".")
		field := v.FieldByIndex(s.Index)
		value := n.get(s.name)
		applies := s.only == "" || slices.Contains(strings.Split(s.only, " or "), kind)
		names = append(names, s.name)
		switch given := value != nil && !value.isNull(); {
		case given && !applies && kind != "":
			d.fail(value.place, "%s: it is a setting of type %s, not of %s", at, s.only, kind)
		case given:
			d.decode(value, field, at, s)
		case value != nil && field.Kind() == reflect.Pointer && field.Type() != nodeType:
			// Read as absent, a bare `tls:` would turn TLS off in silence.
			d.fail(value.place, "%s: it is empty; indent its settings under it, write {}, or leave it out", at)
		case s.required && applies:
			d.fail(n.place, "%s is missing", at)
			d.doubtful[at] = true
		case s.fallback != "":
			d.decode(s.defaultAt(n.place), field, at, s)
		case field.Kind() == reflect.Struct:
			d.decode(&Node{kind: yaml.MappingNode, place: n.place}, field, at, s)
		}
		if s.name == "type" && slices.Contains(s.enum, field.String()) {
			kind = field.String()
		}
	}
	d.reportUnknown(n, path, names, settings[0].short)
}

// reportUnknown reports each name of a mapping that is not known. In one that may be written as a text, that is likely a template without quotes.
func (d *decoder) reportUnknown(n *Node, path string, names []string, mayBeText bool) {
	for i, name := range n.names {
		// As in Compose, x- names are room for anchors.
		if slices.Contains(names, name.text) || strings.HasPrefix(name.text, "x-") {
			continue
		}
		hint := nearest.Hint(name.text, names)
		item := n.items[i]
		if mayBeText && (item.isNull() || item.kind == yaml.MappingNode) {
			hint = quoteHint
			d.doubtful[path] = true
		}
		d.fail(name.place, "there is no setting %q%s", name.text, hint)
	}
}

// decodeScalar reads one value by the type of v, once its variables are expanded.
func (d *decoder) decodeScalar(n *Node, v reflect.Value, path string, s setting) {
	text := n.text
	if !s.verbatim {
		text = d.expand(text, path)
	}
	if s.secret {
		d.hider.fixed = append(d.hider.fixed, text)
	}
	wrong := func(format string, args ...any) {
		d.report(path, format, args...)
		d.doubtful[path] = true
	}
	switch {
	case len(s.enum) > 0 && !slices.Contains(s.enum, text):
		wrong("%q is not one of %s%s", text, strings.Join(s.enum, ", "), nearest.Hint(text, s.enum))
	case v.Type() == durationType:
		span, err := time.ParseDuration(text)
		v.SetInt(int64(span))
		if err != nil || span < 0 {
			wrong("%q is not a span of time with its unit, such as 500ms or 5s", text)
		}
	case v.Type() == bytesType:
		size, err := humanize.ParseBytes(text)
		v.SetInt(int64(size))
		if err != nil || v.Int() < 0 || strings.Contains(text, ",") { // which the library drops, and some write for a point
			wrong("%q is not a size with its unit, such as 512MiB or 1.5GiB", text)
		}
	case v.Kind() == reflect.Int:
		number, err := strconv.ParseUint(text, 10, 31)
		v.SetInt(int64(number))
		if err != nil {
			wrong("%q is not a whole number from 0 to 2147483647", text)
		}
	case v.Kind() == reflect.Bool:
		var b bool
		if yaml.Unmarshal([]byte(text), &b) != nil {
			wrong("%q is neither true nor false", text)
		}
		v.SetBool(b)
	default:
		v.SetString(text)
	}
}

var variable = regexp.MustCompile(`\$\$\{|\$\{(\w+)(:-[^}]*)?\}`)

// expand replaces ${NAME} and ${NAME:-default}. $${ is a literal ${.
func (d *decoder) expand(text, path string) string {
	return variable.ReplaceAllStringFunc(text, func(match string) string {
		parts := variable.FindStringSubmatch(match)
		value, set := os.LookupEnv(parts[1])
		switch {
		case parts[1] == "":
			return "${"
		case value == "" && parts[2] != "":
			return parts[2][len(":-"):]
		case set:
			return value
		case d.reach.needs(path):
			d.report(path, "the environment variable %s is not set", parts[1])
		}
		d.doubtful[path] = true
		return match
	})
}
