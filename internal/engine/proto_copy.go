package engine

// Between processes of one host, an offered message is copied once: read by the
// receiver, or split so that the sender writes the far half at the same time.

import (
	"errors"
	"math"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// costGet covers reading by an RDMA device too.
func costGet(c costing) (choose.Line, bool) {
	line := c.direct()
	line.Min, line.Max = 1, math.MaxInt
	line.Overhead += 2 * c.trip()
	return line, c.canGet() && c.key.Class() == layout.Contiguous
}

func costSplit(c costing) (choose.Line, bool) {
	// Two processors share the memory's bandwidth, most of which one uses through a mapping.
	const speedUp, mappedSpeedUp = 1.8, 1.07
	line := choose.Line{Min: 2 * splitAlign, Max: math.MaxInt, Overhead: 4*c.trip() + 1.5*c.Direct, PerByte: c.DirectByte / speedUp}
	if c.key.Local() == choose.Shared {
		line.PerByte = memoryByte / mappedSpeedUp
	}
	return line, c.caps.PeerRead && c.key.Class() == layout.Contiguous
}

// A receiver that has a mapping copies about twice as fast as the sender writes,
// and so leaves it one of this many shares.
const mappedShares = 3

// splitAlign keeps the two halves on different cache lines, given an aligned buffer.
const splitAlign = 64

// exposeToProcess returns the flags of an offer, or none if it cannot be read.
func (e *Endpoint) exposeToProcess(o *op, data []byte, source *wire.Source) (flags uint16) {
	if o.ticket == 0 {
		if o.ticket = e.shared.Issue(); o.ticket == 0 {
			return 0
		}
	}
	source.Addr, source.Key = memory.Address(data), uint64(o.ticket)
	flags = wire.OfferRead
	switch o.protocol {
	case protoSplit:
		if !e.cannotWrite {
			flags |= wire.OfferSplit
		}
		if o.region != nil && o.region.mappable() && e.exposeMapped(o, data, source) {
			flags |= wire.OfferMapped
		}
	case protoMapped:
		if e.exposeMapped(o, data, source) {
			flags |= wire.OfferMapped
		} else {
			o.protocol = protoGet
		}
	}
	return flags
}

// fetchByRead reports whether o will copy from the sender's memory, and if so
// hands the sender its half.
func (e *Endpoint) fetchByRead(o *op, f *offer) bool {
	buf := o.buf.Buffer()
	if f.flags&wire.OfferRead == 0 || !e.route.caps.PeerRead || e.cannotRead ||
		buf.Pieces() > 1 && buf.Len()/buf.Pieces() < 4*minPiece {
		return false
	}
	o.protocol, o.at, o.grant = protoGet, f.source.Addr, transport.Ticket(f.source.Key)
	e.split(o, f, o.end/2)
	return true
}

// split asks the sender to write all but the first own bytes, if it has offered to.
func (e *Endpoint) split(o *op, f *offer, own int) {
	dst, whole := o.buf.Buffer().Contiguous()
	own &^= splitAlign - 1
	if f.flags&wire.OfferSplit == 0 || !whole || own == 0 || !e.route.caps.PeerWrite || o.kind == opPrefetch {
		return
	}
	if e.shared.Valid(o.grant) {
		o.ticket = e.shared.Issue()
	}
	if o.ticket != 0 {
		e.pull(o, wire.Range{Offset: uint64(own), Length: uint64(o.end - own), Addr: memory.Address(dst[own:]), Ticket: uint64(o.ticket)})
		o.end, o.touched = own, true
	}
}

// stepCopy moves one piece without frames.
func (e *Endpoint) stepCopy(o *op) int {
	switch {
	case o.kind == opSend || o.kind == opActive:
		return e.stepPush(o)
	case o.protocol == protoMapped:
		return e.stepMapped(o)
	case o.protocol == protoRDMADirect:
		return e.stepDeviceFetch(o)
	}
	dst := o.buf.Piece(o.off, min(o.end-o.off, transport.MaxPeerCopy))
	touched, err := e.shared.Read(o.grant, o.at+uint64(o.off), dst)
	o.touched = o.touched || touched
	switch {
	case err == nil:
		e.copied(o, len(dst))
	case errors.Is(err, transport.ErrRevoked):
		e.awaitWithdrawal(o)
	case errors.Is(err, transport.ErrDenied):
		e.cannotRead = true
		e.logDenied(err)
		e.fallBack(o)
	default:
		e.Fail(err)
	}
	return len(dst)
}

// awaitWithdrawal stops a copy whose ticket is revoked. What follows on the link
// tells a cancelled send from an endpoint that has ended, which must not fail a
// receive from any.
func (e *Endpoint) awaitWithdrawal(o *op) { o.queue.remove() }

// copied records that the receiver has copied n more bytes.
func (e *Endpoint) copied(o *op, n int) {
	if o.advance(n); o.off == o.end {
		o.queue.remove()
		e.continueFetch(o)
	}
}

// stepPush writes one piece of the sender's half. The op's pulled.off is where that began.
func (e *Endpoint) stepPush(o *op) int {
	src := o.buf.Piece(o.off, min(o.end-o.off, transport.MaxPeerCopy))
	err := e.shared.Write(o.grant, o.at+uint64(o.off), src)
	switch {
	case err == nil:
		if o.advance(len(src)); o.off < o.end {
			return len(src)
		}
	case errors.Is(err, transport.ErrRevoked): // a Finish follows
		o.queue.remove()
		return 0
	case errors.Is(err, transport.ErrDenied):
		e.cannotWrite = true
		e.logDenied(err)
	default:
		e.Fail(err)
		return 0
	}
	o.queue.remove()
	if o.off < o.end {
		e.bulk.push(&o.queue, o)
		e.stir()
	}
	if written := o.off - o.pulled.off; written > 0 {
		e.post(transport.Header{Op: wire.Pushed, A: o.id, B: uint64(written)}, nil)
	}
	return len(src)
}

func (e *Endpoint) onPushed(id, n uint64) {
	o := e.fetching(id)
	if o == nil {
		return
	}
	if o.ticket == 0 || n > uint64(o.pulled.end-o.pulled.off) {
		e.broke("it claims a write that was not asked for")
		return
	}
	o.pulled.off += int(n)
	e.continueFetch(o)
}

func (e *Endpoint) logDenied(err error) {
	e.w.log.Debug("large messages now go through the ring", "peer", e.peer.Remote, "reason", err)
}
