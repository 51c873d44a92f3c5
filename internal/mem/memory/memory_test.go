package memory

import (
	"bytes"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func isZero(b []byte) bool { return bytes.Count(b, []byte{0}) == len(b) }

func newSegment(t *testing.T, size int) *Segment {
	t.Helper()
	s, err := NewSegment(size, false)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestSegmentsAreZeroedAndAligned(t *testing.T) {
	for range 100 {
		for _, size := range []int{1, 7, 4096, 4097, 100_000} {
			s := newSegment(t, size)
			if len(s.Data) != size || cap(s.Data) != size || Address(s.Data)%8 != 0 || !isZero(s.Data) {
				t.Fatalf("a segment of %d has %d bytes at %#x, or they are not zero", size, len(s.Data), Address(s.Data))
			}
			s.Data[0], s.Data[size-1] = 1, 1
			s.Release()
			s.Data[0], s.Data[size-1] = 2, 2 // a stale slice does not fault
		}
	}
}

func TestAbsurdSegment(t *testing.T) {
	if _, err := NewSegment(math.MaxInt, false); err == nil && math.MaxInt > math.MaxInt32 {
		t.Error("no error")
	}
}

func TestSizeClasses(t *testing.T) {
	lastClass, lastSize := -1, 0
	for n := 1; n <= maxPooled; n++ {
		class, size := classOf(n)
		if size < n || size-n > max(15, n/8) || Rounded(n) != size {
			t.Fatalf("%d rounds to %d", n, size)
		}
		if size == lastSize && class != lastClass || size != lastSize && (class != lastClass+1 || n != lastSize+1) {
			t.Fatalf("%d has class %d of %d, after class %d of %d", n, class, size, lastClass, lastSize)
		}
		lastClass, lastSize = class, size
	}
	if lastClass != poolClasses-1 {
		t.Errorf("the last class is %d of %d", lastClass, poolClasses)
	}
}

func TestBuffers(t *testing.T) {
	var pool Buffers
	r := rand.New(rand.NewPCG(1, 0))
	out := map[*byte][]byte{}
	for step := range 3000 {
		n := 1 + r.IntN(1<<r.IntN(23))
		b := pool.Get(n)
		if len(b) != n || cap(b) != Rounded(n) || out[&b[0]] != nil {
			t.Fatalf("Get(%d) gave %d bytes of %d, or a buffer that is in use", n, len(b), cap(b))
		}
		if out[&b[0]] = b; step%50 == 0 {
			for _, b := range out {
				pool.Put(b[:r.IntN(len(b))])
			}
			clear(out)
		}
		if pool.idle > maxIdle {
			t.Fatalf("%d bytes are idle", pool.idle)
		}
	}
	if pool.Trim(); pool.idle != 0 || len(pool.free[0]) > 0 {
		t.Error("Trim kept buffers")
	}
	if n := testing.AllocsPerRun(100, func() { pool.Put(pool.Get(1000)); pool.Put(pool.Get(0)) }); n > 0 {
		t.Errorf("%v allocations in steady state", n)
	}
}

// TestIndex compares with a search of all ranges.
func TestIndex(t *testing.T) {
	const cell, cells = 16, 64
	arena := make([]byte, 1<<20) // on the heap, where it stays put
	for _, overlap := range []bool{false, true} {
		r := rand.New(rand.NewPCG(2, 0))
		var index Index[int]
		spans, entries := map[int][2]int{}, map[int]*Entry[int]{}
		for range 20000 {
			id := r.IntN(cells)
			if _, ok := spans[id]; ok {
				index.Remove(entries[id])
				delete(spans, id)
			} else {
				s := [2]int{id*cell + r.IntN(4), (id+1)*cell - r.IntN(4)}
				if overlap {
					s[0] = r.IntN(id+1) * cell
				}
				entries[id] = index.Add(arena[s[0]:s[1]], id)
				spans[id] = s
			}
			from := r.IntN(cell * cells)
			to := from + 1 + r.IntN(cell)
			covers := func(s [2]int) bool { return s[0] <= from && to <= s[1] }
			got, ok := index.Find(arena[from:to])
			if ok && !covers(spans[got]) || !ok && slices.ContainsFunc(slices.Collect(maps.Values(spans)), covers) {
				t.Fatalf("overlap %v: Find(%d:%d) = %d, %v, among %v", overlap, from, to, got, ok, spans)
			}
		}
	}
}
