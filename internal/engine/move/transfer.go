package move

import (
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

var errMemoryClosed = layout.ErrFreed

// revokeRetry is how often a ticket is tried again under which the peer is still writing.
const revokeRetry = 100 * time.Microsecond

// A Sink is the operation that a transfer belongs to.
type Sink interface {
	// Moved says that what the transfer was last told to do is done, or cannot be.
	Moved(err error)
	// Cancel says that the buffer is going away. The sink must call Release.
	Cancel(err error)
	// Released follows Release, once. The buffer is free, and the transfer is gone.
	// Touched says whether a fetch may have written to the buffer.
	Released(touched bool)
}

// A Transfer is the moving of one buffer.
type Transfer struct {
	Work conn.Work
	Buf  layout.Cursor

	path *Path
	sink Sink
	step func(t *Transfer, budget int) int

	off, end int              // what this side has still to move
	owed     Span             // and what the peer has
	at       uint64           // where the buffer's first byte belongs, on the other side
	grant    transport.Ticket // the peer's ticket or key for that
	frame    transport.Header
	offer    uint64
	protocol choose.Protocol

	listed
	process
	stage  *stage // nil while both sides have ordinary memory
	loaded []byte // the buffer, if Preload has read it

	inPlace, writes, synced bool
	fetches                 bool // it is the receiver's side of an offered message
	borrowed                bool // see wire.OfferBorrowed
	touched                 bool
	released                bool

	// What Release has to give back or wait for.
	ticket          transport.Ticket
	hold            region.Hold
	view            *memory.View
	fragment        *fragment
	exposedToDevice bool // the peer's device may read the buffer
	device

	releasing list.Node[*Transfer]
	timer     progress.Timer
	deadline  time.Duration
}

// New returns a transfer of buf that is doing nothing yet.
func (p *Path) New(sink Sink, buf layout.Buffer) *Transfer {
	t := p.Shard.transfers.Get()
	t.path, t.sink, t.Work, t.end = p, sink, conn.NewWork(t, nil, conn.Messages), buf.Len()
	t.Buf.Reset(buf)
	if buf.Staged() {
		t.stage = newStage(buf)
	}
	return t
}

// Hold keeps r, which holds the buffer or is nil, and returns the kind of memory.
func (t *Transfer) Hold(r *region.Region) choose.Memory {
	if r != nil && t.hold.Region() == nil {
		t.hold.TakeLocal(r, t.path.Conn.Loop, t)
	}
	if t.OnGPU() {
		return choose.GPU // even if the region has closed, which the first copy finds out
	}
	kind := t.hold.Region().Kind()
	if kind == choose.Shared && t.path.Shared != nil && !t.path.mayShow(t.hold.Region()) {
		return choose.Registered
	}
	return kind
}

// RegionClosed implements [region.Holder].
func (t *Transfer) RegionClosed() region.Confirmation {
	if !t.released {
		t.sink.Cancel(errMemoryClosed)
	}
	return nil
}

// Move implements [conn.Mover].
func (t *Transfer) Move(budget int) int { return t.step(t, budget) }

// failed cancels the operation if its buffer has faulted. The transfer may then be gone.
func (t *Transfer) failed() bool {
	err := t.Buf.Fault()
	if err != nil {
		t.sink.Cancel(err)
	}
	return err != nil
}

// piece returns the next run of the buffer, of at most limit bytes, and its place on the other side.
func (t *Transfer) piece(limit int) (local []byte, remote uint64) { return t.pieceAt(t.off, limit) }

// advance records that this side has moved n bytes, and reports whether that was all.
func (t *Transfer) advance(n int) (done bool) {
	if t.off += n; t.off == t.end {
		t.Work.Leave()
		return true
	}
	if t.Work.Queue() != conn.Accesses {
		t.Work.Advanced(t.off, n)
	}
	return false
}

// done follows the end of what a mapping or a device was to do. If that was a fetch, frames carry what is left.
func (t *Transfer) done(err error) {
	switch {
	case t.fetches:
		t.continueFetch()
	case err != nil:
		t.sink.Moved(err)
	default:
		t.Finish()
	}
}

// Release stops the transfer. Calling it again before Released has no effect.
func (t *Transfer) Release() {
	if !t.released {
		t.released = true
		t.path.Conn.Withdraw(&t.Work)
		t.abandonPin()
		if t.stage != nil {
			t.stopStaging()
		}
		t.settle()
	}
}

// settle ends a transfer that has been released, unless its buffer is still in use.
func (t *Transfer) settle() {
	p := t.path
	loop := p.Conn.Loop
	switch {
	case t.stage != nil && t.stage.jobs > 0: // The last of those settles again.
		return
	case t.inflight > 0, !p.linkClosed && (t.exposedToDevice || t.stage != nil && t.stage.lendings > 0):
		t.awaitDevice()
		return
	case t.ticket != 0 && !p.Shared.Revoke(t.ticket):
		t.settleAfter(revokeRetry)
		return
	}
	t.ticket = 0
	t.releasing.Remove()
	loop.StopTimer(&t.timer)
	if t.deregister() {
		return
	}
	if t.fragment != nil {
		p.Shard.fragments.put(t.fragment, loop)
	}
	t.hold.Release()
	p.Conn.Env.Buffers.Put(t.loaded)
	sink, touched := t.sink, t.touched
	*t = Transfer{}
	p.Shard.transfers.Put(t)
	sink.Released(touched)
}

// awaitDevice gives a device a while to stop, and then gives up its link.
func (t *Transfer) awaitDevice() {
	l := t.path.Conn
	now, patience := l.Loop.Now(), conn.AckTimeout+l.Route.Caps.Failover
	if t.deadline == 0 {
		t.deadline = now + patience
	}
	if now < t.deadline {
		t.settleAfter(t.deadline - now)
		return
	}
	t.settleAfter(conn.AckTimeout)
	l.Owner.Fail(fmt.Errorf("%w: it did not acknowledge a cancellation within %v", transport.ErrPeerLost, patience))
}

func (t *Transfer) settleAfter(d time.Duration) {
	if !t.timer.Ready() {
		t.timer.Init(t.settle)
	}
	if !t.releasing.Listed() && !t.path.linkClosed {
		t.path.releasing.Push(&t.releasing, t)
	}
	t.path.Conn.Loop.After(&t.timer, d)
}
