package msg

// A message that cannot take the short path waits in a queue. It then goes
// eagerly, on the receiver's credit, or is offered.

import (
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/flow"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const nameActive = "send active message"

// A send is a message, a call or an answer on its way. Its Tag is the tag, the
// handler's id or, for an answer, that of the call.
type send struct {
	progress.Op
	e      *Messages
	work   conn.Work
	member list.Node[*send] // in sends
	buf    layout.Cursor
	header []byte // of an active message or a call
	off    int
	began  time.Duration // It is when its data began to leave, if that is timed.

	frame    transport.Op // that it begins with if it goes eagerly
	protocol choose.Protocol
	entry    choose.Entry
	flags    choose.Flags
	aux      uint16 // of an answer
	started  bool   // the peer has heard of it
	ending   bool   // its outcome is known, but its buffer may still be in use

	offerID  uint64
	transfer *move.Transfer // if it is offered, or lies in a region
	outcome  error
	call     *call // whose data it is; that waits for it, and nobody else does
	answers  *servedCall
	ended    func(error) // of a notice, in place of a request
}

// Name implements [progress.Owner].
func (s *send) Name() string {
	switch s.frame {
	case wire.Active:
		return nameActive
	case wire.Answer:
		return "reply"
	}
	return "send"
}

func checkMessage(headerSize int, buf layout.Buffer) error {
	if headerSize > wire.MaxHeader {
		return fmt.Errorf("a header of %d bytes is longer than the limit of %d", headerSize, wire.MaxHeader)
	}
	return buf.Err()
}

// newSend returns a send that has failed already if it cannot start.
func (e *Messages) newSend(frame transport.Op, tag uint64, headerSize int, buf layout.Buffer, flags choose.Flags) *send {
	s, _ := e.shard.sends.Get().(*send)
	if s == nil {
		s = new(send)
		s.Init(e.loop, &e.shard.sends, s, progress.AwaitsAnswer)
		s.work = conn.NewWork(s, nil, conn.Messages)
	}
	s.frame = frame
	s.SetStatus(tag, 0, &e.conn.Peer)
	err := checkMessage(headerSize, buf)
	if err == nil {
		err = e.conn.Usable()
	}
	if err != nil {
		s.Complete(err)
		return s
	}
	s.e, s.flags = e, flags
	s.SetLen(buf.Len())
	s.work.Aim(conn.Messages)
	s.off, s.began, s.offerID, s.aux, s.started, s.ending = 0, 0, 0, 0, false, false
	s.buf.Reset(buf)
	e.sends.Push(&s.member, s)
	return s
}

func (e *Messages) startSend(frame transport.Op, tag uint64, header []byte, buf layout.Buffer, flags choose.Flags) *send {
	e.pollForCredit(len(header), buf.Len())
	s := e.newSend(frame, tag, len(header), buf, flags)
	if !s.Done() {
		s.copyHeader(0, header)
		s.submit()
	}
	return s
}

// copyHeader gives the send a copy of header, behind room for a prefix.
func (s *send) copyHeader(prefix int, header []byte) {
	s.header = s.e.conn.Env.Buffers.Get(prefix + len(header))
	copy(s.header[prefix:], header)
}

// submit chooses the protocol and queues the send.
func (s *send) submit() {
	if s.choose(s.flags) {
		s.e.conn.Submit(&s.work, s.flags)
	}
}

// choose sets the protocol, or fails the send.
func (s *send) choose(flags choose.Flags) bool {
	if s.buf.Buffer().InFile() {
		s.buf.Reset(s.attach().Preload())
	}
	if s.buf.Buffer().InFile() {
		s.protocol, s.entry = choose.RndvPipeline, choose.Entry{}
		return true
	}
	path, route, buf := s.e.path, s.e.conn.Route, s.buf.Buffer()
	local := choose.Heap
	if r := path.RegionOf(buf); r != nil {
		local = s.attach().Hold(r)
	}
	if s.Len <= route.Unchosen && flags&choose.Sync == 0 && local != choose.GPU {
		s.protocol, s.entry = route.OneFrame(s.Len), choose.Entry{}
		return true
	}
	operation := choose.Active
	if s.frame == wire.Tag {
		operation = choose.Send
	}
	var err error
	if s.protocol, s.entry, err = path.ChooseForMessage(operation, flags, buf, local); err != nil {
		s.finish(err)
	} else if s.skipsOffer(flags) {
		s.goEagerly()
	}
	return err == nil
}

func (s *send) attach() *move.Transfer {
	if s.transfer == nil {
		s.transfer = s.e.path.New(s, s.buf.Buffer())
	}
	return s.transfer
}

func (s *send) cost() int64 { return int64(len(s.header) + s.Len + flow.Overhead) }

// Move implements [conn.Mover].
func (s *send) Move(budget int) int {
	if s.call != nil && !s.started {
		s.call.stamp(s.header)
	}
	switch {
	case !s.protocol.Eager():
		return s.offer()
	case s.started || s.frame == wire.Answer:
		return s.sendFrame(budget)
	}
	switch s.e.afford(s) {
	case askedForCredit:
		return conn.Blocked
	case mustOffer:
		if s.entry.Contested() {
			s.protocol = choose.RndvPipeline // still through the ring
		} else {
			s.choose(s.flags | choose.Sync) // those protocols need no credit
		}
		return 0
	}
	return s.sendFrame(budget)
}

// sendFrame sends one frame of an eager message or answer. The first holds as
// much as fits, and More or AnswerData frames follow.
func (s *send) sendFrame(budget int) (n int) {
	e, l := s.e, s.e.conn
	inPlace, answer := s.protocol == choose.EagerInPlace, s.frame == wire.Answer
	switch {
	case !s.started:
		if n = s.sendFirstFrame(inPlace); n == conn.Blocked {
			return s.blockedOrFaulted()
		}
		l.Counts.Prepared(s.protocol, s.Len, inPlace)
		s.started = true
		s.beginTiming()
		if answer {
			l.NoteIssued(1)
		} else {
			e.credit -= s.cost()
		}
	case answer:
		h := transport.Header{Op: wire.AnswerData, A: s.Tag, B: uint64(s.off)}
		if n = e.path.Emit(h, &s.buf, s.off, min(s.Len-s.off, budget), inPlace); n == conn.Blocked {
			return s.blockedOrFaulted()
		}
		l.NoteIssued(n)
	default:
		h := transport.Header{Op: wire.More, B: uint64(s.off)}
		if n = e.path.Emit(h, &s.buf, s.off, min(s.Len-s.off, budget), inPlace); n == conn.Blocked {
			return s.blockedOrFaulted()
		}
	}
	s.off += n
	if s.off == s.Len {
		s.work.Leave()
		if !answer {
			l.NoteIssued(1)
		}
		s.succeed()
	}
	return n
}

func (s *send) blockedOrFaulted() int {
	if err := s.buf.Fault(); err != nil {
		s.Cancel(err)
		return 0
	}
	return conn.Blocked
}

func (s *send) sendFirstFrame(inPlace bool) int {
	h, route := transport.Header{Op: s.frame, Aux: s.aux, A: s.Tag, B: uint64(s.Len)}, s.e.conn.Route
	if s.frame == wire.Active || s.frame == wire.Call {
		h.Aux, h.A = uint16(s.Tag), uint64(len(s.header))
	}
	n := min(s.Len, route.Fragment-len(s.header))
	// A link that gathers can also read the later frames straight to their place.
	if inPlace || n < s.Len && route.Caps.MaxGather > 0 {
		n = 0
	}
	return s.e.path.EmitBuffered(h, s.header, &s.buf, 0, n)
}

func (s *send) offerFlags() (flags uint16) {
	switch s.frame {
	case wire.Active:
		flags = wire.OfferActive
	case wire.Call:
		flags = wire.OfferActive | wire.OfferCall
	case wire.Answer:
		return wire.OfferAnswer
	}
	switch {
	case s.flags&choose.Sync != 0:
		flags |= wire.OfferSync
	case s.Len <= choose.SmallSend:
		flags |= wire.OfferEarly
	}
	return flags
}

func (s *send) goesWhole() bool {
	return s.frame == wire.Tag && s.flags&choose.Sync != 0 && s.Len <= wire.MaxWhole && s.e.outgoingWeight < wire.MaxWhole &&
		s.protocol == choose.RndvPipeline && !s.buf.Buffer().Staged()
}

// offer says where the message lies. The receiver fetches it as it sees fit, and answers with Finish.
func (s *send) offer() int {
	e, l := s.e, s.e.conn
	weight := wire.Weight(len(s.header))
	// Answers weigh nothing, so that they never wait for messages that have not been received.
	if s.frame != wire.Answer && e.outgoingWeight+weight > wire.MaxOffers {
		return conn.Blocked
	}
	whole := s.goesWhole()
	source, flags, ready := s.attach().Expose(s.protocol)
	if !ready {
		return conn.Blocked
	}
	flags |= s.offerFlags()
	payload := append(source.Append(l.Env.Scratch()), s.header...)
	if whole {
		payload, flags = payload[:len(payload)+s.Len], flags|wire.OfferWhole
		s.buf.Pack(payload[len(payload)-s.Len:], 0)
	}
	if whole && s.buf.Fault() != nil {
		return s.blockedOrFaulted()
	}
	if !l.Send(transport.Header{Op: wire.Offer, Aux: flags, A: s.Tag, B: e.outgoing.Next()}, payload) {
		return conn.Blocked
	}
	if s.frame == wire.Answer {
		s.answers.freeSlot() // The caller may read the answer long after it has used the slot again.
	} else {
		e.outgoingWeight += weight
	}
	s.offerID, s.started = e.outgoing.Add(s), true
	s.transfer.Offered(s.offerID, flags)
	s.work.Leave()
	return 0
}

func (e *Messages) onPull(h transport.Header, payload []byte) {
	if s := e.outgoing.Get(h.A); s != nil && !s.ending {
		s.beginTiming()
		s.transfer.Pulled(wire.GPU(h.Aux), payload)
	}
}

func (e *Messages) onFinish(h transport.Header) {
	if h.B > uint64(e.outgoingWeight) {
		e.conn.Broke("it finished an offer that was not made")
		return
	}
	e.outgoingWeight -= int(h.B)
	e.conn.Retry(conn.Messages)
	s := e.outgoing.Get(h.A)
	if s == nil {
		return
	}
	e.outgoing.Remove(h.A)
	ending := s.ending // then its Withdraw is on the way, and drops even a message that is whole
	switch s.transfer.Finished(); {
	case ending:
	case wire.Result(h.Aux) != wire.OK && s.frame == wire.Answer:
		s.finish(nil) // An answer that its caller no longer wants is dropped, and that is no error.
	case wire.Result(h.Aux) != wire.OK:
		s.finish(transport.ErrCanceled)
	default:
		s.succeed()
	}
}

func (s *send) succeed() {
	s.e.conn.Counts.Sent(s.Len)
	if s.began != 0 {
		s.learn()
	}
	if s.entry.Contested() && s.entry.Sent(s.Len) {
		s.entry.EndRound(s.e.loop.Now())
	}
	s.finish(nil)
}

// Cancel takes the send back from wherever it is, and tells the peer if need be.
func (s *send) Cancel(err error) {
	if s.ending {
		return
	}
	switch e := s.e; {
	case s.offerID != 0:
		if !s.transfer.ExposedToDevice() {
			e.outgoing.Remove(s.offerID)
		}
		e.conn.Post(transport.Header{Op: wire.Withdraw, A: s.offerID}, nil)
	case s.frame == wire.Answer:
		e.conn.Post(transport.Header{Op: wire.Answer, Aux: wire.AnswerAux(wire.Withdrawn, 0), A: s.Tag}, nil)
	case s.started:
		e.conn.Post(transport.Header{Op: wire.Abandon}, nil)
	}
	s.finish(err)
}

// finish decides the outcome. The send completes once nothing can touch its buffer.
func (s *send) finish(err error) {
	s.ending, s.outcome = true, err
	s.e.conn.Withdraw(&s.work)
	s.member.Remove()
	if s.answers != nil {
		s.answers.answerEnded(s)
	}
	if s.transfer != nil {
		s.transfer.Release()
	} else {
		s.Released(false)
	}
}

// Moved implements [move.Sink]. Only the offer's Finish ends the send.
func (s *send) Moved(error) {}

// Released implements [move.Sink].
func (s *send) Released(bool) {
	err, c := s.outcome, s.call
	if c != nil {
		c.noteSent(s)
	}
	if s.header != nil {
		s.e.conn.Env.Buffers.Put(s.header)
	}
	s.e.outgoing.Remove(s.offerID)
	s.e, s.header, s.transfer, s.outcome, s.call = nil, nil, nil, nil, nil
	s.buf.Forget()
	switch ended := s.ended; {
	case c != nil:
		s.Free()
		c.sendEnded(err)
	case ended != nil:
		s.ended = nil
		s.Free()
		ended(err)
	default:
		s.Complete(err)
	}
}
