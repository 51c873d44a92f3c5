package rc

import (
	"errors"
	"fmt"
	"io"
	"net"

	"github.com/weft-hpc/weft/internal/transport"
)

var errControlEnded = lost(errors.New("its control connection ended"))

func lost(cause error) error { return fmt.Errorf("%w: %w", transport.ErrPeerLost, cause) }

// fail breaks the link. It calls nobody back: a later poll delivers what had
// arrived, and then ends the link.
func (l *link) fail(err error) {
	if l.err != nil {
		return
	}
	l.f.counters[linksFailed]++
	l.destroy(err)
	l.f.later(event{link: l, kind: eventEnd})
}

// violated fails a link whose peer sent what no correct peer sends.
func (l *link) violated(format string, args ...any) {
	l.deaf = true
	l.fail(fmt.Errorf("%w: %s", transport.ErrProtocol, fmt.Sprintf(format, args...)))
}

// fail breaks every link, for good.
func (f *Fabric) fail(err error) {
	f.err = err
	for _, l := range f.links {
		l.fail(err)
	}
}

// destroy frees the queue pair and leaves none of its completions in the device,
// so that its credits and its number can be used again.
func (l *link) destroy(err error) {
	f, qp := l.f, l.qp
	l.err = err
	f.ring()
	l.qp = nil
	qp.Break()
	// Some devices erase a destroyed queue pair's completions, which would lose
	// their receive buffers. Others add completions until it is destroyed.
	f.reapAll()
	number := qp.Number()
	qp.Close()
	f.reapAll()
	delete(f.links, number)
	f.later(event{link: l, kind: eventSalvage})
	for _, q := range []*line{&f.ready, &f.unsignaled, &f.starved, &f.writable} {
		q.leave(l)
	}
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
	f.credits += int(l.posts - l.retiredPosts)
	l.retiredPosts, l.ended = l.posts, true
	for l.posted.n > 0 {
		o := l.posted.pop()
		if o.kind == opGet {
			f.readCredits += len(o.local)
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
	if l.err == nil {
		l.destroy(transport.ErrClosed)
	}
	l.closed, l.deaf, l.early = true, true, nil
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

// watch runs in its own goroutine until the control connection ends, which is
// how the system says that the peer's process has.
func (l *link) watch(control net.Conn) {
	var unused [1]byte
	_, _ = io.ReadFull(control, unused[:])
	f := l.f
	f.lostMu.Lock()
	f.lost = append(f.lost, l)
	f.anyLost.Store(true) // pairs with the Load in Poll, which Wake brings about
	f.lostMu.Unlock()
	f.handle.Wake()
}

func (f *Fabric) failLost() {
	f.lostMu.Lock()
	links := f.lost
	f.lost = nil
	f.anyLost.Store(false)
	f.lostMu.Unlock()
	for _, l := range links {
		l.fail(errControlEnded)
	}
}
