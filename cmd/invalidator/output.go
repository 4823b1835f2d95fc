package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// reports gives cmd the flag --json.
func (a *app) reports(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

// print writes v as a line of JSON, or else has text describe it. Tabs in the
// text separate columns.
func (a *app) print(v any, text func(w io.Writer)) error {
	if a.json {
		out := json.NewEncoder(a.stdout)
		out.SetEscapeHTML(false)
		return out.Encode(v)
	}
	w := tabwriter.NewWriter(a.stdout, 0, 0, 2, ' ', 0)
	text(w)
	return w.Flush()
}

// shown quotes text from a row or a cache if a terminal would not show it as it is.
func shown(text string) string {
	if quoted := strconv.Quote(text); text == "" || strings.Contains(text, " ") || len(quoted) != len(text)+2 {
		return quoted
	}
	return text
}

func shownAll(texts []string) string {
	all := make([]string, len(texts))
	for i, text := range texts {
		all[i] = shown(text)
	}
	return strings.Join(all, " ")
}

func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// newBar returns a progress bar that shows only on a terminal. A total of -1 is unknown.
func newBar(what string, total int64) *progressbar.ProgressBar {
	return progressbar.NewOptions64(total,
		progressbar.OptionSetDescription(what), progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))), progressbar.OptionSetRenderBlankState(true),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}

// A stagedBar is a new progress bar for each stage of some work.
type stagedBar struct {
	stage string
	bar   *progressbar.ProgressBar
}

func (b *stagedBar) set(stage string, done, all int) {
	if stage != b.stage {
		b.finish()
		b.stage = stage
		b.bar = newBar(stage, int64(all))
	}
	if all > b.bar.GetMax() && all > 0 { // it was an estimate
		b.bar.ChangeMax(all)
	}
	_ = b.bar.Set(done) // only a terminal that has gone can fail
}

func (b *stagedBar) finish() {
	if b.bar != nil {
		_ = b.bar.Finish()
	}
}
