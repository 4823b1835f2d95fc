package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A table holds every measurement, by contestant and column.
type table struct {
	title   string
	columns []string
	names   []string
	values  map[string][][]float64
}

func (t *table) add(name string, values ...float64) {
	if t.values == nil {
		t.values = map[string][][]float64{}
	}
	if t.values[name] == nil {
		t.names, t.values[name] = append(t.names, name), make([][]float64, len(values))
	}
	for i, v := range values {
		t.values[name][i] = append(t.values[name][i], v)
	}
}

func (t *table) median(name string, column int) float64 { return quantile(t.values[name][column], 0.5) }

func short(v float64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", v), 64) // it has just been printed
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// print writes medians and ranges in Markdown, and the first column as a multiple
// of each baseline's.
func (t *table) print(baselines ...string) {
	baselines = slices.DeleteFunc(baselines, func(name string) bool { return t.values[name] == nil })
	head := slices.Concat([]string{t.title}, t.columns)
	for _, name := range baselines {
		head = append(head, "× "+name)
	}
	fmt.Printf("\n| %s |\n|%s\n", strings.Join(head, " | "), strings.Repeat("---|", len(head)))
	for _, name := range t.names {
		cells := []string{name}
		for i, values := range t.values[name] {
			cells = append(cells, fmt.Sprintf("%s (%s–%s)", short(t.median(name, i)), short(slices.Min(values)), short(slices.Max(values))))
		}
		for _, baseline := range baselines {
			cells = append(cells, fmt.Sprintf("%.2f", t.median(name, 0)/t.median(baseline, 0)))
		}
		fmt.Printf("| %s |\n", strings.Join(cells, " | "))
	}
}

// drawChart draws the first column of each table as bars.
func drawChart(tables []table) []byte {
	highest := 1.0
	for _, t := range tables {
		for _, name := range t.names {
			highest = max(highest, t.median(name, 0))
		}
	}
	var bars []byte
	y := 24
	for _, t := range tables {
		bars = fmt.Appendf(bars, "<text x='12' y='%d' font-weight='bold'>%s: thousand rows a second</text>\n", y, t.title)
		for _, name := range t.names {
			y += 20
			colour, width := "#9aa2af", 440*t.median(name, 0)/highest
			if name == "embedded" || name == "kafka" {
				colour = "#2458d3"
			}
			bars = fmt.Appendf(bars, "<text x='12' y='%d'>%s</text><rect x='120' y='%d' width='%.0f' height='14' fill='%s'/><text x='%.0f' y='%[1]d'>%[7]s</text>\n",
				y, name, y-12, width, colour, 126+width, short(t.median(name, 0)))
		}
		y += 34
	}
	return fmt.Appendf(nil, "<svg xmlns='http://www.w3.org/2000/svg' width='620' height='%d' font-family='sans-serif' font-size='13'>\n"+
		"<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n", y-18, bars)
}
