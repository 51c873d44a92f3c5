package rma

// What follows from a write that fails.
//
// A put or Update in a frame has no reply, and nothing tells which goroutine will
// flush for it. So its refusal spoils the Remote: every Flush reports it, and every
// write through that Remote fails, until the application closes the Remote.
//
// A put with a request has its own error. Until that has been collected, the
// writes that a fence has ordered behind it fail too, since they may be its flag.

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// nowhere is the offset in the Fault of a write that nobody waits for.
	nowhere = math.MaxUint64
	// maxUncollected bounds the failed puts that a Remote remembers.
	maxUncollected = 64
)

var errBehindFailure = fmt.Errorf("%w: it was fenced behind a put that failed", transport.ErrAccess)

// spoilage is what an endpoint knows of its refused writes.
type spoilage struct {
	fences      uint64             // calls of Fence so far
	unconfirmed list.List[*Remote] // those whose writes may yet be refused
	spoilt      list.List[*Remote] // those that are open although one was

	// Spoilt remotes that have closed fail the flushes that were under way, and the next if there was none.
	closedSpoilt  uint64
	closedRefusal error
	unreported    bool

	awaitingOwner bool // a Close has given up on its probe, which is still unanswered
}

// writeRecord is what a Remote knows of its writes.
type writeRecord struct {
	wroteAt uint64          // the conn's Issued, after the last write that has no reply
	sending int             // puts of that kind that are unfinished
	waiting list.List[*use] // writes that are still at the gate

	refused     error
	reported    bool // a Flush has returned that
	uncollected []failedPut

	inUnconfirmed, inSpoilt list.Node[*Remote]
}

// A failedPut has been collected once its op has another generation.
type failedPut struct {
	op                 *progress.Op
	generation, fences uint64
	err                error
}

// wrote follows a write that has no reply.
func (r *Remote) wrote() {
	r.wroteAt = r.e.conn.Issued()
	if !r.inUnconfirmed.Listed() {
		r.e.unconfirmed.Push(&r.inUnconfirmed, r)
	}
}

func (r *Remote) mayBeRefused() bool { return r.sending > 0 || r.wroteAt > r.e.conn.Arrived() }

// confirm follows the answer to a probe that left after so many of the peer's arrivals.
func (e *OneSided) confirm(issued uint64) {
	e.conn.Confirm(issued)
	for r := range e.unconfirmed.All {
		if !r.mayBeRefused() {
			r.inUnconfirmed.Remove()
		}
	}
}

// onFault fails the puts with Sync that write to a place. Without a place it spoils
// every Remote of the region that the write could have come from.
func (e *OneSided) onFault(result wire.Result, regionID, at uint64) {
	err := refusal(result)
	if err == nil {
		e.conn.Broke("it reported a fault without a cause")
		return
	}
	if at == nowhere {
		for r := range e.unconfirmed.All {
			if r.info.Region == regionID && r.mayBeRefused() {
				r.spoil(err)
			}
		}
		return
	}
	var failed []*access
	for op := range e.live.All {
		if a, ok := op.(*access); ok && a.awaitsWriteAt(regionID, at) {
			failed = append(failed, a)
		}
	}
	for _, a := range failed {
		if !a.ending { // as it is if it was fenced behind another of them
			a.Cancel(err)
		}
	}
}

func (r *Remote) spoil(cause error) {
	r.inUnconfirmed.Remove()
	if r.refused == nil {
		r.refused = fmt.Errorf("a write through a Remote was refused, which lasts until that is closed: %w", cause)
		r.live.Store(&notLive)
		r.failWaiting(0, r.refused)
	}
	if r.closed {
		r.reported = false
		r.e.noteClosedSpoilt(r)
	} else if !r.inSpoilt.Listed() {
		r.e.spoilt.Push(&r.inSpoilt, r)
	}
}

func (e *OneSided) noteClosedSpoilt(r *Remote) {
	r.inSpoilt.Remove()
	e.closedSpoilt++
	e.closedRefusal, e.unreported = r.refused, e.unreported || !r.reported
}

// reportRefusal returns the error of a Flush, which began when closedSpoilt had the given value.
func (e *OneSided) reportRefusal(closedSpoilt uint64) (err error) {
	if e.unreported || e.closedSpoilt != closedSpoilt {
		err, e.unreported = e.closedRefusal, false
	}
	for r := range e.spoilt.All {
		err, r.reported = r.refused, true
	}
	return err
}

// Unreported returns, for the endpoint's Close, the refusal of an open Remote that no Flush has reported.
func (e *OneSided) Unreported() error {
	for r := range e.spoilt.All {
		if !r.reported {
			return e.conn.Describe("close", r.refused)
		}
	}
	return nil
}

// failWaiting fails the writes at the gate that began after at least so many fences.
func (r *Remote) failWaiting(fences uint64, err error) {
	for u := r.waiting.Last(); u != nil && u.fences >= fences; u = r.waiting.Last() {
		u.atGate.Remove()
		u.self.Cancel(err)
	}
}

// putFailed follows the failure of a put that has a request, and began after so many fences.
func (r *Remote) putFailed(op *progress.Op, fences uint64, err error) {
	if r.e.conn.Err() != nil || r.refused != nil || errors.Is(err, errBehindFailure) {
		return
	}
	r.failWaiting(fences+1, behind(err))
	if r.dropCollected(); len(r.uncollected) < maxUncollected {
		r.uncollected = append(r.uncollected, failedPut{op, op.Generation(), fences, err})
		r.live.Store(&notLive) // so that mapped writes ask writesBarred
	}
}

func behind(cause error) error { return fmt.Errorf("%w (%s)", errBehindFailure, cause.Error()) }

func (r *Remote) dropCollected() {
	r.uncollected = slices.DeleteFunc(r.uncollected, func(p failedPut) bool { return p.op.Generation() != p.generation })
}

// writesBarred says why no write may start through a Remote that is open.
func (r *Remote) writesBarred() error {
	if r.refused != nil {
		return r.refused
	}
	r.dropCollected()
	for _, p := range r.uncollected {
		if p.fences < r.e.fences {
			return behind(p.err)
		}
	}
	if len(r.uncollected) == 0 && r.view != nil {
		r.live.Store(r.view.LiveWord())
	}
	return nil
}

// awaitVerdict lets a Close learn whether the writes that have returned were refused, because
// afterwards another goroutine's Flush could take that news. It gives a silent owner one second.
func (r *Remote) awaitVerdict() {
	e := r.e
	if r.wroteAt <= e.conn.Arrived() || r.refused != nil || e.conn.Usable() != nil || e.awaitingOwner || e.loop.Delivering() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), conn.AckTimeout)
	defer cancel()
	f := e.newFlush(forClose)
	e.conn.Enqueue(&f.work, conn.Accesses)
	if e.loop.Wait(ctx, &f.Op) == nil || f.Done() {
		f.Free()
		return
	}
	f.purpose, e.awaitingOwner = forNobody, true
}
