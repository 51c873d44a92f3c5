package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-hpc/weft/internal/tools/perf/report"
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
	mpi, _ := exec.Command(l.tool("mpirun"), "--version").Output()
	return fmt.Sprintf("%s (%s), %d cores, Linux %s, %s, UCX %s, Open MPI %s", find(cpuinfo, `model name\s*: (.*)`), runtime.GOARCH,
		runtime.NumCPU(), find(kernel, `^([\d.]+)`), runtime.Version(), find(ucx, `Library version: (\S+)`), find(mpi, `\(Open MPI\) (\S+)`))
}

// A table prints results as they arrive, in Markdown that reads well as text.
type table struct {
	w           io.Writer
	pairs       int
	targets     bool // It has a column for them, and counts those that are met.
	group       string
	met, judged int // in this group
	disturbed   int // likewise
}

// maxStolen is the share of time that a hypervisor can take before it shows in the figures.
const maxStolen = 0.05

// The target is the last column. A negative width puts the text on the left.
var columnWidths = [...]int{-36, 10, 10, -18, 6, -14, 6, 6, -16}

func (t *table) line(cells ...string) string {
	var padded [len(columnWidths)]string
	copy(padded[:], cells)
	for i, width := range columnWidths {
		padded[i] = fmt.Sprintf("%*s", width, padded[i])
	}
	shown := padded[:]
	if !t.targets {
		shown = shown[:len(shown)-1]
	}
	return "| " + strings.Join(shown, " | ") + " |\n"
}

func newTable(w io.Writer, rec record) *table {
	fmt.Fprintf(w, "%s.\n%s\n", rec.Host, rec.legend())
	return &table{w: w, pairs: rec.Pairs, targets: true}
}

func (rec record) legend() string {
	return fmt.Sprintf("Above 1, weft is better. Each row shows the median of %d alternating pairs of runs, unless it gives their number.", rec.Pairs)
}

func (rec record) print(w io.Writer) { newTable(w, rec).addAll(rec.Rows) }

func (t *table) addAll(rows []result) {
	for _, r := range rows {
		t.add(r)
	}
	t.finish()
}

func (t *table) add(r result) {
	if r.Group != t.group {
		t.finish()
		t.group = r.Group
		fmt.Fprintf(t.w, "\n### %s\n\n", r.Group)
		fmt.Fprint(t.w, t.line("Row", "weft", "Peer", "Peer is", "Ratio", "Spread", "Near", "Far", "Target"), strings.ReplaceAll(t.line(), " ", "-"))
	}
	if r.Error != "" {
		fmt.Fprint(t.w, t.line(r.Name, "FAILED"))
		return
	}
	format := r.Unit.format
	if r.Peer != "" {
		format = formatRatio
	}
	medianOf := func(r result) string {
		if r.Peer == "" || len(r.Pairs) == 0 {
			return ""
		}
		return format(r.score(r.middle()))
	}
	name, theirs, spread := r.Name, "", ""
	if len(r.Pairs) != t.pairs {
		name += fmt.Sprintf(" (%d)", len(r.Pairs))
	}
	if r.Stolen > maxStolen {
		t.disturbed++
		name += " †"
	}
	if r.Peer != "" {
		theirs = r.Unit.format(r.middle().Peer)
	}
	if low, _, high := r.scores(); len(r.Pairs) > 1 {
		spread = format(low) + " to " + format(high)
	}
	fmt.Fprint(t.w, t.line(name, r.Unit.format(r.middle().Weft), theirs, r.Peer,
		medianOf(r), spread, medianOf(r.at(near)), medianOf(r.at(far)), t.judge(r)))
}

// formatRatio rounds down, so that a ratio that misses its target never reads as if it met it.
func formatRatio(v float64) string {
	if v >= 10 {
		return strconv.Itoa(int(v))
	}
	return fmt.Sprintf("%.2f", math.Floor(v*100+1e-9)/100)
}

func (t *table) judge(r result) string {
	if r.Target == 0 || !t.targets {
		return ""
	}
	target := strconv.FormatFloat(r.Target, 'g', 3, 64)
	if r.Peer == "" {
		target = "≤ " + r.Unit.format(r.Target)
	}
	if t.judged++; !r.met() {
		return target + " **missed**"
	}
	t.met++
	return target + " met"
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
	if slices.ContainsFunc(rec.Rows, func(r result) bool { return r.Curve == "" }) {
		return rec.plotRatios(path)
	}
	return report.SaveCharts(path, rec.curves()...)
}

func (rec record) curves() []*report.Chart {
	var charts []*report.Chart
	for _, r := range rec.Rows {
		if r.Error != "" || r.Curve == "" {
			continue
		}
		i := slices.IndexFunc(charts, func(c *report.Chart) bool { return c.Title == r.Curve })
		if i < 0 {
			i, charts = len(charts), append(charts, &report.Chart{Title: r.Curve, Format: r.Unit.format, Linear: r.Unit == bandwidth})
		}
		charts[i].Add("weft", r.Size, r.middle().Weft)
		charts[i].Add("the best peer", r.Size, r.middle().Peer)
	}
	return charts
}

func (rec record) plotRatios(path string) error {
	var ratios []report.Ratio
	for _, r := range rec.Rows {
		if r.Error == "" && r.Peer != "" {
			low, median, high := r.scores()
			ratios = append(ratios, report.Ratio{Name: r.Name, Low: low, Median: median, High: high, Target: r.Target})
		}
	}
	return report.SaveRatios(path, "weft beside its peers", ratios)
}
