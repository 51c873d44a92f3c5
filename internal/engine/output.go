package engine

import (
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// quantum bounds the bytes that one queue moves while others wait for the lock.
	quantum = transport.MaxPeerCopy
	// stepWeight is what a step counts for besides its bytes.
	stepWeight = 1 << 10
	// A large transfer lets the next in its queue go after this many bytes.
	turnBytes = 4 << 20

	// A link that batches gets the first sends of a burst at once, and the rest
	// when somebody waits or the watchdog ticks.
	burstSends = 3
	burstGap   = 5 * time.Microsecond

	// maxControl is more control frames than a correct peer can be owed.
	maxControl = 4 * wire.MaxOffers
)

// output is what waits to leave an endpoint. Nothing in one queue waits for
// another queue, except that control goes first and gate feeds the others.
type output struct {
	quick   int  // the longest message that may go straight to the link, or -1
	open    bool // a one-sided operation or stream write may too
	batches bool

	control controlQueue
	gate    list[op] // behind a fence
	sends   list[op] // messages, in the order that they must match
	access  list[op] // one-sided operations, in order
	bulk    list[op] // data that the peer has asked for
	copies  list[op] // data that moves without frames
	first   uint8    // the queue that goes first next time

	stirred, corkedAt node[Endpoint]
	burst             int
	burstTurn         uint64
	flushedAt         time.Duration
}

type controlQueue struct {
	frames []controlFrame
	head   int
}

type controlFrame struct {
	header  transport.Header
	payload []byte
}

func (q *controlQueue) empty() bool { return q.head == len(q.frames) }

// refresh recomputes which operations may skip the queues.
func (e *Endpoint) refresh() {
	free := e.err == nil && e.control.empty() && e.gate.empty()
	e.quick, e.open = -1, free && e.access.empty()
	if free && e.sends.empty() {
		e.quick = e.route.quick
	}
	e.refreshHeld()
}

// send is Link.Send behind any control frames.
func (e *Endpoint) send(h transport.Header, payload []byte) bool {
	cpu.RaceRelease()
	return e.control.empty() && e.link.Send(h, payload)
}

// reserve is Link.Reserve behind any control frames.
func (e *Endpoint) reserve(n int) []byte {
	cpu.RaceRelease()
	if !e.control.empty() {
		return nil
	}
	return e.link.Reserve(n)
}

// post sends a control frame now or as soon as it can, unless the endpoint has ended.
func (e *Endpoint) post(h transport.Header, payload []byte) {
	if e.err == nil {
		e.postAlways(h, payload)
	}
}

func (e *Endpoint) postAlways(h transport.Header, payload []byte) {
	q := &e.control
	switch {
	case e.doomed:
	case e.send(h, payload):
		if e.batches {
			e.stir()
		}
	case len(q.frames)-q.head >= maxControl:
		e.broke("it keeps asking and reads no answers")
	default:
		kept := e.w.buffers.Get(len(payload))
		copy(kept, payload)
		q.frames = append(q.frames, controlFrame{h, kept})
		e.refresh()
	}
}

func (e *Endpoint) pumpControl() bool {
	q := &e.control
	for ; !q.empty(); q.head++ {
		f := &q.frames[q.head]
		if !e.link.Send(f.header, f.payload) {
			break
		}
		e.w.buffers.Put(f.payload)
		f.payload = nil
	}
	if q.head > 0 && 2*q.head >= len(q.frames) {
		q.frames, q.head = q.frames[:copy(q.frames, q.frames[q.head:])], 0
	}
	return q.empty()
}

func (e *Endpoint) dropControl() {
	e.control = controlQueue{}
	e.corkedAt.remove()
}

// Writable implements [transport.Receiver].
func (e *Endpoint) Writable() { e.stir() }

// submit queues a caller's op and takes its first steps.
func (e *Endpoint) submit(o *op) {
	flags := o.flags
	e.gate.push(&o.queue, o)
	e.pump()
	if e.batches {
		e.release(flags)
	}
}

// pump moves each queue on by at most a quantum.
func (e *Endpoint) pump() {
	if e.pumpControl(); e.err == nil {
		e.openGate()
		// Taking turns to go first shares a link that is full.
		e.first++
		for i := range uint8(4) {
			switch (e.first + i) % 4 {
			case 0:
				e.drain(&e.sends, (*Endpoint).stepSend)
			case 1:
				e.drain(&e.access, (*Endpoint).stepAccess)
			case 2:
				e.drain(&e.stream.writers, (*Endpoint).stepWrite)
			case 3:
				e.drain(&e.bulk, (*Endpoint).stepBulk)
			}
		}
		e.drain(&e.copies, (*Endpoint).stepCopy)
		if o := e.gate.first(); o != nil && e.passes(o) {
			e.stir()
		}
	}
	e.refresh()
}

// blocked is what a step returns when it must wait. Whatever it waits for stirs
// the endpoint. Otherwise a step returns the bytes it moved.
const blocked = -1

func (e *Endpoint) drain(q *list[op], step func(*Endpoint, *op) int) {
	for left := quantum; !q.empty() && e.err == nil; {
		if left <= 0 {
			e.stir()
			return
		}
		n := step(e, q.first())
		if n == blocked {
			return
		}
		left -= n + stepWeight
	}
}

// advance records that an op in bulk or copies has moved n bytes.
func (o *op) advance(n int) {
	o.off += n
	if q := o.queue.list; q != nil && o.off/turnBytes != (o.off-n)/turnBytes {
		o.queue.remove()
		q.push(&o.queue, o)
	}
}

// emit sends as one frame some of the bytes that o has still to move, and
// returns how many, or blocked.
func (e *Endpoint) emit(h transport.Header, o *op, inPlace bool) int {
	n := o.end - o.off
	if caps := &e.route.caps; inPlace {
		var parts [][]byte
		parts, n = o.buf.Parts(e.w.scratchList[:0], o.off, min(n, caps.MaxGather), caps.MaxParts)
		cpu.RaceRelease()
		sent := e.control.empty() && e.link.Gather(h, parts)
		clear(parts)
		if e.w.scratchList = parts; !sent {
			return blocked
		}
		return n
	}
	return e.emitBuffered(h, nil, o, min(n, e.route.fragment))
}

// emitBuffered sends prefix and the next n bytes of o through the link's buffers.
func (e *Endpoint) emitBuffered(h transport.Header, prefix []byte, o *op, n int) int {
	if len(prefix) == 0 {
		// The link may know a faster way to copy one run.
		run := o.buf.Piece(o.off, n)
		if len(run) < n && n >= packAsideFrom && e.route.caps.PeerMap {
			run = e.route.packAside(&o.buf, o.off, n)
		}
		if len(run) == n {
			if !e.send(h, run) {
				return blocked
			}
			return n
		}
	}
	room := e.reserve(len(prefix) + n)
	if room == nil {
		return blocked
	}
	o.buf.Pack(room[copy(room, prefix):], o.off)
	e.link.Commit(h)
	return n
}

// release follows a caller's send on a link that batches.
func (e *Endpoint) release(flags choose.Flags) {
	w := e.w
	if e.corkedAt.listed() {
		return
	}
	if e.burstTurn != w.turn || w.now()-e.flushedAt > burstGap {
		e.burst, e.burstTurn = 0, w.turn
	}
	if e.burst++; e.burst > burstSends || flags&choose.More != 0 {
		w.corked.push(&e.corkedAt, e)
		w.alert()
		return
	}
	e.link.Flush()
	e.flushedAt = w.now()
}

func (e *Endpoint) flush() {
	if e.batches {
		e.corkedAt.remove()
		e.link.Flush()
	}
}

// uncork flushes the links that hold a burst back, and reports whether there were any.
func (w *Worker) uncork() (flushed bool) {
	for e := w.corked.first(); e != nil; e = w.corked.first() {
		e.flush()
		e.flushedAt, flushed = w.now(), true
	}
	return flushed
}
