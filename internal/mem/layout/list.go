package layout

import (
	"fmt"
	"math"
	"slices"
	"sort"
	"unsafe" // a peer on this host reads a list where it lies

	"github.com/weft-hpc/weft/internal/transport"
)

// MaxSpans bounds the length of a list.
const MaxSpans = 1 << 20

var errTooLong = fmt.Errorf("a list may have at most %d spans", MaxSpans)

// A Span is Len bytes at offset Off.
type Span struct{ Off, Len int }

// A List is spans that have been checked and put end to end, so that each byte
// has a position in the list and an offset in memory. Empty spans are left out,
// and neighbours are merged. The zero value is empty.
type List struct{ runs []Run }

// A Run is a span of a List. It starts at the position where the one before it ends.
type Run struct{ Off, End int }

// ListOf returns the list that has these runs, if each has some bytes.
func ListOf(runs []Run) (_ *List, ok bool) {
	end := 0
	for _, r := range runs {
		if r.End <= end || r.Off < 0 || r.End-end > math.MaxInt-r.Off {
			return nil, false
		}
		end = r.End
	}
	return &List{runs}, true
}

// Runs returns the list's runs, which must not be changed.
func (l *List) Runs() []Run { return l.runs }

// RunBytes returns the memory of runs.
func RunBytes(runs []Run) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(runs))), len(runs)*int(unsafe.Sizeof(Run{})))
}

// Count returns the number of runs.
func (l *List) Count() int { return len(l.runs) }

// Len returns the number of bytes.
func (l *List) Len() int { return l.start(len(l.runs)) }

func (l *List) start(i int) int {
	if i == 0 {
		return 0
	}
	return l.runs[i-1].End
}

// Set makes the list of these spans of size bytes. It reuses the list's memory.
func (l *List) Set(spans []Span, size int) error {
	if len(spans) > MaxSpans {
		return fmt.Errorf("%w, and this one has %d", errTooLong, len(spans))
	}
	l.runs = slices.Grow(l.runs[:0], len(spans))
	for i, s := range spans {
		if s.Off < 0 || s.Len < 0 || s.Len > size-s.Off {
			return fmt.Errorf("%w: span %d, of %d bytes at offset %d, is outside a region of %d", transport.ErrAccess, i, s.Len, s.Off, size)
		}
		if s.Len > math.MaxInt-l.Len() {
			return fmt.Errorf("%w: the total length of the spans overflows at span %d", transport.ErrAccess, i)
		}
		l.add(s.Off, s.Len)
	}
	return nil
}

func (l *List) add(off, n int) {
	switch last := len(l.runs) - 1; {
	case n == 0:
	case last >= 0 && l.runs[last].Off+l.runs[last].End-l.start(last) == off:
		l.runs[last].End += n
	default:
		l.runs = append(l.runs, Run{off, l.Len() + n})
	}
}

// Through replaces each of the list's offsets, which is a position in outer, by the offset there.
func (l *List) Through(outer *List) error {
	var flat List
	for pos, i, j := 0, 0, 0; pos < l.Len(); {
		off, n := l.Find(&i, pos, math.MaxInt)
		off, n = outer.Find(&j, off, n)
		if flat.add(off, n); flat.Count() > MaxSpans {
			return fmt.Errorf("%w, and the lease cuts this one into more", errTooLong)
		}
		pos += n
	}
	*l = flat
	return nil
}

// Cut splits each run that is longer than limit.
func (l *List) Cut(limit int) {
	runs := make([]Run, 0, len(l.runs)+l.Len()/limit)
	for i, r := range l.runs {
		for start := l.start(i); start < r.End; start = runs[len(runs)-1].End {
			runs = append(runs, Run{r.Off + start - l.start(i), start + min(limit, r.End-start)})
		}
	}
	l.runs = runs
}

// Find returns the offset of a position in the list, and how many of the n bytes
// from there on follow it in memory. The caller keeps hint, from zero on, which
// makes a walk take constant time for each run. In a nil list, positions are offsets.
func (l *List) Find(hint *int, pos, n int) (off, length int) {
	if l == nil {
		return pos, n
	}
	i := *hint
	if pos >= l.runs[i].End {
		i++
	}
	start := l.start(i)
	if pos < start || pos >= l.runs[i].End {
		i = sort.Search(len(l.runs), func(i int) bool { return l.runs[i].End > pos })
		start = l.start(i)
	}
	*hint = i
	return l.runs[i].Off + pos - start, min(n, l.runs[i].End-pos)
}
