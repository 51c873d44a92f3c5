package rma

// Fence and Flush.
//
// Frames take effect in the order they are sent, so a fence holds later work at
// the conn's gate until earlier puts and atomics have left. A direct operation,
// through a mapping or the device, could overtake frames, so it also waits to
// hear that they have arrived. So does a write to a fragile region, which might
// refuse the data and take the flag.

import (
	"context"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

type ordering struct {
	unfinishedWrites int                // puts and atomics
	longPuts         list.List[*access] // past the gate and not yet sent, oldest first
	lastLongPut      uint64
	deviceSettled    uint64 // the path's DeviceWrites that are known to have taken effect
	deviceAtomics    int    // past the gate and unfinished
	probing          bool

	flushedBeforeBye bool
}

// A fence waits at the gate.
type fence struct {
	e    *OneSided
	work conn.Work
}

// Fence orders earlier puts and atomics before whatever follows.
func (e *OneSided) Fence() {
	e.loop.Lock()
	defer e.loop.Unlock()
	e.fences++
	last := e.conn.LastAtGate()
	if e.conn.Usable() != nil || last == nil && e.tryFence() || last != nil && last.OnlyGuards() {
		return
	}
	f := e.shard.fences.Get()
	f.e = e
	f.work.GuardBy(f)
	e.conn.Submit(&f.work, 0)
}

// Pass implements [conn.Guard].
func (f *fence) Pass() bool {
	e := f.e
	if !e.tryFence() {
		return false
	}
	f.e = nil
	e.shard.fences.Put(f)
	return true
}

// tryFence puts a fence in place, if what it must follow has left.
func (e *OneSided) tryFence() bool {
	if !e.conn.Empty(conn.Accesses) || !e.longPuts.Empty() || e.deviceAtomics > 0 || !e.path.PutsStored() {
		return false
	}
	cpu.StoreFence()
	e.conn.MarkFence()
	if e.deviceUnsettled() {
		e.path.RDMA.Fence()
	}
	return true
}

func (e *OneSided) deviceUnsettled() bool { return e.deviceSettled < e.path.DeviceWrites }

// mayGoDirect reports whether no fenced frame could be overtaken, and if one could, asks the peer.
func (e *OneSided) mayGoDirect() bool {
	if e.conn.FencedArrived() {
		return true
	}
	e.probe()
	return false
}

// probe asks the peer to confirm what has left, unless it is being asked.
func (e *OneSided) probe() {
	if !e.probing {
		e.probing = true
		e.conn.Enqueue(&e.newFlush(forGate).work, conn.Accesses)
	}
}

// nothingUnflushed reports whether all that a Flush would wait for has happened.
func (e *OneSided) nothingUnflushed() bool {
	return e.unfinishedWrites == 0 && e.conn.Arrived() == e.conn.Issued() && !e.deviceUnsettled() && e.deviceAtomics == 0
}

// Flush waits until earlier puts and atomics have taken effect and completed sends have arrived.
func (e *OneSided) Flush(ctx context.Context) error {
	err := ctx.Err()
	if err != nil {
		return e.conn.Describe("flush", err)
	}
	e.loop.Lock()
	if err = e.conn.Usable(); err == nil && !e.nothingUnflushed() {
		_, err = e.loop.RunAndUnlock(ctx, &e.startFlush().Op)
		return err
	}
	if err == nil || e.flushedBeforeBye && !e.conn.ClosedHere() {
		err = e.reportRefusal(e.closedSpoilt)
	}
	e.loop.Unlock()
	if cpu.Fence(); err != nil {
		return e.conn.Describe("flush", err)
	}
	return nil
}

// A purpose says who waits for a flush.
type purpose uint8

const (
	forCaller purpose = iota // of Flush
	forClose                 // of a Remote
	forNobody                // since that Close has given up
	forGate
)

// A flush learns that what has left has taken effect.
type flush struct {
	operation
	purpose
	closedSpoilt         uint64 // the endpoint's, when it began
	after                uint64 // the last long put before it
	issued, deviceWrites uint64 // what it confirms
	drain                *drain
}

func (e *OneSided) newFlush(p purpose) *flush {
	f, _ := e.shard.flushes.Get().(*flush)
	if f == nil {
		f = new(flush)
		f.Init(e.loop, &e.shard.flushes, f, progress.AwaitsAnswer)
	}
	f.begin(e, f, 0)
	f.work = conn.NewWork(f, f, conn.Accesses)
	f.purpose, f.after, f.closedSpoilt = p, 0, e.closedSpoilt
	return f
}

func (e *OneSided) startFlush() *flush {
	f := e.newFlush(forCaller)
	e.conn.Submit(&f.work, 0)
	return f
}

// Name implements [progress.Owner].
func (f *flush) Name() string { return "flush" }

// Pass implements [conn.Guard].
func (f *flush) Pass() bool {
	f.after = f.e.lastLongPut
	return f.e.deviceAtomics == 0
}

// Move implements [conn.Mover].
func (f *flush) Move(int) int {
	e, l := f.e, f.e.conn
	if put := e.longPuts.First(); put != nil && put.serial <= f.after {
		if f.work.Queue() == conn.Flushes {
			return conn.Blocked
		}
		f.work.Leave()
		l.Enqueue(&f.work, conn.Flushes)
		return 0
	}
	f.issued, f.deviceWrites = l.Issued(), e.path.DeviceWrites
	switch {
	case l.Arrived() < l.Issued():
		if e.deviceUnsettled() {
			e.path.RDMA.Fence()
		}
		return f.ask(f, transport.Header{Op: wire.Probe}, nil)
	case e.deviceUnsettled():
		f.work.Leave()
		f.drain = e.shard.drains.Get()
		*f.drain = drain{e, f}
		e.path.RDMA.Drain(f.drain)
	default:
		cpu.Fence()
		f.work.Leave()
		f.confirm()
	}
	return 0
}

func (f *flush) replied(h transport.Header, _ []byte) {
	if err := refusal(wire.Result(h.Aux)); err != nil {
		f.finish(err)
	} else {
		f.confirm()
	}
}

// A drain is the device's answer to a flush, which may have been cancelled meanwhile.
type drain struct {
	e     *OneSided
	flush *flush
}

// Complete implements [transport.Completion].
func (d *drain) Complete(_ uint64, err error) {
	e, f := d.e, d.flush
	*d = drain{}
	if e.shard.drains.Put(d); f == nil {
		return
	}
	if f.drain = nil; err != nil {
		e.conn.Owner.Fail(err)
	} else {
		f.confirm()
	}
}

func (f *flush) confirm() {
	e := f.e
	e.deviceSettled = max(e.deviceSettled, f.deviceWrites)
	e.confirm(f.issued)
	f.finish(f.verdict())
}

// verdict is the outcome of a flush whose writes have all arrived.
func (f *flush) verdict() error {
	if f.purpose != forCaller {
		return nil
	}
	return f.e.reportRefusal(f.closedSpoilt)
}

// Cancel implements [progress.Owner].
func (f *flush) Cancel(err error) {
	if f.drain != nil {
		f.drain.flush, f.drain = nil, nil
	}
	if f.abandonQuery(ignored{}); f.e.flushedBeforeBye {
		err = f.verdict()
	}
	f.finish(err)
}

func (f *flush) finish(err error) {
	f.leave()
	switch f.purpose {
	case forGate:
		f.e.probing = false
		f.Free()
	case forNobody:
		f.e.awaitingOwner = false
		f.Free()
	default:
		f.Complete(err)
	}
}
