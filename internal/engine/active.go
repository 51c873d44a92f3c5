package engine

import (
	"context"

	"github.com/weft-hpc/weft/internal/credit"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A Handler is given each active message with its id. The header is valid until it returns.
type Handler func(c Claimed, id uint16, size int, header []byte)

// handlers runs a worker's handlers. They run on goroutines started for the
// purpose, and inside Region.Wait, but never inside a call that waits for an
// operation: a handler that blocked there would hold that call up.
type handlers struct {
	byHandlerID []Handler
	unhandled   list[message]  // their ids have no handler
	ready       list[Endpoint] // have messages and no running handler
	blocking    list[Endpoint] // have offers in their inbox
	summoned    bool           // a goroutine has been started and has not run yet
	serveFunc   func()
	lender      op // what a Region.Wait awaits
}

// inbox holds an endpoint's active messages.
type inbox struct {
	next         *message // from the short path; it comes before actives
	actives      list[message]
	readyAt      node[Endpoint] // in ready
	scheduled    bool           // it is in ready, or its handler is running
	blocks       node[Endpoint] // in blocking
	queuedOffers int
	handled      uint64
	handledSeen  uint64 // by the watchdog
}

// Handle sets the handler of an id, or removes it.
func (w *Worker) Handle(id uint16, h Handler) {
	w.lock()
	defer w.unlock()
	if missing := int(id) + 1 - len(w.byHandlerID); missing > 0 {
		w.byHandlerID = append(w.byHandlerID, make([]Handler, missing)...)
	}
	if w.byHandlerID[id] != nil {
		w.dependents--
	}
	if w.byHandlerID[id] = h; h == nil {
		return
	}
	w.dependents++
	for n := w.unhandled.tail; n != nil; {
		m := n.value
		if n = n.prev; m.entry.Tag == uint64(id) {
			m.queue.remove()
			m.ep.queueNext()
			m.ep.actives.pushFront(&m.queue, m)
			m.ep.schedule()
		}
	}
}

// receiveActive is Receive for an Active frame. Its own code is the short path:
// a whole message whose handler can run next, and which therefore takes no part
// of MaxBuffered unless it stays.
func (e *Endpoint) receiveActive(h transport.Header, payload []byte) (more bool) {
	w, n := e.w, len(payload)
	m := w.spareMsgs
	if m == nil || e.scheduled || h.A > wire.MaxHeader || h.A > uint64(n) || h.B != uint64(n)-h.A ||
		e.partial.arriving() || !e.account.Spend(int64(n+credit.Overhead)) {
		return e.receiveSlowly(h, payload)
	}
	w.spareMsgCount--
	w.spareMsgs, m.ep, e.next = m.nextSpare, e, m
	m.entry.Tag, m.size, m.header, m.active = uint64(h.Aux), int(h.B), uint16(h.A), true
	e.arrivals++
	if n <= inlineBytes {
		m.data = m.inline[:n]
	} else {
		m.data = w.buffers.Get(n)
	}
	if !layout.CopyShort(m.data, payload) {
		copy(m.data, payload)
	}
	e.schedule()
	return !w.halt
}

// queueNext puts a message from the short path where the others are.
func (e *Endpoint) queueNext() {
	if m := e.next; m != nil {
		e.next = nil
		m.hold()
		e.actives.pushFront(&m.queue, m)
	}
}

func (e *Endpoint) enqueueActive(m *message) {
	e.actives.push(&m.queue, m)
	if m.offer != nil {
		if e.queuedOffers++; e.queuedOffers == 1 {
			e.w.blocking.push(&e.blocks, e)
		}
		e.w.alert() // for unstallHandlers
	}
	e.schedule()
}

func (e *Endpoint) dequeuedActive(m *message) {
	if m.offer != nil {
		if e.queuedOffers--; e.queuedOffers == 0 {
			e.blocks.remove()
		}
	}
}

// schedule has somebody run the endpoint's next handler.
func (e *Endpoint) schedule() {
	w := e.w
	if e.scheduled {
		return
	}
	e.scheduled = true
	w.ready.push(&e.readyAt, e)
	if o := w.awaited; o != nil && o.kind == opLend {
		o.done = true
		w.haltPoll()
	} else {
		w.chores = true
	}
}

// summon starts a goroutine that runs handlers and polls while there is traffic.
func (w *Worker) summon() {
	if !w.summoned {
		w.summoned, w.roused = true, true
		w.alert()
		go w.serveFunc()
	}
}

func (w *Worker) serve() {
	var running Claimed
	defer running.exited()
	w.lock()
	w.summoned = false
	for needed := true; needed; {
		needed = w.runHandler(&running) || w.awaitHandler()
	}
	w.unlock()
}

// awaitHandler polls until a handler is ready. It reports false if the
// goroutine is not needed: all is quiet, or another can run handlers.
func (w *Worker) awaitHandler() bool {
	if w.closed || w.lentTurn == w.turn && w.turn != 0 || w.poller != 0 && w.awaited.kind == opLend {
		return false
	}
	o := w.newOp(opLend, nil)
	w.spin(context.Background(), o)
	w.freeOp(o)
	return !w.ready.empty()
}

// runHandler runs one handler, without the lock, if any is ready. The caller
// must have deferred running.exited.
func (w *Worker) runHandler(running *Claimed) bool {
	e := w.ready.first()
	if e == nil {
		return false
	}
	e.readyAt.remove()
	m := e.next
	var h Handler
	if m != nil {
		h = w.handlerOf(m)
	}
	if h != nil {
		e.next = nil
	} else if m, h = e.nextActive(); m == nil {
		e.scheduled = false
		return true
	}
	m.handling, *running = true, m.claimed()
	w.alert() // the watchdog takes over if the handler takes long
	c, id, size, header := m.claimed(), uint16(m.entry.Tag), m.size, m.headerBytes()
	w.set.Mu.Unlock()
	h(c, id, size, header)
	running.handlerEnded()
	return true
}

func (w *Worker) handlerOf(m *message) Handler {
	if id := m.entry.Tag; id < uint64(len(w.byHandlerID)) {
		return w.byHandlerID[id]
	}
	return nil
}

// exited keeps the endpoint going if its handler ended by runtime.Goexit or a panic.
func (c *Claimed) exited() {
	if e := c.ep; c.m != nil {
		c.handlerEnded()
		e.w.chores = true
		e.w.unlock()
	}
}

// nextActive takes the next message that has a handler.
func (e *Endpoint) nextActive() (*message, Handler) {
	w := e.w
	if e.queueNext(); w.closed {
		e.dropMessages()
	}
	for m := e.actives.first(); m != nil; m = e.actives.first() {
		m.queue.remove()
		if h := w.handlerOf(m); h != nil {
			e.dequeuedActive(m)
			return m, h
		}
		w.unhandled.push(&m.queue, m)
	}
	return nil, nil
}

// handlerEnded takes the lock, and keeps it.
func (c *Claimed) handlerEnded() {
	e, m := c.ep, c.m
	w := e.w
	w.lock()
	c.m, m.handling = nil, false
	switch {
	case m.released:
		m.free()
	case m.gen == c.gen && !m.kept:
		m.discard()
	case m.offer == nil && !m.held:
		m.hold()
	}
	if e.account.Due() && e.err == nil {
		e.topUp()
	}
	e.handled++
	if e.scheduled = !e.actives.empty(); e.scheduled {
		w.ready.push(&e.readyAt, e)
	}
	if w.signalWatchers() {
		w.lentTurn = w.turn
	}
}

// unstallHandlers fetches the offers that wait behind a handler that has
// blocked, since it may be waiting for their sender, as that is for them. It
// reports whether it must look again.
func (w *Worker) unstallHandlers() (again bool) {
	for n := w.blocking.head; n != nil; n = n.next {
		e := n.value
		if !e.scheduled {
			continue
		}
		if e.handledSeen != e.handled+1 {
			e.handledSeen, again = e.handled+1, true
			continue
		}
		for q := e.actives.head; q != nil; q = q.next {
			if f := q.value.offer; f != nil && !f.sync && w.handlerOf(q.value) != nil {
				e.prefetchSoon(q.value)
			}
		}
	}
	return again
}
