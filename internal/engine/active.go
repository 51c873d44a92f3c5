package engine

import "context"

// A Handler is given each active message with its id.
type Handler func(Claimed)

// handlers runs a worker's handlers. They run on goroutines started for the
// purpose, and inside Region.Wait, but never inside a call that waits for an
// operation: a handler that blocked there would hold that call up.
type handlers struct {
	byHandlerID []Handler
	unhandled   list[message]  // their ids have no handler
	ready       list[Endpoint] // have messages and no running handler
	running     list[Endpoint]
	summoned    bool // a goroutine has been started and has not run yet
	serveFunc   func()
	lender      op // what a Region.Wait awaits
}

// inbox holds an endpoint's active messages.
type inbox struct {
	messages     list[message]
	turn         node[Endpoint] // in ready or running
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
			m.ep.inbox.messages.pushFront(&m.queue, m)
			m.ep.schedule()
		}
	}
}

func (e *Endpoint) enqueueActive(m *message) {
	e.inbox.messages.push(&m.queue, m)
	if m.offer != nil {
		e.queuedOffers++
		e.w.alert() // for unstallHandlers
	}
	e.schedule()
}

func (e *Endpoint) dequeuedActive(m *message) {
	if m.offer != nil {
		e.queuedOffers--
	}
}

// schedule has somebody run the endpoint's next handler.
func (e *Endpoint) schedule() {
	w := e.w
	if e.inbox.turn.listed() {
		return
	}
	w.ready.push(&e.inbox.turn, e)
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
	w.lock()
	w.summoned = false
	for w.runHandler() || w.awaitHandler() {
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

// runHandler runs one handler, without the lock, if any is ready.
func (w *Worker) runHandler() bool {
	e := w.ready.first()
	if e == nil {
		return false
	}
	e.inbox.turn.remove()
	m, h := e.nextActive()
	if m == nil {
		return true
	}
	w.running.push(&e.inbox.turn, e)
	m.handling = true
	c := m.claimed()
	w.alert() // the watchdog takes over if the handler takes long
	w.set.Mu.Unlock()
	returned := false
	defer func() {
		e.handlerEnded(c)
		if !returned { // by a panic or runtime.Goexit, so no caller will unlock
			w.chores = true
			w.unlock()
		}
	}()
	h(c)
	returned = true
	return true
}

// nextActive takes the next message that has a handler.
func (e *Endpoint) nextActive() (*message, Handler) {
	w := e.w
	for m := e.inbox.messages.first(); m != nil; m = e.inbox.messages.first() {
		m.queue.remove()
		if id := m.entry.Tag; id < uint64(len(w.byHandlerID)) && w.byHandlerID[id] != nil {
			e.dequeuedActive(m)
			return m, w.byHandlerID[id]
		}
		w.unhandled.push(&m.queue, m)
	}
	return nil, nil
}

// handlerEnded takes the lock, and keeps it.
func (e *Endpoint) handlerEnded(c Claimed) {
	w, m := e.w, c.m
	w.lock()
	m.handling = false
	switch {
	case m.released:
		m.free()
	case m.gen == c.gen && !m.kept:
		m.discard()
	}
	e.handled++
	e.inbox.turn.remove()
	if !e.inbox.messages.empty() {
		w.ready.push(&e.inbox.turn, e)
	}
	if w.signalWatchers() {
		w.lentTurn = w.turn
	}
}

// unstallHandlers fetches the offers that wait behind a handler that has
// blocked, since it may be waiting for their sender, as that is for them. It
// reports whether it must look again.
func (w *Worker) unstallHandlers() (again bool) {
	for n := w.running.head; n != nil; n = n.next {
		e := n.value
		if e.queuedOffers == 0 {
			continue
		}
		if e.handledSeen != e.handled+1 {
			e.handledSeen, again = e.handled+1, true
			continue
		}
		for q := e.inbox.messages.head; q != nil; q = q.next {
			if f := q.value.offer; f != nil && !f.sync {
				e.prefetchSoon(q.value)
			}
		}
	}
	return again
}
