package msg

// Active messages wait in their endpoint's inbox, and its handlers run one at a time.

import (
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// stallAfter is how long a handler may run before the offers behind it are fetched.
const stallAfter = time.Millisecond

// An inboxState says what an endpoint's handlers are doing.
type inboxState uint8

const (
	inboxIdle     inboxState = iota
	inboxBorrowed            // The borrowed message waits for its handler, and comes before the others.
	inboxBusy                // A handler is ready or running.
	inboxPaused              // The next handler waits for its data, or for answers to leave.
)

// inbox holds an endpoint's active messages.
type inbox struct {
	state   inboxState
	seat    seat
	actives list.List[*message]
	backlogs

	behindHandler list.List[*offer]
	stallTimer    progress.Timer
	handled       uint64
	handledSeen   uint64 // It is what handled was when stallTimer was set.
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
		call = e.admitCall(h.Aux, payload[:header])
		if call == nil {
			return
		}
	}
	header, payload = header-prefix, payload[prefix:]
	if len(payload) == header+int(h.B) && !e.shard.leaving && !e.answersPileUp() {
		e.deliver(h.Aux, header, payload, call)
	} else {
		e.bufferActive(h.Aux, header, int(h.B), payload, call)
	}
}

func (e *Messages) bufferActive(id uint16, header, size int, payload []byte, call *servedCall) {
	m := e.bufferMessage(uint64(id), header, size)
	m.active = true
	call.carriedBy(m)
	e.buffer(m, payload)
}

// deliver is the short path, for a message that is one frame. If its handler can
// run next, the message needs no record.
func (e *Messages) deliver(id uint16, header int, payload []byte, call *servedCall) (more bool) {
	switch h := e.shard.handlerOf(uint64(id)); {
	case h.station != nil && h.station.hasRoom():
		s := h.station.newSeat()
		s.start(s.borrow(e, id, header, payload, call)).copyFrom(payload)
	case h.station != nil || e.state != inboxIdle:
		e.bufferActive(id, header, len(payload)-header, payload, call)
	case h.inline && e.loop.MayRunInline():
		m := e.seat.borrow(e, id, header, payload, call)
		m.data, m.inPoll, e.state = payload, true, inboxBusy
		e.seat.run(m, h)
		e.state = inboxIdle
		if !e.actives.Empty() {
			e.schedule()
		}
		e.topUp()
	default:
		m := e.seat.borrow(e, id, header, payload, call)
		if layout.CopyShort(m.short[:], payload) {
			m.data = m.short[:len(payload)]
		} else {
			m.copyFrom(payload)
		}
		e.state = inboxBorrowed
		e.loop.Ready(&e.seat.ready, e, e.conn.Batches)
	}
	return !e.loop.Halted()
}

// arriveActive queues an active message that is whole, or an offer.
func (e *Messages) arriveActive(m *message) {
	switch h := e.shard.handlerOf(m.entry.Tag); {
	case m.call != nil && e.shard.leaving:
		m.refuse(shuttingDown)
	case h.station != nil && !e.answersPileUp():
		h.station.add(m)
	default:
		if h.run == nil {
			m.call.awaitHandler()
		}
		e.enqueue(m)
	}
}

func (e *Messages) enqueue(m *message) {
	e.actives.Push(&m.queue, m)
	e.watchOffer(m)
	e.schedule()
}

// putBack returns m to the head of the inbox, since its id has another handler now.
func (e *Messages) putBack(m *message) {
	e.queueBorrowed()
	e.actives.PushFront(&m.queue, m)
	e.watchOffer(m)
	e.schedule()
}

// queueBorrowed puts a borrowed message that still waits where the others are.
func (e *Messages) queueBorrowed() {
	if e.state == inboxBorrowed {
		m := e.seat.borrowed.unborrow()
		e.actives.PushFront(&m.queue, m)
		e.state = inboxBusy
	}
}

// schedule has somebody run the endpoint's next handler.
func (e *Messages) schedule() {
	if e.state == inboxIdle {
		e.state = inboxBusy
		e.loop.Ready(&e.seat.ready, e, e.conn.Batches)
	}
}

func (e *Messages) pause() {
	e.state = inboxPaused
	e.shard.pausedInboxes++
}

// resume has an inbox that is paused looked at again.
func (e *Messages) resume() {
	if e.state == inboxPaused {
		e.state = inboxIdle
		e.shard.pausedInboxes--
		e.schedule()
	}
}

// RunHandler implements [progress.Handling].
func (e *Messages) RunHandler() {
	m := &e.seat.borrowed
	h := e.shard.handlerOf(m.entry.Tag)
	if e.state == inboxBorrowed && h.run != nil && h.station == nil && (m.call == nil && !e.conn.ClosedHere() || m.wanted()) {
		e.state = inboxBusy
	} else {
		m, h = e.nextActive()
	}
	if m != nil {
		e.seat.run(m, h)
		e.handlerEnded()
	}
}

// HandlerExited implements [progress.Handling].
func (e *Messages) HandlerExited() {
	if e.seat.exited(e.loop) {
		e.handlerEnded()
		e.loop.UnlockAfterExit()
	}
}

// nextActive takes the next message whose handler can run. If there is none, it
// leaves the inbox idle or paused.
func (e *Messages) nextActive() (*message, *handler) {
	e.queueBorrowed()
	for !e.actives.Empty() {
		m := e.actives.First()
		h := e.shard.handlerOf(m.entry.Tag)
		switch {
		case !m.wanted():
			m.dropUnwanted()
		case e.answersPileUp():
			e.pause()
			return nil, nil
		case h.inline && !m.whole() && m.size <= MaxInlineRead:
			e.pause()
			m.offer.fetchForHandler()
			return nil, nil
		case h.run == nil:
			m.unqueue()
			e.keepForHandler(m)
		case h.station != nil:
			m.unqueue()
			h.station.add(m)
		default:
			m.unqueue()
			e.fetchAhead()
			return m, h
		}
	}
	e.state = inboxIdle
	return nil, nil
}

// wanted reports whether the handler of an active message should still run.
func (m *message) wanted() bool {
	return !m.gone() && !m.e.shard.closed && (m.call == nil || !m.call.abandoned && !m.call.late())
}

func (m *message) dropUnwanted() {
	if m.call != nil && !m.call.abandoned && m.e.conn.Err() == nil {
		m.refuse("its deadline had passed")
	} else {
		m.drop()
	}
}

func (e *Messages) handlerEnded() {
	e.topUp()
	e.handled++
	if e.actives.Empty() {
		e.state = inboxIdle
	} else {
		e.loop.ReadyAgain(&e.seat.ready, e)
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
		e.handledSeen = e.handled
		e.loop.After(&e.stallTimer, stallAfter)
	}
}

// fetchAhead keeps a link that moves data in frames busy while a handler runs. Otherwise
// each offer would wait for its handler, and then for a round trip.
func (e *Messages) fetchAhead() {
	const most = 2 * progress.LongStep
	for e.path.Shared == nil && e.path.RDMA == nil && !e.behindHandler.Empty() && e.Held()+int64(e.behindHandler.First().message.size) <= most {
		e.fetchFirstBehind()
	}
}

func (e *Messages) fetchFirstBehind() {
	if f := e.behindHandler.Pop(); e.shard.handlerOf(f.message.entry.Tag).run != nil {
		e.fetchEarly(f)
	}
}

func (e *Messages) checkStall() {
	const maxFetched = 256
	stalled := e.handled == e.handledSeen && !e.seat.ready.Listed() && e.state != inboxPaused
	for n := 0; stalled && n < maxFetched && !e.behindHandler.Empty(); n++ {
		e.fetchFirstBehind()
	}
	e.handledSeen = e.handled
	if !e.behindHandler.Empty() && e.conn.Err() == nil {
		e.loop.After(&e.stallTimer, stallAfter)
	}
}
