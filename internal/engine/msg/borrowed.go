package msg

// The short path of active messages and calls: a whole message whose handler can run next.

import (
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
)

var errHandlerExited = errors.New("an inline handler of its message did not return")

// deliver makes a frame the borrowed message, and has its handler run next. The
// caller has set that message's call, if it is one.
func (e *Messages) deliver(id uint16, header int, payload []byte) (more bool) {
	m := &e.borrowed
	m.entry.Tag, m.header, m.size = uint64(id), uint16(header), len(payload)-header
	e.conn.Arrivals++
	e.scheduled = true
	if h := e.shard.handlerOf(uint64(id)); h.inline {
		m.data = payload
		e.runInline(h.run)
		return !e.loop.Halted()
	}
	if e.borrowedNext = true; layout.CopyShort(m.short[:], payload) {
		m.data = m.short[:len(payload)]
	} else {
		m.makeRoom(header)
		cpu.CopyShared(m.data, payload)
	}
	e.loop.Ready(&e.ready, e, e.conn.Batches)
	return !e.loop.Halted()
}

// runInline runs a handler on the polling goroutine, straight from the link's buffer.
func (e *Messages) runInline(run Handler) {
	m := &e.borrowed
	m.inline = true
	e.lend()
	defer func() {
		if m.handling {
			// The link cannot know that the frame was delivered, and would deliver it again.
			e.loop.AbandonPoll()
			e.Current.whole = false
			e.conn.Owner.Fail(fmt.Errorf("%w: %w", transport.ErrPeerLost, errHandlerExited))
			e.loop.Unlock()
		}
	}()
	e.loop.EnterInline()
	run(&e.conn.Peer, uint16(m.entry.Tag), m.size, m.eagerHeader())
	e.loop.LeaveInline()
	e.takeBack()
	m.inline, m.data = false, nil
	if e.scheduled = false; !e.actives.Empty() {
		e.schedule()
	}
	e.topUp()
}

// lend makes the borrowed message the current one.
func (e *Messages) lend() {
	m := &e.borrowed
	*e.Current = Claimed{m: m, e: e, call: m.call, gen: m.gen, callGen: e.borrowedCallGen, whole: true}
	m.handling = true
	e.conn.Counts.Received(m.size)
}

// takeBack follows the handler of the borrowed message.
func (e *Messages) takeBack() {
	m := &e.borrowed
	m.gen++
	if m.handling, e.Current.whole = false, false; m.call != nil {
		e.endBorrowedCall()
	}
}

func (e *Messages) endBorrowedCall() {
	call := e.borrowed.call
	e.borrowed.call = nil
	if kept := call.unread(); kept != nil && call.gen == e.borrowedCallGen && call.abandoned {
		kept.discard()
	}
	e.Current.failUnlessKept(unanswered)
}

func (e *Messages) freeBorrowedData() {
	if len(e.borrowed.data) > shortBytes {
		e.freeBorrowedBuffer()
	}
}

func (e *Messages) freeBorrowedBuffer() {
	e.conn.Env.Buffers.Put(e.borrowed.data)
	e.borrowed.data = nil
}

// copyBorrowed returns a message of its own with what the borrowed one has.
func (e *Messages) copyBorrowed() *message {
	from := &e.borrowed
	m := e.bufferMessage(from.entry.Tag, int(from.header), from.size)
	cpu.CopyShared(m.data, from.data)
	m.active = true
	return m
}

// queueBorrowed puts a borrowed message that still waits where the others are.
func (e *Messages) queueBorrowed() {
	if !e.borrowedNext {
		return
	}
	m := e.copyBorrowed()
	e.borrowed.call.carriedBy(m)
	e.freeBorrowedData()
	e.borrowedNext, e.borrowed.call = false, nil
	e.actives.PushFront(&m.queue, m)
}
