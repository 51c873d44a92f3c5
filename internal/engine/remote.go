package engine

import (
	"context"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// remotes is what this side may reach at the peer.
type remotes struct {
	remotesOf map[uint64]map[*Remote]struct{} // by region
	segments  map[uint64]*memory.View         // regions that messages are read from
}

// A Remote is a peer's region.
type Remote struct {
	// These do not change. Each slice is the mapped region if that kind of
	// operation may go straight to it, and otherwise nil.
	e                         *Endpoint
	view                      *memory.View
	readable, writable, words []byte
	info                      wire.RegionInfo

	users           int // unfinished ops
	closed, revoked bool
	unmapped        bool
}

// Open asks the peer for the region that key names.
func (e *Endpoint) Open(ctx context.Context, key []byte) (*Remote, error) {
	r, err := e.openKey(ctx, key)
	if err == nil && r.wantsDevice() && e.rdma == nil {
		if err = e.connectSide(ctx); err != nil {
			_ = r.Close()
		}
	}
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (e *Endpoint) openKey(ctx context.Context, key []byte) (*Remote, error) {
	if err := ctx.Err(); err != nil {
		return nil, describe("open", e, err)
	}
	if _, ok := wire.ParseKey(key); !ok {
		return nil, describe("open", e, errNotAKey)
	}
	w := e.w
	w.lock()
	defer w.unlock()
	o := e.question(ctx, opOpen, key)
	r := o.opened
	_, err := w.result(o)
	return r, err
}

// question asks the peer and waits. The caller frees the op.
func (e *Endpoint) question(ctx context.Context, kind opKind, payload []byte) *op {
	o := e.begin(kind, layout.Buffer{}, 0)
	if !o.done {
		o.staging = e.w.buffers.Get(len(payload))
		copy(o.staging, payload)
		e.submit(o)
		e.w.await(ctx, o)
	}
	return o
}

// opened makes a Remote of an Open's reply, or returns nil if that is malformed.
func (e *Endpoint) opened(id uint64, payload []byte) *Remote {
	info, ok := wire.ParseRegionInfo(payload)
	if !ok || info.Mapped && e.shared == nil {
		e.broke("it described a region wrongly")
		return nil
	}
	r := &Remote{e: e, info: info}
	if info.Mapped {
		r.mapRegion(id)
	}
	if e.remotesOf == nil {
		e.remotesOf = make(map[uint64]map[*Remote]struct{})
	}
	if e.remotesOf[info.Region] == nil {
		e.remotesOf[info.Region] = make(map[*Remote]struct{})
	}
	e.remotesOf[info.Region][r] = struct{}{}
	return r
}

func (r *Remote) mapRegion(name uint64) {
	e := r.e
	if r.view = e.mapShared(name, r.info.Size, r.allows(Write) || r.allows(Atomic)); r.view == nil {
		return
	}
	e.route.counts.mapped++
	if r.allows(Write) && e.w.prefer != protoPutBuffered {
		r.writable = r.view.Data
	}
	if r.allows(Read) && e.w.prefer != protoGetServed {
		r.readable = r.view.Data
	}
	if r.allows(Atomic) && !r.allows(DeviceAtomics) {
		r.words = r.view.Data
	}
}

func (r *Remote) allows(a Access) bool { return Access(r.info.Access)&a == a }

func (r *Remote) wantsDevice() bool { return r.allows(Atomic|DeviceAtomics) && r.info.Device }

// memoryKind says how a put or get can reach the region without frames.
func (r *Remote) memoryKind() choose.Memory {
	switch {
	case r.view != nil:
		return choose.Shared
	case r.info.Device && r.e.rdma != nil:
		return choose.Registered
	}
	return choose.Heap
}

// Len returns the region's size.
func (r *Remote) Len() int { return r.info.Size }

// Bytes returns the mapped region, unless that would give more rights than its key does.
func (r *Remote) Bytes() ([]byte, bool) {
	if r.view == nil || !r.allows(Read) || r.allows(Atomic) && !r.allows(Write) || !r.view.Live() {
		return nil, false
	}
	return r.view.Data, true
}

// check says why n bytes at off cannot be reached, on an endpoint that is usable.
func (r *Remote) check(right Access, off, n int) error {
	switch {
	case r.closed:
		return errRemoteClosed
	case r.revoked, r.view != nil && !r.view.Live():
		return refusal(wire.NoRegion)
	case !r.allows(right):
		return refusal(wire.NoRight)
	case off < 0 || !wire.Within(uint64(off), uint64(n), r.info.Size):
		return outside(off, n, r.info.Size)
	}
	return nil
}

// begin returns an op on n bytes at off, which has failed already if it cannot start.
func (r *Remote) begin(kind opKind, right Access, off, n int, buf layout.Buffer, flags choose.Flags) *op {
	o := r.e.begin(kind, buf, flags)
	if o.done {
		return o
	}
	if err := r.check(right, off, n); err != nil {
		r.e.w.finish(o, err)
		return o
	}
	o.remote, o.at, o.size, o.end = r, uint64(off), n, n
	r.users++
	return o
}

// leave follows each op that begin let start.
func (r *Remote) leave(o *op) {
	if o.operands.counted {
		if r.e.deviceAtomics--; !r.e.gate.empty() {
			r.e.stir()
		}
	}
	if r.users--; r.users == 0 && r.closed {
		r.forget()
	}
}

// Close lets go of the region. Operations that have started run on.
func (r *Remote) Close() error {
	r.e.w.lock()
	defer r.e.w.unlock()
	if r.closed {
		return describe("close remote", r.e, transport.ErrClosed)
	}
	r.close()
	return nil
}

func (r *Remote) close() {
	r.closed = true
	if r.unmap(); r.users == 0 {
		r.forget()
	}
}

func (r *Remote) unmap() {
	if r.view != nil && !r.unmapped {
		r.unmapped = true
		r.view.Release()
	}
}

func (r *Remote) forget() {
	e, region := r.e, r.info.Region
	if r.revoked || e.err != nil {
		return
	}
	if delete(e.remotesOf[region], r); len(e.remotesOf[region]) == 0 {
		delete(e.remotesOf, region)
	}
	if r.memoryKind() == choose.Registered {
		e.rdma.Fence() // the owner may deregister on hearing this
	}
	e.post(transport.Header{Op: wire.Forget, A: region}, nil)
}

func (e *Endpoint) onRevoke(region, id uint64) {
	if view := e.segments[region]; view != nil {
		view.Release()
		delete(e.segments, region)
	}
	used := false
	for r := range e.remotesOf[region] {
		r.revoked, used = true, used || r.users > 0
		r.unmap()
	}
	delete(e.remotesOf, region)
	if used {
		e.failDirect(region)
	}
	if id != 0 {
		e.confirmRevoke(id)
	}
}

// failDirect fails the ops that would go straight to a region that is closed.
// The owner refuses the others itself.
func (e *Endpoint) failDirect(region uint64) {
	for _, o := range e.live.values() {
		if o.remote != nil && o.remote.info.Region == region && o.member.listed() && o.direct() {
			e.w.cancel(o, refusal(wire.NoRegion))
		}
	}
}

func (e *Endpoint) releaseRemotes() {
	for _, view := range e.segments {
		view.Release()
	}
	for _, all := range e.remotesOf {
		for r := range all {
			r.unmap()
		}
	}
	e.remotes = remotes{}
}
