package engine

// Puts and gets. On a mapped region they are a bounds check and a copy, with no
// lock; otherwise they become ops.

import (
	"context"
	"runtime"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// maxUnlocked is the longest copy that is made in one go, since the garbage
// collector cannot interrupt it.
const maxUnlocked = 4 << 20

// reaches reports whether n bytes at off of mapped may be touched without the lock.
func (r *Remote) reaches(mapped []byte, off, n int) bool {
	return uint(off) < uint(len(mapped)) && n <= len(mapped)-off && n <= maxUnlocked && !r.e.held.Load() && r.view.Live()
}

func (r *Remote) putMapped(off int, src []byte) {
	cpu.RaceRelease()
	cpu.Copy(r.writable[off:], src)
	runtime.KeepAlive(r)
}

// getMapped reports whether the region stayed open throughout.
func (r *Remote) getMapped(off int, dst []byte) bool {
	cpu.Copy(dst, r.readable[off:])
	cpu.LoadFence()
	cpu.RaceAcquire()
	return r.view.Live()
}

// Put copies src to the region.
func (r *Remote) Put(ctx context.Context, off int, src []byte) error {
	if err := ctx.Err(); err != nil {
		return describe("put", r.e, err)
	}
	if r.reaches(r.writable, off, len(src)) {
		r.putMapped(off, src)
		return nil
	}
	w := r.e.w
	w.lock()
	if r.putNow(off, src, 0) {
		w.unlock()
		return nil
	}
	_, err := w.run(ctx, r.start(opPut, Write, off, layout.Bytes(src), 0))
	return err
}

// StartPut is Put without waiting.
func (r *Remote) StartPut(off int, buf layout.Buffer, flags choose.Flags) (req Request) {
	e := r.e
	src, plain := buf.Contiguous()
	plain = plain && flags&choose.Sync == 0
	if plain && r.reaches(r.writable, off, len(src)) {
		r.putMapped(off, src)
		return e.mappedRequest(len(src))
	}
	e.w.lock()
	if plain && r.putNow(off, src, flags) {
		req = e.instantRequest(0, len(src))
	} else {
		req = r.start(opPut, Write, off, buf, flags).request()
	}
	e.w.unlock()
	return req
}

// putNow is the short path of a put that goes in a frame.
func (r *Remote) putNow(off int, src []byte, flags choose.Flags) bool {
	e, n := r.e, len(src)
	if !e.open || n == 0 || n > smallSend || r.memoryKind() != choose.Heap || e.w.prefer == protoPutInPlace ||
		r.check(Write, off, n) != nil || !e.send(transport.Header{Op: wire.Put, A: r.info.Region, B: uint64(off)}, src) {
		return false
	}
	e.wrote(n)
	e.route.countUse(protoPutBuffered, n, false)
	e.route.counts.puts++
	e.route.counts.putBytes += uint64(n)
	if e.batches {
		e.release(flags)
	}
	return true
}

// Get copies from the region to dst.
func (r *Remote) Get(ctx context.Context, off int, dst []byte) error {
	if err := ctx.Err(); err != nil {
		return describe("get", r.e, err)
	}
	if r.reaches(r.readable, off, len(dst)) && r.getMapped(off, dst) {
		return nil
	}
	w := r.e.w
	w.lock()
	_, err := w.run(ctx, r.start(opGet, Read, off, layout.Bytes(dst), 0))
	return err
}

// StartGet is Get without waiting.
func (r *Remote) StartGet(off int, buf layout.Buffer, flags choose.Flags) Request {
	if dst, ok := buf.Contiguous(); ok && r.reaches(r.readable, off, len(dst)) && r.getMapped(off, dst) {
		return r.e.mappedRequest(len(dst))
	}
	r.e.w.lock()
	defer r.e.w.unlock()
	return r.start(opGet, Read, off, buf, flags).request()
}

func (r *Remote) start(kind opKind, right Access, off int, buf layout.Buffer, flags choose.Flags) *op {
	e := r.e
	o := r.begin(kind, right, off, buf.Len(), buf, flags)
	switch {
	case o.done:
	case o.size == 0:
		e.accessed(o)
	case e.choose(o, flags):
		if kind == opGet && e.rdma != nil && (r.info.Addr+o.at)%uint64(e.route.caps.GetAlign) != 0 {
			o.protocol = protoGetServed
		}
		e.submit(o)
	}
	return o
}

// accessed ends a put or get that has succeeded.
func (e *Endpoint) accessed(o *op) {
	switch c := e.route.counts; {
	case o.protocol == protoMappedAccess:
	case o.kind == opPut:
		c.puts++
		c.putBytes += uint64(o.size)
	default:
		c.gets++
		c.getBytes += uint64(o.size)
	}
	e.w.finish(o, nil)
}
