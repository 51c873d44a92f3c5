package layout

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
)

func TestListMergesNeighbours(t *testing.T) {
	var l List
	if err := l.Set([]Span{{10, 5}, {3, 0}, {15, 5}, {0, 10}, {0, 10}, {20, 0}}, 20); err != nil {
		t.Fatal(err)
	}
	if want := []Run{{10, 10}, {0, 20}, {0, 30}}; !slices.Equal(l.Runs(), want) {
		t.Errorf("got runs %v, want %v", l.Runs(), want)
	}
}

func TestListRefuses(t *testing.T) {
	const most = math.MaxInt
	for _, spans := range [][]Span{{{-1, 1}}, {{0, -1}}, {{-1, 0}}, {{most, 1}}, {{1, most}}, {{math.MinInt, 1}}, {{0, most}, {0, 1}}} {
		if err := new(List).Set(spans, most); !errors.Is(err, transport.ErrAccess) {
			t.Errorf("%v gave %v", spans, err)
		}
	}
	if err := new(List).Set(make([]Span, MaxSpans+1), 0); !errors.Is(err, errTooLong) {
		t.Errorf("a list that is too long gave %v", err)
	}
	for _, runs := range [][]Run{{{0, 0}}, {{-1, 1}}, {{0, 2}, {0, 1}}, {{most, 1}}} {
		if _, ok := ListOf(runs); ok {
			t.Errorf("the runs %v were accepted", runs)
		}
	}
}

// pickAtRandom sets l to random spans of b, and returns their bytes.
func pickAtRandom(t *testing.T, rng *rand.Rand, l *List, b []byte) (picked []byte) {
	spans := make([]Span, 1+rng.IntN(20))
	for i := range spans {
		off := rng.IntN(len(b))
		spans[i] = Span{off, 1 + rng.IntN(min(len(b)-off, 30))}
		picked = append(picked, b[off:][:spans[i].Len]...)
	}
	if err := l.Set(spans, len(b)); err != nil {
		t.Fatal(err)
	}
	return picked
}

func TestSelectionOfSelection(t *testing.T) {
	rng, memory := rand.New(rand.NewPCG(1, 2)), make([]byte, 256)
	for i := range memory {
		memory[i] = byte(i)
	}
	for range 500 {
		s := Selection{Memory: memory, Outer: new(List)}
		want := pickAtRandom(t, rng, &s.List, pickAtRandom(t, rng, s.Outer, memory))
		flat := Selection{Memory: memory, List: s.List}
		if err := flat.Through(s.Outer); err != nil {
			t.Fatal(err)
		}
		for _, buf := range []Buffer{s.Buffer(), flat.Buffer()} {
			var c Cursor
			c.Reset(buf)
			for range 10 {
				off := rng.IntN(len(want))
				got := make([]byte, rng.IntN(len(want)-off+1))
				if c.Pack(got, off); !bytes.Equal(got, want[off:][:len(got)]) {
					t.Fatalf("%d bytes at %d of %v in %v are %v", len(got), off, s.List, s.Outer, got)
				}
				_, inThree := c.Parts(nil, off, len(got), 3)
				if covered, _ := c.Reach(off, len(got), 3); covered != inThree {
					t.Fatalf("three runs reach %d bytes, and hold %d", covered, inThree)
				}
			}
		}
	}
}
