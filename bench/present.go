package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-hpc/weft/internal/perf/report"
)

// describeHost names the hardware and software, as far as it can find them.
func describeHost(l *lab) string {
	find := func(text []byte, pattern string) string {
		if m := regexp.MustCompile(pattern).FindSubmatch(text); m != nil {
			return string(m[1])
		}
		return "unknown"
	}
	cpuinfo, _ := os.ReadFile("/proc/cpuinfo")
	kernel, _ := os.ReadFile("/proc/sys/kernel/osrelease")
	ucx, _ := exec.Command(l.tool("ucx_info"), "-v").Output()
	return fmt.Sprintf("%s (%s), %d cores, Linux %s, %s, UCX %s", find(cpuinfo, `model name\s*: (.*)`), runtime.GOARCH,
		runtime.NumCPU(), find(kernel, `^([\d.]+)`), runtime.Version(), find(ucx, `Library version: (\S+)`))
}

// A table prints results as they arrive, in Markdown that reads well as text.
type table struct {
	w           io.Writer
	group       string
	met, judged int // in this group
	disturbed   int // likewise
}

// maxStolen is the share of time that a hypervisor can take before it shows in the figures.
const maxStolen = 0.05

const tableColumns = "| %-34s | %10s | %10s | %-18s | %7s | %-20s | %-9s | %-6s |\n"

func newTable(w io.Writer, rec record) *table {
	fmt.Fprintf(w, "%s.\nEach ratio is weft's figure over the peer's: the median of %d alternating pairs, with the least and the greatest.\n", rec.Host, rec.Pairs)
	return &table{w: w}
}

func (t *table) add(r result) {
	if r.Group != t.group {
		t.finish()
		t.group = r.Group
		fmt.Fprintf(t.w, "\n### %s\n\n"+tableColumns, r.Group, "Row", "weft", "Peer", "Peer is", "Ratio", "Spread", "Target", "Result")
		fmt.Fprint(t.w, strings.ReplaceAll(fmt.Sprintf(tableColumns, "", "", "", "", "", "", "", ""), " ", "-"))
	}
	ours, theirs, ratio, spread, target, verdict := "", "", "", "", "", ""
	format := r.Unit.format
	if r.Peer != "" {
		format = func(v float64) string { return report.Number(v) + "×" }
	}
	if r.Target > 0 {
		t.judged++
		target, verdict = "≤ ", "MISSED"
		if r.Unit.moreIsBetter() {
			target = "≥ "
		}
		if r.Peer != "" {
			target += strconv.FormatFloat(r.Target, 'g', 3, 64) + "×"
		} else {
			target += format(r.Target)
		}
	}
	switch {
	case r.Error != "":
		verdict = "FAILED"
	case r.Met:
		t.met++
		verdict = "met"
	}
	if r.Stolen > maxStolen {
		t.disturbed++
		verdict += "†"
	}
	if r.Error == "" {
		ours = r.Unit.format(median(r.WeftRuns))
		if len(r.WeftRuns) > 1 {
			spread = format(r.Low) + " to " + format(r.High)
		}
		if r.Peer != "" {
			theirs, ratio = r.Unit.format(median(r.PeerRuns)), format(r.Median)
		}
	}
	fmt.Fprintf(t.w, tableColumns, r.Name, ours, theirs, cmp.Or(r.Note, r.Peer), ratio, spread, target, verdict)
}

// finish sums up the current group.
func (t *table) finish() {
	if t.judged > 0 {
		fmt.Fprintf(t.w, "\n%d of %d met.\n", t.met, t.judged)
	}
	if t.disturbed > 0 {
		fmt.Fprintf(t.w, "\n† The hypervisor took over %.0f%% of the processors' time.\n", 100*maxStolen)
	}
	t.met, t.judged, t.disturbed = 0, 0, 0
}

// plot draws a sweep's curves, or else each row's ratio beside its target.
func (rec record) plot(path string) error {
	var charts []*report.Chart
	var ratios []report.Ratio
	for _, r := range rec.Rows {
		switch {
		case r.Error != "" || r.Group == scalingGroup: // There weft has no peer but itself.
		case r.Curve != "":
			i := slices.IndexFunc(charts, func(c *report.Chart) bool { return c.Title == r.Curve })
			if i < 0 {
				i, charts = len(charts), append(charts, &report.Chart{Title: r.Curve, Format: r.Unit.format})
			}
			charts[i].Add("weft", r.Size, median(r.WeftRuns))
			charts[i].Add(r.Peer, r.Size, median(r.PeerRuns))
		default:
			ratios = append(ratios, r.advantage())
		}
	}
	if charts != nil {
		return report.SaveCharts(path, charts...)
	}
	return report.SaveRatios(path, "weft beside its peers", ratios)
}

// advantage turns the ratio so that more is better.
func (r result) advantage() report.Ratio {
	if r.Unit.moreIsBetter() {
		return report.Ratio{Name: r.Name, Low: r.Low, Median: r.Median, High: r.High, Target: r.Target}
	}
	ratio := report.Ratio{Name: r.Name, Low: 1 / r.High, Median: 1 / r.Median, High: 1 / r.Low}
	if r.Target > 0 {
		ratio.Target = 1 / r.Target
	}
	return ratio
}
