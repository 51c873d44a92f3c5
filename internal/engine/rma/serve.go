package rma

// The owner's side of gets, atomics and probes, and what puts (serve_put.go) share with them.
// It checks everything for itself.

import (
	"errors"
	"unsafe" // atomics work on a word in the region's bytes

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

func (e *OneSided) reply(id uint64, result wire.Result, old uint64, payload []byte) {
	e.conn.Post(transport.Header{Op: wire.Reply, Aux: uint16(result), A: id, B: old}, payload)
}

// reach checks an access to n bytes at off.
func (e *OneSided) reach(id uint64, right region.Access, off, n uint64) (*grant, wire.Result) {
	g := e.lastReached
	if g == nil || g.region.ID != id {
		if g = e.granted.Get(id); g == nil {
			return nil, wire.NoRegion
		}
		e.lastReached = g
	}
	switch {
	case g.region.Access&right != right:
		return nil, wire.NoRight
	case !wire.Within(off, n, g.size):
		return nil, wire.OutOfBounds
	}
	return g, wire.OK
}

// tally counts an access and passes its result on.
func (e *OneSided) tally(result wire.Result) wire.Result {
	if result != wire.OK {
		e.conn.Count(count.AccessesRefused, 1)
		return result
	}
	e.conn.Count(count.AccessesServed, 1)
	e.loop.NoteServed()
	return result
}

// openWindow checks a window of a list. Its selection is nil unless the result is OK.
func (e *OneSided) openWindow(id uint64, right region.Access, payload []byte) (*grant, *layout.Selection, wire.Result) {
	spans, ok := wire.ParseWindow(e.shard.spans[:0], payload)
	e.shard.spans = spans
	if !ok {
		e.conn.Broke("a list of spans is malformed")
		return nil, nil, wire.Canceled
	}
	g, result := e.reach(id, right, 0, 0)
	if result != wire.OK {
		return nil, nil, result
	}
	window := selections.Get().(*layout.Selection)
	if window.Set(spans, g.size) != nil {
		freeSelection(window)
		return nil, nil, wire.OutOfBounds
	}
	g.region.Under(window)
	return g, window, wire.OK
}

// onGet handles a Get, whose payload is a range, or a GetSpans, whose payload is a window.
func (e *OneSided) onGet(h transport.Header, payload []byte) {
	var (
		g      *grant
		window *layout.Selection
		result wire.Result
	)
	want, ok := wire.ParseRange(payload)
	if h.Op == wire.GetSpans {
		want, ok = wire.Range{}, e.servedWindows < wire.MaxWindowGets
	}
	switch {
	case !ok || e.servedGets.Len() >= wire.MaxQuestions || e.servedGets.Get(h.A) != nil:
		e.conn.Broke("a get is malformed, repeated or one too many")
		return
	case h.Op == wire.Get:
		g, result = e.reach(h.B, region.Read, want.Offset, want.Length)
	default:
		g, window, result = e.openWindow(h.B, region.Read, payload)
	}
	if e.tally(result) != wire.OK {
		e.reply(h.A, result, 0, nil)
		return
	}
	buf, off, n, pieces := g.region.Buffer(), int(want.Offset), int(want.Length), 1
	if window != nil {
		buf, n, pieces = window.Buffer(), window.Len(), window.Count()
	}
	if e.answerAtOnce(h, buf, off, n) {
		freeSelection(window)
		return
	}
	s := e.shard.servedGets.Get()
	s.e, s.id, s.toGPU, s.window, s.transfer = e, h.A, h.Aux != 0, window, e.path.New(s, buf)
	e.servedGets.Set(s.id, s)
	g.gets.Push(&s.inGrant, s)
	if window != nil {
		e.servedWindows++
	}
	s.transfer.Only(off, n)
	s.transfer.ToGPU(wire.GPU(h.Aux))
	s.transfer.Frames(transport.Header{Op: wire.GetData, A: s.id}, e.path.Gathers(buf, n))
	if n > maxShortAccess || pieces > fewPieces {
		e.conn.Enqueue(&s.transfer.Work, conn.Bulk)
	} else {
		e.conn.Enqueue(&s.transfer.Work, conn.Answers)
	}
}

// answerAtOnce reports whether the n bytes at off of buf have gone in the Reply to a get.
func (e *OneSided) answerAtOnce(h transport.Header, buf layout.Buffer, off, n int) bool {
	if n == 0 {
		e.reply(h.A, wire.OK, 0, nil)
		return true
	}
	if n > e.conn.Route.Copied || h.Aux != 0 || buf.Staged() {
		return false
	}
	var c layout.Cursor
	c.Reset(buf)
	if e.path.EmitBuffered(transport.Header{Op: wire.Reply, A: h.A}, nil, &c, off, n) == conn.Blocked {
		return false // If that was a fault, the transfer meets it again.
	}
	e.conn.FlushSoon()
	return true
}

// A servedGet is a peer's get whose data is still to be sent.
type servedGet struct {
	e        *OneSided
	id       uint64
	toGPU    bool
	transfer *move.Transfer
	window   *layout.Selection // of a GetSpans
	inGrant  list.Node[*servedGet]
}

func (s *servedGet) end(result wire.Result) {
	e := s.e
	e.servedGets.Remove(s.id)
	if s.inGrant.Remove(); s.window != nil {
		e.servedWindows--
	}
	if result != wire.OK || s.toGPU { // Otherwise the last byte has stood for the Reply.
		e.reply(s.id, result, 0, nil)
	}
	s.transfer.Release()
}

// Moved implements [move.Sink].
func (s *servedGet) Moved(error) { s.end(wire.OK) }

// Cancel implements [move.Sink].
func (s *servedGet) Cancel(err error) {
	switch {
	case errors.Is(err, fault.Err):
		s.end(s.e.tally(wire.Faulted))
	case errors.Is(err, gpu.ErrCopy):
		s.e.conn.Debug("a get was not served from the GPU", err)
		s.end(s.e.tally(wire.NoCopy))
	default:
		s.end(wire.NoRegion)
	}
}

// Released implements [move.Sink].
func (s *servedGet) Released(bool) {
	shard := s.e.shard
	freeSelection(s.window)
	s.e, s.transfer, s.window = nil, nil, nil
	shard.servedGets.Put(s)
}

func (e *OneSided) onCancel(id uint64) {
	if s := e.servedGets.Get(id); s != nil {
		s.end(wire.Canceled)
	}
}

func (e *OneSided) onAtomic(h transport.Header, payload []byte) {
	args, ok := wire.ParseOperands(payload)
	op, width := cpu.Op(h.Aux>>8), uint64(h.Aux&0xff)
	if !ok || op > cpu.Load || width == 0 || width > 8 || width&(width-1) != 0 {
		e.conn.Broke("an atomic is malformed")
		return
	}
	e.conn.NoteArrived(1)
	var old uint64
	g, result := e.reach(h.B, region.Atomic, args.Offset, width)
	switch {
	case result != wire.OK:
	case g.region.Access&region.DeviceAtomics != 0:
		result = wire.NoDevice
	case g.region.Leased != nil:
		old, result = serveAtomic(g.bytesAt(int(args.Offset), int(width)), int(width), op, args)
	default:
		old, result = serveAtomic(g.region.Data[args.Offset:], int(width), op, args)
	}
	if e.tally(result); h.A != 0 {
		e.reply(h.A, result, old, nil)
	} else if result != wire.OK {
		e.fault(result, h.B, nowhere)
	}
}

func serveAtomic(at []byte, width int, op cpu.Op, args wire.Operands) (old uint64, _ wire.Result) {
	if len(at) < width || memory.Address(at)&uint64(width-1) != 0 {
		return 0, wire.Misaligned
	}
	word := unsafe.Pointer(&at[0])
	if fault.ImmuneAt(word) {
		return cpu.Atomic(word, width, op, args.Value, args.Compare), wire.OK
	}
	if !fault.Try(func() { old = cpu.Atomic(word, width, op, args.Value, args.Compare) }) {
		return 0, wire.Faulted
	}
	return old, wire.OK
}

// onProbe answers once the puts before the probe have taken effect, which those into a GPU do only after a while.
func (e *OneSided) onProbe(id, regionID uint64) {
	switch {
	case !e.path.Writing():
		e.answerProbe(id, regionID)
	case e.waitingProbes == wire.MaxQuestions:
		e.conn.Broke("a probe is one too many")
	default:
		e.waitingProbes++
		e.path.AfterWrites(func() {
			e.waitingProbes--
			e.answerProbe(id, regionID)
		})
	}
}

func (e *OneSided) answerProbe(id, regionID uint64) {
	result := wire.OK
	if regionID != 0 {
		var g *grant
		if g, result = e.reach(regionID, 0, 0, 0); g != nil {
			result = g.failed
		}
	}
	e.reply(id, result, 0, nil)
}

func (e *OneSided) onCopySpans(h transport.Header, payload []byte) {
	out, right := h.Aux&wire.CopyOut != 0, region.Write
	if out {
		right = region.Read
	}
	g, result := e.reach(h.B, right, 0, 0)
	if result == wire.OK {
		result = e.path.ServeCopies(g.region.Buffer(), payload, out)
	}
	if result == wire.OK {
		e.tally(result)
	}
	e.reply(h.A, result, 0, nil)
}
