package rma

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A peerRegion is what all the Remotes of one region share, its mapping above all.
type peerRegion struct {
	e       *OneSided
	info    wire.RegionInfo
	view    *memory.View
	mapping chan struct{} // is not nil while the view is being made, and is then closed
	remotes int
	direct  list.List[progress.Owner] // operations that go around the owner's library
	revoked atomic.Bool               // stored under the lock
}

// A Remote is a peer's region.
type Remote struct {
	// These do not change once Open has returned. Each slice is the mapped region
	// if that kind of operation may go straight to it, and otherwise nil.
	readable, writable, words []byte
	held                      *atomic.Bool // the conn's
	instant                   *progress.Instant
	view                      *memory.View
	e                         *OneSided
	of                        *peerRegion
	info                      wire.RegionInfo
	loan                      *move.Loan
	gpu                       wire.GPU

	live    atomic.Pointer[atomic.Uint32] // the view's word, or notLive if operations must take the lock
	shown   atomic.Bool                   // Bytes has given out the view; stored under the lock
	users   int                           // unfinished operations
	closed  bool
	closing sync.Once
	writeRecord
}

var notLive atomic.Uint32

// Open asks the peer for the region that key names.
func (e *OneSided) Open(ctx context.Context, key []byte) (*Remote, error) {
	r, err := e.openKey(ctx, key)
	if err == nil && r.wantsDevice() && e.path.RDMA == nil {
		if err = e.connectSide(ctx); err != nil {
			_ = r.Close()
		}
	}
	if err != nil {
		return nil, e.conn.Describe("open", err)
	}
	return r, nil
}

func (e *OneSided) openKey(ctx context.Context, key []byte) (*Remote, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if _, ok := wire.ParseKey(key); !ok {
		return nil, errNotAKey
	}
	e.loop.Lock()
	defer e.loop.Unlock()
	q, err := e.query(ctx, wire.Open, key)
	if err != nil {
		return nil, err
	}
	r := q.opened
	if mapping := r.of.mapping; mapping != nil {
		e.loop.Unlock()
		<-mapping
		e.loop.Lock()
	}
	r.useView()
	r.borrow(q.payload)
	return r, nil
}

// opened makes a Remote of an Open's reply, or returns nil if that is malformed.
func (e *OneSided) opened(id uint64, payload []byte) *Remote {
	info, ok := wire.ParseRegionInfo(payload)
	of := e.regions.Get(info.Region)
	if !ok || info.Mapped && e.path.Shared == nil || of != nil && (of.info.Size != info.Size || of.info.Access != info.Access) {
		e.conn.Broke("it described a region wrongly")
		return nil
	}
	if of == nil {
		of = &peerRegion{e: e, info: info}
		e.regions.Set(info.Region, of)
	}
	of.remotes++
	r := &Remote{e: e, of: of, info: info, held: e.conn.HeldFlag(), instant: &e.conn.Instant}
	r.live.Store(&notLive)
	if info.Mapped {
		of.mapOnce(id, r.allows(region.Write) || r.allows(region.Atomic))
	}
	return r
}

func (p *peerRegion) mapOnce(name uint64, writable bool) {
	path := p.e.path
	if p.view != nil || p.mapping != nil {
		if fd, ok := path.Shared.Take(name); ok {
			memory.CloseFD(fd)
		}
		return
	}
	started := path.Map(name, p.info.Size, writable, memory.ForAccess, func(view *memory.View) {
		close(p.mapping)
		if p.mapping = nil; p.revoked.Load() {
			path.Unmap(view)
		} else {
			p.view = view
		}
	})
	if started {
		p.mapping = make(chan struct{})
	}
}

// revoke ends the region for this side.
func (p *peerRegion) revoke() {
	p.revoked.Store(true)
	p.e.regions.Remove(p.info.Region)
	p.e.path.Unmap(p.view)
	p.view = nil
}

func (r *Remote) useView() {
	if r.view = r.of.view; r.view == nil {
		return
	}
	l := r.e.conn
	l.Count(count.RemotesMapped, 1)
	r.live.Store(r.view.LiveWord())
	if r.allows(region.Write) && l.Route.Prefer != choose.PutBuffered {
		r.writable = r.view.Data
	}
	if r.allows(region.Read) && l.Route.Prefer != choose.GetServed {
		r.readable = r.view.Data
	}
	if r.allows(region.Atomic) && !r.allows(region.DeviceAtomics) {
		r.words = r.view.Data
	}
}

func (r *Remote) allows(a region.Access) bool { return region.Access(r.info.Access)&a == a }

func (r *Remote) fragile() bool { return r.info.Access&fragile != 0 }

func (r *Remote) wantsDevice() bool {
	return r.allows(region.Atomic|region.DeviceAtomics) && r.info.Device
}

// memoryKind says how a put or get can reach the region without frames.
func (r *Remote) memoryKind() choose.Memory {
	switch {
	case r.view != nil:
		return choose.Shared
	case r.info.Device && r.e.path.RDMA != nil:
		return choose.Registered
	case r.gpu != 0:
		return choose.GPU
	}
	return choose.Heap
}

// Len returns the region's size.
func (r *Remote) Len() int { return r.info.Size }

// Bytes returns the mapped region, unless that would give more rights than its key does.
func (r *Remote) Bytes() ([]byte, bool) {
	if r.view == nil || !r.view.Live() || r.of.revoked.Load() ||
		!r.allows(region.Read) || r.allows(region.Atomic) && !r.allows(region.Write) || !r.shown.Load() && !r.show() {
		return nil, false
	}
	return r.view.Data, true
}

// show records that the application has the view's bytes, unless the Remote is closed.
func (r *Remote) show() bool {
	r.e.loop.Lock()
	defer r.e.loop.Unlock()
	if s := r.e.shard; !r.closed && !r.shown.Swap(true) {
		if s.shown == nil {
			s.shown = make(map[*memory.View]int)
		}
		s.shown[r.view]++
	}
	return !r.closed
}

func (r *Remote) unshow() {
	if !r.shown.Swap(false) {
		return
	}
	shown := r.e.shard.shown
	if shown[r.view]--; shown[r.view] == 0 {
		delete(shown, r.view)
	}
}

// check says why n bytes at off cannot be reached.
func (r *Remote) check(right region.Access, off, n int) error {
	switch err := r.e.conn.Usable(); {
	case err != nil:
		return err
	case r.closed:
		return errRemoteClosed
	case r.of.revoked.Load(), r.view != nil && !r.view.Live():
		return refusal(wire.NoRegion)
	case !r.allows(right):
		return refusal(wire.NoRight)
	case off < 0 || !wire.Within(uint64(off), uint64(n), r.info.Size):
		return outside(off, n, r.info.Size)
	case right != region.Read && (r.refused != nil || len(r.uncollected) > 0):
		return r.writesBarred()
	}
	return nil
}

// A use is an operation on a Remote.
type use struct {
	operation
	remote   *Remote
	at       uint64
	protocol choose.Protocol
	writes   bool
	inRegion list.Node[progress.Owner] // in direct

	self   progress.Owner
	fences uint64          // the endpoint's, when it began
	atGate list.Node[*use] // in its Remote's waiting
}

func (u *use) begin(r *Remote, self progress.Owner, off, size int, writes bool) {
	u.operation.begin(r.e, self, size)
	u.remote, u.at, u.writes = r, uint64(off), writes
	if r.users++; writes {
		r.e.unfinishedWrites++
		u.self, u.fences = self, r.e.fences
		r.waiting.Push(&u.atGate, u)
	}
}

// pass reports whether the operation may leave the gate.
func (u *use) pass() bool {
	if (u.protocol.Direct() || u.writes && u.remote.fragile()) && !u.e.mayGoDirect() {
		return false
	}
	u.atGate.Remove()
	return true
}

// goDirect makes the operation one that the region's close must stop, since its owner cannot refuse it.
func (u *use) goDirect(self progress.Owner) { u.remote.of.direct.Push(&u.inRegion, self) }

// complete ends an operation that nothing can go on with.
func (u *use) complete(err error) {
	r := u.remote
	u.leave()
	u.inRegion.Remove()
	u.atGate.Remove()
	if u.remote = nil; u.writes {
		r.e.unfinishedWrites--
	}
	r.leave()
	u.Complete(err)
}

func (r *Remote) leave() {
	if r.users--; r.users == 0 && r.closed {
		r.forget()
	}
}

// Close lets go of the region, and returns a refusal that no Flush has reported. Operations
// that have started run on. A Close that comes second waits as long as the first.
func (r *Remote) Close() error {
	first := false
	r.closing.Do(func() {
		first = true
		if unused := r.lockAndClose(); unused != nil {
			unused.Release() // here, so that stores through Bytes have no effect once Close has returned
		}
	})
	r.e.loop.Lock()
	defer r.e.loop.Unlock()
	r.awaitVerdict() // outside the Once, since it may run an inline handler that calls Close too
	switch {
	case !first:
		return r.e.conn.Describe("close remote", transport.ErrClosed)
	case r.refused != nil && !r.reported:
		return r.e.conn.Describe("close remote", r.refused)
	}
	return nil
}

func (r *Remote) lockAndClose() (unused *memory.View) {
	r.e.loop.Lock()
	defer r.e.loop.Unlock()
	if of := r.of; r.users == 0 && of.remotes == 1 {
		unused, of.view = of.view, nil
	}
	r.close()
	return unused
}

func (r *Remote) close() {
	r.live.Store(&notLive)
	r.unshow()
	if r.refused != nil {
		r.e.noteClosedSpoilt(r)
	}
	if r.closed = true; r.users == 0 {
		r.forget()
	}
}

func (r *Remote) forget() {
	e, of := r.e, r.of
	if of.revoked.Load() || e.conn.Err() != nil {
		return
	}
	if of.remotes--; of.remotes == 0 {
		of.revoke()
	}
	if r.memoryKind() == choose.Registered {
		e.path.RDMA.Fence() // the owner may deregister on hearing this
	}
	// Nobody waits for this frame, so it may leave with the next.
	if l, h := e.conn, (transport.Header{Op: wire.Forget, A: r.info.Region}); l.Batches && l.Send(h, nil) {
		l.Release(choose.More)
	} else {
		l.Post(h, nil)
	}
}

func (e *OneSided) onRevoke(id, query uint64) {
	e.path.OnRevoke(id)
	if of := e.regions.Get(id); of != nil {
		of.revoke()
		for !of.direct.Empty() {
			of.direct.Pop().Cancel(refusal(wire.NoRegion))
		}
	}
	if !e.unconfirmed.Empty() {
		e.probe() // so that the list lets go of Remotes that are neither flushed nor closed
	}
	if query != 0 {
		e.confirmRevoke(query)
	}
}
