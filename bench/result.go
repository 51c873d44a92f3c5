package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/weft-hpc/weft/internal/tools/perf/report"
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

// A pair is a run of weft and its neighbour in time, a run of the peer.
type pair struct {
	Weft  float64  `json:"weft"`
	Peer  float64  `json:"peer,omitempty"`
	Cores distance `json:"cores,omitempty"`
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
	Error  string  `json:"error,omitempty"`

	Seconds float64 `json:"seconds"` // that it took to measure
	Stolen  float64 `json:"stolen"`  // the share of processor time that a hypervisor took meanwhile
	Pairs   []pair  `json:"pairs"`
}

func newResult(r row) result {
	return result{Name: r.name, Group: r.group, Unit: r.unit, Target: r.target, Curve: r.curve, Size: r.size}
}

// score says how many times better than the peer weft did. If there is no peer, it is weft's figure.
func (r result) score(p pair) float64 {
	switch {
	case r.Peer == "":
		return p.Weft
	case r.Unit.moreIsBetter():
		return p.Weft / p.Peer
	}
	return p.Peer / p.Weft
}

// ranked returns the pairs by rising score.
func (r result) ranked() []pair {
	return slices.SortedFunc(slices.Values(r.Pairs), func(a, b pair) int { return cmp.Compare(r.score(a), r.score(b)) })
}

// middle returns the pair with the median score, or the lower of two.
func (r result) middle() pair { return r.ranked()[(len(r.Pairs)-1)/2] }

// scores returns the least, the median and the greatest score.
func (r result) scores() (low, median, high float64) {
	ranked := r.ranked()
	return r.score(ranked[0]), r.score(r.middle()), r.score(ranked[len(ranked)-1])
}

// at keeps the pairs that ran with the cores at one distance.
func (r result) at(d distance) result {
	r.Pairs = slices.DeleteFunc(slices.Clone(r.Pairs), func(p pair) bool { return p.Cores != d })
	return r
}

// met reports whether the median reaches the target. Without a peer, the target is a limit.
func (r result) met() bool {
	if r.Peer == "" {
		return r.score(r.middle()) <= r.Target
	}
	return r.score(r.middle()) >= r.Target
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
			if r.Error == "" && len(r.Pairs) == 0 {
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
