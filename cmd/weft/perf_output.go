package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf"
	"github.com/weft-hpc/weft/internal/tools/perf/report"
)

// perfReport is what "weft perf --json" prints: add to it, but change nothing.
type perfReport struct {
	Version string        `json:"version"`
	Results []perf.Result `json:"results"`
}

// A perfOutput prints results: a line of the table as each arrives, or JSON at the end.
type perfOutput struct {
	w        io.Writer
	json     bool
	progress *progress
	total    int
	results  []perf.Result
}

const perfColumns = "%-9s %-14s %8s %9s %9s %9s %9s %10s %11s  %s"

func (o *perfOutput) add(r perf.Result) error {
	o.results = append(o.results, r)
	if o.json {
		return nil
	}
	o.progress.Clear()
	if len(o.results) == 1 {
		fmt.Fprintf(o.w, perfColumns+"\n", "TRANSPORT", "TEST", "SIZE", "MEAN", "P50", "P99", "P99.9", "RATE", "BANDWIDTH", "PROTOCOL")
	}
	_, err := fmt.Fprintln(o.w, perfLine(r))
	return err
}

func transportOf(r perf.Result) string {
	if r.TLS {
		return r.Transport + "+tls"
	}
	return r.Transport
}

func perfLine(r perf.Result) string {
	if r.Test == perf.Idle {
		return fmt.Sprintf("%-9s %-14s %d endpoints take %s of a core, and %s of memory each",
			transportOf(r), r.Test, r.IdleEndpoints, report.Share(r.CoreShare), report.Bytes(r.ResidentBytes))
	}
	percentiles := []string{"-", "-", "-"}
	if r.Test.Timed() {
		percentiles = []string{report.Nanos(r.P50Nanos), report.Nanos(r.P99Nanos), report.Nanos(r.P999Nanos)}
	}
	line := fmt.Sprintf(perfColumns, transportOf(r), r.Test, config.FormatSize(int64(r.Size)), report.Nanos(r.MeanNanos),
		percentiles[0], percentiles[1], percentiles[2],
		report.Rate(r.OpsPerSecond), report.Bandwidth(r.BytesPerSecond), cmp.Or(r.Protocol(), "-"))
	if r.BulkBytesPerSecond > 0 {
		line += ", beside " + report.Bandwidth(r.BulkBytesPerSecond)
	}
	if r.PinnedBytesPerSecond > 0 {
		line += fmt.Sprintf("\n%10s%.2f of a pinned copy (%s), %.2f of a copy within the GPU (%s)", "",
			r.BytesPerSecond/r.PinnedBytesPerSecond, report.Bandwidth(r.PinnedBytesPerSecond),
			r.BytesPerSecond/r.DeviceBytesPerSecond, report.Bandwidth(r.DeviceBytesPerSecond))
	}
	return line + laneLines(r)
}

func laneLines(r perf.Result) string {
	var b strings.Builder
	for _, l := range r.Lanes {
		fmt.Fprintf(&b, "\n%10slane %s %s to %s: sent %s, received %s",
			"", l.Transport, l.Local, l.Remote, report.Bytes(float64(l.Sent)), report.Bytes(float64(l.Received)))
		if !l.Up {
			b.WriteString(", down")
		}
	}
	if r.LaneFailures > 0 {
		fmt.Fprintf(&b, "\n%10slane failures: %d", "", r.LaneFailures)
	}
	return b.String()
}

// finish prints the JSON and saves the plot, each if asked for.
func (o *perfOutput) finish(plot string) error {
	o.progress.Clear()
	if o.json {
		if err := writeJSON(o.w, perfReport{releaseName(), o.results}); err != nil {
			return err
		}
	}
	if plot == "" {
		return nil
	}
	latency := &report.Chart{Title: "Latency", Format: report.Nanos}
	bandwidth := &report.Chart{Title: "Bandwidth", Format: report.Bandwidth}
	for _, r := range o.results {
		line := strings.Join([]string{transportOf(r), string(r.Test)}, " ")
		if r.Test.Timed() {
			latency.Add(line, r.Size, r.MeanNanos)
		} else {
			bandwidth.Add(line, r.Size, r.BytesPerSecond)
		}
	}
	return report.SaveCharts(plot, latency, bandwidth)
}
