package api_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// The atomics beyond those that an Op names.
const (
	opLoad = weft.Swap + 1 + iota
	opCompareAndSwap
	opCount
)

// An atomicCall is one atomic on a part of a word. Values are cut to the width.
type atomicCall struct {
	Op            weft.Op
	Form          int // of an Op: Fetch, StartFetch, or Update and Flush
	Off, Width    int
	Value, Expect uint64
}

const formUpdate = 2

func (c atomicCall) replies() bool { return c.Op > weft.Swap || c.Form != formUpdate }

func drawAtomic(rng *rand.Rand, values []uint64) atomicCall {
	width := 1 << rng.IntN(4)
	value := func() uint64 { return values[rng.IntN(len(values))] }
	return atomicCall{weft.Op(rng.IntN(int(opCount))), rng.IntN(3), width * rng.IntN(8/width), width, value(), value()}
}

// apply is the model: it returns the word after the call, and the old value of the part.
func (c atomicCall) apply(w [8]byte) (_ [8]byte, old uint64) {
	var part [8]byte
	copy(part[:], w[c.Off:][:c.Width])
	old = binary.LittleEndian.Uint64(part[:])
	v := [opCount]uint64{old + c.Value, old & c.Value, old | c.Value, old ^ c.Value, c.Value, old, old}[c.Op]
	if c.Op == opCompareAndSwap && old == c.cut(c.Expect) {
		v = c.Value
	}
	binary.LittleEndian.PutUint64(part[:], v)
	copy(w[c.Off:][:c.Width], part[:])
	return w, old
}

func (c atomicCall) cut(v uint64) uint64 { return v & (1<<(8*c.Width) - 1) }

// run makes the call on the word at base, with a signed or an unsigned type.
func (c atomicCall) run(s side, r *weft.Remote, base int, signed bool) uint64 {
	runs := map[int][2]func(side, *weft.Remote, int, atomicCall) uint64{
		1: {runAtomic[uint8], runAtomic[int8]},
		2: {runAtomic[uint16], runAtomic[int16]},
		4: {runAtomic[uint32], runAtomic[int32]},
		8: {runAtomic[uint64], runAtomic[time.Duration]},
	}[c.Width]
	if signed {
		return c.cut(runs[1](s, r, base+c.Off, c))
	}
	return runs[0](s, r, base+c.Off, c)
}

func runAtomic[T weft.Integer](s side, r *weft.Remote, off int, c atomicCall) uint64 {
	var old T
	var err error
	switch {
	case c.Op == opLoad:
		old, err = weft.Load[T](s.Ctx, r, off)
	case c.Op == opCompareAndSwap:
		old, err = weft.CompareAndSwap(s.Ctx, r, off, T(c.Expect), T(c.Value))
	case c.Form == formUpdate:
		check(s.T, weft.Update(s.Ctx, r, off, c.Op, T(c.Value)))
		err = s.E.Flush(s.Ctx)
	case c.Form == 0:
		old, err = weft.Fetch(s.Ctx, r, off, c.Op, T(c.Value))
	default:
		_, err = weft.StartFetch(r, off, c.Op, T(c.Value), &old).Wait(s.Ctx)
	}
	check(s.T, err)
	return uint64(old)
}

// edgeValues make every width carry, borrow and change sign.
var edgeValues = []uint64{0, 0, 1, 0x7f, 0x80, 0x8000, 1 << 31, 1 << 63, 0x0123456789abcdef, 1<<64 - 1, 1<<64 - 1}

func TestAtomicsAgreeWithTheModel(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 24, weft.RemoteAtomic)
		mem := testbed.Poison(region.Bytes())
		remote := a.Open(region.Key())
		model := [8]byte(mem[8:])
		rng := testbed.Rand(21)
		for range tr.Scale(1500) {
			c := drawAtomic(rng, edgeValues)
			got := c.run(a, remote, 8, rng.IntN(2) == 0)
			var old uint64
			model, old = c.apply(model)
			if c.replies() && got != old || !bytes.Equal(mem[8:16], model[:]) {
				t.Fatalf("%+v returned %#x and left %x, want %#x and %x", c, got, mem[8:16], old, model)
			}
		}
		testbed.CheckPoison(t, mem[:8])
		testbed.CheckPoison(t, mem[16:])
	})
}

// A timedCall is one entry of a history. The clock is a counter in the region,
// since processes share no monotonic time.
type timedCall struct {
	atomicCall
	Old        uint64
	Start, End int64
}

// contender makes random atomics on a region's first word from two goroutines,
// and sends back their histories.
var contender = testbed.NewRole("contender", func(p *testbed.Peer) {
	remote := p.Open(p.Recv(tagControl))
	tick := func() int64 {
		now, err := weft.Fetch(p.Ctx, remote, 64, weft.Add, int64(1))
		check(p.T, err)
		return now
	}
	p.Send(tagControl, nil)
	p.Recv(tagControl)
	var histories [2][]timedCall
	var wg sync.WaitGroup
	for lane := range histories {
		wg.Go(func() {
			rng := testbed.Rand(300 + 2*p.Int(0) + lane)
			for range p.Int(1) {
				c := timedCall{atomicCall: drawAtomic(rng, edgeValues), Start: tick()}
				c.Old = c.run(p.Side, remote, 0, false)
				c.End = tick()
				histories[lane] = append(histories[lane], c)
				if _, mapped := remote.Bytes(); mapped {
					testbed.Pause(testbed.Spread(rng, 2*time.Millisecond)) // Or it would finish before the others begin.
				}
			}
		})
	}
	wg.Wait()
	data, err := json.Marshal(histories)
	check(p.T, err)
	p.Send(tagControl, data)
})

var wordModel = porcupine.Model{
	Init: func() any { return [8]byte{} },
	Step: func(state, input, output any) (bool, any) {
		c := input.(atomicCall)
		next, old := c.apply(state.([8]byte))
		return !c.replies() || output.(uint64) == old, next
	},
}

// forEachMix runs f with a worker that takes any transport, and with the
// transports of four peers: two on shared memory and two on the one under test.
func forEachMix(t *testing.T, f func(t *testing.T, tr transport, memory testbed.Memory, join joiner)) {
	rig.NeedLinux(t)
	testbed.ForEach(t, []transport{testbed.TCP, testbed.SimNIC, testbed.RC}, func(t *testing.T, tr transport) {
		testbed.ForEachMemory(t, func(t *testing.T, memory testbed.Memory) {
			cfg := tr.Config()
			cfg.Transports = append(cfg.Transports, testbed.Shm.Link)
			server := testbed.ListenWith(t, tr, cfg)
			f(t, tr, memory, func(r testbed.Role, args ...any) (*weft.Region, []side) {
				region := server.Region(memory, 128, weft.RemoteAll)
				var sides []side
				for i, link := range []transport{testbed.Shm, tr, testbed.Shm, tr} {
					child := r.Launch(t, link, server.L.Addr().String(), testbed.Args(append([]any{i}, args...)...))
					s := server.Accept()
					t.Cleanup(s.E.Abort)
					t.Cleanup(func() {
						if !t.Failed() {
							child.Wait()
						}
					})
					s.Send(tagControl, region.Key())
					s.Recv(tagControl)
					sides = append(sides, s)
				}
				for _, s := range sides {
					s.Send(tagControl, nil)
				}
				return region, sides
			})
		})
	})
}

// A joiner starts four copies of a role, gives each its index and the key of one
// region, and lets them go together.
type joiner func(r testbed.Role, args ...any) (*weft.Region, []side)

func TestAtomicsAreLinearizable(t *testing.T) {
	forEachMix(t, func(t *testing.T, tr transport, _ testbed.Memory, join joiner) {
		_, sides := join(contender, tr.Scale(300))
		var history []porcupine.Operation
		overlaps := 0
		for i, s := range sides {
			var lanes [2][]timedCall
			check(t, json.Unmarshal(s.Recv(tagControl), &lanes))
			for lane, calls := range lanes {
				for _, c := range calls {
					history = append(history, porcupine.Operation{ClientId: 2*i + lane, Input: c.atomicCall, Output: c.Old, Call: c.Start, Return: c.End})
					if c.End > c.Start+1 {
						overlaps++
					}
				}
			}
		}
		t.Logf("%d of %d calls overlap with others", overlaps, len(history))
		if overlaps == 0 {
			t.Error("the calls ran one after another")
		}
		equal(t, "verdict", porcupine.CheckOperationsTimeout(wordModel, history, testbed.Patience), porcupine.Ok)

		// The checker is no rubber stamp: the word starts at zero.
		forged := porcupine.Operation{Input: atomicCall{Op: opLoad, Width: 8}, Output: uint64(1), Call: -2, Return: -1}
		equal(t, "verdict on a forged history", porcupine.CheckOperations(wordModel, append(history, forged)), false)
	})
}

// counter adds to its own byte of a word and to two parts of it that
// all share, for as long as the slowest of its fellows does.
var counter = testbed.NewRole("counter", func(p *testbed.Peer) {
	remote := p.Open(p.Recv(tagControl))
	p.Send(tagControl, nil)
	p.Recv(tagControl)
	n := 0
	for finished := int64(0); finished < 4; {
		for range 101 {
			check(p.T, weft.Update(p.Ctx, remote, p.Int(0), weft.Add, uint8(1)))
			check(p.T, weft.Update(p.Ctx, remote, 4, weft.Add, uint16(1)))
			check(p.T, weft.Update(p.Ctx, remote, 6, weft.Add, int16(-1)))
		}
		n++
		var step int64
		if n == p.Int(1) {
			step = 1
		}
		var err error
		finished, err = weft.Fetch(p.Ctx, remote, 64, weft.Add, step)
		check(p.T, err)
	}
	p.Flush()
	p.Send(tagControl, word(101*n))
})

func TestNarrowAtomicsLoseNothingUnderContention(t *testing.T) {
	forEachMix(t, func(t *testing.T, tr transport, _ testbed.Memory, join joiner) {
		region, sides := join(counter, tr.Scale(40))
		var counts []int
		for _, s := range sides {
			counts = append(counts, wordAt(s.Recv(tagControl)))
		}
		mem, total := region.Bytes(), 0
		for i, n := range counts {
			equal(t, fmt.Sprint("byte ", i), mem[i], uint8(n))
			total += n
		}
		equal(t, "the rising count", binary.NativeEndian.Uint16(mem[4:]), uint16(total))
		equal(t, "the falling count", binary.NativeEndian.Uint16(mem[6:]), uint16(-total))
		equal(t, "the next word", wordAt(mem[8:]), 0)
	})
}
