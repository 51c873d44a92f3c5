package rma

import (
	"context"
	"encoding/binary"
	"unsafe" // atomics work on a word in the mapped region

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// operands describe an atomic.
type operands struct {
	op             cpu.Op
	silent         bool // nobody wants the old value
	value, compare uint64
}

// An atomicOp is an atomic that needs the lock. Its Len is its width.
type atomicOp struct {
	use
	operands
	into []byte
	old  uint64
	onDevice
}

// atomicMapped does an atomic without the lock, and reports whether it could.
func (r *Remote) atomicMapped(off, width int, op cpu.Op, v, compare uint64) (old uint64, ok bool) {
	if off&(width-1) != 0 || !r.reaches(r.words, off, width) {
		return 0, false
	}
	return r.applyMapped(off, width, op, v, compare)
}

func (r *Remote) applyMapped(off, width int, op cpu.Op, v, compare uint64) (old uint64, live bool) {
	cpu.RaceRelease()
	old = cpu.Atomic(unsafe.Pointer(&r.words[off]), width, op, v, compare)
	cpu.RaceAcquire()
	return old, r.view.Live()
}

// Fetch applies op to the word of 1, 2, 4 or 8 bytes at off, and returns what it held.
func (r *Remote) Fetch(ctx context.Context, off, width int, op cpu.Op, v, compare uint64) (uint64, error) {
	if err := ctx.Err(); err != nil {
		return 0, r.e.conn.Describe("atomic", err)
	}
	if old, ok := r.atomicMapped(off, width, op, v, compare); ok {
		return old, nil
	}
	return r.runAtomic(ctx, off, width, operands{op: op, value: v, compare: compare})
}

// Update is Fetch without a reply.
func (r *Remote) Update(ctx context.Context, off, width int, op cpu.Op, v uint64) error {
	if err := ctx.Err(); err != nil {
		return r.e.conn.Describe("atomic", err)
	}
	if _, ok := r.atomicMapped(off, width, op, v, 0); ok {
		return nil
	}
	_, err := r.runAtomic(ctx, off, width, operands{op: op, value: v, silent: true})
	return err
}

// StartFetch is Fetch without waiting. It stores the old value in into, if that is not empty.
func (r *Remote) StartFetch(off, width int, op cpu.Op, v uint64, into []byte) progress.Request {
	return r.startFetch(off, width, op, v, 0, into)
}

// StartCompareSwap is StartFetch for the one operation that has two operands.
func (r *Remote) StartCompareSwap(off, width int, v, compare uint64, into []byte) progress.Request {
	return r.startFetch(off, width, cpu.CompareSwap, v, compare, into)
}

func (r *Remote) startFetch(off, width int, op cpu.Op, v, compare uint64, into []byte) progress.Request {
	if old, ok := r.atomicMapped(off, width, op, v, compare); ok {
		storeWord(into, old)
		return r.instant.Unlocked(width)
	}
	r.e.loop.Lock()
	defer r.e.loop.Unlock()
	return r.startAtomic(off, width, operands{op: op, value: v, compare: compare}, into).Request()
}

func storeWord(b []byte, v uint64) {
	switch len(b) {
	case 1:
		b[0] = byte(v)
	case 2:
		binary.NativeEndian.PutUint16(b, uint16(v))
	case 4:
		binary.NativeEndian.PutUint32(b, uint32(v))
	case 8:
		binary.NativeEndian.PutUint64(b, v)
	}
}

func (r *Remote) runAtomic(ctx context.Context, off, width int, args operands) (uint64, error) {
	loop := r.e.loop
	loop.Lock()
	defer loop.Unlock()
	a := r.startAtomic(off, width, args, nil)
	loop.Await(ctx, &a.Op)
	old := a.old
	_, err := a.End()
	return old, err
}

func (r *Remote) startAtomic(off, width int, args operands, into []byte) *atomicOp {
	e := r.e
	a, _ := e.shard.atomics.Get().(*atomicOp)
	if a == nil {
		a = new(atomicOp)
		a.Init(e.loop, &e.shard.atomics, a, progress.AwaitsAnswer)
		a.work = conn.NewWork(a, a, conn.Accesses)
	}
	a.old, a.protocol = 0, choose.NoProtocol
	err := r.check(region.Atomic, off, width)
	switch {
	case err != nil:
	case (int(r.info.Skew)+off)%width != 0:
		err = refusal(wire.Misaligned)
	case r.allows(region.DeviceAtomics) && (!r.info.Device || e.atomicDevice() == nil):
		err = e.noDevice()
	case r.allows(region.DeviceAtomics):
		a.protocol = choose.RDMADirect
	case r.words != nil:
		a.protocol = choose.MappedAccess
	}
	if err != nil {
		a.SetStatus(0, 0, &e.conn.Peer)
		a.Complete(err)
		return a
	}
	a.begin(r, a, off, width, true)
	if a.operands, a.into, a.onDevice = args, into, (onDevice{}); a.protocol.Direct() {
		a.goDirect(a)
	}
	e.conn.Submit(&a.work, 0)
	return a
}

// Name implements [progress.Owner].
func (a *atomicOp) Name() string { return "atomic" }

// Pass implements [conn.Guard].
func (a *atomicOp) Pass() bool {
	if !a.pass() {
		return false
	}
	if a.counted = a.protocol == choose.RDMADirect; a.counted {
		a.e.deviceAtomics++
	}
	return true
}

// Move implements [conn.Mover].
func (a *atomicOp) Move(int) int {
	l, r := a.e.conn, a.remote
	switch a.protocol {
	case choose.RDMADirect:
		return a.postToDevice()
	case choose.MappedAccess:
		if old, live := r.applyMapped(int(a.at), a.Len, a.op, a.value, a.compare); live {
			a.succeed(old)
		} else {
			a.finish(refusal(wire.NoRegion))
		}
		return 0
	}
	operands := wire.Operands{Offset: a.at, Value: a.value, Compare: a.compare}.Append(l.Env.Scratch())
	h := transport.Header{Op: wire.Atomic, Aux: uint16(a.op)<<8 | uint16(a.Len), B: r.info.Region}
	if a.silent && !l.Send(h, operands) || !a.silent && a.ask(a, h, operands) == conn.Blocked {
		return conn.Blocked
	}
	if l.Wrote(1); a.silent {
		r.wrote()
		a.succeed(0)
	}
	return 0
}

func (a *atomicOp) replied(h transport.Header, _ []byte) {
	if err := refusal(wire.Result(h.Aux)); err != nil {
		a.finish(err)
	} else {
		a.succeed(h.B)
	}
}

func (a *atomicOp) succeed(old uint64) {
	var err error
	if a.old = old; len(a.into) > 0 && !fault.Try(func() { storeWord(a.into, old) }) {
		err = fault.Err
	}
	if a.protocol != choose.MappedAccess {
		a.e.conn.Count(count.Atomics, 1)
	}
	a.work.Leave()
	a.finish(err)
}

// Cancel implements [progress.Owner].
func (a *atomicOp) Cancel(err error) {
	if a.request != nil {
		a.request.op, a.request, a.counted = nil, nil, false // the request goes on counting for itself
	}
	a.abandonQuery(ignored{})
	a.finish(err)
}

func (a *atomicOp) finish(err error) {
	if a.into = nil; a.counted {
		a.e.deviceAtomicEnded()
	}
	a.complete(err)
}
