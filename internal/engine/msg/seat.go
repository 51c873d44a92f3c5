package msg

// Running one handler. An endpoint has one seat for the handlers that take turns,
// and a station has one for each of its calls that run at once.

import (
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// MaxInlineRead is the longest message that an inline handler can read without waiting.
const MaxInlineRead = 256 << 10

var errHandlerExited = errors.New("an inline handler of its message did not return")

// A seat is where a handler runs.
type seat struct {
	face    any      // It is the public message, whose type this package cannot name.
	current *Claimed // It is part of face, and only the running handler may use it.
	ready   list.Node[progress.Handling]

	// A whole message whose handler can run next is borrowed: it has no record of
	// its own and takes no part of MaxBuffered, unless it is kept. Its data lies
	// in the link's buffer if its handler runs within the poll.
	borrowed message

	// These say what the handler was given, since it may change current.
	message      *message
	call         *servedCall
	gen, callGen uint32

	// Only the handler's goroutine uses these.
	calledOut, panicked bool
}

func (s *seat) init(d *Domain) {
	s.face, s.current = d.hooks.NewMessage()
	s.borrowed.borrowed = true
}

// borrow makes a frame the borrowed message, whose data the caller goes on to set.
func (s *seat) borrow(e *Messages, id uint16, header int, payload []byte, call *servedCall) *message {
	m := &s.borrowed
	m.e, m.call, m.header, m.size = e, call, uint16(header), len(payload)-header
	m.entry.SetTag(uint64(id))
	e.conn.NoteArrived(1)
	return m
}

// copyFrom gives a borrowed message its header and data.
func (m *message) copyFrom(payload []byte) {
	if layout.CopyShort(m.short[:], payload) {
		m.data = m.short[:len(payload)]
		return
	}
	m.makeRoom(int(m.header))
	cpu.CopyShared(m.data, payload)
}

// freeCopy undoes copyFrom.
func (m *message) freeCopy() {
	if len(m.data) > shortBytes {
		m.e.conn.Env.Buffers.Put(m.data)
		m.data = nil
	}
}

// own returns a message with a record of its own that has what the borrowed m has.
func (m *message) own() *message {
	own := m.e.bufferMessage(m.entry.Tag, int(m.header), m.size)
	cpu.CopyShared(own.data, m.data)
	own.active = true
	return own
}

// unborrow is own for a copied message whose handler cannot run after all.
func (m *message) unborrow() *message {
	own := m.own()
	m.call.carriedBy(own)
	m.call = nil
	m.freeCopy()
	return own
}

// lend makes m, which is in no queue, the current message.
func (s *seat) lend(m *message, h *handler) {
	c := s.current
	*c = Claimed{m: m, e: m.e, gen: m.gen, wholeAt: c}
	s.message, s.gen, s.call = m, m.gen, m.call
	m.handling, m.inline = true, h.inline
	if call := m.call; call != nil {
		c.call, c.callGen, s.callGen, m.call = call, call.gen, call.gen, nil
		call.start(h.tally)
	}
	if m.offer != nil || h.inline && m.size > MaxInlineRead {
		c.wholeAt = nil
	}
	if m.offer == nil {
		m.e.conn.Counts.Received(m.size)
	} else {
		m.e.conn.Count(count.MessagesReceived, 1)
	}
}

// callOut runs the handler of the current message, without the lock.
func (s *seat) callOut(run Handler, from *progress.Peer, header []byte) {
	m := s.message
	defer func() {
		if s.calledOut {
			s.rescue(recover(), from)
		}
	}()
	s.calledOut = true
	run(s.face, from, m.id(), m.size, header)
	s.calledOut = false
}

// rescue follows a handler that has not returned. It carries on after a panic,
// whose value may be of any type. A goroutine that exits cannot be stopped.
func (s *seat) rescue(value any, from *progress.Peer) {
	m := s.message
	if value != nil {
		s.calledOut, s.panicked = false, true
		m.e.conn.Env.Log.Error("a handler panicked", "id", m.id(), "peer", from.Addr, "panic", value, "stack", string(debug.Stack()))
		return
	}
	if m.inPoll {
		// The link cannot know that the frame was delivered, and would deliver it again.
		e := m.e
		e.loop.AbandonPoll()
		s.calledOut, s.current.wholeAt = false, nil
		e.conn.Owner.Fail(fmt.Errorf("%w: %w", transport.ErrPeerLost, errHandlerExited))
		e.loop.Unlock()
	}
}

// run runs the handler of m, and lets go of the lock meanwhile.
func (s *seat) run(m *message, h *handler) {
	e, run, header := m.e, h.run, m.headerBytes()
	s.lend(m, h)
	e.loop.UnlockOnly()
	s.callOut(run, &e.conn.Peer, header)
	e.loop.Lock()
	s.takeBack()
}

// exited takes the lock and ends a run whose goroutine is exiting. It reports false
// if the cause is a panic of weft's own, which holds the lock.
func (s *seat) exited(loop *progress.Loop) bool {
	if !s.calledOut {
		return false
	}
	s.calledOut = false
	loop.Lock()
	s.takeBack()
	return true
}

// takeBack follows the handler. It drops what that has neither read nor kept.
func (s *seat) takeBack() {
	m := s.message
	shard := m.e.shard
	m.handling, s.current.wholeAt = false, nil
	switch {
	case m.inPoll:
		m.gen++
		m.data, m.inPoll = nil, false
	case m.borrowed:
		m.gen++
		m.freeCopy()
	case m.released:
		m.freeIfUnused()
	case m.gen == s.gen && !m.kept:
		m.discard()
	}
	if s.call != nil || s.panicked {
		s.settle(shard)
	}
}

// settle fails a call that its handler has left unanswered.
func (s *seat) settle(shard *Shard) {
	call, panicked := s.call, s.panicked
	s.call, s.panicked = nil, false
	if panicked {
		shard.handlerPanics++
	}
	if call == nil || call.gen != s.callGen {
		return
	}
	if m := call.unread(); m != nil && call.abandoned {
		m.discard()
	}
	switch {
	case call.answered:
	case panicked:
		call.fail("the handler panicked")
	case !call.kept:
		call.fail("the handler returned without an answer")
	}
}
