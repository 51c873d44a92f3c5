package rc

// Destroying a queue pair is a wait for an event and two commands to the adapter's
// firmware, each of up to a millisecond. With Config.TearDownAside, other goroutines
// do those while the fabric's other links go on. A link is broken, then awaits its
// last request, has its completions reaped, is freed, and is forgotten.

import "sync"

type teardownStage uint8

const (
	alive teardownStage = iota
	awaitingLast
	freeing
	forgotten
)

// A teardown is a broken link's queue pair, until that has been destroyed.
type teardown struct {
	stage   teardownStage
	broken  QueuePair
	number  uint32
	freed   sync.Once
	credits int // of requests whose completions may still come, although their operations have ended
}

// breakPair stops the queue pair, and begins to destroy it.
func (l *link) breakPair(err error) {
	f, t := l.f, &l.teardown
	l.err = err
	f.ring()
	t.stage, t.broken, t.number, l.qp = awaitingLast, l.qp, l.qp.Number(), nil
	t.broken.Break()
	for _, q := range []*line{&f.ready, &f.unsignaled, &f.writable, &f.doomed} {
		q.leave(l)
	}
	if !f.cfg.TearDownAside || !f.limits.ClosesAside || f.err != nil {
		l.destroyPair()
		return
	}
	last := l.lastRequest()
	go func() {
		f.inbox.await(last)
		f.tell(&f.inbox.tornDown, l)
	}()
}

// lastRequest returns what to await, or nil if the queue pair takes no shared receive with it.
func (l *link) lastRequest() <-chan struct{} {
	if l.f.err != nil || l.hasOwnReceives() {
		return nil
	}
	return l.f.inbox.lastRequestOf(l.teardown.number)
}

// continueTeardown follows the work of another goroutine.
func (l *link) continueTeardown() {
	f, t := l.f, &l.teardown
	if t.stage != awaitingLast {
		l.destroyPair()
		return
	}
	t.stage = freeing
	f.reapAll()
	go func() {
		f.freeing.Lock()
		t.freed.Do(l.freePair)
		f.freeing.Unlock()
		f.tell(&f.inbox.tornDown, l)
	}()
}

func (l *link) freePair() {
	l.teardown.broken.Close()
	l.memory.Close()
}

// destroyPair does at once whatever is left of a teardown. It leaves none of the queue
// pair's completions in the device, so that its credits and its number can be used again.
func (l *link) destroyPair() {
	f, t := l.f, &l.teardown
	stage := t.stage
	if stage == forgotten {
		return
	}
	t.stage = forgotten
	// Some devices erase a destroyed queue pair's completions, which would lose
	// their receive buffers. Others add completions until it is destroyed.
	if stage == awaitingLast {
		f.inbox.await(l.lastRequest())
		f.reapAll()
	}
	t.freed.Do(l.freePair)
	f.inbox.forget(t.number)
	f.returnPair()
	f.reapAll()
	delete(f.links, t.number)
	f.credits += t.credits
	f.later(event{link: l, kind: eventSalvage})
	if !l.closed {
		f.later(event{link: l, kind: eventEnd})
	}
}

// onlySends reports whether nothing that is under way can touch a caller's memory, or write to a fragment.
func (l *link) onlySends() bool {
	for o := l.posted.head; o != nil; o = o.next {
		if o.code >= Read {
			return false
		}
	}
	return !l.unacked
}
