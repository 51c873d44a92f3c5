package rc

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

// An address tells the peer how to reach a queue pair. Numbers are little-endian.
//
//	| version | largest transfer (4) | probe address (8) | probe key (4) | mark (4) | the device's address |
//
// The probe address is zero on a device without atomics.
const (
	addressVersion = 1
	addressHeader  = 21
)

// proofTimeout outlasts a resent packet, but not the patience of someone who dials.
const proofTimeout = 3 * time.Second

type pendingLink struct {
	l       *link // nil once used up
	address []byte
}

// Prepare implements [transport.Fabric].
func (f *Fabric) Prepare() (transport.Pending, error) {
	if f.err != nil {
		return nil, f.err
	}
	f.ring()
	qp, err := f.dev.NewQueuePair()
	if err != nil {
		return nil, err
	}
	l := &link{f: f, qp: qp, caps: f.limits.Caps(), window: window{size: uint64(f.cfg.Window)}}
	l.mark = max(rand.Uint32(), 1)
	f.links[qp.Number()] = l
	b := binary.LittleEndian.AppendUint32([]byte{addressVersion}, uint32(l.caps.MaxTransfer))
	b = binary.LittleEndian.AppendUint64(b, f.probeTarget.Addr)
	b = binary.LittleEndian.AppendUint32(b, f.probeTarget.Key)
	b = binary.LittleEndian.AppendUint32(b, l.mark)
	return &pendingLink{l: l, address: append(b, qp.Address()...)}, nil
}

func (p *pendingLink) Address() []byte { return p.address }

func (p *pendingLink) Close() {
	if p.l != nil {
		p.l.Close()
		p.l = nil
	}
}

func (p *pendingLink) Connect(peer []byte, control net.Conn) (transport.Link, error) {
	l := p.l
	if l == nil {
		return nil, transport.ErrClosed
	}
	p.l = nil
	if err := l.connect(peer); err != nil {
		l.Close()
		return nil, err
	}
	l.control = control
	return l, nil
}

func (l *link) connect(peer []byte) error {
	if l.err != nil {
		return l.err
	}
	if len(peer) < addressHeader {
		return fmt.Errorf("%w: an RDMA address of %d bytes", transport.ErrProtocol, len(peer))
	}
	if peer[0] != addressVersion {
		return fmt.Errorf("%w: an RDMA address of version %d", transport.ErrVersion, peer[0])
	}
	largest := binary.LittleEndian.Uint32(peer[1:])
	if largest < maxMessage {
		return fmt.Errorf("%w: its RDMA device carries only %d bytes", transport.ErrProtocol, largest)
	}
	l.probe = transport.Target{Addr: binary.LittleEndian.Uint64(peer[5:]), Key: binary.LittleEndian.Uint32(peer[13:])}
	l.peerMark = binary.LittleEndian.Uint32(peer[17:])
	l.caps.MaxTransfer = int(min(uint32(l.caps.MaxTransfer), largest))
	l.caps.Atomics = l.caps.Atomics && l.probe.Addr != 0
	l.f.ring()
	return l.qp.Connect(peer[addressHeader:])
}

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
