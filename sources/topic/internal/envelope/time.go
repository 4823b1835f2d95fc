package envelope

import (
	"fmt"
	"strings"
	"time"

	"github.com/invalidator/invalidator/sources"
	"github.com/invalidator/invalidator/sources/internal/sqlvalue"
)

const microDigits = 6

// withDigits gives a printed time at least so many digits of fraction.
func withDigits(s string, digits int) string {
	whole, fraction, _ := strings.Cut(s, ".")
	digits = min(digits, microDigits)
	if len(fraction) >= digits {
		return s
	}
	return whole + "." + fraction + strings.Repeat("0", digits-len(fraction))
}

// instant converts a TIMESTAMP that was printed in the zone from.
func instant(s string, digits int, from, to *time.Location) sources.Value {
	s = withDigits(s, digits)
	_, fraction, _ := strings.Cut(s, ".")
	at, err := time.ParseInLocation(time.DateTime, s, from)
	switch {
	case strings.HasPrefix(s, "0000-00-00"):
		at = time.UnixMicro(0)
	case err != nil || len(fraction) > microDigits:
		return misfit
	}
	return sqlvalue.Instant(at, len(fraction), to)
}

// digits are the fewest and the most digits of fraction that a column may have.
type digits struct{ least, most int }

// spellings returns v, whose text has no zeros at the end of its fraction, as each such column prints it.
func (d digits) spellings(v sources.Value) sources.Value {
	all := []sources.Value{v}
	all[0].Text = withDigits(v.Text, d.least)
	for n := d.least + 1; n <= d.most; n++ {
		if longer := withDigits(v.Text, n); longer != all[len(all)-1].Text {
			all = append(all, sources.Value{Kind: v.Kind, Text: longer, UnixMicro: v.UnixMicro})
		}
	}
	return oneOf(all...)
}

const shortestDateTime = time.DateTime + ".999999"

func instantAt(at time.Time, zone *time.Location) sources.Value {
	return sources.Value{Kind: sources.Instant, Text: at.In(zone).Format(shortestDateTime), UnixMicro: at.UnixMicro()}
}

func wallClock(micros int64) sources.Value {
	return sources.Value{Kind: sources.Date, Text: time.UnixMicro(micros).UTC().Format(shortestDateTime)}
}

// span prints a TIME, which may be negative or longer than a day.
func span(micros int64) sources.Value {
	sign := ""
	d := time.Duration(micros) * time.Microsecond
	if d < 0 {
		sign = "-"
		d = d.Abs()
	}
	return sources.Value{Kind: sources.Duration, Text: fmt.Sprintf("%s%02d", sign, d/time.Hour) + time.Time{}.Add(d).Format(":04:05.999999")}
}
