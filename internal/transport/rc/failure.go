package rc

import (
	"fmt"

	"github.com/weft-hpc/weft/internal/transport"
)

func lost(cause error) error { return fmt.Errorf("%w: %w", transport.ErrPeerLost, cause) }

// fail breaks the link. It calls nobody back: a later poll delivers what had
// arrived, and then ends the link.
func (l *link) fail(err error) {
	if l.err != nil {
		return
	}
	l.f.counters[linksFailed]++
	l.breakPair(err)
}

// doom has a poll fail the link. Breaking a queue pair takes the kernel up to a
// millisecond, and a whole rack of peers can go at once, so each poll does only one.
func (l *link) doom(err error) {
	if l.err == nil && l.doomedBy == nil {
		l.doomedBy = err
		l.f.doomed.join(l)
	}
}

// violated fails a link whose peer sent what no correct peer sends.
func (l *link) violated(format string, args ...any) {
	l.deaf = true
	l.fail(fmt.Errorf("%w: %s", transport.ErrProtocol, fmt.Sprintf(format, args...)))
}

// fail breaks every link, for good.
func (f *Fabric) fail(err error) {
	if f.err != nil {
		return
	}
	f.err = err
	f.setup.mu.Lock()
	f.setup.failure = err
	f.setup.mu.Unlock()
	f.counters[devicesFailed]++
	f.cfg.Log.Warn("RDMA device failed; the next connection opens it again", "port", f.cfg.Port.Name, "reason", err)
	for _, l := range f.links {
		l.fail(err)
		l.destroyPair()
	}
	f.setup.unpin() // its successor needs the locked memory
}

// end reports a broken link, unless that is left to Start.
func (l *link) end() {
	l.purge()
	if l.r != nil && !l.closed {
		r := l.r
		l.r, l.deaf = nil, true
		r.Fail(l.err)
	}
}

// purge fails every operation of a broken link, oldest first, and returns its credits.
func (l *link) purge() {
	f := l.f
	if !l.onlySends() {
		l.destroyPair()
	}
	if held := int(l.posts - l.retiredPosts); l.teardown.stage == forgotten {
		f.credits += held
	} else {
		l.teardown.credits += held
	}
	l.retiredPosts, l.ended = l.posts, true
	for l.posted.n > 0 {
		o := l.posted.pop()
		if o.code == Read {
			f.readCredits += o.size()
		}
		l.finish(o, l.err)
	}
	for l.pending.n > 0 {
		l.finish(l.pending.pop(), l.err)
	}
}

// Close is also the cancelling flush: it ends every operation at once, whether
// it waits for the window, for a credit or for the peer.
func (l *link) Close() {
	if l.closed {
		return
	}
	f := l.f
	l.closed, l.deaf, l.early = true, true, nil
	if l.err == nil {
		l.breakPair(transport.ErrClosed)
	}
	if l.watched {
		_ = l.control.Close()
	}
	var drains []transport.Completion
	for i := range f.backlog.Len() {
		if ev := f.backlog.At(i); ev.link == l && ev.done != nil {
			drains, ev.done = append(drains, ev.done), nil
		}
	}
	for _, done := range drains {
		done.Complete(0, l.err)
	}
	l.purge()
	f.handle.Heat() // other links may wait for what this one held
}
