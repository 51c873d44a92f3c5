package msg

import (
	"time"
	"unsafe" // for the size of a message, which counts against MaxBuffered

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/match"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
)

// A message has arrived before its receive or its handler: whole, or as an offer.
type message struct {
	entry     match.Entry[*message] // its Tag is the id of an active message
	queue     list.Node[*message]   // in an inbox, a backlog, a station or a seat
	e         *Messages
	offer     *offer
	call      *servedCall // until its handler starts
	data      []byte      // the header of an eager active message, and then the data
	size      int
	arrivedAt time.Duration // of an unexpected message, to compare it with those of other shards
	gen       uint32        // counts reads, so that a Claimed works once
	header    uint16        // bytes of data that are header

	active   bool
	held     bool // an eager message counts against MaxBuffered
	handling bool // a handler may be reading the header, so release must not free it
	inline   bool // that handler must not wait
	released bool
	kept     bool
	borrowed bool // It is part of a seat.
	inPoll   bool // Its data lies in the link's buffer.

	short [shortBytes]byte // holds data, if that fits
}

// shortBytes fills a message up to one of the allocator's sizes.
const shortBytes = 16

// A destination is what a message is read into: a receive or a call.
type destination interface {
	buffer() *layout.Cursor
	// One of these follows readInto. The message is gone by then, or right after.
	filled()
	upload(data []byte) // in place of filled, into a GPU; the data lasts only for the call
	lost(cause error, touched bool)
	Cancel(err error)
}

// heldFor is the memory that a message with n bytes takes.
func heldFor(n int) int64 {
	if n <= shortBytes {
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

func (e *Messages) newMessage(tag uint64, size int) *message {
	m := e.shard.messages.Get()
	m.e, m.size = e, size
	m.entry.Init(m, tag)
	return m
}

// makeRoom gives an eager message the memory for its header and data.
func (m *message) makeRoom(header int) {
	if m.header = uint16(header); header+m.size <= shortBytes {
		m.data = m.short[:header+m.size]
	} else {
		m.data = m.e.conn.Env.Buffers.Get(header + m.size)
	}
}

// bufferMessage returns a message with room for its header and data, which the sender has paid for.
func (e *Messages) bufferMessage(tag uint64, header, size int) *message {
	m := e.newMessage(tag, size)
	m.makeRoom(header)
	m.hold()
	return m
}

// hold counts an eager message against MaxBuffered.
func (m *message) hold() {
	m.held = true
	m.e.hold(heldFor(len(m.data)))
}

func (m *message) id() uint16 { return uint16(m.entry.Tag) }

func (m *message) body() []byte { return m.data[m.header:] }

func (m *message) headerBytes() []byte {
	if m.offer != nil {
		return m.offer.header[:len(m.offer.header):len(m.offer.header)]
	}
	return m.eagerHeader()
}

func (m *message) eagerHeader() []byte {
	if m.header == 0 {
		return nil
	}
	return m.data[:m.header:m.header]
}

// whole reports whether all the data is here.
func (m *message) whole() bool { return m.offer == nil || m.offer.whole }

// gone reports whether the message only waits to be dropped, after its endpoint's end.
func (m *message) gone() bool {
	l := m.e.conn
	return l.Err() != nil && (l.ClosedHere() || m.offer != nil && !m.offer.fetched)
}

// stands reports whether the sender is known not to have withdrawn the message.
func (m *message) stands() bool {
	return m.offer == nil || m.e.conn.Err() != nil || m.e.path.Stands(&m.offer.Offer)
}

// readInto moves a message that is in no queue to its destination.
func (m *message) readInto(to destination) {
	if !m.whole() {
		m.offer.fetchInto(to)
		return
	}
	if m.offer != nil {
		m.offer.accept()
	}
	if m.countRead(); to.buffer().Buffer().Staged() && m.size > 0 {
		to.upload(m.body())
		m.release()
		return
	}
	to.buffer().Unpack(0, m.body())
	m.release()
	to.filled()
}

// countRead counts a message that has been read. An active one is counted when
// its handler starts, and so are its bytes unless they had to be fetched.
func (m *message) countRead() {
	if !m.active {
		m.e.conn.Counts.Received(m.size)
	} else if m.offer != nil {
		m.e.conn.Count(count.ReceivedBytes, m.size)
	}
}

// unqueue takes m out of wherever it waits for the application.
func (m *message) unqueue() (wasQueued bool) {
	switch e := m.e; {
	case m.entry.Queued():
		e.shard.unexpected.Remove(&m.entry)
	case m.queue.In(&e.actives):
		m.queue.Remove()
		if m.offer != nil && m.offer.waiting.In(&e.behindHandler) {
			m.offer.waiting.Remove()
		}
		e.resume()
	case m.queue.Listed():
		m.queue.Remove()
		e.pruneBacklog(m.id())
	default:
		return false
	}
	return true
}

// drop ends a message that waits for the application, without a word to its sender.
func (m *message) drop() {
	m.unqueue()
	m.release()
}

// discard ends a message that is in no queue. Its sender sees it as received.
func (m *message) discard() {
	if m.offer != nil {
		m.offer.accept()
	}
	m.release()
}

// release ends a message that is in no queue.
func (m *message) release() {
	m.gen++
	if m.borrowed {
		return // Its seat frees its data.
	}
	m.released = true
	if m.offer != nil && m.offer.forget() {
		return // its transfer frees it
	}
	m.freeIfUnused()
}

func (m *message) freeIfUnused() {
	if m.handling || m.offer != nil && m.offer.transfer != nil {
		return
	}
	e := m.e
	if m.held {
		e.unhold(heldFor(len(m.data)))
	}
	if f := m.offer; f != nil {
		e.conn.Env.Buffers.Put(m.data)
		f.free()
	} else if len(m.data) > shortBytes {
		e.conn.Env.Buffers.Put(m.data)
	}
	m.e, m.offer, m.call, m.data, m.header = nil, nil, nil, nil, 0
	m.active, m.held, m.inline, m.released, m.kept = false, false, false, false, false
	e.shard.messages.Put(m)
}
