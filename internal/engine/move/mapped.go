package move

// A peer on the same host maps Alloc regions, and copies with no system call.

import (
	"errors"
	"math"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/ids"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// ErrUnmapped is what Moved gets when the mapping has gone during a put or get.
var ErrUnmapped = errors.New("the mapping has gone")

// Mapped readies the transfer to copy to or from a view. The caller queues its Work.
func (t *Transfer) Mapped(view *memory.View, put bool) {
	t.view, t.writes = view, put
	t.sendBy((*Transfer).stepMapped)
}

func (t *Transfer) stepMapped(budget int) int {
	if !t.mappingStands() {
		return 0
	}
	limit, cost := t.affordable(t.end-t.off, budget)
	n := 0
	if t.writes {
		cpu.RaceRelease()
	}
	for runs := 0; n < limit && runs*pieceCost <= budget; runs++ {
		at, length := t.far.Find(&t.farHint, t.off+n, limit-n)
		if piece := t.view.Data[t.at+uint64(at):][:length]; t.writes {
			t.Buf.Pack(piece, t.off+n)
		} else {
			t.Buf.Unpack(t.off+n, piece)
		}
		n, cost = n+length, cost+pieceCost
	}
	if !t.writes {
		cpu.RaceAcquire()
	}
	cpu.Fence()
	t.touched = true
	if !t.failed() && t.mappingStands() && t.advance(n) {
		t.done(nil)
	}
	return n + cost
}

// mappingStands reports whether the view still shows the bytes, and otherwise stops the transfer.
// A fetch then waits for the frame that says why.
func (t *Transfer) mappingStands() bool {
	if t.view.Live() && (!t.fetches || t.path.Shared.Valid(t.grant)) {
		return true
	}
	t.Work.Leave()
	if !t.fetches {
		t.sink.Moved(ErrUnmapped)
	}
	return false
}

// segments are the regions that messages are copied from, by their ids.
type segments struct {
	given  ids.Map[*givenSegment]
	mapped ids.Map[*takenSegment]
}

// A givenSegment is a region of this side that the peer maps.
type givenSegment struct {
	path *Path
	hold region.Hold
}

// A takenSegment is a region of the peer. It has no view while that is being made.
type takenSegment struct{ view *memory.View }

// mayShow reports whether the peer can read all of r anyway: with its key, or because
// the system lets it at this whole process.
func (p *Path) mayShow(r *region.Region) bool {
	return p.Conn.Route.Caps.PeerWrite || p.given.Get(r.ID) != nil || p.grants.Granted(r)
}

// shareSegment reports whether the peer has, or has now been given, a mapping of r, which may
// be nil. A message shows no key, so the mapping is for reading alone.
func (p *Path) shareSegment(r *region.Region) bool {
	if r.Kind() != choose.Shared || !p.mayShow(r) {
		return false
	}
	if p.given.Get(r.ID) != nil {
		return true
	}
	g := &givenSegment{path: p}
	if !g.hold.Take(r, p.Conn.Loop, g) {
		return false
	}
	if !r.ShareForReading(p.Shared, wire.SegmentName(r.ID)) {
		g.hold.Release()
		return false
	}
	p.given.Set(r.ID, g)
	p.Conn.Post(transport.Header{Op: wire.Segment, A: r.ID, B: uint64(len(r.Data))}, nil)
	return true
}

// RegionClosed implements [region.Holder].
func (g *givenSegment) RegionClosed() region.Confirmation {
	id := g.hold.Region().ID
	g.hold.Release()
	g.path.given.Remove(id)
	g.path.Conn.Post(transport.Header{Op: wire.Revoke, A: id}, nil)
	return nil
}

// OnSegment maps a region that the peer has shared. Until that is done, its
// messages are fetched in another way.
func (p *Path) OnSegment(id, size uint64) {
	if p.Shared == nil || size > math.MaxInt || p.mapped.Get(id) != nil {
		p.Conn.Broke("it shared a segment twice, or over a link that cannot")
		return
	}
	taken := new(takenSegment)
	started := p.Map(wire.SegmentName(id), int(size), false, memory.ForMessage, func(view *memory.View) {
		switch {
		case p.mapped.Get(id) != taken:
			p.Unmap(view)
		case view == nil:
			p.mapped.Remove(id)
		default:
			taken.view = view
		}
	})
	if started {
		p.mapped.Set(id, taken)
	}
}

// Map maps, off the lock, a descriptor that the peer has shared, and then calls
// done with the view or nil. It reports false if the descriptor is not there.
// There is always a slower way to the same bytes.
func (p *Path) Map(name uint64, size int, writable bool, use memory.Use, done func(*memory.View)) bool {
	const unmapped = "a peer's region is not mapped"
	fd, ok := p.Shared.Take(name)
	if !ok {
		p.Conn.Debug(unmapped, errors.New("its descriptor did not arrive"))
		return false
	}
	var view *memory.View
	p.offload(func() {
		var err error
		if view, err = memory.Map(fd, size, writable, use); err != nil {
			p.Conn.Debug(unmapped, err)
		}
	}, func() { done(view) })
	return true
}

// Unmap releases a view, which may be nil, off the lock.
func (p *Path) Unmap(view *memory.View) {
	if view != nil {
		p.Conn.Loop.Offload(view.Release, nil)
	}
}

func (p *Path) mappedSegment(id uint64) *memory.View {
	if taken := p.mapped.Get(id); taken != nil {
		return taken.view
	}
	return nil
}

// OnRevoke forgets the mapping of a region that the peer has closed.
func (p *Path) OnRevoke(id uint64) {
	p.Unmap(p.mappedSegment(id))
	p.mapped.Remove(id)
}

func (p *Path) dropSegments() {
	for g := range p.given.All {
		g.hold.Release()
	}
	for taken := range p.mapped.All {
		p.Unmap(taken.view)
	}
	p.segments = segments{}
}
