package engine

import (
	"context"
	"encoding/binary"
	"unsafe" // atomics work on a word in the mapped region

	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// atomicArgs describe an atomic op, whose size is its width.
type atomicArgs struct {
	op             cpu.Op
	silent         bool // nobody wants the old value
	counted        bool // in deviceAtomics
	loaded         bool // word holds what the device last saw
	value, compare uint64
	word, old      uint64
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
		return 0, describe("atomic", r.e, err)
	}
	if old, ok := r.atomicMapped(off, width, op, v, compare); ok {
		return old, nil
	}
	return r.runAtomic(ctx, off, width, atomicArgs{op: op, value: v, compare: compare})
}

// Update is Fetch without a reply.
func (r *Remote) Update(ctx context.Context, off, width int, op cpu.Op, v uint64) error {
	if err := ctx.Err(); err != nil {
		return describe("atomic", r.e, err)
	}
	if _, ok := r.atomicMapped(off, width, op, v, 0); ok {
		return nil
	}
	_, err := r.runAtomic(ctx, off, width, atomicArgs{op: op, value: v, silent: true})
	return err
}

// StartFetch is Fetch without waiting. It stores the old value in into, if that is not empty.
func (r *Remote) StartFetch(off, width int, op cpu.Op, v uint64, into []byte) Request {
	if old, ok := r.atomicMapped(off, width, op, v, 0); ok {
		storeWord(into, old)
		return r.e.mappedRequest(width)
	}
	r.e.w.lock()
	defer r.e.w.unlock()
	return r.startAtomic(off, width, atomicArgs{op: op, value: v}, into).request()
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

func (r *Remote) runAtomic(ctx context.Context, off, width int, args atomicArgs) (uint64, error) {
	w := r.e.w
	w.lock()
	defer w.unlock()
	o := r.startAtomic(off, width, args, nil)
	if !o.done {
		w.await(ctx, o)
	}
	old := o.operands.old
	_, err := w.result(o)
	return old, err
}

func (r *Remote) startAtomic(off, width int, args atomicArgs, into []byte) *op {
	e := r.e
	o := r.begin(opAtomic, Atomic, off, width, layout.Bytes(into), 0)
	if o.done {
		return o
	}
	o.operands = args
	switch {
	case (int(r.info.Skew)+off)%width != 0:
		e.w.finish(o, refusal(wire.Misaligned))
		return o
	case r.allows(DeviceAtomics) && (!r.info.Device || e.atomicDevice() == nil):
		e.w.finish(o, e.noDevice())
		return o
	case r.allows(DeviceAtomics):
		o.protocol = protoRDMADirect
	case r.words != nil:
		o.protocol = protoMappedAccess
	}
	e.submit(o)
	return o
}

func (e *Endpoint) stepAtomic(o *op) int {
	r, a := o.remote, &o.operands
	switch {
	case o.protocol == protoRDMADirect:
		return e.stepDeviceAtomic(o)
	case o.protocol == protoMappedAccess && !r.closed:
		if old, live := r.applyMapped(int(o.at), o.size, a.op, a.value, a.compare); live {
			e.atomicDone(o, old)
		} else {
			e.w.finish(o, refusal(wire.NoRegion))
		}
		return 0
	}
	w := e.w
	o.protocol = noProtocol
	w.scratch = wire.Operands{Offset: o.at, Value: a.value, Compare: a.compare}.Append(w.scratch[:0])
	h := transport.Header{Op: wire.Atomic, Aux: uint16(a.op)<<8 | uint16(o.size), B: r.info.Region}
	if !a.silent {
		if e.ask(o, h, w.scratch) == blocked {
			return blocked
		}
		e.wrote(1)
		return 0
	}
	if !e.send(h, w.scratch) {
		return blocked
	}
	e.wrote(1)
	e.atomicDone(o, 0)
	return 0
}

func (e *Endpoint) atomicDone(o *op, old uint64) {
	o.operands.old = old
	into, _ := o.buf.Buffer().Contiguous()
	storeWord(into, old)
	if o.protocol != protoMappedAccess {
		e.route.counts.atomics++
	}
	e.w.finish(o, nil)
}
