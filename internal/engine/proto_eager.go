package engine

// Eager protocols send a message without asking, on the receiver's credit. Its
// first frame holds as much as fits, and More frames follow.

import (
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

func costEmpty(c costing) (choose.Line, bool) {
	return choose.Line{Overhead: c.trip()}, c.unsynced()
}

func costShort(c costing) (choose.Line, bool) {
	line := choose.Line{Min: 1, Max: min(c.caps.MaxShort, smallSend), Overhead: c.trip() + c.packing(), PerByte: c.Byte}
	return line, c.unsynced()
}

func costEagerBuffered(c costing) (choose.Line, bool) {
	return choose.Line{Min: 1, Max: maxEager, Overhead: c.trip() + c.Frame + c.packing(), PerByte: c.Byte}, c.unsynced()
}

func costEagerInPlace(c costing) (choose.Line, bool) {
	line := choose.Line{Min: 1, Max: maxEager, Overhead: c.trip() + c.Frame + c.gathering(), PerByte: c.GatherByte}
	return line, c.unsynced() && c.caps.MaxGather > 0
}

// maxEager is the longest message that this side sends eagerly.
const maxEager = wire.MaxEager

// stepEager sends one frame of a message that has credit.
func (e *Endpoint) stepEager(o *op) (n int) {
	inPlace := o.protocol == protoEagerInPlace
	if o.started {
		n = e.emit(transport.Header{Op: wire.More, B: uint64(o.off)}, o, inPlace)
	} else if n = e.startEager(o, inPlace); n != blocked {
		o.started = true
		e.credit -= o.cost()
		e.route.countUse(o.protocol, o.size, inPlace)
	}
	if n == blocked {
		return blocked
	}
	if o.off += n; o.off == o.size {
		e.issued++
		e.sent(o)
	}
	return n
}

func (e *Endpoint) startEager(o *op, inPlace bool) int {
	h := transport.Header{Op: wire.Tag, A: o.tag, B: uint64(o.size)}
	header := o.staging
	if o.kind == opActive {
		h = transport.Header{Op: wire.Active, Aux: uint16(o.tag), A: uint64(len(header)), B: uint64(o.size)}
	}
	n := min(o.size, e.route.fragment-len(header))
	// A link that gathers can also read More frames straight to their place.
	if inPlace || n < o.size && e.route.caps.MaxGather > 0 {
		n = 0
	}
	return e.emitBuffered(h, header, o, n)
}

// partialMessage is the eager message whose frames are arriving. It goes either
// straight into a receive that it fits or into a message, which arrives when whole.
type partialMessage struct {
	left span
	into *op
	msg  *message
}

func (p *partialMessage) arriving() bool { return p.left.end != 0 }

// admitEager checks an eager message's first frame and charges for it.
func (e *Endpoint) admitEager(header int, size uint64, got int) bool {
	if size > wire.MaxEager || uint64(got) > size || e.partial.arriving() {
		e.broke("an eager message is too long or out of place")
		return false
	}
	return e.charge(header + int(size))
}

func (e *Endpoint) onTag(tag, size uint64, data []byte) {
	w, n := e.w, int(size)
	if !e.admitEager(0, size, len(data)) {
		return
	}
	found := w.posted.Find(tag, &e.asPosted)
	if found == nil || found.Value.kind != opRecv || n > found.Value.buf.Buffer().Len() {
		e.buffer(e.bufferMessage(tag, 0, n), data)
		return
	}
	w.posted.Remove(found)
	o := found.Value
	o.ep, o.tag, o.size = e, tag, n
	o.buf.Unpack(0, data)
	if len(data) < n {
		e.partial.left, e.partial.into = span{len(data), n}, o
		return
	}
	e.arrivals++
	e.received(o)
	if o == w.awaited && w.posted.Len() == 0 {
		w.haltPoll()
	}
	e.topUp()
}

func (e *Endpoint) onActive(h transport.Header, payload []byte) {
	if h.A > wire.MaxHeader || h.A > uint64(len(payload)) {
		e.broke("an active message's header is too long")
		return
	}
	if header := int(h.A); e.admitEager(header, h.B, len(payload)-header) {
		m := e.bufferMessage(uint64(h.Aux), header, int(h.B))
		m.active = true
		e.buffer(m, payload)
	}
}

// buffer stores the first frame of a message that has no receive to go to.
func (e *Endpoint) buffer(m *message, payload []byte) {
	if n := copy(m.data, payload); n < len(m.data) {
		e.partial.left, e.partial.msg = span{n - int(m.header), m.size}, m
		return
	}
	e.arrivals++
	e.arrive(m)
	e.topUp()
}

func (e *Endpoint) placeMore(off uint64, n int) []byte {
	switch p := &e.partial; {
	case !p.arriving() || !p.left.expects(off, n):
		return nil
	case p.into != nil:
		return p.into.placeAt(p.left.off, n)
	default:
		return p.msg.data[int(p.msg.header)+p.left.off:][:n]
	}
}

func (e *Endpoint) onMore(off uint64, data []byte) {
	p := &e.partial
	if !p.arriving() || !p.left.expects(off, len(data)) {
		e.broke("a message's fragment is out of place")
		return
	}
	o, m := p.into, p.msg
	if o != nil {
		o.store(p.left.off, data)
	} else if dst := m.data[int(m.header)+p.left.off:]; len(data) > 0 && &dst[0] != &data[0] {
		copy(dst, data)
	}
	if p.left.off += len(data); p.left.off < p.left.end {
		return
	}
	*p = partialMessage{}
	e.arrivals++
	if o != nil {
		e.received(o)
	} else {
		e.arrive(m)
	}
	e.topUp()
}

// detachPartial lets a cancelled receive go, and keeps its message for another.
func (e *Endpoint) detachPartial() {
	p := &e.partial
	o := p.into
	p.into, p.msg = nil, e.bufferMessage(o.tag, 0, o.size)
	o.buf.Pack(p.msg.data[:p.left.off], 0)
}

// losePartial drops the message that was arriving, if any.
func (e *Endpoint) losePartial(cause error) {
	p := e.partial
	e.partial = partialMessage{}
	if p.msg != nil {
		p.msg.release()
	}
	if o := p.into; o != nil {
		e.track(o)
		o.touched = p.left.off > 0
		e.w.loseMessageOf(o, cause)
	}
}
