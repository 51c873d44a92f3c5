package shmem_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/shmem"
)

// In these programs every PE draws the same plan for the whole job from one seed,
// plays its own part, and compares with a serial run of all parts on plain slices.

var everything = declare("everything", func(pe *shmem.PE) {
	for _, p := range []program{hosts, transfers, signals, ordering, allAtomics, locks, teams} {
		p(pe)
	}
	collectives(pe.World())
})

func TestEveryOperationAgainstASerialReference(t *testing.T) {
	sizes := []int{1, 2, 3, 7, 16}
	if rig.Race {
		sizes = []int{2, 7} // The detector sees one process at a time, so more show it nothing new.
	}
	for _, s := range settings {
		for _, n := range sizes {
			t.Run(fmt.Sprint(s.name, "/", n), func(t *testing.T) { inProcesses(t, s, n, everything) })
		}
	}
}

// Within one process, the race detector sees all the PEs at once.
func TestEveryOperationInOneProcess(t *testing.T) { inProcess(t, 3, programs[everything]) }

// TestOverRDMA is the smaller set for a real device, which may be emulated. It
// runs on a model of one everywhere.
func TestOverRDMA(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.SimNIC, testbed.RC}, func(t *testing.T, tr testbed.Transport) {
		if tr.Name == testbed.RC.Name {
			inProcesses(t, over(tr.Config().Transports[0]), 3, everything)
		} else if err := shmem.Run(patient(t), 3, tr.Config(), programs[everything].run); err != nil {
			t.Fatal(err)
		}
	})
}

// rounds is how often a program repeats its steps. A real device may be emulated.
func rounds(n int) int {
	if link := os.Getenv("WEFT_TRANSPORTS"); link == "rc" || link == "mlx5" || rig.Race {
		return max(n/4, 1)
	}
	return n
}

func hosts(pe *shmem.PE) {
	near := map[string]func(int) bool{
		"together": func(int) bool { return true },
		"apart":    func(rank int) bool { return rank == pe.Rank() },
		"mixed":    func(rank int) bool { return hostOf(rank) == hostOf(pe.Rank()) },
	}[os.Getenv(hostsVariable)]
	if near == nil {
		return
	}
	a := get(shmem.Alloc[int](pe, 1))
	a.Local()[0] = pe.Rank()
	must(pe.Barrier())
	var want []int
	for rank := range pe.Size() {
		direct, ok := a.Direct(rank)
		assert(ok == near(rank), "Direct(%d) gives %v", rank, ok)
		if ok {
			same("direct", direct, []int{rank})
			want = append(want, rank)
		}
	}
	same("host", get(shmem.Collect(pe.Host(), []int{pe.Rank()})), want)
	assert(pe.Host().WorldRank(pe.Host().Rank()) == pe.Rank(), "rank on the host")
	must(a.Free())
}

// A cell has a size that is no power of two.
type cell struct {
	a uint32
	b [2]uint32
}

func cells(n, seed int) []cell {
	s := make([]cell, n)
	for i := range s {
		s[i] = cell{uint32(seed), [2]uint32{uint32(i), uint32(seed*31 + i*7)}}
	}
	return s
}

// A move is a transfer in which local[k*localStride] pairs with element i+k*stride of a rank.
type move struct {
	form, rank, i, stride, localStride, n int
}

const (
	blocking = iota
	started
	strided
	forms
)

func drawMove(rng *rand.Rand, ranks, first, room int) move {
	m := move{form: rng.IntN(forms), rank: rng.IntN(ranks), stride: 1, localStride: 1}
	if m.form == strided {
		m.stride, m.localStride = []int{1, 2, 3, 30}[rng.IntN(4)], 1+rng.IntN(3)
	}
	m.n = []int{0, 1, rng.IntN(20), rng.IntN(room/m.stride + 1), room / m.stride}[rng.IntN(5)]
	m.i = first + rng.IntN(room-max((m.n-1)*m.stride+1, 0)+1)
	return m
}

// transfers has every PE write into its own stretch of random targets, and then read from anywhere.
func transfers(pe *shmem.PE) {
	const stretch = 6000
	rng, size := testbed.Rand(1), pe.Size()
	a := get(shmem.Alloc[cell](pe, size*stretch))
	model := make([][]cell, size)
	for rank := range model {
		model[rank] = make([]cell, size*stretch)
	}
	for round := range rounds(24) {
		for origin := range size {
			m := drawMove(rng, size, origin*stretch, stretch)
			src := cells(m.n*m.localStride, round*size+origin+1)
			for k := range m.n {
				model[m.rank][m.i+k*m.stride] = src[k*m.localStride]
			}
			switch {
			case origin != pe.Rank():
			case m.form == started:
				must(a.StartPut(m.rank, m.i, src))
			case m.form == blocking:
				must(a.Put(m.rank, m.i, src))
				clear(src)
			default:
				must(a.PutStrided(m.rank, m.i, m.stride, src, m.localStride, m.n))
				clear(src)
			}
		}
		must(pe.Barrier())
		same("after puts", a.Local(), model[pe.Rank()])
		for origin := range size {
			if m := drawMove(rng, size, rng.IntN(size)*stretch, stretch); origin == pe.Rank() {
				checkGet(pe, a, m, model[m.rank])
			}
		}
		must(pe.Barrier())
	}
	must(a.Free())
}

func checkGet(pe *shmem.PE, a shmem.Array[cell], m move, model []cell) {
	got, want := cells(m.n*m.localStride, -1), cells(m.n*m.localStride, -1)
	for k := range m.n {
		want[k*m.localStride] = model[m.i+k*m.stride]
	}
	switch m.form {
	case started:
		must(a.StartGet(m.rank, m.i, got))
		must(pe.Quiet())
	case blocking:
		must(a.Get(m.rank, m.i, got))
	default:
		must(a.GetStrided(m.rank, m.i, m.stride, got, m.localStride, m.n))
	}
	same(fmt.Sprintf("get %+v", m), got, want)
}

// signals has every PE send a block to every PE, which takes them as they come.
func signals(pe *shmem.PE) {
	const block = 3000
	size := pe.Size()
	data, flags := get(shmem.Alloc[cell](pe, size*block)), get(shmem.Alloc[uint64](pe, size+1))
	for round, op := range []weft.Op{weft.Swap, weft.Add} {
		for rank := range size {
			must(data.PutSignal(rank, pe.Rank()*block, cells(block, round+pe.Rank()+rank), flags, 1+pe.Rank(), op, 5))
		}
		seen := make([]bool, size)
		for range size {
			i, v, err := shmem.WaitAny(flags, 1, size, func(i int, v uint64) bool { return !seen[i-1] && v > uint64(5*round) })
			must(err)
			assert(v == uint64(5*round+5), "signal %d is %d", i, v)
			same("signalled", data.Local()[(i-1)*block:][:block], cells(block, round+i-1+pe.Rank()))
			seen[i-1] = true
		}
		must(pe.Barrier())
	}
	must(data.Free())
	must(flags.Free())
}

// ordering checks that a small write does not pass a large one across a Fence, and
// that after Quiet a third PE sees the data. Then Quiet completes very many requests.
func ordering(pe *shmem.PE) {
	const n = 40_000
	me, size := pe.Rank(), pe.Size()
	next, afterNext, last := (me+1)%size, (me+2)%size, (me+size-1)%size
	data, flags := get(shmem.Alloc[cell](pe, n)), get(shmem.Alloc[int32](pe, 2))
	for round := int32(1); round <= int32(rounds(4)); round++ {
		reached := func(v int32) bool { return v == round }
		must(data.StartPut(next, 0, cells(n, -1)))
		pe.Fence()
		must(data.StartPut(next, 0, cells(n, int(round))))
		pe.Fence()
		if round%2 == 0 {
			must(flags.Put(next, 0, []int32{round}))
		} else {
			must(shmem.Update(flags, next, 0, weft.Swap, round))
		}
		get(shmem.WaitUntil(flags, 0, reached))
		same("after a fence", data.Local(), cells(n, int(round)))
		must(pe.Barrier())

		must(data.StartPut(next, 0, cells(n, 100)))
		must(pe.Quiet())
		must(shmem.Update(flags, afterNext, 1, weft.Add, 1))
		get(shmem.WaitUntil(flags, 1, reached))
		got := make([]cell, n)
		must(data.Get(last, 0, got))
		same("after quiet", got, cells(n, 100))
		must(pe.Barrier())
	}
	got := make([]cell, rounds(5000))
	for i := range got {
		must(data.StartGet(i%size, i, got[i:i+1]))
	}
	must(pe.Quiet())
	same("many gets", got, cells(len(got), 100))
	must(data.Free())
	must(flags.Free())
}

func allAtomics(pe *shmem.PE) {
	for _, p := range []program{
		atomics[int8], atomics[uint8], atomics[int16], atomics[uint16],
		atomics[int32], atomics[uint32], atomics[int64], atomics[uint64],
	} {
		p(pe)
	}
}

func apply[T weft.Integer](op weft.Op, old, v T) T {
	return map[weft.Op]T{weft.Add: old + v, weft.And: old & v, weft.Or: old | v, weft.Xor: old ^ v, weft.Swap: v}[op]
}

// atomics first gives each PE its own element of every copy, next to the others'
// elements, so that each result is known. Then all contend for one element.
func atomics[T weft.Integer](pe *shmem.PE) {
	rng, size := testbed.Rand(2), pe.Size()
	a := get(shmem.Alloc[T](pe, size+2))
	model := make([]T, size*size)
	for range rounds(28) {
		for origin := range size {
			rank, form, op, v := rng.IntN(size), rng.IntN(5), weft.Op(rng.IntN(5)), T(rng.Uint64())
			word := &model[rank*size+origin]
			old, got, mine := *word, *word, origin == pe.Rank()
			switch form {
			case 0:
				if *word = apply(op, old, v); mine {
					must(shmem.Update(a, rank, origin, op, v))
					pe.Fence()
				}
			case 1:
				if *word = apply(op, old, v); mine {
					got = get(shmem.Fetch(a, rank, origin, op, v))
				}
			case 2:
				if *word = v; mine {
					got = get(shmem.CompareAndSwap(a, rank, origin, old, v))
				}
			case 3:
				if mine {
					got = get(shmem.CompareAndSwap(a, rank, origin, old+1, v))
				}
			case 4:
				if mine {
					got = get(shmem.Load(a, rank, origin))
				}
			}
			assert(got == old, "%T form %d op %d: got %d, want %d", v, form, op, got, old)
		}
	}
	must(pe.Barrier())
	same("after atomics", a.Local()[:size], model[pe.Rank()*size:][:size])

	const each = 7 // so that 16 PEs do not overflow an int8
	var tickets []T
	for range each {
		tickets = append(tickets, get(shmem.Fetch(a, size-1, size, weft.Add, 1)))
		must(shmem.Update(a, 0, size+1, weft.Add, 1))
	}
	tickets = get(shmem.Collect(pe.World(), tickets))
	slices.Sort(tickets)
	for i, ticket := range tickets {
		assert(ticket == T(i), "%T tickets: %v", ticket, tickets)
	}
	must(pe.Barrier())
	assert(get(shmem.Load(a, 0, size+1)) == T(each*size), "updates were lost")
	must(a.Free())
}

// locks has two goroutines of each PE count with plain gets and puts.
func locks(pe *shmem.PE) {
	each, owner := rounds(8), pe.Size()/2
	lock, counter := get(shmem.NewLock(pe)), get(shmem.Alloc[int](pe, 1))
	var both sync.WaitGroup
	for g := range 2 {
		both.Go(func() {
			for range each {
				if g == 0 || !get(lock.TryLock()) {
					must(lock.Lock())
				}
				n := []int{0}
				must(counter.Get(owner, 0, n))
				must(counter.Put(owner, 0, []int{n[0] + 1}))
				must(lock.Unlock())
			}
		})
	}
	both.Wait()
	must(pe.Barrier())
	assert(pe.Rank() != owner || counter.Local()[0] == 2*each*pe.Size(), "the counter is %d", counter.Local()[0])

	assert(pe.Rank() != owner || get(lock.TryLock()), "TryLock of a free lock failed")
	must(pe.Barrier())
	assert(!get(lock.TryLock()), "TryLock of a held lock succeeded")
	must(lock.Free())
	must(counter.Free())
}

// teams splits the world in reverse order, and then splits the parts again.
func teams(pe *shmem.PE) {
	color := func(rank int) int {
		if rank == 2 {
			return -1
		}
		return rank / 3 % 2
	}
	team := get(pe.World().Split(color(pe.Rank()), -pe.Rank()/2))
	var want []int
	for rank := range pe.Size() {
		if color(rank) == color(pe.Rank()) && color(rank) >= 0 {
			want = append(want, rank)
		}
	}
	slices.SortStableFunc(want, func(a, b int) int { return b/2 - a/2 })
	assert(team.Size() == len(want) && team.Rank() == slices.Index(want, pe.Rank()), "rank %d of %d in %v", team.Rank(), team.Size(), want)
	if want == nil {
		assert(team == nil, "a negative color gave a team")
		return
	}
	for i, rank := range want {
		assert(team.WorldRank(i) == rank, "member %d is %d in the world, want %d", i, team.WorldRank(i), rank)
	}
	collectives(team)
	half := get(team.Split(team.Rank()%2, 0))
	must(team.Close())
	parity := slices.Index(want, pe.Rank()) % 2
	same("half", get(shmem.Collect(half, []int{pe.Rank()})), slices.DeleteFunc(slices.Clone(want), func(rank int) bool {
		return slices.Index(want, rank)%2 != parity
	}))
	must(half.Close())
}

func addCells(dst, src []cell) {
	for i, c := range src {
		dst[i] = cell{dst[i].a + c.a, [2]uint32{dst[i].b[0] ^ c.b[0], max(dst[i].b[1], c.b[1])}}
	}
}

// collectives tries lengths on both sides of each change of algorithm.
func collectives(t *shmem.Team) {
	rng, me, size := testbed.Rand(3), t.Rank(), t.Size()
	for _, n := range []int{0, 1, 5, 170, 171, 2728, 6000 + rng.IntN(1000)} {
		what := func(name string) string { return name + " of " + strconv.Itoa(n) }
		root, data := rng.IntN(size), cells(n, me)
		must(shmem.Broadcast(t, root, data))
		same(what("Broadcast"), data, cells(n, root))

		total, prefix, below := make([]cell, n), []cell(nil), []cell(nil)
		for rank := range size {
			if rank == me {
				below = slices.Clone(total)
			}
			if addCells(total, cells(n, rank)); rank == me {
				prefix = slices.Clone(total)
			}
		}
		data = cells(n, me)
		must(shmem.Reduce(t, data, addCells))
		same(what("Reduce"), data, total)
		data = cells(n, me)
		must(shmem.Scan(t, data, addCells))
		same(what("Scan"), data, prefix)
		data = cells(n, me)
		must(shmem.ExclusiveScan(t, data, addCells))
		same(what("ExclusiveScan"), data, below)

		var all, part []cell
		for rank := range size {
			theirs := cells(n*rng.IntN(3)/2, rank)
			if all = append(all, theirs...); rank == me {
				part = theirs
			}
		}
		same(what("Collect"), get(shmem.Collect(t, part)), all)

		var src, want []cell
		for rank := range size {
			src, want = append(src, cells((n+1)/2, me*size+rank)...), append(want, cells((n+1)/2, rank*size+me)...)
		}
		dst := src
		if rng.IntN(2) == 0 {
			dst = make([]cell, len(src))
		}
		must(shmem.AllToAll(t, dst, src))
		same(what("AllToAll"), dst, want)
		must(t.Barrier())
		must(t.Sync())
	}
	long := cells(100_000, me)
	must(shmem.Broadcast(t, size-1, long))
	same("a long Broadcast", long, cells(len(long), size-1))
	long, prefix := cells(len(long), me), make([]cell, len(long))
	for rank := range me + 1 {
		addCells(prefix, cells(len(long), rank))
	}
	must(shmem.Scan(t, long, addCells))
	same("a long Scan", long, prefix)

	// An element that is larger than any piece.
	huge := make([][9000]int64, 2)
	huge[1][8999] = int64(me)
	must(shmem.Reduce(t, huge, func(dst, src [][9000]int64) {
		for i := range dst {
			shmem.Sum(dst[i][:], src[i][:])
		}
	}))
	assert(huge[1][8999] == int64(size*(size-1)/2), "the sum of huge elements is %d", huge[1][8999])

	// These sums depend on their order.
	for _, n := range []int{20, 2000} {
		own, sums := testbed.Rand(100+me), make([]float64, n)
		for i := range sums {
			sums[i] = own.NormFloat64() * float64(int64(1)<<own.IntN(50))
		}
		must(shmem.Reduce(t, sums, shmem.Sum))
		first := slices.Clone(sums)
		must(shmem.Broadcast(t, 0, first))
		same("bits of sums", sums, first)
	}
}
