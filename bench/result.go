package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/weft-hpc/weft/internal/perf/report"
)

// A unit says what a figure counts, and so whether more is better.
type unit string

const (
	nanos     unit = "nanoseconds"
	rate      unit = "operations a second"
	bandwidth unit = "bytes a second"
	coreShare unit = "cores"
	memory    unit = "bytes"
	count     unit = "count"
)

func (u unit) moreIsBetter() bool { return u == rate || u == bandwidth }

func (u unit) format(v float64) string {
	switch u {
	case nanos:
		return report.Nanos(v)
	case rate:
		return report.Rate(v)
	case bandwidth:
		return report.Bandwidth(v)
	case coreShare:
		return report.Share(v)
	case memory:
		return report.Bytes(v)
	}
	return report.Number(v)
}

// of turns the mean time of an operation on size bytes into a figure.
func (u unit) of(meanNanos float64, size int) float64 {
	switch u {
	case rate:
		return 1e9 / meanNanos
	case bandwidth:
		return 1e9 / meanNanos * float64(size)
	}
	return meanNanos
}

// A result is a measured row.
type result struct {
	Name   string  `json:"name"`
	Group  string  `json:"group"`
	Peer   string  `json:"peer,omitempty"`
	Unit   unit    `json:"unit"`
	Target float64 `json:"target,omitempty"`
	Curve  string  `json:"curve,omitempty"`
	Size   int     `json:"size,omitempty"`
	Note   string  `json:"note,omitempty"`
	Error  string  `json:"error,omitempty"`

	Stolen float64 `json:"stolen"` // the share of processor time that a hypervisor took meanwhile

	WeftRuns []float64 `json:"weft_runs"`
	PeerRuns []float64 `json:"peer_runs,omitempty"`

	// These describe the pairs' ratios, or weft's figures if there is no peer.
	Low    float64 `json:"low"`
	Median float64 `json:"median"`
	High   float64 `json:"high"`
	Met    bool    `json:"met"` // there is a target, and the median reaches it
}

func newResult(r row) result {
	return result{
		Name: r.name, Group: cmp.Or(r.group, targetsGroup), Peer: r.peer,
		Unit: r.unit, Target: r.target, Curve: r.curve, Size: r.size,
	}
}

func (r *result) summarize(weft, peer []float64) error {
	figures := slices.Clone(weft)
	for i, p := range peer {
		if p <= 0 || weft[i] <= 0 {
			return fmt.Errorf("pair %d gave %v and %v, which have no ratio", i+1, weft[i], p)
		}
		figures[i] /= p
	}
	r.WeftRuns, r.PeerRuns = weft, peer
	r.Low, r.Median, r.High = slices.Min(figures), median(figures), slices.Max(figures)
	if r.Unit.moreIsBetter() {
		r.Met = r.Target > 0 && r.Median >= r.Target
	} else {
		r.Met = r.Target > 0 && r.Median <= r.Target
	}
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// A record is one run of the benchmarks, as -json saves it.
type record struct {
	Host  string   `json:"host"`
	Pairs int      `json:"pairs"`
	Rows  []result `json:"rows"`
}

func (rec record) save(path string) error {
	b, err := json.MarshalIndent(rec, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(b, '\n'), 0o666)
}

// loadRecords merges saved runs. It claims the fewest pairs that any of them made.
func loadRecords(paths []string) (record, error) {
	var all record
	for _, path := range paths {
		var rec record
		b, err := os.ReadFile(path)
		if err != nil {
			return all, err
		}
		if err := json.Unmarshal(b, &rec); err != nil {
			return all, fmt.Errorf("%s was not saved by -json: %w", path, err)
		}
		all.Host, all.Pairs = rec.Host, min(rec.Pairs, cmp.Or(all.Pairs, rec.Pairs))
		for _, r := range rec.Rows {
			if r.Error == "" && (len(r.WeftRuns) == 0 || r.Peer != "" && len(r.PeerRuns) == 0) {
				return all, fmt.Errorf("%s: row %q has no runs", path, r.Name)
			}
			if i := slices.IndexFunc(all.Rows, func(old result) bool { return old.Name == r.Name }); i >= 0 {
				all.Rows[i] = r
			} else {
				all.Rows = append(all.Rows, r)
			}
		}
	}
	first := map[string]int{}
	for i, r := range slices.Backward(all.Rows) {
		first[r.Group] = i
	}
	slices.SortStableFunc(all.Rows, func(a, b result) int { return first[a.Group] - first[b.Group] })
	return all, nil
}
