package engine

import (
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/match"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/transport"
)

type opKind uint8

const (
	opSend opKind = iota
	opActive
	opRecv
	opClaim
	opPut
	opGet
	opAtomic
	opOpen
	opSide
	opFlush
	opRead
	opWrite
	opClose
	opRevoke
	opLend // a goroutine that waits for a handler to run

	// Nobody waits for these. They are freed when they complete.
	opPrefetch
	opServe
	opFence
	opProbe
	opShutdown
)

var opNames = [...]string{
	opSend: "send", opActive: "send active message", opRecv: "receive", opClaim: "claim",
	opPut: "put", opGet: "get", opAtomic: "atomic", opOpen: "open", opSide: "open", opFlush: "flush",
}

// An op is an operation that could not finish when it started.
type op struct {
	w       *Worker // these two never change
	instant bool

	kind      opKind
	done      bool
	waited    bool // a call owns it, and will free it
	patient   bool // its waiter gains from other receives completing in the same poll
	observed  bool // complete has more to do than set done
	clean     bool // it succeeded on the short path
	tracked   bool // transfer is in use
	gen       uint64
	nextSpare *op

	ep   *Endpoint // the peer; for a receive from any, the one that matched
	tag  uint64    // or an active message's id
	size int
	buf  layout.Cursor
	err  error

	// A receive's criteria and its place among the posted ones.
	match Match
	place uint64
	entry match.Entry[*op]
	msg   *message // what it has matched and not yet read

	queue node[op]
	observers
	transfer
}

// A transfer is the state of an op that takes several steps.
type transfer struct {
	member   node[op] // in its endpoint's live list
	protocol protocol
	flags    choose.Flags
	started  bool // the peer has heard of it
	ending   bool // its outcome is known, but its buffer may still be in use
	again    bool // once settled, the receive waits for another message
	touched  bool // the receive's buffer may have been written
	lent     bool // the peer's device may read the buffer
	inflight int  // RDMA operations that have not completed
	deadline time.Duration

	deviceBytes int // of its registered buffer, in requests that have not completed

	id       uint64 // of its offer or question
	off, end int    // what this side has still to move
	pulled   span   // what the peer has still to move
	at       uint64 // where in the peer's memory or region
	grant    transport.Ticket
	operands atomicArgs
	mark     marks
	opened   *Remote // by an Open
	address  []byte  // answers a Side

	// What settle gives back.
	ticket       transport.Ticket
	registration transport.Registration
	ownsReg      bool
	region       *Region // holds the buffer
	remote       *Remote
	view         *memory.View
	fragment     *fragment
	staging      []byte // an active header, a key, an address or prefetched data
}

type span struct{ off, end int }

// maxSpare bounds each pool of idle ops and messages.
const maxSpare = 1024

func (w *Worker) newOp(kind opKind, e *Endpoint) *op {
	o := w.spareOps
	if o == nil {
		o = &op{w: w}
		o.entry.Value = o
	} else {
		w.spareOps = o.nextSpare
		w.spareOpCount--
	}
	o.kind, o.ep, o.tag, o.size = kind, e, 0, 0
	o.buf.Reset(layout.Buffer{})
	return o
}

// freeOp ends every Request for o, which is done.
func (w *Worker) freeOp(o *op) {
	o.ep, o.match.From, o.err = nil, nil, nil
	if o.tracked {
		o.tracked, o.transfer = false, transfer{}
	}
	w.freePlainOp(o)
}

// freePlainOp is freeOp for an op that succeeded in one step.
func (w *Worker) freePlainOp(o *op) {
	o.gen++
	o.done, o.waited, o.patient, o.clean = false, false, false, false
	o.buf.Forget()
	if w.spareOpCount < maxSpare {
		o.nextSpare, w.spareOps = w.spareOps, o
		w.spareOpCount++
	}
}

// begin returns an op on buf, which has failed already if it cannot start.
func (e *Endpoint) begin(kind opKind, buf layout.Buffer, flags choose.Flags) *op {
	o := e.w.newOp(kind, e)
	err := buf.Err()
	if err == nil {
		err = e.usable()
	}
	if err != nil {
		o.err, o.done = err, true
		return o
	}
	e.track(o)
	o.buf.Reset(buf)
	o.size, o.flags = buf.Len(), flags
	return o
}

func (e *Endpoint) track(o *op) {
	o.tracked = true
	e.live.push(&o.member, o)
}

// own returns an op of the engine's own.
func (e *Endpoint) own(kind opKind) *op {
	o := e.w.newOp(kind, e)
	e.track(o)
	return o
}

// cancel takes o back from wherever it is, and tells the peer if need be.
func (w *Worker) cancel(o *op, err error) {
	switch {
	case o.again:
		o.again, o.err = false, err
		return
	case o.done, o.ending:
		return
	}
	switch o.kind {
	case opSend, opActive:
		o.ep.withdraw(o)
	case opRecv, opClaim:
		w.withdrawReceive(o)
	case opPut, opGet, opAtomic, opOpen, opSide, opFlush, opProbe:
		o.ep.forsake(o)
	}
	w.finish(o, err)
}

// finish decides o's outcome. It completes once nothing can touch its buffer.
func (w *Worker) finish(o *op, err error) {
	if o.ending {
		return
	}
	o.err = err
	if !o.tracked {
		o.queue.remove()
		w.complete(o)
		return
	}
	o.ending = true
	if e := o.ep; o.queue.listed() {
		o.queue.remove()
		if err != nil {
			e.stir() // it may have held others up
		}
	}
	if !w.settle(o) {
		o.deadline = w.now() + ackTimeout
		w.deferred.push(&o.queue, o)
		w.chores = true
	}
}

// settle completes an op that is ending, unless its buffer is still in use.
func (w *Worker) settle(o *op) bool {
	e := o.ep
	if o.inflight > 0 || o.lent || o.ticket != 0 && !e.shared.Revoke(o.ticket) {
		return false
	}
	o.queue.remove()
	o.member.remove()
	w.unregister(o)
	if o.fragment != nil {
		w.fragments.put(o.fragment)
	}
	if o.region != nil {
		o.region.leave()
	}
	if o.remote != nil {
		o.remote.leave(o)
	}
	w.buffers.Put(o.staging)
	o.staging = nil
	if o.again {
		w.receiveAgain(o)
	} else {
		w.complete(o)
	}
	return true
}

// settleDeferred retries the ops that could not settle, and reports whether any did.
func (w *Worker) settleDeferred() (settled bool) {
	for n := w.deferred.head; n != nil; {
		o := n.value
		switch {
		case w.settle(o):
			settled, n = true, w.deferred.head
			continue
		case (o.inflight > 0 || o.lent) && !o.ep.doomed && w.now() > o.deadline:
			o.ep.Fail(fmt.Errorf("%w: it did not acknowledge a cancellation within %v", transport.ErrPeerLost, ackTimeout))
			return true
		}
		n = n.next
	}
	return settled
}

// complete hands o back to whoever started it.
func (w *Worker) complete(o *op) {
	o.done = true
	if o == w.awaited && !o.patient {
		w.haltPoll()
	}
	if o.observed {
		w.notify(o)
	}
	if o.kind >= opPrefetch {
		w.freeOp(o)
	}
}

// result frees an op that is done, and returns its outcome.
func (w *Worker) result(o *op) (Status, error) {
	st, err := Status{Tag: o.tag, Len: o.size, From: o.ep}, o.err
	if err != nil && !isEOF(err) {
		err = describe(opNames[o.kind], o.ep, err)
	}
	w.freeOp(o)
	return st, err
}
