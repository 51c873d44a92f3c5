package move

// Moving data in frames works on every link, and is what the other ways fall back on.

import (
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// minPiece is the least run of a scattered buffer that is worth a system call.
	minPiece = 4 << 10
	// minGather is the least that is better sent from where it lies.
	minGather = 16 << 10
	// packAsideFrom is the shortest frame that a link over shared memory may copy
	// faster from one run than short pieces could be stored in its ring.
	packAsideFrom = 8 << 10
)

// Gathers reports whether n bytes of buf are better sent from where they lie.
func (p *Path) Gathers(buf layout.Buffer, n int) bool {
	return p.Conn.Route.Caps.MaxGather > 0 && n >= minGather && buf.Len()/buf.Pieces() >= minPiece/4
}

// Emit sends as one frame some of the n bytes at off, and returns how many, or
// conn.Blocked. That is also the result if c faults, and nothing is then sent.
func (p *Path) Emit(h transport.Header, c *layout.Cursor, off, n int, inPlace bool) int {
	l := p.Conn
	if !inPlace {
		return p.EmitBuffered(h, nil, c, off, min(n, l.Route.FragmentOf(c.Buffer().Len())))
	}
	caps := &l.Route.Caps
	parts, n := c.Parts(p.Shard.parts[:0], off, min(n, caps.MaxGather), caps.MaxParts)
	sent := l.Clear() && p.gather(h, c, parts)
	clear(parts)
	if p.Shard.parts = parts; !sent {
		return conn.Blocked
	}
	return n
}

// gather is Link.Gather for parts of c. A frame that has begun to leave cannot be
// taken back, so memory that faults only after it was probed costs the link.
func (p *Path) gather(h transport.Header, c *layout.Cursor, parts [][]byte) (sent bool) {
	for _, part := range parts {
		if !fault.Readable(part) {
			c.SetFault()
			return false
		}
	}
	if !fault.Try(func() { sent = p.Conn.Link.Gather(h, parts) }) {
		p.Conn.Owner.Fail(fault.Err)
	}
	return sent
}

// EmitBuffered is Emit for prefix and exactly n bytes, through the link's buffers.
func (p *Path) EmitBuffered(h transport.Header, prefix []byte, c *layout.Cursor, off, n int) int {
	l := p.Conn
	if len(prefix) == 0 {
		// The link may know a faster way to copy one run.
		run := c.Piece(off, n)
		if len(run) < n && n >= packAsideFrom && l.Route.Caps.PeerMap && c.Buffer().Len()/c.Buffer().Pieces() < minPiece {
			run = p.PackAside(c, off, n)
		}
		if n == 0 || len(run) == n && fault.Immune(run) {
			if c.Fault() != nil || !l.Send(h, run) {
				return conn.Blocked
			}
			return n
		}
	}
	room := l.Reserve(len(prefix) + n)
	if room == nil {
		return conn.Blocked
	}
	if c.Pack(room[copy(room, prefix):], off); c.Fault() != nil {
		l.CommitNothing(room)
		return conn.Blocked
	}
	l.Link.Commit(h)
	return n
}

// PackAside returns n bytes of c in one run, in this processor's cache. It lasts until the next call.
func (p *Path) PackAside(c *layout.Cursor, off, n int) []byte {
	s := p.Shard
	if len(s.packed) < n {
		s.packed = make([]byte, max(n, choose.PipelineFragment))
	}
	c.Pack(s.packed[:n], off)
	return s.packed[:n]
}

// Frames readies the transfer to send its buffer in Bulk frames like h, whose B
// is the place on the other side. The caller queues its Work.
func (t *Transfer) Frames(h transport.Header, inPlace bool) {
	t.frame, t.inPlace = h, inPlace
	t.sendBy((*Transfer).stepFrames)
}

// nextFrame returns the header that the transfer goes on with, and how many bytes
// that may carry, or conn.Blocked. A put into a list aims at about window bytes at a time.
func (t *Transfer) nextFrame(window int) (transport.Header, int) {
	if t.far != nil {
		return t.nextInWindow(window)
	}
	h := t.frame
	h.B = t.at + uint64(t.off)
	return h, t.end - t.off
}

// sentFrame records n bytes, and reports whether they were the last.
func (t *Transfer) sentFrame(n int) bool {
	if t.frame.Op == wire.Put {
		t.path.Conn.Wrote(n)
	}
	return t.advance(n)
}

func (t *Transfer) stepFrames(budget int) int {
	h, n := t.nextFrame(conn.Turn)
	if n == conn.Blocked {
		return n
	}
	if !t.inPlace {
		n = min(n, t.path.Conn.Route.FragmentOf(t.Buf.Buffer().Len()))
	}
	n, cost := t.affordable(n, budget)
	if t.stage != nil && t.stage.to != 0 {
		n = t.emitToGPU(h, n)
	} else {
		n = t.path.Emit(h, &t.Buf, t.off, n, t.inPlace)
	}
	if t.failed() {
		return 0
	}
	if n == conn.Blocked {
		return n
	}
	if t.sentFrame(n) {
		t.sink.Moved(nil)
	}
	return n + cost
}

// A Span is the bytes of a buffer that have still to arrive, in order.
type Span struct{ Off, End int }

// Len returns how many there are.
func (s Span) Len() int { return s.End - s.Off }

// Expects reports whether n bytes at off are the next.
func (s Span) Expects(off uint64, n int) bool { return off == uint64(s.Off) && n <= s.Len() }

// Place returns where the link may read the next n bytes, which it says belong
// at off, or nil if that is not worth it.
func (s Span) Place(c *layout.Cursor, off uint64, n int) []byte {
	if s.Expects(off, n) && !c.Buffer().Staged() {
		if p := c.Piece(s.Off, n); len(p) >= min(n, minPiece) {
			return p
		}
	}
	return nil
}

// Store stores the next bytes, unless the link has read them to their place. It
// reports false if they are not the next.
func (s *Span) Store(c *layout.Cursor, off uint64, data []byte) bool {
	if !s.Expects(off, len(data)) {
		return false
	}
	switch p := c.Piece(s.Off, len(data)); {
	case len(p) == 0 || &p[0] == &data[0]:
	case c.Buffer().Plain() && fault.Immune(p):
		cpu.CopyShared(p, data)
	default:
		c.Unpack(s.Off, data)
	}
	s.Off += len(data)
	return true
}

// Place is PlaceFor for a message that is being fetched. The transfer may be nil.
func (t *Transfer) Place(off uint64, n int) []byte {
	if t == nil {
		return nil
	}
	return t.PlaceFor(t.owed, off, n)
}

// PlaceFor is [Span.Place] for a part of the buffer that the peer owes.
func (t *Transfer) PlaceFor(owed Span, off uint64, n int) []byte {
	switch {
	case t.released:
		return nil
	case t.inFile() && n > 0 && owed.Expects(off, n):
		return t.fileRoom(owed, n)
	}
	return owed.Place(&t.Buf, off, n)
}

// Store stores the next bytes of a part that the peer owes, and reports whether it did.
func (t *Transfer) Store(owed *Span, off uint64, data []byte) bool {
	switch {
	case t.released:
		return false
	case !owed.Expects(off, len(data)):
		t.path.Conn.Broke("it sent data that was not asked for")
		return false
	case t.OnGPU():
		if len(data) > 0 && t.path.Write(t.stage.region, &t.Buf, owed.Off, data, t) {
			t.stage.jobs++
		}
		owed.Off += len(data)
	case t.inFile():
		t.storeInFile(owed, data)
	default:
		owed.Store(&t.Buf, off, data)
	}
	t.touched = true
	return !t.failed()
}
