package template

import (
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"maps"
	"math/big"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/google/uuid"
	"github.com/lestrrat-go/strftime"

	"github.com/invalidator/invalidator/keymap/nearest"
	"github.com/invalidator/invalidator/sources"
)

// maxFirst is as much as any key can hold.
const maxFirst = 16 << 10

// A Filter changes a value on its way into a key.
type Filter struct {
	// Apply never sees NULL. Its errors never quote the value.
	Apply func(sources.Value) (sources.Value, error)
	// form says what Apply makes of all the values of a form. If it is nil,
	// the result is free text.
	form func(Form) Form
	// Fallback, if set, replaces NULL, and Apply is not.
	Fallback *sources.Value
	Call     Call
}

type filterSpec struct {
	args  int
	build func(args []string, zone *time.Location) (Filter, error)
}

var filters = map[string]filterSpec{
	"lower":        plain(onText(strings.ToLower), func(f Form) Form { return f.inCase(unicode.ToLower) }),
	"upper":        plain(onText(strings.ToUpper), func(f Form) Form { return f.inCase(unicode.ToUpper) }),
	"trim":         plain(onText(strings.TrimSpace), Form.ifUnreserved),
	"urlencode":    plain(onText(percentEncode), Form.ifUnreserved),
	"rails":        plain(onText(railsEscape), Form.ifUnreserved),
	"unserialize":  plain(unserialize, nil),
	"hex":          plain(onBytes(hex.EncodeToString), Form.inHex),
	"base64":       plain(onBytes(base64.StdEncoding.EncodeToString), nil),
	"uuid":         plain(toUUID(false), always(uuidForm)),
	"uuid_swapped": plain(toUUID(true), always(uuidForm)),
	"md5":          digest(md5.New),
	"sha1":         digest(sha1.New),
	"sha256":       digest(sha256.New),
	"replace":      {2, newReplace},
	"first":        counted(maxFirst, newFirst),
	"pad":          counted(1000, newPad),
	"div":          counted(1<<62, func(n int) Filter { return arithmetic(n, (*big.Int).Quo, always(integerForm)) }),
	"mod":          counted(1<<62, newMod),
	"date":         {1, newDate},
	"unix":         {0, newUnix},
	"default":      {1, newDefault},
}

// NewFilter returns the filter of a call. Zone is that of times which carry none.
func NewFilter(c Call, zone *time.Location) (Filter, error) {
	spec, ok := filters[c.Name]
	if !ok {
		return Filter{}, fmt.Errorf("there is no filter %q%s", c.Name, nearest.Hint(c.Name, slices.Collect(maps.Keys(filters))))
	}
	if len(c.Args) != spec.args {
		return Filter{}, fmt.Errorf("filter %s takes %d arguments, not %d", c.Name, spec.args, len(c.Args))
	}
	f, err := spec.build(c.Args, zone)
	f.Call = c
	if err != nil {
		err = fmt.Errorf("filter %s: %w", c.Name, err)
	}
	return f, err
}

type applyFunc = func(sources.Value) (sources.Value, error)

func plain(apply applyFunc, shape func(Form) Form) filterSpec {
	return filterSpec{build: func([]string, *time.Location) (Filter, error) { return Filter{Apply: apply, form: shape}, nil }}
}

func counted(limit int, build func(n int) Filter) filterSpec {
	return filterSpec{1, func(args []string, _ *time.Location) (Filter, error) {
		n, err := strconv.Atoi(args[0])
		if err != nil || n < 1 || n > limit {
			return Filter{}, fmt.Errorf("%q is not a whole number from 1 to %d", args[0], limit)
		}
		return build(n), nil
	}}
}

func text(s string) sources.Value { return sources.Value{Kind: sources.Text, Text: s} }

func onText(f func(string) string) applyFunc {
	return func(v sources.Value) (sources.Value, error) { return text(f(v.Text)), nil }
}

func onBytes(f func([]byte) string) applyFunc {
	return func(v sources.Value) (sources.Value, error) { return text(f(bytesOf(v))), nil }
}

// bytesOf returns the bytes that an id or an address stands for, and those of any other text.
func bytesOf(v sources.Value) []byte {
	if v.Kind == sources.ObjectID || v.Kind == sources.UUID {
		if b, err := hex.DecodeString(strings.ReplaceAll(v.Text, "-", "")); err == nil {
			return b
		}
	}
	if v.Kind == sources.Text && v.Subtype == sources.Address {
		if address, err := netip.ParseAddr(v.Text); err == nil {
			return address.AsSlice()
		}
	}
	return []byte(v.Text)
}

func percentEncode(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }

// railsEscape is what Rails does to a key for Memcached. It pads no digit.
func railsEscape(s string) string {
	var escaped []byte
	for _, c := range []byte(s) {
		if c <= ' ' || c == '%' || c >= 0x7f {
			escaped = fmt.Appendf(escaped, "%%%X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}

var phpScalar = regexp.MustCompile(`(?s)^(?:s:[0-9]+:"(.*)"|[id]:([-0-9.]+));$`)

// unserialize leaves other text as it is, since frameworks store numbers bare.
func unserialize(v sources.Value) (sources.Value, error) {
	if match := phpScalar.FindStringSubmatch(v.Text); match != nil {
		return text(match[1] + match[2]), nil
	}
	return v, nil
}

func digest(newHash func() hash.Hash) filterSpec {
	return plain(onText(func(s string) string {
		h := newHash()
		h.Write([]byte(s))
		return hex.EncodeToString(h.Sum(nil))
	}), func(f Form) Form { return f.digested(2 * newHash().Size()) })
}

// toUUID with swapped undoes MySQL's UUID_TO_BIN(id, 1).
func toUUID(swapped bool) applyFunc {
	return func(v sources.Value) (sources.Value, error) {
		b := bytesOf(v)
		if len(b) == 16 && swapped {
			b = slices.Concat(b[4:8], b[2:4], b[:2], b[8:])
		}
		id, err := uuid.FromBytes(b)
		if err != nil {
			id, err = uuid.ParseBytes(b)
			if err != nil {
				return v, errors.New("it is neither 16 bytes nor a UUID")
			}
		}
		return sources.Value{Kind: sources.UUID, Text: id.String()}, nil
	}
}

// MaxGrowth bounds what one filter adds to a value that is not large by itself. A chain of them could double it at each step.
const MaxGrowth = 1 << 20

// ErrGrown says that it was passed.
var ErrGrown = errors.New("its filters make it longer than 1 MiB")

func newReplace(args []string, _ *time.Location) (Filter, error) {
	from, to := args[0], args[1]
	if from == "" {
		return Filter{}, errors.New("the text to replace is empty")
	}
	return Filter{
		Apply: func(v sources.Value) (sources.Value, error) {
			if strings.Count(v.Text, from)*(len(to)-len(from)) > MaxGrowth {
				return v, ErrGrown
			}
			return text(strings.ReplaceAll(v.Text, from, to)), nil
		},
		form: func(f Form) Form { return f.replaced(from, to) },
	}, nil
}

func newFirst(n int) Filter {
	return Filter{
		Apply: func(v sources.Value) (sources.Value, error) {
			if v.Kind == sources.Binary {
				return sources.Value{Kind: sources.Binary, Text: v.Text[:min(n, len(v.Text))]}, nil
			}
			runes := []rune(v.Text)
			return text(string(runes[:min(n, len(runes))])), nil
		},
		form: func(f Form) Form { return f.cut(n) },
	}
}

func newPad(n int) Filter {
	return Filter{
		Apply: func(v sources.Value) (sources.Value, error) {
			zeros := strings.Repeat("0", max(n-len([]rune(v.Text)), 0))
			if digits, negative := strings.CutPrefix(v.Text, "-"); negative {
				return text("-" + zeros + digits), nil
			}
			return text(zeros + v.Text), nil
		},
		form: func(f Form) Form { return f.padded(n) },
	}
}

func newMod(n int) Filter {
	return arithmetic(n, (*big.Int).Rem, func(Form) Form { return remainderForm(n) })
}

func arithmetic(n int, op func(z, x, y *big.Int) *big.Int, form func(Form) Form) Filter {
	operand := big.NewInt(int64(n))
	return Filter{
		Apply: func(v sources.Value) (sources.Value, error) {
			x, ok := new(big.Int).SetString(v.Text, 10)
			if !ok {
				return v, errors.New("it is not a whole number")
			}
			return sources.Value{Kind: sources.Integer, Text: op(x, x, operand).String()}, nil
		},
		form: form,
	}
}

func newDate(args []string, zone *time.Location) (Filter, error) {
	layout, err := strftime.New(args[0])
	return Filter{
		Apply: func(v sources.Value) (sources.Value, error) {
			t, err := timeOf(v, zone)
			return text(layout.FormatString(t)), err
		},
		form: func(f Form) Form { return f.asDate(args[0]) },
	}, err
}

func newUnix(_ []string, zone *time.Location) (Filter, error) {
	return Filter{
		Apply: func(v sources.Value) (sources.Value, error) {
			t, err := timeOf(v, zone)
			return sources.Value{Kind: sources.Integer, Text: strconv.FormatInt(t.Unix(), 10)}, err
		},
		form: always(integerForm),
	}, nil
}

func timeOf(v sources.Value, zone *time.Location) (time.Time, error) {
	if v.Kind == sources.Instant {
		return time.UnixMicro(v.UnixMicro).In(zone), nil
	}
	// A larger number is not seconds but, as a rule, milliseconds.
	if seconds, err := strconv.ParseInt(v.Text, 10, 36); err == nil {
		return time.Unix(seconds, 0).In(zone), nil
	}
	for _, layout := range []string{time.DateTime, time.DateOnly, time.RFC3339} {
		if t, err := time.ParseInLocation(layout, v.Text, zone); err == nil {
			return t.In(zone), nil
		}
	}
	return time.Time{}, errors.New("it is not a date")
}

func newDefault(args []string, _ *time.Location) (Filter, error) {
	return Filter{Fallback: new(text(args[0]))}, nil
}
