package engine

// A message in an Alloc region is copied by a receiver on the same host through
// its own mapping of the region, with no system call.

import (
	"math"
	"runtime"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// memoryByte is the cost of copying a byte that is in another processor's cache.
const memoryByte = 0.04

func costMapped(c costing) (choose.Line, bool) {
	line := choose.Line{Min: 1, Max: math.MaxInt, Overhead: 2*c.trip() + 4*c.Frame, PerByte: memoryByte}
	return line, c.caps.PeerMap && c.key.Local() == choose.Shared && c.key.Class() == layout.Contiguous
}

// exposeMapped names data by its place in a region that the peer has been given.
func (e *Endpoint) exposeMapped(o *op, data []byte, source *wire.Source) bool {
	r := o.region
	if g := e.granted[r.id]; g == nil || !g.shared {
		if !e.shared.Share(wire.SegmentName(r.id), r.segment.FD) {
			return false
		}
		e.grantFor(r).shared = true
		e.post(transport.Header{Op: wire.Segment, A: r.id, B: uint64(len(r.data))}, nil)
	}
	source.Region, source.Offset = r.id, memory.Address(data)-memory.Address(r.data)
	return true
}

func (e *Endpoint) onSegment(region, size uint64) {
	if e.shared == nil || size > math.MaxInt || e.segments[region] != nil {
		e.broke("it shared a segment twice, or over a link that cannot")
		return
	}
	if view := e.mapShared(wire.SegmentName(region), int(size), false); view != nil {
		if e.segments == nil {
			e.segments = make(map[uint64]*memory.View)
		}
		e.segments[region] = view
	}
}

// mapShared maps a descriptor that the peer has shared, or returns nil. There
// is always a slower way to the same bytes.
func (e *Endpoint) mapShared(name uint64, size int, writable bool) *memory.View {
	fd, ok := e.shared.Take(name)
	if !ok {
		e.w.log.Debug("a peer's region is not mapped", "peer", e.peer.Remote, "reason", "its descriptor did not arrive")
		return nil
	}
	view, err := memory.Map(fd, size, writable)
	if err != nil {
		e.w.log.Debug("a peer's region is not mapped", "peer", e.peer.Remote, "reason", err)
	}
	return view
}

// fetchMapped reports whether o will copy through a mapping.
func (e *Endpoint) fetchMapped(o *op, f *offer) bool {
	if f.flags&wire.OfferMapped == 0 {
		return false
	}
	view := e.segments[f.source.Region]
	if view == nil || !wire.Within(f.source.Offset, uint64(o.end), len(view.Data)) {
		return false
	}
	o.protocol, o.view, o.at, o.grant = protoMapped, view, f.source.Offset, transport.Ticket(f.source.Key)
	e.split(o, f, o.end/mappedShares*(mappedShares-1))
	return true
}

func (e *Endpoint) stepMapped(o *op) int {
	n := min(o.end-o.off, quantum)
	stands := e.shared.Valid(o.grant)
	if stands {
		o.buf.Unpack(o.off, o.view.Data[o.at+uint64(o.off):][:n])
		o.touched = true
		stands = e.shared.Valid(o.grant) && o.view.Live()
		runtime.KeepAlive(o.view)
	}
	if stands {
		e.copied(o, n)
	} else {
		e.awaitWithdrawal(o)
	}
	return n
}
