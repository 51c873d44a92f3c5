package msg

// Active messages wait in their endpoint's inbox, and its handlers run one at a time.

import (
	"time"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// stallAfter is how long a handler may run before the offers behind it are fetched.
const stallAfter = time.Millisecond

// A Handler is given each active message with its id. It finds the message in Current.
type Handler func(from *progress.Peer, id uint16, size int, header []byte)

type handler struct {
	run    Handler
	inline bool
}

// inbox holds an endpoint's active messages.
type inbox struct {
	// Current is the message whose handler is running. Only that may use it.
	Current *Claimed

	scheduled bool // its handler is ready or running
	calledOut bool // the handler is running; only its goroutine uses this
	actives   list.List[*message]
	ready     list.Node[progress.Handling]
	backlogs  map[uint16]*backlog

	// A whole message whose handler can run next is borrowed: it has no record of
	// its own and takes no part of MaxBuffered, unless it is kept. Its data lies
	// in the link's buffer if its handler is inline.
	borrowed        message
	borrowedCallGen uint32
	borrowedNext    bool    // it waits for its handler, and comes before actives
	running         Claimed // what Current was, for a message that is not borrowed

	behindHandler list.List[*offer]
	stallTimer    progress.Timer
	handled       uint64
	handledSeen   uint64 // by stallTimer
}

// A backlog is one endpoint's messages for an id that has no handler.
type backlog struct {
	e        *Messages
	messages list.List[*message]
	node     list.Node[*backlog]
}

// Handle sets the handler of an id, or removes it.
func (d *Domain) Handle(id uint16, run Handler, inline bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	h := handler{run, inline && run != nil}
	d.group.Depend(-len(d.handlers))
	if d.handlers[id] = h; run == nil {
		delete(d.handlers, id)
	}
	d.group.Depend(len(d.handlers))
	for _, s := range *d.shards.Load() {
		s.loop.Lock()
		s.setHandler(id, h)
		s.loop.Unlock()
	}
}

func (s *Shard) setHandler(id uint16, h handler) {
	if missing := int(id) + 1 - len(s.handlers); missing > 0 {
		s.handlers = append(s.handlers, make([]handler, missing)...)
	}
	s.handlers[id] = h
	for h.run != nil && s.unhandled[id] != nil {
		b := s.unhandled[id].First()
		b.e.queueBorrowed()
		for !b.messages.Empty() {
			m := b.messages.Last()
			m.queue.Remove()
			b.e.actives.PushFront(&m.queue, m)
			b.e.watchOffer(m)
		}
		b.e.pruneBacklog(id)
		b.e.schedule()
	}
}

func (s *Shard) handlerOf(id uint64) handler {
	if id < uint64(len(s.handlers)) {
		return s.handlers[id]
	}
	return handler{}
}

func (e *Messages) keepForHandler(m *message) {
	s, id := e.shard, uint16(m.entry.Tag)
	b := e.backlogs[id]
	if b == nil {
		if e.backlogs == nil {
			e.backlogs = make(map[uint16]*backlog)
		}
		if s.unhandled == nil {
			s.unhandled = make(map[uint16]*list.List[*backlog])
		}
		if s.unhandled[id] == nil {
			s.unhandled[id] = new(list.List[*backlog])
		}
		b = &backlog{e: e}
		e.backlogs[id] = b
		s.unhandled[id].Push(&b.node, b)
	}
	b.messages.Push(&m.queue, m)
}

// pruneBacklog forgets a backlog that is empty.
func (e *Messages) pruneBacklog(id uint16) {
	if b := e.backlogs[id]; b.messages.Empty() {
		delete(e.backlogs, id)
		if b.node.Remove(); e.shard.unhandled[id].Empty() {
			delete(e.shard.unhandled, id)
		}
	}
}

// onActive handles the first frame of an eager active message or call.
func (e *Messages) onActive(h transport.Header, payload []byte) {
	prefix := 0
	if h.Op == wire.Call {
		prefix = wire.CallHeaderSize
	}
	if h.A > uint64(prefix+wire.MaxHeader) || h.A > uint64(len(payload)) {
		e.conn.Broke("an active message's header is too long")
		return
	}
	header := int(h.A)
	if !e.admitEager(header, h.B, len(payload)-header) {
		return
	}
	var call *servedCall
	if h.Op == wire.Call {
		if call = e.admitCall(payload[:header]); call == nil {
			return
		}
	}
	if header, payload = header-prefix, payload[prefix:]; !e.scheduled && !e.answersPileUp() && len(payload) == header+int(h.B) {
		e.borrowed.call = call
		if call != nil {
			e.borrowedCallGen = call.gen
		}
		e.deliver(h.Aux, header, payload)
		return
	}
	m := e.bufferMessage(uint64(h.Aux), header, int(h.B))
	m.active = true
	call.carriedBy(m)
	e.buffer(m, payload)
}

func (e *Messages) enqueueActive(m *message) {
	e.actives.Push(&m.queue, m)
	e.watchOffer(m)
	e.schedule()
}

// Handling reports whether one of the endpoint's handlers is running or about to.
func (e *Messages) Handling() bool { return e.scheduled }

// schedule has somebody run the endpoint's next handler.
func (e *Messages) schedule() {
	if !e.scheduled {
		e.scheduled = true
		e.loop.Ready(&e.ready, e, e.conn.Batches)
	}
}

// RunHandler implements [progress.Handling]. Its own code is the short path, for a borrowed message.
func (e *Messages) RunHandler() {
	m := &e.borrowed
	h := e.shard.handlerOf(m.entry.Tag)
	if !e.borrowedNext || h.run == nil || e.conn.ClosedHere {
		e.runQueued()
		return
	}
	e.borrowedNext = false
	e.lend()
	e.loop.UnlockOnly()
	e.calledOut = true
	h.run(&e.conn.Peer, uint16(m.entry.Tag), m.size, m.eagerHeader())
	e.calledOut = false
	e.loop.Lock()
	e.freeBorrowedData()
	e.takeBack()
	e.handlerEnded()
}

// HandlerExited implements [progress.Handling].
func (e *Messages) HandlerExited() {
	if !e.calledOut {
		return // the panic is weft's own, and the lock is held
	}
	e.calledOut = false
	e.loop.Lock()
	defer e.loop.UnlockAfterExit()
	if e.borrowed.handling {
		e.freeBorrowedData()
		e.takeBack()
	} else {
		e.endRunning()
	}
	e.handlerEnded()
}

func (e *Messages) runQueued() {
	if e.paused = e.answersPileUp(); e.paused {
		return
	}
	m, h := e.nextActive()
	if m == nil {
		e.scheduled = false
		return
	}
	m.handling, m.inline = true, h.inline
	c := m.claimed()
	if m.call != nil {
		c.call, c.callGen, m.call = m.call, m.call.gen, nil
	}
	if *e.Current, e.running = c, c; m.offer == nil {
		e.Current.whole = true
		e.conn.Counts.Received(m.size)
	} else {
		e.conn.Counts[count.MessagesReceived]++
	}
	id, size, header := uint16(m.entry.Tag), m.size, m.headerBytes()
	e.loop.UnlockOnly()
	e.calledOut = true
	h.run(&e.conn.Peer, id, size, header)
	e.calledOut = false
	e.loop.Lock()
	e.endRunning()
	e.handlerEnded()
}

// nextActive takes the next message that has a handler.
func (e *Messages) nextActive() (*message, handler) {
	e.queueBorrowed()
	for !e.actives.Empty() {
		m := e.actives.First()
		if e.shard.closed || m.gone() || m.call != nil && m.call.abandoned {
			m.drop()
			continue
		}
		if m.queue.Remove(); m.offer != nil && m.offer.waiting.In(&e.behindHandler) {
			m.offer.waiting.Remove()
		}
		if h := e.shard.handlerOf(m.entry.Tag); h.run != nil {
			return m, h
		}
		e.keepForHandler(m)
	}
	return nil, handler{}
}

// endRunning follows the handler of a message that was queued.
func (e *Messages) endRunning() {
	c := &e.running
	m := c.m
	m.handling, e.Current.whole = false, false
	switch {
	case m.released:
		m.freeIfUnused()
	case m.gen == c.gen && (!m.kept || c.abandoned()):
		m.discard()
	case m.offer == nil && !m.held:
		m.hold()
	}
	if c.call != nil {
		c.failUnlessKept(unanswered)
	}
}

const unanswered = "the handler returned without an answer"

func (e *Messages) handlerEnded() {
	e.topUp()
	e.handled++
	if e.scheduled = !e.actives.Empty(); e.scheduled {
		e.loop.ReadyAgain(&e.ready, e)
	}
}

// watchOffer sees to it that an offer in the inbox is fetched if a handler before
// it blocks, since that may be waiting for the sender, as the sender is for this.
func (e *Messages) watchOffer(m *message) {
	f := m.offer
	if f == nil || f.Flags&(wire.OfferSync|wire.OfferEarly) != 0 || f.answered || f.transfer != nil || f.waiting.Listed() {
		return
	}
	e.behindHandler.Push(&f.waiting, f)
	if !e.stallTimer.Set() {
		if e.handledSeen = e.handled; e.stallTimer.Fire == nil {
			e.stallTimer.Fire = e.checkStall
		}
		e.loop.After(&e.stallTimer, stallAfter)
	}
}

func (e *Messages) checkStall() {
	const maxFetched = 256
	stalled := e.handled == e.handledSeen && !e.ready.Listed() && !e.paused
	for n := 0; stalled && n < maxFetched && !e.behindHandler.Empty(); n++ {
		if f := e.behindHandler.Pop(); e.shard.handlerOf(f.message.entry.Tag).run != nil {
			e.fetchEarly(f)
		}
	}
	if e.handledSeen = e.handled; !e.behindHandler.Empty() && e.conn.Err == nil {
		e.loop.After(&e.stallTimer, stallAfter)
	}
}
