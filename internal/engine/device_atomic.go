package engine

// Atomics on a DeviceAtomics region. A device has fetch-add and compare-and-swap
// on 8 bytes; the rest is built from those on the enclosing word, whose bytes
// are taken to be little-endian.

import (
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

// field says which bits of the enclosing word an atomic op works on.
func (o *op) field() (shift, mask uint64) {
	return (o.remote.info.Addr + o.at) % 8 * 8, 1<<(8*o.size) - 1
}

// native reports whether the device does o in one step.
func (o *op) native() bool {
	op := o.operands.op
	return op == cpu.Load || o.size == 8 && (op == cpu.Add || op == cpu.CompareSwap)
}

func (e *Endpoint) stepDeviceAtomic(o *op) int {
	a, info := &o.operands, &o.remote.info
	kind, operand, compare := transport.FetchAdd, uint64(0), uint64(0)
	switch {
	case a.loaded:
		shift, mask := o.field()
		kind, compare = transport.CompareSwap, a.word
		operand = a.word&^(mask<<shift) | a.apply(a.word>>shift)&mask<<shift
	case a.op == cpu.Load || !o.native():
	case a.op == cpu.Add:
		operand = a.value
	default:
		kind, operand, compare = transport.CompareSwap, a.value, a.compare
	}
	cpu.RaceRelease()
	if !e.atomicDevice().Atomic(kind, transport.Target{Addr: (info.Addr + o.at) &^ 7, Key: info.Key}, operand, compare, o) {
		return blocked
	}
	o.queue.remove()
	o.inflight++
	return 0
}

// apply returns what a field that holds old becomes.
func (a *atomicArgs) apply(old uint64) uint64 {
	switch a.op {
	case cpu.Add:
		return old + a.value
	case cpu.And:
		return old & a.value
	case cpu.Or:
		return old | a.value
	case cpu.Xor:
		return old ^ a.value
	}
	return a.value
}

func (e *Endpoint) deviceAtomicDone(o *op, word uint64) {
	a := &o.operands
	shift, mask := o.field()
	old := word >> shift & mask
	if o.native() || a.loaded && word == a.word || a.op == cpu.CompareSwap && old != a.compare&mask {
		e.atomicDone(o, old)
		return
	}
	a.loaded, a.word = true, word
	e.access.pushFront(&o.queue, o)
	e.refresh()
	e.stir()
}
