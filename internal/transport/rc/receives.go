package rc

import "encoding/binary"

// A receivePool is the buffers of one receive queue: the fabric's, or a link's on
// a device that has no shared one.
type receivePool struct {
	all      []Receive // by ID
	unposted []Receive // handled, and not yet back with the device
}

// A receiveQueue is a [Device] or a [QueuePair].
type receiveQueue interface{ PostReceives([]Receive) error }

// add takes n more buffers from s.
func (p *receivePool) add(s *slab, n int) {
	for range n {
		r := Receive{Buf: s.take(bufferStride)[:maxMessage], Key: s.key, ID: uint16(len(p.all))}
		p.all, p.unposted = append(p.all, r), append(p.unposted, r)
	}
}

func (p *receivePool) recycle(id uint16) {
	r := p.all[id]
	binary.LittleEndian.PutUint32(r.Buf[markOffset:], 0)
	p.unposted = append(p.unposted, r)
}

// due reports whether enough buffers have gathered to be worth a call to the device.
func (p *receivePool) due() bool { return len(p.unposted) > min(repostBatch-1, (len(p.all)-1)/4) }

func (p *receivePool) post(q receiveQueue) error {
	if len(p.unposted) == 0 {
		return nil
	}
	err := q.PostReceives(p.unposted)
	p.unposted = p.unposted[:0]
	return err
}

// salvage takes back the receive buffer that a destroyed queue pair was filling.
// A device need not complete that one, and Soft-RoCE does not, so each such end
// would shrink the shared queue for good. The first packet has left the link's
// mark in it. Every completion of the queue pair must have been handled.
//
// A device may be writing the other buffers meanwhile, but never with this mark.
//
//go:norace
func (p *receivePool) salvage(mark uint32) {
	for _, r := range p.all {
		m := r.Buf[markOffset:]
		if uint32(m[0])|uint32(m[1])<<8|uint32(m[2])<<16|uint32(m[3])<<24 == mark {
			p.recycle(r.ID)
		}
	}
}

// receiveStep returns how many receive buffers each link can count on.
func (f *Fabric) receiveStep() int {
	switch {
	case f.limits.PairReceives > 0:
		return f.limits.PairReceives
	case f.cfg.ReceiveStep > 0:
		return min(f.cfg.ReceiveStep, f.limits.Receives)
	}
	return f.limits.Receives
}

// moreReceives pins the buffers that one more link adds to the shared queue, if
// that is to grow and the system allows it. It runs without the lock.
func (f *Fabric) moreReceives() (*slab, int) {
	s := &f.setup
	s.mu.Lock()
	n := min(s.pairs*f.receiveStep(), f.limits.Receives) - s.receives
	if n = min(n, f.receiveStep()); n <= 0 || f.limits.PairReceives > 0 {
		s.mu.Unlock()
		return nil, 0
	}
	s.receives += n
	s.mu.Unlock()
	more, err := newSlab(f.dev, n*bufferStride)
	if err != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.receives -= n
		return nil, 0
	}
	s.keep(more.Memory)
	return more, n
}
