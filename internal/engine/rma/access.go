package rma

// Puts and gets. On a mapped region they are a bounds check and a copy, with no
// lock. A short put is one frame. Anything else becomes an access.

import (
	"context"
	"errors"
	"runtime"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// maxUnlocked is the longest copy that is made in one go, since the garbage
	// collector cannot interrupt it.
	maxUnlocked = 4 << 20
	// maxShortAccess is the longest put or get that keeps its place among atomics and queries.
	maxShortAccess = 32 << 10
)

// reaches reports whether n bytes at off of mapped may be touched without the lock.
func (r *Remote) reaches(mapped []byte, off, n int) bool {
	return uint(off) < uint(len(mapped)) && n <= len(mapped)-off && n <= maxUnlocked && !r.held.Load() && r.live.Load().Load() != 0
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
		return r.e.conn.Describe("put", err)
	}
	if r.reaches(r.writable, off, len(src)) {
		if cpu.Race || !layout.CopyShort(r.writable[off:], src) {
			r.putMapped(off, src)
		}
		runtime.KeepAlive(r)
		return nil
	}
	r.e.loop.Lock()
	if r.putNow(off, src, 0) {
		r.e.loop.Unlock()
		return nil
	}
	return r.runAndUnlock(ctx, true, off, src)
}

// StartPut is Put without waiting.
func (r *Remote) StartPut(off int, buf layout.Buffer, flags choose.Flags) progress.Request {
	if n := buf.Len(); buf.Plain() && flags&choose.Sync == 0 && r.reaches(r.writable, off, n) {
		if cpu.Race || !layout.CopyShort(r.writable[off:], buf.Run()) {
			r.putMapped(off, buf.Run())
		}
		return r.instant.Unlocked(n)
	}
	return r.startPutLocked(off, buf, flags)
}

func (r *Remote) startPutLocked(off int, buf layout.Buffer, flags choose.Flags) (req progress.Request) {
	src, short := buf.Contiguous()
	short = short && flags&choose.Sync == 0
	if short && r.reaches(r.writable, off, len(src)) { // one span of a region
		r.putMapped(off, src)
		return r.instant.Unlocked(len(src))
	}
	loop := r.e.loop
	loop.Lock()
	if short && r.putNow(off, src, flags) {
		req = r.instant.Request(loop, 0, len(src))
	} else {
		req = r.start(true, off, buf, flags).Request()
	}
	loop.Unlock()
	return req
}

// sendPut reports whether a short put has gone in a frame, past the queues.
func (r *Remote) sendPut(off int, src []byte, aux uint16) bool {
	l, n := r.e.conn, len(src)
	if !l.CanBypassQueues || n == 0 || n > choose.SmallSend || r.memoryKind() != choose.Heap || l.Route.Prefer == choose.PutInPlace ||
		r.fragile() && !l.FencedArrived() || r.check(region.Write, off, n) != nil ||
		!l.Send(transport.Header{Op: wire.Put, Aux: aux, A: r.info.Region, B: uint64(off)}, src) {
		return false
	}
	l.Wrote(n)
	l.Counts.Prepared(choose.PutBuffered, n, false)
	return true
}

// putNow is the short path of a put that needs no request.
func (r *Remote) putNow(off int, src []byte, flags choose.Flags) bool {
	l := r.e.conn
	if !r.sendPut(off, src, 0) {
		return false
	}
	r.wrote()
	l.Count(count.Puts, 1)
	l.Count(count.PutBytes, len(src))
	if l.Batches {
		l.Release(flags)
	}
	return true
}

// Get copies from the region to dst.
func (r *Remote) Get(ctx context.Context, off int, dst []byte) error {
	if err := ctx.Err(); err != nil {
		return r.e.conn.Describe("get", err)
	}
	if r.reaches(r.readable, off, len(dst)) && r.getMapped(off, dst) {
		return nil
	}
	r.e.loop.Lock()
	return r.runAndUnlock(ctx, false, off, dst)
}

// StartGet is Get without waiting.
func (r *Remote) StartGet(off int, buf layout.Buffer, flags choose.Flags) progress.Request {
	if dst, ok := buf.Contiguous(); ok && r.reaches(r.readable, off, len(dst)) && r.getMapped(off, dst) {
		return r.instant.Unlocked(len(dst))
	}
	r.e.loop.Lock()
	defer r.e.loop.Unlock()
	return r.start(false, off, buf, flags).Request()
}

func (r *Remote) runAndUnlock(ctx context.Context, put bool, off int, data []byte) error {
	a := r.e.newAccess(put)
	a.flagged = false // its caller has the error before it can write a flag
	a.start(r, off, layout.Bytes(data), 0, nil)
	_, err := r.e.loop.RunAndUnlock(ctx, &a.Op)
	return err
}

// An access is a put or get that takes steps.
type access struct {
	use
	transfer *move.Transfer
	flags    choose.Flags
	outcome  error
	ending   bool
	flagged  bool // it is a put that a flag may follow before its request has ended
	silent   bool // it is a put in frames that has no reply
	serial   uint64
	issued   uint64 // what the probe behind a put with Sync confirms
	unsent   list.Node[*access]
	spread
}

func (r *Remote) start(put bool, off int, buf layout.Buffer, flags choose.Flags) *access {
	a := r.e.newAccess(put)
	a.start(r, off, buf, flags, buf.Err())
	return a
}

func (e *OneSided) newAccess(put bool) *access {
	a, _ := e.shard.accesses.Get().(*access)
	if a == nil {
		a = new(access)
		a.Init(e.loop, &e.shard.accesses, a, progress.AwaitsAnswer)
	}
	a.writes, a.flagged, a.silent, a.notifies = put, put, false, false
	return a
}

// start begins the access, unless its arguments were refused with err.
func (a *access) start(r *Remote, off int, buf layout.Buffer, flags choose.Flags, err error) {
	e, put, reached := r.e, a.writes, buf.Len()
	right, operation := region.Read, choose.Get
	if put {
		right, operation = region.Write, choose.Put
	}
	if a.far != nil {
		reached = 0 // its spans have been checked
	}
	if err == nil {
		err = r.check(right, off, reached)
	}
	if err != nil {
		a.SetStatus(0, 0, &e.conn.Peer)
		a.far = nil
		if a.flagged {
			r.putFailed(&a.Op, e.fences, err)
		}
		a.Complete(err)
		return
	}
	a.begin(r, a, off, buf.Len(), put)
	a.flags, a.ending, a.protocol = flags, false, choose.NoProtocol
	if a.Len == 0 {
		a.finish(nil)
		return
	}
	if put && flags&choose.Sync != 0 && a.far == nil && a.putAtOnce(buf) {
		a.atGate.Remove()
		a.Moved(nil)
		return
	}
	a.transfer = e.path.New(a, buf)
	var far *layout.List
	if a.far != nil {
		far = &a.far.List
	}
	a.transfer.Aim(a.at, far, a.name)
	if put {
		buf = a.transfer.Preload()
	}
	local := a.transfer.Hold(e.path.RegionOf(buf))
	if buf.InFile() {
		a.protocol = a.fileProtocol()
	} else if a.protocol, err = e.path.Choose(operation, flags, buf, local, a.remoteKind(buf)); err != nil {
		a.finish(err)
		return
	}
	if !put && e.path.RDMA != nil && (r.info.Addr+a.at)%uint64(e.conn.Route.Caps.GetAlign) != 0 {
		a.protocol = choose.GetServed
	}
	work := a.prepare()
	work.GuardBy(a)
	e.conn.Submit(work, flags)
}

// putAtOnce reports whether the data of a put with Sync is so short that it has gone without a transfer.
func (a *access) putAtOnce(buf layout.Buffer) bool {
	r, off := a.remote, int(a.at)
	switch src, ok := buf.Contiguous(); {
	case !ok || len(src) > maxShortAccess || !fault.Immune(src):
	case r.reaches(r.writable, off, len(src)):
		r.putMapped(off, src)
		cpu.Fence()
		if r.view.Live() {
			a.protocol = choose.MappedAccess
		}
	case r.sendPut(off, src, wire.PutQuiet):
		a.protocol = choose.PutBuffered
	}
	return a.protocol != choose.NoProtocol
}

// fileProtocol returns one that can move a file's pieces as they come.
func (a *access) fileProtocol() choose.Protocol {
	switch {
	case !a.writes:
		return choose.GetServed
	case a.remote.writable != nil:
		return choose.MappedAccess
	case a.e.conn.Route.Caps.MaxGather > 0:
		return choose.PutInPlace
	}
	return choose.PutBuffered
}

// prepare readies the first steps of the protocol, and returns what to queue.
func (a *access) prepare() *conn.Work {
	t, r, counts := a.transfer, a.remote, &a.e.conn.Counts
	// The rest of a list is not worth sending once its region has closed.
	if a.protocol.Direct() || a.far != nil {
		a.goDirect(a)
	}
	switch synced := a.flags&choose.Sync != 0; a.protocol {
	case choose.GetServed:
		a.work = conn.NewWork(a, nil, conn.Accesses)
		if a.far != nil || t.Staged() {
			a.work.Aim(conn.LongAccesses)
		}
		return &a.work
	case choose.MappedAccess:
		t.Mapped(r.view, a.writes)
	case choose.ProcessCopy:
		t.Process(r.loan, a.writes, a)
	case choose.RDMACopy, choose.RDMADirect:
		t.Device(transport.Target{Addr: r.info.Addr, Key: r.info.Key, OnDevice: r.gpu != 0}, a.writes, synced, a.protocol == choose.RDMADirect)
	default:
		h := transport.Header{Op: wire.Put, A: r.info.Region}
		if synced {
			h.Aux = wire.PutQuiet
		} else {
			a.silent = true
			r.sending++
			r.wrote()
		}
		counts.Prepared(a.protocol, a.Len, a.protocol == choose.PutInPlace)
		t.ToGPU(r.gpu)
		t.Frames(h, a.protocol == choose.PutInPlace)
	}
	t.Work.Aim(conn.Accesses)
	if a.long() {
		t.Work.Aim(conn.LongAccesses)
	}
	return &t.Work
}

// long reports whether the access may let later ones pass.
func (a *access) long() bool {
	return a.Len > maxShortAccess || a.transfer.Staged() || a.remote.gpu != 0
}

// Name implements [progress.Owner].
func (a *access) Name() string {
	if a.writes {
		return "put"
	}
	return "get"
}

// Pass implements [conn.Guard].
func (a *access) Pass() bool {
	e := a.e
	if !a.pass() {
		return false
	}
	if a.writes && a.long() {
		e.lastLongPut++
		a.serial = e.lastLongPut
		e.longPuts.Push(&a.unsent, a)
	}
	return true
}

// Move sends the access's next query: for a part of a get, or the one behind a put with Sync.
func (a *access) Move(int) int {
	if !a.writes {
		return a.askForData()
	}
	a.issued = a.e.conn.Issued()
	return a.ask(a, transport.Header{Op: wire.Probe, B: a.remote.info.Region}, nil)
}

// Moved implements [move.Sink].
func (a *access) Moved(err error) {
	switch l := a.e.conn; {
	case err == nil && a.writes && a.flags&choose.Sync != 0 && !a.protocol.Direct():
		a.sent()
		a.work = conn.NewWork(a, nil, conn.Accesses)
		if a.Move(0) == conn.Blocked {
			l.Enqueue(&a.work, conn.Accesses)
		} else if l.Batches {
			l.Release(a.flags)
		}
	case err == nil:
		a.finish(nil)
	case errors.Is(err, move.ErrUnmapped):
		a.finish(refusal(wire.NoRegion))
	default: // Frames can do what the device or a copy between the processes could not.
		a.inRegion.Remove()
		a.protocol = choose.GetServed
		if a.writes {
			a.protocol = choose.PutBuffered
		}
		l.EnqueueFirst(a.prepare())
	}
}

// sent lets go of the fences and flushes that a long put has held up.
func (a *access) sent() {
	if a.unsent.Listed() {
		a.unsent.Remove()
		a.e.conn.RetryGate()
		a.e.conn.Retry(conn.Flushes)
	}
}

// replied handles the answer to the probe, which spares a later Flush its own.
func (a *access) replied(h transport.Header, _ []byte) {
	a.id = 0
	a.e.confirm(a.issued)
	a.finish(refusal(wire.Result(h.Aux)))
}

func (a *access) awaitsWriteAt(regionID, at uint64) bool {
	if a.far != nil {
		return at == a.name
	}
	return a.writes && a.flags&choose.Sync != 0 && a.remote.info.Region == regionID && at-a.at < uint64(a.Len)
}

// Cancel implements [progress.Owner].
func (a *access) Cancel(err error) {
	if a.notifying != nil {
		a.notifying.Cancel(err)
		return
	}
	if a.ending && a.notifies && a.outcome == nil {
		a.outcome = err // the notice might wait for credit, and nobody would cancel it again
	}
	a.abandonQuery(ignored{})
	a.finish(err)
}

// finish decides the outcome. The access completes once nothing can touch its buffer.
func (a *access) finish(err error) {
	if a.ending {
		return
	}
	a.ending, a.outcome = true, err
	switch c := &a.e.conn.Counts; {
	case err != nil:
	case a.protocol == choose.MappedAccess:
		c.Chose(a.protocol)
	case a.writes:
		c[count.Puts]++
		c[count.PutBytes] += uint64(a.Len)
	default:
		c[count.Gets]++
		c[count.GetBytes] += uint64(a.Len)
	}
	if err == nil && a.protocol == choose.ProcessCopy {
		a.e.conn.Counts.Chose(a.protocol)
	}
	a.abandonParts()
	a.leave()
	a.atGate.Remove()
	if a.silent {
		a.remote.sending--
		a.remote.wrote()
	}
	if err != nil && a.flagged {
		a.remote.putFailed(&a.Op, a.fences, err)
	}
	a.sent()
	if a.transfer != nil {
		a.transfer.Release()
	} else {
		a.Released(false)
	}
}

// Released implements [move.Sink].
func (a *access) Released(bool) {
	err := a.outcome
	freeSelection(a.far)
	if a.transfer, a.outcome, a.far = nil, nil, nil; err == nil && a.notifies {
		a.notify()
	} else {
		a.complete(err)
	}
}
