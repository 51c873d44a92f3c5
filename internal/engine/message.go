package engine

import (
	"context"
	"errors"
	"unsafe" // for the size of a message, which counts against MaxBuffered

	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/match"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/transport"
)

// A message has arrived before its receive: whole, or as an offer.
type message struct {
	entry     match.Entry[*message] // its Tag is the id of an active message
	queue     node[message]         // in an inbox, or waiting for a handler
	ep        *Endpoint
	offer     *offer
	nextSpare *message
	data      []byte // the header of an eager active message, and then the data
	size      int
	gen       uint32 // counts reads, so that a Claimed works once
	header    uint16 // bytes of data that are header

	active   bool
	held     bool // an eager message counts against MaxBuffered
	handling bool // a handler may be reading the header, so release must not free it
	released bool
	kept     bool

	inline [inlineBytes]byte // holds data, if that fits
}

// inlineBytes fills a message up to one of the allocator's sizes.
const inlineBytes = 16

// heldFor is the memory that a message with n bytes takes.
func heldFor(n int) int64 {
	if n <= inlineBytes {
		n = 0
	} else {
		n = memory.Rounded(n)
	}
	return int64(n) + int64(unsafe.Sizeof(message{}))
}

// heldIfFetched is the memory of an offered message that is fetched early. That
// includes the offer, which no longer counts towards its sender's limit.
func (m *message) heldIfFetched() int64 {
	return heldFor(m.size) + int64(memory.Rounded(len(m.offer.header))) + int64(unsafe.Sizeof(offer{}))
}

func (e *Endpoint) newMessage(tag uint64, size int) *message {
	w := e.w
	m := w.spareMsgs
	if m == nil {
		m = new(message)
		m.entry.Value = m
	} else {
		w.spareMsgs = m.nextSpare
		w.spareMsgCount--
	}
	m.ep, m.entry.Tag, m.size = e, tag, size
	return m
}

// bufferMessage returns a message with room for its header and data, which the
// sender has paid for.
func (e *Endpoint) bufferMessage(tag uint64, header, size int) *message {
	m := e.newMessage(tag, size)
	if m.header = uint16(header); header+size <= inlineBytes {
		m.data = m.inline[:header+size]
	} else {
		m.data = e.w.buffers.Get(header + size)
	}
	m.hold()
	return m
}

// hold counts an eager message against MaxBuffered.
func (m *message) hold() {
	m.held = true
	m.ep.hold(heldFor(len(m.data)))
}

func (m *message) headerBytes() []byte {
	if m.offer != nil {
		return m.offer.header[:len(m.offer.header):len(m.offer.header)]
	}
	if m.header == 0 {
		return nil
	}
	return m.data[:m.header:m.header]
}

// unqueue takes m out of wherever it waits for the application.
func (m *message) unqueue() (wasQueued bool) {
	switch {
	case m.entry.Queued():
		m.ep.w.unexpected.Remove(&m.entry)
	case m.queue.listed():
		m.queue.remove()
		m.ep.dequeuedActive(m)
	default:
		return false
	}
	return true
}

// release ends a message that is in no queue and has no transfer under way.
func (m *message) release() {
	m.gen++
	m.released = true
	if m.offer != nil {
		m.ep.forgetOffer(m)
	}
	if !m.handling {
		m.free()
	}
}

func (m *message) free() {
	w := m.ep.w
	if m.held {
		m.ep.unhold(heldFor(len(m.data)))
	}
	if m.offer != nil || len(m.data) > inlineBytes {
		w.buffers.Put(m.data)
	}
	if m.offer != nil {
		w.freeOffer(m.offer)
	}
	m.ep, m.offer, m.data, m.header = nil, nil, nil, 0
	m.active, m.held, m.released, m.kept = false, false, false, false
	if w.spareMsgCount < maxSpare {
		m.nextSpare, w.spareMsgs = w.spareMsgs, m
		w.spareMsgCount++
	}
}

// discard drops a message that is in no queue. Its sender sees it as received.
func (m *message) discard() {
	if m.offer != nil {
		m.ep.acceptUnread(m)
	}
	m.release()
}

// dropMessages drops what has arrived from an endpoint that has ended.
func (e *Endpoint) dropMessages() {
	e.queueNext()
	dropped := append(e.w.unexpected.From(&e.asUnexpected), e.actives.values()...)
	for _, m := range append(dropped, e.w.unhandled.values()...) {
		if m.ep == e {
			m.unqueue()
			m.release()
		}
	}
}

// dropMessages drops what endpoints that ended earlier have left.
func (w *Worker) dropMessages() {
	for m := w.findMessage(Match{Ignore: ^uint64(0)}); m != nil; m = w.findMessage(Match{Ignore: ^uint64(0)}) {
		m.ep.dropMessages()
	}
	for m := w.unhandled.first(); m != nil; m = w.unhandled.first() {
		m.ep.dropMessages()
	}
}

// Claimed is a message that the application holds. It can be read once.
type Claimed struct {
	m   *message
	ep  *Endpoint
	gen uint32
}

func (m *message) claimed() Claimed { return Claimed{m, m.ep, m.gen} }

// Status may be called only by whoever has just been given c.
func (c Claimed) Status() Status { return Status{c.m.entry.Tag, c.m.size, c.ep} }

// From returns the sender.
func (c Claimed) From() *Endpoint { return c.ep }

// Recv reads the message into buf, and returns how many bytes it stored. Its own
// code is the short path, for a handler's message that is whole and fits.
func (c Claimed) Recv(ctx context.Context, buf []byte) (int, error) {
	m, e := c.m, c.ep
	if m == nil {
		return 0, describe("receive", nil, errConsumed)
	}
	if err := ctx.Err(); err != nil {
		return 0, describe("receive", e, err)
	}
	w := e.w
	w.lock()
	if m.gen != c.gen || !m.handling || m.offer != nil || m.size > len(buf) || e.closedHere {
		st, err := w.run(ctx, c.start(layout.Bytes(buf)))
		return Stored(st, buf, err)
	}
	// The rest of release waits until the handler has answered.
	m.gen, m.released = m.gen+1, true
	n := m.size
	e.route.countReceived(n)
	if src := m.data[m.header:]; !layout.CopyShort(buf, src) {
		copy(buf, src)
	}
	w.set.Mu.Unlock()
	return n, nil
}

// Stored turns a receive's outcome into how many bytes of buf hold its message.
func Stored(st Status, buf []byte, err error) (int, error) {
	switch {
	case err == nil:
		return st.Len, nil
	case errors.Is(err, transport.ErrTruncated):
		return len(buf), err
	}
	return 0, err
}

// StartRecv is Recv without waiting. A bad layout leaves the message unread.
func (c Claimed) StartRecv(buf layout.Buffer) Request {
	if c.m == nil {
		return Failed(describe("receive", nil, errConsumed))
	}
	if err := buf.Err(); err != nil {
		return Failed(describe("receive", c.ep, err))
	}
	c.ep.w.lock()
	defer c.ep.w.unlock()
	return c.start(buf).request()
}

func (c Claimed) start(buf layout.Buffer) *op {
	w, m := c.ep.w, c.m
	o := w.newOp(opRecv, c.ep)
	o.place = 0 // it has no criteria to wait with again
	switch {
	case m.gen != c.gen:
		w.finish(o, errConsumed)
	case c.ep.closedHere:
		m.release()
		w.finish(o, transport.ErrClosed)
	default:
		m.gen++
		o.buf.Reset(buf)
		w.take(o, m)
	}
	return o
}

// Discard drops the message, unless it has been read.
func (c Claimed) Discard() {
	if c.m == nil {
		return
	}
	c.ep.w.lock()
	defer c.ep.w.unlock()
	if c.m.gen == c.gen {
		c.m.discard()
	}
}

// Keep spares the message when its handler returns.
func (c Claimed) Keep() {
	if c.m == nil {
		return
	}
	c.ep.w.lock()
	defer c.ep.w.unlock()
	if c.m.gen == c.gen {
		c.m.kept = true
	}
}
