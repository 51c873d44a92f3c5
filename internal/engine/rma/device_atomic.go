package rma

// Atomics on a DeviceAtomics region. A device has fetch-add and compare-and-swap
// on 8 bytes; the rest is built from those on the enclosing word, whose bytes
// are taken to be little-endian.

import (
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/transport"
)

// onDevice is the state of an atomic that the device does.
type onDevice struct {
	counted bool // in deviceAtomics
	loaded  bool // word holds what the device last saw
	word    uint64
	request *deviceRequest // that is under way
}

// A deviceRequest outlives an atomic that is cancelled, which need not wait for
// it: the device writes no memory of the caller's.
type deviceRequest struct {
	e      *OneSided
	remote *Remote   // stays open until the device has finished with it
	op     *atomicOp // nil once that is cancelled
}

// field says which bits of the enclosing word the atomic works on.
func (a *atomicOp) field() (shift, mask uint64) {
	return (a.remote.info.Addr + a.at) % 8 * 8, 1<<(8*a.Len) - 1
}

// native reports whether the device does the atomic in one step.
func (a *atomicOp) native() bool {
	return a.op == cpu.Load || a.Len == 8 && (a.op == cpu.Add || a.op == cpu.CompareSwap)
}

func (a *atomicOp) postToDevice() int {
	e, info := a.e, &a.remote.info
	kind, operand, compare := transport.FetchAdd, uint64(0), uint64(0)
	switch {
	case a.loaded:
		shift, mask := a.field()
		kind, compare = transport.CompareSwap, a.word
		operand = a.word&^(mask<<shift) | a.apply(a.word>>shift)&mask<<shift
	case a.op == cpu.Load || !a.native():
	case a.op == cpu.Add:
		operand = a.value
	default:
		kind, operand, compare = transport.CompareSwap, a.value, a.compare
	}
	cpu.RaceRelease()
	request := e.shard.deviceRequests.Get()
	if !e.atomicDevice().Atomic(kind, transport.Target{Addr: (info.Addr + a.at) &^ 7, Key: info.Key}, operand, compare, request) {
		e.shard.deviceRequests.Put(request)
		return conn.Blocked
	}
	*request, a.request = deviceRequest{e, a.remote, a}, request
	a.remote.users++
	a.work.Leave()
	return 0
}

// apply returns what a field that holds old becomes.
func (o *operands) apply(old uint64) uint64 {
	switch o.op {
	case cpu.Add:
		return old + o.value
	case cpu.And:
		return old & o.value
	case cpu.Or:
		return old | o.value
	case cpu.Xor:
		return old ^ o.value
	}
	return o.value
}

// Complete implements [transport.Completion].
func (r *deviceRequest) Complete(word uint64, err error) {
	cpu.RaceAcquire()
	e, a := r.e, r.op
	r.remote.leave()
	*r = deviceRequest{}
	e.shard.deviceRequests.Put(r)
	if a == nil {
		e.deviceAtomicEnded()
		return
	}
	switch a.request = nil; {
	case errors.Is(err, transport.ErrInterrupted):
		a.finish(fmt.Errorf("%w: %w", transport.ErrCanceled, err))
	case err != nil:
		e.conn.Owner.Fail(err)
	default:
		a.deviceSaw(word)
	}
}

func (a *atomicOp) deviceSaw(word uint64) {
	shift, mask := a.field()
	old := word >> shift & mask
	if a.native() || a.loaded && word == a.word || a.op == cpu.CompareSwap && old != a.compare&mask {
		a.succeed(old)
		return
	}
	a.loaded, a.word = true, word
	a.e.conn.EnqueueFirst(&a.work)
}

func (e *OneSided) deviceAtomicEnded() {
	e.deviceAtomics--
	e.conn.RetryGate()
}
