package move

// The other side of a put or get may be a list of spans. All the ways of moving
// data then take pieces that are contiguous on both sides.

import (
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// pieceCost is what finding a piece and missing the cache count for in a budget.
const pieceCost = 256

// listed is what a transfer knows of the other side's list.
type listed struct {
	far     *layout.List // of offsets from at on, or nil
	farHint int
	window  Span   // of a put: what the peer has been told of
	name    uint64 // by which the peer reports a fault
}

// Aim says where on the other side the buffer belongs: from at on, or in the spans of far
// unless that is nil.
func (t *Transfer) Aim(at uint64, far *layout.List, name uint64) {
	t.at, t.far, t.name = at, far, name
}

// Only narrows a transfer that has not begun to n bytes of its buffer, which the other side counts from zero.
func (t *Transfer) Only(off, n int) { t.off, t.end, t.at = off, off+n, -uint64(off) }

// pieceAt is piece for any offset in the buffer.
func (t *Transfer) pieceAt(off, limit int) (local []byte, remote uint64) {
	at, n := t.far.Find(&t.farHint, off, min(t.end-off, limit))
	return t.Buf.Piece(off, n), t.at + uint64(at)
}

// affordable returns how many of the next n bytes of the buffer fit into a budget,
// and what their pieces cost.
func (t *Transfer) affordable(n, budget int) (bytes, cost int) {
	bytes, runs := t.Buf.Reach(t.off, min(n, budget), budget/pieceCost+1)
	return bytes, runs * pieceCost
}

// nextInWindow returns the header of the frame that a put into a list goes on with, and
// how many bytes that may carry, or conn.Blocked.
func (t *Transfer) nextInWindow(window int) (h transport.Header, n int) {
	p, l := t.path, t.path.Conn
	// The peer keeps one window, so a put that gets its turn back must send its own again.
	if p.aiming != t || t.off >= t.window.End {
		spans, end := wire.AppendWindow(l.Env.Scratch(), t.far, &t.farHint, t.off, window)
		if !l.Send(transport.Header{Op: wire.PutSpans, A: t.frame.A, B: t.name}, spans) {
			return h, conn.Blocked
		}
		p.aiming, t.window = t, Span{t.off, end}
	}
	return transport.Header{Op: wire.SpanData, B: uint64(t.off - t.window.Off)}, t.window.End - t.off
}

// NextGet returns the question that asks for the next part of a get, and that part.
func (t *Transfer) NextGet() (op transport.Op, payload []byte, part Span) {
	b, n := t.path.Conn.Env.Scratch(), t.askLimit()
	if t.far == nil {
		return wire.Get, wire.Range{Offset: t.at + uint64(t.off), Length: uint64(n)}.Append(b), Span{t.off, t.off + n}
	}
	payload, end := wire.AppendWindow(b, t.far, &t.farHint, t.off, n)
	return wire.GetSpans, payload, Span{t.off, end}
}
