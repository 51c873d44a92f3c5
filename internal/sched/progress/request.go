package progress

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"unsafe" // a goroutine is told from others by the address of its stack

	"github.com/weft-hpc/weft/internal/base/cpu"
)

var (
	errEnded     = errors.New("weft: wait: the request has already ended")
	errWaited    = errors.New("weft: wait: another goroutine is waiting for this request")
	errNoneLeft  = errors.New("weft: wait: no request is left")
	errNoContext = errors.New("weft: wait: the context is nil")
)

// A Request names an op until its Wait. One that was complete when it started
// has no op of its own, and carries its status. Its methods take the lock.
type Request struct {
	op   *Op
	gen  uint64
	tag  uint64
	size int
}

// Request returns a request for an op that has a pool. It needs the lock.
func (o *Op) Request() Request { return Request{op: o, gen: o.gen} }

// Failed returns a request that has failed without reaching a loop.
func Failed(err error) Request { return Request{op: &Op{err: err}} }

// An Instant stands for all requests to one peer that were complete when they started.
type Instant struct{ op Op }

// Init names the peer.
func (i *Instant) Init(peer *Peer) { i.op.From = peer }

// An instant request has a serial number, by which a second Wait is caught unless
// hundreds of others have ended since the first. The top byte of the number
// picks a stripe, so that different cores seldom write to the same memory.
var (
	endedSerials [256][256]uint64
	stripes      [256]struct {
		serial atomic.Uint64
		_      [2*cpu.CacheLine - 8]byte
	}
)

const stripeShift = 56

// newInstantSerial returns where a loop's numbers start, which is beyond those of Unlocked.
func newInstantSerial() uint64 { return rand.Uint64()&^(1<<(stripeShift-2)) | 1<<(stripeShift-1) }

// Request returns a request that has succeeded. It needs l's lock.
func (i *Instant) Request(l *Loop, tag uint64, size int) Request {
	l.instantSerial++
	return Request{&i.op, l.instantSerial, tag, size}
}

// Unlocked is Request for an operation that took no lock.
func (i *Instant) Unlocked(size int) Request {
	var here byte
	stripe := uint64(uintptr(unsafe.Pointer(&here))>>11) * 0x9e3779b97f4a7c15 >> stripeShift
	return Request{&i.op, stripes[stripe].serial.Add(1) | stripe<<stripeShift, 0, size}
}

func (r Request) instant() bool { return r.op == nil || r.op.loop == nil }

// Wait ends the request, cancelling it if ctx ends first. Its own code is the
// short path, for a request that has succeeded.
func (r Request) Wait(ctx context.Context) (Status, error) {
	o := r.op
	if o == nil {
		return Status{}, errEnded
	}
	l := o.loop
	if l == nil {
		if o.err != nil {
			return Status{}, o.err
		}
		slot := &endedSerials[r.gen>>stripeShift][uint8(r.gen)]
		if atomic.LoadUint64(slot) == r.gen {
			return Status{}, errEnded
		}
		cpu.StoreRelease64(slot, r.gen)
		return Status{r.tag, r.size, o.From}, nil
	}
	if !l.TryLock() {
		l.Lock()
		return r.waitAndUnlock(ctx)
	}
	if o.gen != r.gen || o.waited || !o.clean {
		return r.waitAndUnlock(ctx)
	}
	st := o.Status
	o.freeClean()
	l.UnlockOnly()
	return st, nil
}

func (r Request) waitAndUnlock(ctx context.Context) (Status, error) {
	o := r.op
	l := o.loop
	var misuse error
	switch {
	case o.gen != r.gen:
		misuse = errEnded
	case o.waited:
		misuse = errWaited
	case o.done:
	case ctx == nil:
		misuse = errNoContext
	case l.isHub:
		l.Await(ctx, o)
	default:
		// Whoever starts receives and waits later is likely to have started several.
		o.waited, o.batching = true, o.style&AwaitsAnswer == 0
		l.giveUp(o, ctx.Err())
	}
	if misuse != nil {
		l.Unlock()
		return Status{}, misuse
	}
	return l.RunAndUnlock(ctx, o)
}

// Await is Wait, except that the end of ctx cancels nothing, and leaves the request as it was.
func (r Request) Await(ctx context.Context) (st Status, ended bool, err error) {
	if r.instant() {
		st, err = r.Wait(ctx)
		return st, true, err
	}
	o, l := r.op, r.op.loop
	l.Lock()
	if r.pending() && !o.waited {
		o.waited, o.batching = true, o.style&AwaitsAnswer == 0
		err = l.Wait(ctx, o)
		o.waited, o.batching = false, false
		if err != nil {
			l.Unlock()
			return Status{}, false, err
		}
	}
	st, err = r.waitAndUnlock(ctx)
	return st, true, err
}

// RunAndUnlock waits for an op that has a pool and is not the hub's, and frees it.
func (l *Loop) RunAndUnlock(ctx context.Context, o *Op) (Status, error) {
	if !o.done {
		o.waited = true
		if end := l.spin(ctx, o, nil); !o.done {
			l.giveUp(o, l.sleepUntilDone(ctx, o, end))
		}
	}
	if o.clean && !l.hasPending {
		st := o.Status
		o.freeClean()
		l.UnlockOnly()
		return st, nil
	}
	st, err := o.End()
	l.giveWay(st.Len)
	l.Unlock()
	return st, err
}

// EndAndUnlock frees an op that is done and has a pool, and returns its outcome.
func (o *Op) EndAndUnlock() (Status, error) { return o.loop.RunAndUnlock(context.Background(), o) }

// Cancel asks the request to end, unless it has.
func (r Request) Cancel() { r.cancel(context.Canceled) }

func (r Request) cancel(err error) {
	if r.instant() {
		return
	}
	l := r.op.loop
	l.Lock()
	defer l.Unlock()
	if r.pending() {
		r.op.cancel(err)
	}
}

// pending needs the lock of a request that is not instant.
func (r Request) pending() bool { return r.op.gen == r.gen && !r.op.done }

func (r Request) lockedPending() bool {
	r.op.loop.Lock()
	defer r.op.loop.Unlock()
	return r.pending()
}

// endIfClean ends a request that has succeeded and that nobody waits for. It needs the lock.
func (r Request) endIfClean() bool {
	ends := r.op.gen == r.gen && !r.op.waited && r.op.clean
	if ends {
		r.op.freeClean()
	}
	return ends
}

// Ready reports whether Wait would not block.
func (r Request) Ready() bool {
	if r.instant() || !r.lockedPending() {
		return true
	}
	w := watchFor([]Request{r}, 0)
	defer w.free()
	w.pollOnce()
	return !r.lockedPending()
}

var closedChan = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done is closed once Wait would not block. A channel costs a sleep, which takes far
// longer than most answers. So the first call polls for a moment, while that pays.
func (r Request) Done() <-chan struct{} {
	if r.instant() {
		return closedChan
	}
	reqs := []Request{r}
	w := watchFor(reqs, brief)
	defer w.free()
	l := r.op.loop
	l.Lock()
	if r.pending() && r.op.doneChan == nil && l.briefly.Due() {
		l.UnlockOnly()
		ended := w.firstReady(context.Background(), reqs) == 0
		l.Lock()
		l.briefly.Note(ended)
	}
	done, made := r.channel()
	l.Unlock()
	if made {
		w.leaveLoops(0, false)
	}
	return done
}

// channel returns what Done does, and whether it is new. It needs the lock.
func (r Request) channel() (done chan struct{}, made bool) {
	o := r.op
	if !r.pending() {
		return closedChan, false
	}
	if made = o.doneChan == nil; made {
		o.doneChan, o.observed = make(chan struct{}), true
		o.loop.depend(1)
	}
	return o.doneChan, made
}
