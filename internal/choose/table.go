package choose

import (
	"math"
	"slices"
)

// A Line says that a protocol can carry Min to Max bytes, both included, and at
// what cost in nanoseconds. A protocol may give several.
type Line struct {
	Protocol          uint8
	Min, Max          int
	Overhead, PerByte float64
}

// Cost returns the estimate for size bytes.
func (l Line) Cost(size int) float64 { return l.Overhead + l.PerByte*float64(size) }

func (l Line) covers(size int) bool { return l.Min <= size && size <= l.Max }

// A Table holds the cheapest line for each size, cut to where it wins, in order
// of size. Sizes that no protocol can carry are missing.
type Table []Line

// Build returns the lower envelope of lines. A protocol for which prefer is true
// wins wherever it is able; prefer may be nil. Of lines that are the same, the
// first wins. Lines with no sizes or no finite cost are left out.
func Build(lines []Line, prefer func(protocol uint8) bool) Table {
	lines = slices.DeleteFunc(slices.Clone(lines), func(l Line) bool {
		sum := l.Overhead + l.PerByte
		return l.Max < max(l.Min, 0) || math.IsNaN(sum) || math.IsInf(sum, 0)
	})
	// From one edge to the next, the same lines are able.
	var edges []int
	for _, l := range lines {
		edges = append(edges, max(l.Min, 0))
		if l.Max < math.MaxInt {
			edges = append(edges, l.Max+1)
		}
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)

	var t Table
	for i, from := range edges {
		to := math.MaxInt
		if i+1 < len(edges) {
			to = edges[i+1] - 1
		}
		if able := contenders(lines, from, prefer); len(able) > 0 {
			t = t.extend(able, from, to)
		}
	}
	return t
}

// contenders returns the lines that may win at size.
func contenders(lines []Line, size int, prefer func(uint8) bool) []Line {
	var able, preferred []Line
	for _, l := range lines {
		switch {
		case !l.covers(size):
		case prefer != nil && prefer(l.Protocol):
			preferred = append(preferred, l)
		default:
			able = append(able, l)
		}
	}
	if len(preferred) > 0 {
		return preferred
	}
	return able
}

// extend appends the envelope of lines that are all able over from..to. Each
// step goes to a flatter line, so rounding cannot make it loop.
func (t Table) extend(lines []Line, from, to int) Table {
	best := lines[0]
	for _, l := range lines {
		if l.Cost(from) < best.Cost(from) {
			best = l
		}
	}
	for {
		next, crossing := best, math.Inf(1)
		for _, l := range lines {
			if l.PerByte < best.PerByte {
				if x := (l.Overhead - best.Overhead) / (best.PerByte - l.PerByte); x < crossing {
					next, crossing = l, x
				}
			}
		}
		if crossing >= float64(to) {
			return t.add(best, from, to)
		}
		if crossing >= float64(from) && int(crossing) >= from {
			t = t.add(best, from, int(crossing))
			from = int(crossing) + 1
		}
		best = next
	}
}

// add appends l cut to from..to, or lengthens the last line if l continues it.
func (t Table) add(l Line, from, to int) Table {
	l.Min, l.Max = from, to
	if len(t) > 0 {
		last := &t[len(t)-1]
		if last.Max+1 == from && last.Protocol == l.Protocol && last.Overhead == l.Overhead && last.PerByte == l.PerByte {
			last.Max = to
			return t
		}
	}
	return append(t, l)
}

// Pick returns the protocol for size bytes, if any can carry them.
func (t Table) Pick(size int) (protocol uint8, ok bool) {
	for i := range t {
		if size <= t[i].Max {
			return t[i].Protocol, size >= t[i].Min
		}
	}
	return 0, false
}

// Ranges joins neighbouring lines of one protocol, of which measured costs give
// many. A joined line has the right cost at its first size and at its last, or,
// if it has no last, the right cost for each further byte.
func (t Table) Ranges() Table {
	var joined Table
	for _, l := range t {
		n := len(joined) - 1
		if n < 0 || joined[n].Protocol != l.Protocol || joined[n].Max+1 != l.Min {
			joined = append(joined, l)
			continue
		}
		r := &joined[n]
		first := r.Cost(r.Min)
		r.Max, r.PerByte = l.Max, l.PerByte
		if l.Max < math.MaxInt {
			r.PerByte = (l.Cost(l.Max) - first) / float64(l.Max-r.Min)
		}
		r.Overhead = first - r.PerByte*float64(r.Min)
	}
	return joined
}
