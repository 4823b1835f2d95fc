package envelope

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

var (
	errNoJSON  = errors.New("it is not JSON")
	errTooDeep = fmt.Errorf("it is nested more than %d deep", maxDepth)
	errTooMany = fmt.Errorf("it holds more than %d,000 values", maxValues/1000)
)

// validate looks at the limits first, since the library has none.
func validate(text string) error {
	if len(text) > maxValues || strings.Count(text, "{")+strings.Count(text, "[") > maxDepth {
		if err := measure(text); err != nil {
			return err
		}
	}
	if !gjson.Valid(text) {
		return errNoJSON
	}
	return nil
}

// measure fails for JSON that is past the limits. It need not be valid.
func measure(text string) error {
	depth := 0
	values := 0
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '}', c == ']':
			depth--
		case c == '{', c == '[':
			depth++
		case c == ',':
			values++
		}
		if depth > maxDepth {
			return errTooDeep
		}
		if values > maxValues {
			return errTooMany
		}
	}
	return nil
}

// eachMember visits those of an object. Any other value has none.
func eachMember(object gjson.Result, visit func(name string, value gjson.Result)) {
	if !object.IsObject() {
		return
	}
	object.ForEach(func(name, value gjson.Result) bool {
		visit(name.Str, value)
		return true
	})
}

func texts(array gjson.Result) (all []string) {
	for _, item := range array.Array() {
		all = append(all, strings.Clone(item.Str))
	}
	return all
}

func namesIn(object gjson.Result) (names []string) {
	if object.IsObject() {
		object.ForEach(func(name, _ gjson.Result) bool {
			names = append(names, strings.Clone(name.Str))
			return true
		})
	}
	return names
}

func firstName(object gjson.Result) (names []string) {
	object.ForEach(func(name, _ gjson.Result) bool {
		names = []string{name.Str}
		return false
	})
	return names
}

// parseKey returns the key of a record without its schema, or nothing if it is no JSON.
func parseKey(key string) gjson.Result {
	if validate(key) != nil {
		return gjson.Result{}
	}
	parsed := gjson.Parse(key)
	if payload := parsed.Get("payload"); payload.IsObject() && parsed.Get("schema").Exists() {
		return payload
	}
	return parsed
}

// scalar returns the text of a string, or the digits of a number.
func scalar(r gjson.Result) string {
	if r.Type == gjson.String {
		return r.Str
	}
	return r.Raw
}
