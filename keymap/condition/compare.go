package condition

import (
	"cmp"
	"errors"
	"math"
	"reflect"
	"slices"
	"time"
)

// errUnjudged says that a database might give either answer. The whole condition then counts as true.
var errUnjudged = errors.New("the values cannot be compared")

func number(v any) (float64, bool) {
	switch v := v.(type) {
	case int:
		return float64(v), true
	case float64:
		return v, true
	case bool:
		if v {
			return 1, true
		}
		return 0, true
	}
	return 0, false
}

func truth(v any) (bool, error) {
	if n, ok := number(v); ok || v == nil {
		return n != 0, nil
	}
	return false, errUnjudged
}

// equal compares two values as any database would, or returns errUnjudged.
func equal(a, b any) (bool, error) {
	if a == nil || b == nil {
		return a == nil && b == nil, nil
	}
	if tooClose(a, b) {
		return false, errUnjudged
	}
	if reflect.TypeOf(a) == reflect.TypeOf(b) {
		return equalOfOneType(a, b)
	}
	x, okA := number(a)
	y, okB := number(b)
	if !okA || !okB {
		return false, errUnjudged
	}
	return x == y, nil
}

func equalOfOneType(a, b any) (bool, error) {
	switch a := a.(type) {
	case string:
		if b := b.(string); a != b && mayEqual(a, b) {
			return false, errUnjudged
		}
	case []any:
		var doubt error
		mayBeSame := slices.EqualFunc(a, b.([]any), func(x, y any) bool {
			same, err := equal(x, y)
			doubt = cmp.Or(doubt, err)
			return same || err != nil
		})
		if !mayBeSame {
			return false, nil
		}
		return true, doubt
	case time.Time:
		return a.Equal(b.(time.Time)), nil
	}
	return reflect.DeepEqual(a, b), nil
}

// among is false only if the value could be compared with every element of a list,
// or every key of a map.
func among(v, collection any) (bool, error) {
	var elements []reflect.Value
	switch c := reflect.ValueOf(collection); c.Kind() {
	case reflect.Invalid:
	case reflect.Map:
		elements = c.MapKeys()
	case reflect.Slice:
		for _, element := range c.Seq2() {
			elements = append(elements, element)
		}
	default:
		return false, errUnjudged
	}
	var doubt error
	for _, element := range elements {
		same, err := equal(v, element.Interface())
		if same {
			return true, nil
		}
		doubt = cmp.Or(doubt, err)
	}
	return false, doubt
}

// ordered returns one of expr's comparisons, for the values whose order is the same in every database.
func ordered(compare func(a, b any) bool) func(a, b any) (bool, error) {
	return func(a, b any) (bool, error) {
		x, isText := a.(string)
		y, _ := b.(string)
		if (isText && !sortAlike(x, y)) || tooClose(a, b) {
			return false, errUnjudged
		}
		return compare(a, b), nil
	}
}

// tooClose reports whether the rounding of a FLOAT column could change how two numbers compare.
func tooClose(a, b any) bool {
	_, isFraction := a.(float64)
	_, isOtherFraction := b.(float64)
	x, isNumber := number(a)
	y, isOtherNumber := number(b)
	areIntegers := !isFraction && !isOtherFraction
	fitsFloat := x == float64(float32(x))
	areSurelyEqual := x == y && fitsFloat
	if !isNumber || !isOtherNumber || areIntegers || areSurelyEqual {
		return false
	}
	return math.Abs(x-y) <= 1e-5*math.Abs(x)
}
