package main

// The part of docs/performance.md that a run writes: plots first, and then the tables. It shows no targets.

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/weft-hpc/weft/internal/tools/perf/report"
)

// What -page replaces starts with figuresMark, and runs to endMark or else to the end of the page.
const (
	figuresMark = "<!-- Everything from here on is written by \"go run . -page\" in bench. -->\n"
	endMark     = "<!-- End of the figures. -->\n"
)

// prose is what stays of a page.
type prose struct{ before, after string }

func pageProse(path string) (prose, error) {
	old, err := os.ReadFile(path)
	if err != nil {
		return prose{}, err
	}
	before, rest, ok := strings.Cut(string(old), figuresMark)
	if !ok {
		return prose{}, fmt.Errorf("%s has no place for figures; end it with the line %s", path, figuresMark)
	}
	if _, after, ok := strings.Cut(rest, endMark); ok {
		return prose{before, "\n" + endMark + after}, nil
	}
	return prose{before: before}, nil
}

var padding = regexp.MustCompile(`( ) +|(---)-+`)

// writePage replaces the figures of a page, and the plots beside it.
func (rec record) writePage(path string) error {
	kept, err := pageProse(path)
	if err != nil {
		return err
	}
	var text strings.Builder
	fmt.Fprintf(&text, "\n%s.\n", rec.Host)
	if charts := rec.messageCharts(); len(charts) > 0 {
		err = report.SaveGrid(filepath.Join(filepath.Dir(path), "sizes.svg"), 2, charts...)
		text.WriteString("\n## Messages by size\n\nThe peer at each size is the best setting of UCX or, on `shm`, of Open MPI.\n\n" +
			"![Latency and bandwidth of messages against size, on shm and tcp](sizes.svg)\n")
	}
	if bars := rec.callBars(); len(bars) > 0 {
		err = errors.Join(err, report.SaveBars(filepath.Join(filepath.Dir(path), "calls.svg"), bars...))
		text.WriteString("\n## Calls\n\nGoroutines fetch values from one server on the same host. The peers use TCP.\n\n" +
			"![Calls on shm and tcp, beside net.Conn and grpc-go](calls.svg)\n")
	}
	fmt.Fprintf(&text, "\n## Every figure\n\n%s\n", rec.legend())
	(&table{w: &text, pairs: rec.Pairs}).addAll(rec.Rows)
	page := kept.before + figuresMark + padding.ReplaceAllString(text.String(), "$1$2") + kept.after
	return errors.Join(err, os.WriteFile(path, []byte(page), 0o666))
}

// messageCharts returns the curves that the page shows, in its order.
func (rec record) messageCharts() (shown []*report.Chart) {
	all := rec.curves()
	for _, kind := range [][2]string{{"latency", "lower"}, {"bandwidth", "higher"}} {
		for _, transport := range transports {
			if i := slices.IndexFunc(all, func(c *report.Chart) bool { return c.Title == transport+" "+kind[0] }); i >= 0 {
				all[i].Title += " (" + kind[1] + " is better)"
				shown = append(shown, all[i])
			}
		}
	}
	return shown
}

// shownCalls are the rows for calls that the page draws, less their transport.
var shownCalls = []struct{ row, title string }{
	{"calls/100B/1-caller/p50", "One caller, 100 B: the median time of a call (lower is better)"},
	{"calls/100B/64-callers", "64 callers, 100 B: calls a second (higher is better)"},
	{"calls/1MiB/64-callers", "64 callers, 1 MiB: bandwidth (higher is better)"},
}

var peerLabels = map[string]string{"plain": "a net.Conn for each caller", "pipelined": "one pipelined net.Conn"}

func (rec record) callBars() (all []report.Bars) {
	for _, shown := range shownCalls {
		b := report.Bars{Title: shown.title}
		for _, transport := range transports {
			if r, ok := rec.measured(transport + "/" + shown.row); ok {
				b.Format, b.Bars = r.Unit.format, append(b.Bars, report.Bar{Name: "weft on " + transport, Value: r.middle().Weft, Subject: true})
			}
		}
		for _, suffix := range []string{"", "/beside-grpc"} {
			if r, ok := rec.measured("tcp/" + shown.row + suffix); ok {
				b.Bars = append(b.Bars, report.Bar{Name: cmp.Or(peerLabels[r.Peer], r.Peer), Value: r.middle().Peer})
			}
		}
		if b.Format != nil {
			all = append(all, b)
		}
	}
	return all
}

func (rec record) measured(name string) (result, bool) {
	i := slices.IndexFunc(rec.Rows, func(r result) bool { return r.Name == name && r.Error == "" })
	if i < 0 {
		return result{}, false
	}
	return rec.Rows[i], true
}
