package rc

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

// proofTimeout outlasts a resent packet, but not the patience of someone who dials.
const proofTimeout = 3 * time.Second

// A pendingLink is a link that no poll knows of yet, so that the slow calls that
// connect it need no lock.
type pendingLink struct {
	l       *link // nil once used up
	path    int
	address []byte
}

// PreparePath implements [transport.Fabric].
func (f *Fabric) PreparePath(path int) (transport.Pending, error) {
	l, err := f.newLink()
	if err != nil {
		return nil, err
	}
	l.mark = max(rand.Uint32(), 1)
	mine := address{
		largest: uint32(l.caps.MaxTransfer), probe: f.probe, atomics: f.limits.Atomics, mark: l.mark,
		device: l.qp.Address(), ordered: f.limits.Ordered, visible: f.limits.Visible, receives: f.receiveStep(),
	}
	return &pendingLink{l: l, path: path, address: mine.encode()}, nil
}

func (p *pendingLink) Address() []byte { return p.address }

func (p *pendingLink) Close() {
	l := p.l
	if p.l = nil; l != nil && l.f.setup.enter() {
		defer l.f.setup.leave()
		l.discard()
	}
}

func (p *pendingLink) Connect(peer []byte, control net.Conn) (transport.Link, error) {
	l := p.l
	if l == nil || !l.f.setup.enter() {
		return nil, transport.ErrClosed
	}
	f := l.f
	p.l = nil
	if err := l.connect(peer, p.path); err != nil {
		l.discard()
		f.setup.leave()
		return nil, err
	}
	more, n := f.moreReceives()
	f.setup.leave()

	f.set.Mu.Lock()
	defer f.set.Mu.Unlock()
	if f.dev == nil {
		return nil, transport.ErrClosed // and Close has freed l
	}
	f.setup.forget(l)
	if old := f.links[l.qp.Number()]; old != nil {
		old.destroyPair() // Its number has been free since another goroutine closed it.
	}
	f.links[l.qp.Number()] = l
	if f.err != nil {
		l.Close()
		return nil, f.err
	}
	if n > 0 {
		f.receives.add(more, n)
		f.handle.Heat()
	}
	l.control = control
	return l, nil
}

func (l *link) connect(b []byte, path int) error {
	peer, err := parseAddress(b)
	if err != nil {
		return err
	}
	f := l.f
	l.probe, l.peerMark = peer.probe, peer.mark
	l.caps.MaxTransfer = int(min(uint32(l.caps.MaxTransfer), peer.largest))
	l.caps.Atomics = l.caps.Atomics && peer.atomics
	l.ordered, l.visible = f.limits.Ordered && peer.ordered, peer.visible
	// Frames beyond the peer's buffers would only be sent again and again.
	l.window.size = uint64(min(f.cfg.Window, max(peer.receives, 1)))
	if l.hasOwnReceives() {
		if err := l.receives.post(l.qp); err != nil {
			return err
		}
	}
	return l.qp.Connect(peer.device, path)
}

func (l *link) hasOwnReceives() bool { return l.f.limits.PairReceives > 0 }

// Adopt makes Close end the control connection even if Start never comes.
func (l *link) Adopt() { l.watched = l.control != nil }

// Prove shows with an empty write that the path to the peer works. It is called
// without the set's lock, once both sides have connected and before Start.
func (l *link) Prove(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, proofTimeout,
		errors.New("no answer from the peer's RDMA device: no RDMA path joins the two hosts"))
	defer cancel()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for pause := 10 * time.Microsecond; ; pause = min(2*pause, 2*time.Millisecond) {
		if proved, err := l.tryProof(); proved || err != nil {
			return err
		}
		timer.Reset(pause)
		select {
		case <-timer.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// tryProof looks for the answer itself rather than wait for a poll, but leaves
// acting on it to one.
func (l *link) tryProof() (bool, error) {
	f := l.f
	f.set.Mu.Lock()
	defer f.set.Mu.Unlock()
	if l.err == nil && l.posts == 0 {
		l.wantEmpty = true
		l.schedule()
		f.dispatch()
	}
	if l.retiredSeq != 0 {
		return true, nil
	}
	if l.err != nil {
		return false, l.err
	}
	f.reapAll()
	for i := range f.backlog.Len() {
		if ev := f.backlog.At(i); ev.link == l && ev.kind == eventCompletion && !ev.c.Received {
			if ev.c.Status != Success {
				return false, ev.c.Status.err()
			}
			return true, nil
		}
	}
	return false, nil
}
