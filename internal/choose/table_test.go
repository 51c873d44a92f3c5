package choose

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-hpc/weft/internal/mem/layout"
)

// randomSize is spread evenly over the orders of magnitude.
func randomSize(rng *rand.Rand) int { return rng.IntN(1 << rng.IntN(31)) }

func randomLines(rng *rand.Rand) []Line {
	lines := make([]Line, rng.IntN(9))
	for i := range lines {
		l := Line{Protocol: uint8(rng.IntN(6)), Max: math.MaxInt}
		if rng.IntN(2) == 0 {
			l.Min = randomSize(rng)
		}
		if rng.IntN(2) == 0 {
			l.Max = randomSize(rng)
		}
		l.Overhead, l.PerByte = rng.ExpFloat64()*math.Pow(10, float64(rng.IntN(6))), rng.Float64()
		switch rng.IntN(6) {
		case 0: // Small whole numbers tie, and cross exactly at a size.
			l.Overhead, l.PerByte = float64(rng.IntN(4)*12), float64(rng.IntN(4))
		case 1: // All but parallel to another line.
			l.PerByte = math.Nextafter(lines[rng.IntN(len(lines))].PerByte, 2)
		case 2: // Measured segments can fall, or start below zero.
			l.Overhead, l.PerByte = l.Overhead*rng.NormFloat64(), rng.NormFloat64()
		}
		lines[i] = l
	}
	return lines
}

// checkPick compares the table at one size with a search of all the lines.
func checkPick(table Table, lines []Line, prefer func(uint8) bool, size int) error {
	cost := map[uint8]float64{}
	preferred := false
	for _, l := range lines {
		if l.Min <= size && size <= l.Max {
			if c, ok := cost[l.Protocol]; !ok || l.Cost(size) < c {
				cost[l.Protocol] = l.Cost(size)
			}
			preferred = preferred || prefer != nil && prefer(l.Protocol)
		}
	}
	got, ok := table.Pick(size)
	if joined, joinedOK := table.Ranges().Pick(size); joinedOK != ok || ok && joined != got {
		return fmt.Errorf("the table picks %d and its ranges %d", got, joined)
	}
	if ok != (len(cost) > 0) {
		return fmt.Errorf("found is %v with %d able protocols", ok, len(cost))
	}
	if _, able := cost[got]; ok && (!able || preferred && !prefer(got)) {
		return fmt.Errorf("picked %d, which is not able or not preferred", got)
	}
	for p, c := range cost {
		if (!preferred || prefer(p)) && cost[got]-c > 1e-12*math.Abs(c)+1e-9 {
			return fmt.Errorf("picked %d at %v, but %d costs %v", got, cost[got], p, c)
		}
	}
	return nil
}

func TestTablePicksTheCheapestAbleProtocol(t *testing.T) {
	for seed := range uint64(4000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		lines := randomLines(rng)
		var prefer func(uint8) bool
		if seed%3 == 0 {
			prefer = func(p uint8) bool { return p < 2 }
		}
		table := Build(lines, prefer)
		sizes := []int{0, math.MaxInt}
		for _, l := range slices.Concat(lines, table) {
			sizes = append(sizes, l.Min-1, l.Min, l.Min+1, l.Max-1, l.Max, l.Max+1)
		}
		for i := range 30 {
			sizes = append(sizes, i, randomSize(rng))
		}
		for _, size := range sizes {
			if err := checkPick(table, lines, prefer, max(size, 0)); err != nil {
				t.Fatalf("seed %d, size %d: %v\nlines %v\ntable %v", seed, size, err, lines, table)
			}
		}
		for i, l := range table {
			if l.Min > l.Max || i > 0 && l.Min <= table[i-1].Max {
				t.Fatalf("seed %d: the table is out of order: %v", seed, table)
			}
		}
	}
}

func TestBuild(t *testing.T) {
	const end = math.MaxInt
	got := Build([]Line{
		{9, 0, end, math.NaN(), 0},
		{9, 0, end, 0, math.Inf(1)},
		{0, 0, 0, 10, 1},
		{1, 0, 40, 10, 1},
		{2, 0, end, 10, 1},
		{3, 1, end, 110, 0.5},
	}, nil)
	want := Table{{0, 0, 0, 10, 1}, {1, 1, 40, 10, 1}, {2, 41, 200, 10, 1}, {3, 201, end, 110, 0.5}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestRangesKeepTheCostAtTheirEnds(t *testing.T) {
	got := Table{{1, 0, 9, 5, 0}, {1, 10, 20, 5, 1}, {2, 21, 30, 7, 0}, {2, 40, 50, 7, 0}}.Ranges()
	if want := (Table{{1, 0, 20, 5, 1}, {2, 21, 30, 7, 0}, {2, 40, 50, 7, 0}}); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestKeyKeepsItsFields(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for range 2000 {
		op, flags, class := Operation(rng.IntN(4)), Flags(rng.IntN(8)), layout.Class(rng.IntN(3))
		pieces, local, remote, device := randomSize(rng), Memory(rng.IntN(3)), Memory(rng.IntN(3)), rng.IntN(2) == 0
		k := NewKey(op, flags, class, pieces, local, remote, device)
		if k.Operation() != op || k.Flags() != flags || k.Class() != class || k.Local() != local ||
			k.Remote() != remote || k.Device() != device || k.Pieces() < pieces || k.Pieces()/2 >= max(pieces, 1) {
			t.Fatalf("%v %v %v %d %v %v %v became %v", op, flags, class, pieces, local, remote, device, k)
		}
	}
}

func TestTablesAreBuiltOnceAndShared(t *testing.T) {
	builds := 0
	tables := NewTables(func(k Key) Table {
		builds++
		return Table{{Protocol: uint8(k.Operation()) + 1, Max: 100}}
	})
	var caches [2]Cache
	round := func() {
		for i := range 16 {
			op := Operation(i / 4)
			if got, err := caches[i%2].Pick(tables, NewKey(op, 0, 0, 1, 0, 0, false), 100); err != nil || got != uint8(op)+1 {
				t.Fatalf("%v: %d, %v", op, got, err)
			}
		}
	}
	if allocs := testing.AllocsPerRun(3, round); allocs != 0 || builds != 4 {
		t.Errorf("%d builds for 4 keys, and %v allocations once built", builds, allocs)
	}
	other := NewTables(func(Key) Table { return Table{{Protocol: 9, Max: 100}} })
	if got, _ := caches[0].Pick(other, NewKey(Get, 0, 0, 1, 0, 0, false), 1); got != 9 {
		t.Errorf("the cache answered %d from the wrong tables", got)
	}
}

func TestKeyThatNothingServes(t *testing.T) {
	var c Cache
	tables := NewTables(func(Key) Table { return Build(nil, nil) })
	_, err := c.Pick(tables, NewKey(Put, Sync|More, layout.Regular, 5, Heap, Shared, true), 101)
	const want = "no protocol can carry 101 bytes for put (sync,more) of strided heap memory " +
		"in up to 8 pieces, remote memory shared, with a device"
	if err == nil || err.Error() != want {
		t.Errorf("got %v", err)
	}
}
