package rma

// The owner's side of lists, and of leases, whose bytes are scattered.

import (
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// An aim is the window that the peer's SpanData frames go to.
type aim struct {
	grant  *grant // nil if the window was refused, or the region has closed
	name   uint64
	window *layout.Selection
}

func (a *aim) clear() {
	freeSelection(a.window)
	*a = aim{}
}

// openWindow checks a window. Its selection is nil unless the result is OK.
func (e *OneSided) openWindow(id uint64, right region.Access, payload []byte) (*grant, *layout.Selection, wire.Result) {
	spans, ok := wire.ParseWindow(e.shard.spans[:0], payload)
	if e.shard.spans = spans; !ok {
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

func (e *OneSided) onPutSpans(h transport.Header, payload []byte) {
	e.aim.clear()
	g, window, result := e.openWindow(h.A, region.Write, payload)
	if e.aim = (aim{g, h.B, window}); e.tally(result) != wire.OK && result != wire.NoRegion {
		e.conn.Post(transport.Header{Op: wire.Fault, Aux: uint16(result), A: h.A, B: h.B}, nil)
	}
}

func (e *OneSided) placeSpanData(off uint64, n int) []byte {
	if e.aim.grant == nil {
		return nil
	}
	return place(e.aim.window.Buffer(), off, n)
}

func (e *OneSided) onSpanData(off uint64, data []byte) {
	e.conn.NoteArrived(len(data))
	switch a := &e.aim; {
	case a.grant == nil:
	case !wire.Within(off, uint64(len(data)), a.window.Len()):
		e.conn.Broke("it sent more data than its spans hold")
	case scatter(a.window.Buffer(), off, data) != wire.OK:
		e.conn.Post(transport.Header{Op: wire.Fault, Aux: uint16(e.tally(wire.Faulted)), A: a.grant.region.ID, B: a.name}, nil)
		a.clear()
	default:
		e.loop.NoteServed()
	}
}

// place returns where a link may read the first of n bytes that belong at off.
func place(buf layout.Buffer, off uint64, n int) []byte {
	if !wire.Within(off, uint64(n), buf.Len()) {
		return nil
	}
	var c layout.Cursor
	c.Reset(buf)
	return move.Span{Off: int(off), End: buf.Len()}.Place(&c, off, n)
}

// scatter stores data, which fits, unless the link has read it to its place.
func scatter(buf layout.Buffer, off uint64, data []byte) wire.Result {
	var c layout.Cursor
	c.Reset(buf)
	rest := move.Span{Off: int(off), End: buf.Len()}
	rest.Store(&c, off, data)
	if cpu.RaceRelease(); c.Fault() != nil {
		return wire.Faulted
	}
	return wire.OK
}

func (e *OneSided) onGetSpans(h transport.Header, payload []byte) {
	if e.servedWindows >= wire.MaxWindowGets || !e.mayServeGet(h.A) {
		e.conn.Broke("a get of spans is repeated or one too many")
		return
	}
	g, window, result := e.openWindow(h.B, region.Read, payload)
	if e.tally(result) != wire.OK || window.Len() == 0 {
		freeSelection(window)
		e.reply(h.A, result, 0, nil)
		return
	}
	queue := conn.Bulk
	if window.Len() <= maxShortAccess && window.Count() <= fewPieces {
		queue = conn.Answers
	}
	e.servedWindows++
	g.serveGet(h, window.Buffer(), 0, window.Len(), queue).window = window
}

func (e *OneSided) onCopySpans(h transport.Header, payload []byte) {
	out, right := h.Aux&wire.CopyOut != 0, region.Write
	if out {
		right = region.Read
	}
	g, result := e.reach(h.B, right, 0, 0)
	if result == wire.OK {
		var c layout.Cursor
		c.Reset(g.region.Buffer())
		result = e.path.ServeCopies(&c, payload, out)
	}
	if result == wire.OK {
		e.tally(result)
	}
	e.reply(h.A, result, 0, nil)
}
