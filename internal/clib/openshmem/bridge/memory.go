//go:build cgo && linux

package bridge

// #include "bridge.h"
import "C"

import (
	"context"
	"runtime/cgo"
	"unsafe" // everything that C passes is a pointer and a length

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/clib/openshmem/hook"
	"github.com/weft-hpc/weft/shmem"
)

// A segment is a file that C has made symmetric.
type segment struct {
	hook.Memory
	bytes  shmem.Array[byte]
	narrow shmem.Array[uint32]
	wide   shmem.Array[uint64]
}

func segmentOf(h C.handle) *segment       { return cgo.Handle(h).Value().(*segment) }
func contextOf(h C.handle) *shmem.Context { return cgo.Handle(h).Value().(*shmem.Context) }

// bridge_share leaves the handle alone if any PE lacks the memory or passes no file.
//
//export bridge_share
func bridge_share(file C.int, size C.size_t, out *C.handle) *C.char {
	memory, err := job.Share(int(file), int(size))
	if err != nil {
		return explain(context.Cause(job.Context()))
	}
	bytes, narrow, wide := memory.Arrays()
	*out = handleOf(&segment{memory, bytes.(shmem.Array[byte]), narrow.(shmem.Array[uint32]), wide.(shmem.Array[uint64])})
	return nil
}

//export bridge_view
func bridge_view(h C.handle, rank C.int, view *C.struct_view) {
	s := segmentOf(h)
	if memory, ok := s.bytes.Direct(int(rank)); ok {
		bell, quiet := s.Bell(int(rank))
		view.base, view.bell, view.quiet = (*C.char)(unsafe.Pointer(&memory[0])), (*C.uint32_t)(bell), C.uint32_t(quiet)
	}
}

//export bridge_wake
func bridge_wake(h C.handle, rank C.int) {
	_ = segmentOf(h).Wake(int(rank)) // It fails only when the job has, which the listener hears.
}

//export bridge_await
func bridge_await(h C.handle, rung C.bool, ok *C.condition, state unsafe.Pointer) *C.char {
	s, holds := segmentOf(h), func() bool { return bool(C.call_condition(ok, state)) }
	if rung {
		return explain(s.AwaitRung(holds))
	}
	return explain(s.Await(holds))
}

//export bridge_context
func bridge_context() C.handle { return handleOf(pe.NewContext()) }

//export bridge_fence
func bridge_fence() { pe.Fence() }

// bridge_quiet takes a negative rank for all.
//
//export bridge_quiet
func bridge_quiet(ctx C.handle, rank C.int) *C.char {
	if rank < 0 {
		return explain(contextOf(ctx).Quiet())
	}
	return explain(contextOf(ctx).Quiet(int(rank)))
}

//export bridge_put
func bridge_put(ctx, h C.handle, rank C.int, off C.size_t, source unsafe.Pointer, n C.size_t, due C.enum_due) *C.char {
	s := segmentOf(h)
	a := s.bytes.In(contextOf(ctx))
	if due == C.due_now {
		return explain(a.Put(int(rank), int(off), bytesAt(source, n)))
	}
	return explain(a.StartPut(int(rank), int(off), bytesAt(source, n)))
}

//export bridge_get
func bridge_get(ctx, h C.handle, rank C.int, off C.size_t, dest unsafe.Pointer, n C.size_t, due C.enum_due) *C.char {
	s := segmentOf(h)
	if due == C.due_now {
		return explain(s.bytes.Get(int(rank), int(off), bytesAt(dest, n)))
	}
	return explain(s.bytes.In(contextOf(ctx)).StartGet(int(rank), int(off), bytesAt(dest, n)))
}

// A load that need not wait is an addition of the zero that comes with it.
var operations = [...]weft.Op{C.op_add: weft.Add, C.op_and: weft.And, C.op_or: weft.Or, C.op_xor: weft.Xor, C.op_set: weft.Swap, C.op_load: weft.Add}

//export bridge_put_signal
func bridge_put_signal(ctx, h C.handle, rank C.int, off C.size_t, source unsafe.Pointer, n C.size_t,
	signals C.handle, signalOff C.size_t, op C.enum_atomic_op, value C.uint64_t,
) *C.char {
	s, sig := segmentOf(h), segmentOf(signals)
	return explain(s.bytes.In(contextOf(ctx)).PutSignal(int(rank), int(off), bytesAt(source, n),
		sig.wide, int(signalOff)/8, operations[op], uint64(value)))
}

//export bridge_atomic
func bridge_atomic(ctx, h C.handle, rank C.int, off, size C.size_t, op C.enum_atomic_op, value, want C.uint64_t,
	old unsafe.Pointer, due C.enum_due,
) *C.char {
	s, c := segmentOf(h), contextOf(ctx)
	at := int(off)
	switch {
	case due == C.due_at_quiet && op == C.op_compare_swap:
		return explain(s.StartCompareAndSwap(c, int(rank), at, uint64(want), uint64(value), bytesAt(old, size)))
	case due == C.due_at_quiet:
		return explain(s.StartFetch(c, int(rank), at, operations[op], uint64(value), bytesAt(old, size)))
	case size == 4:
		return explain(apply(s.narrow.In(c), int(rank), at/4, op, uint32(value), uint32(want), (*uint32)(old), due))
	}
	return explain(apply(s.wide.In(c), int(rank), at/8, op, uint64(value), uint64(want), (*uint64)(old), due))
}

func apply[T uint32 | uint64](a shmem.Array[T], rank, i int, op C.enum_atomic_op, value, want T, old *T, due C.enum_due) (err error) {
	switch {
	case due == C.due_never:
		err = shmem.Update(a, rank, i, operations[op], value)
	case op == C.op_load:
		*old, err = shmem.Load(a, rank, i)
	case op == C.op_compare_swap:
		*old, err = shmem.CompareAndSwap(a, rank, i, want, value)
	default:
		*old, err = shmem.Fetch(a, rank, i, operations[op], value)
	}
	return err
}
