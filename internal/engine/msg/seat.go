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
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// MaxInlineRead is the longest message that an inline handler can read without waiting.
// No link has a longer frame that is not Bulk.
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

// run runs the handler of m, which is in no queue, and lets go of the lock meanwhile.
func (s *seat) run(m *message, h *handler) {
	e, run, c := m.e, h.run, s.current
	c.m, c.e, c.call, c.gen, c.wholeAt = m, e, m.call, m.gen, c
	s.message, s.gen = m, m.gen
	m.handling, m.inline = true, h.inline
	header := m.eagerHeader()
	if m.borrowed {
		e.conn.Counts.Received(m.size)
	} else {
		header = s.lendQueued(m)
	}
	if m.call != nil {
		s.startCall(m, h)
	}
	defer func() {
		if s.calledOut {
			s.rescue(recover())
		}
	}()
	if m.inPoll {
		e.loop.EnterInline()
	} else {
		e.loop.UnlockOnly()
	}
	s.calledOut = true
	run(s.face, &e.conn.Peer, m.id(), m.size, header)
	s.calledOut = false
	if m.inPoll {
		e.loop.LeaveInline()
		m.data, m.inPoll = nil, false
	} else {
		e.loop.Lock()
	}
	// A borrowed message that needs nothing more is taken back here, without a call.
	if m.borrowed && (s.call == nil || s.call.gen != s.callGen) && len(m.data) <= shortBytes {
		m.handling, c.wholeAt, s.call = false, nil, nil
		m.gen++
		return
	}
	s.takeBack()
}

// lendQueued is the part of run for a message that has a record. It returns its header.
func (s *seat) lendQueued(m *message) []byte {
	if m.offer != nil || m.inline && m.size > MaxInlineRead {
		s.current.wholeAt = nil
	}
	if m.offer == nil {
		m.e.conn.Counts.Received(m.size)
	} else {
		m.e.conn.Count(count.MessagesReceived, 1)
	}
	return m.headerBytes()
}

func (s *seat) startCall(m *message, h *handler) {
	call := m.call
	s.call, s.callGen, s.current.callGen, m.call = call, call.gen, call.gen, nil
	call.start(h.tally)
}

// rescue follows a handler that has not returned. After a panic, whose value may be
// of any type, it ends the run. A goroutine that exits cannot be stopped.
func (s *seat) rescue(value any) {
	m := s.message
	e := m.e
	switch {
	case value != nil:
		s.calledOut, s.panicked = false, true
		e.conn.Env.Log.Error("a handler panicked", "id", m.id(), "peer", e.conn.Peer.Addr, "panic", value, "stack", string(debug.Stack()))
		if m.inPoll {
			e.loop.LeaveInline()
			m.data, m.inPoll = nil, false
		} else {
			e.loop.Lock()
		}
		s.takeBack()
	case m.inPoll:
		// The link cannot know that the frame was delivered, and would deliver it again.
		e.loop.AbandonPoll()
		s.calledOut, s.current.wholeAt = false, nil
		e.conn.Owner.Fail(fmt.Errorf("%w: %w", transport.ErrPeerLost, errHandlerExited))
		e.loop.Unlock()
	}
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
		// It may have passed the message to a goroutine without Keep, whose answer must not go to a later call.
		s.init(shard.domain)
	}
}
