package rma

// The owner's side of puts. A Put frame names its region, and a SpanData frame goes to the
// window that the last PutSpans has opened.

import (
	"errors"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// An aim is that window.
type aim struct {
	grant  *grant // nil if the window was refused, or the region has closed
	name   uint64
	window *layout.Selection
}

func (a *aim) clear() {
	freeSelection(a.window)
	*a = aim{}
}

// fault reports a write that has no reply. It was at an offset, in a list with that name, or nowhere.
func (e *OneSided) fault(result wire.Result, regionID, at uint64) {
	e.conn.Post(transport.Header{Op: wire.Fault, Aux: uint16(result), A: regionID, B: at}, nil)
}

func (e *OneSided) onPutSpans(h transport.Header, payload []byte) {
	e.aim.clear()
	g, window, result := e.openWindow(h.A, region.Write, payload)
	e.aim = aim{g, h.B, window}
	if e.tally(result) != wire.OK && result != wire.NoRegion {
		e.fault(result, h.A, h.B)
	}
}

// target returns the buffer at whose offset B the n bytes of a frame belong.
func (e *OneSided) target(h transport.Header, n int) (*grant, layout.Buffer, wire.Result) {
	switch a := &e.aim; {
	case h.Op == wire.Put:
		g, result := e.reach(h.A, region.Write, h.B, uint64(n))
		if result != wire.OK {
			return nil, layout.Buffer{}, result
		}
		return g, g.region.Buffer(), wire.OK
	case a.grant == nil:
		return nil, layout.Buffer{}, wire.NoRegion
	case !wire.Within(h.B, uint64(n), a.window.Len()):
		return nil, layout.Buffer{}, wire.OutOfBounds
	default:
		return a.grant, a.window.Buffer(), wire.OK
	}
}

func (e *OneSided) placePut(h transport.Header, n int) []byte {
	_, buf, result := e.target(h, n)
	if result != wire.OK {
		return nil
	}
	var c layout.Cursor
	c.Reset(buf)
	return move.Span{Off: int(h.B), End: buf.Len()}.Place(&c, h.B, n)
}

// onPut reports false if data that the processor must not touch is not for a GPU.
func (e *OneSided) onPut(h transport.Header, data []byte, forGPU bool) bool {
	e.conn.NoteArrived(len(data))
	g, buf, result := e.target(h, len(data))
	quiet := h.Op == wire.SpanData || h.Aux&wire.PutQuiet != 0 // A Probe follows, which finds a closed region.
	switch {
	case result != wire.OK:
	case forGPU && !buf.OnGPU():
		return false
	case forGPU:
		var c layout.Cursor
		c.Reset(buf)
		e.path.Write(g.region, &c, int(h.B), data, gpuPuts{g, quiet})
	case !store(buf, h.B, data):
		result = wire.Faulted
	}
	if h.Op == wire.Put || result == wire.Faulted { // A window has been counted as a whole.
		e.tally(result)
	}
	switch {
	case result == wire.OK:
		e.loop.NoteServed()
	case !quiet:
		e.fault(result, h.A, nowhere)
	case result == wire.Faulted && h.Op == wire.Put:
		e.fault(result, h.A, h.B)
	case result == wire.Faulted:
		e.fault(result, g.region.ID, e.aim.name)
		e.aim.clear()
	case result == wire.OutOfBounds && h.Op == wire.SpanData:
		e.conn.Broke("it sent more data than its spans hold")
	}
	return true
}

// store stores data, which fits, unless the link has read it to its place. It reports false if the memory faults.
func store(buf layout.Buffer, off uint64, data []byte) bool {
	if buf.Plain() && len(data) > 0 && &buf.Run()[off] != &data[0] {
		return fault.Store(buf.Run()[off:], data)
	}
	var c layout.Cursor
	c.Reset(buf)
	rest := move.Span{Off: int(off), End: buf.Len()}
	rest.Store(&c, off, data)
	cpu.RaceRelease() // The detector may have seen the link write it.
	return c.Fault() == nil
}

// gpuPuts hears how the puts of a grant went.
type gpuPuts struct {
	*grant
	quiet bool
}

// Copied implements [move.Copier]. A batch does not say whose bytes it failed at,
// so every later Probe of the region reports the failure.
func (p gpuPuts) Copied(err error) {
	e, result := p.e, wire.NoRegion
	if err == nil {
		e.loop.NoteServed()
		return
	}
	if !errors.Is(err, transport.ErrClosed) {
		p.failed, result = wire.NoCopy, wire.NoCopy
		e.conn.Debug("a put did not reach the GPU", err)
	}
	e.tally(result)
	if !p.quiet {
		e.fault(result, p.region.ID, nowhere)
	}
}
