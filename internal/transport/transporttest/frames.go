package transporttest

import (
	"bytes"
	"errors"
	"math"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

func testCaps(p *pair) {
	for _, s := range []*Side{p.a, p.b} {
		c, rdma := s.Caps, s.Link.RDMA()
		direct := c.PeerRead || c.PeerWrite || rdma != nil
		for promise, kept := range map[string]bool{
			"does not change":                  s.Link.Caps() == c,
			"has a name":                       c.Name != "",
			"MaxFrame is at least MinFrame":    c.MaxFrame >= transport.MinFrame,
			"MaxShort is within MaxFrame":      0 <= c.MaxShort && c.MaxShort <= c.MaxFrame,
			"MaxGather goes with MaxParts":     (c.MaxGather > 0) == (c.MaxParts > 0),
			"peer abilities need PeerMemory":   s.Link.PeerMemory() != nil || !c.PeerRead && !c.PeerWrite && !c.PeerMap,
			"MaxTransfer goes with RDMA":       (c.MaxTransfer > 0) == (rdma != nil),
			"MaxBounce is within MaxTransfer":  0 <= c.MaxBounce && c.MaxBounce <= c.MaxTransfer,
			"GetAlign is at least 1 with RDMA": rdma == nil || c.GetAlign >= 1,
			"Atomics needs a fabric with them": !c.Atomics || rdma != nil && rdma.Fabric().Atomics(),
			"frames have a cost":               c.Costs.Latency > 0 && c.Costs.Frame > 0 && c.Costs.Byte > 0,
			"Gather has a cost":                c.MaxGather == 0 || c.Costs.GatherByte > 0,
			"direct transfers have a cost":     !direct || c.Costs.Direct > 0 && c.Costs.DirectByte > 0,
			"registration has a cost":          rdma == nil || c.Costs.Register > 0,
		} {
			if !kept {
				p.Errorf("not true: %s, in %+v", promise, c)
			}
		}
	}
}

// sizesUpTo returns the small sizes, and those around each power of two and each limit.
func sizesUpTo(least, most int, limits ...int) (sizes []int) {
	for n := least; n <= min(most, 160); n++ {
		sizes = append(sizes, n)
	}
	for n := 256; n < most; n *= 2 {
		limits = append(limits, n)
	}
	for _, limit := range append(limits, most) {
		for n := max(limit-1, least); n <= min(limit+1, most); n++ {
			sizes = append(sizes, n)
		}
	}
	return sizes
}

func testSizes(p *pair) {
	c := p.a.Caps
	for _, w := range ways(c) {
		least, most := w.limits(c)
		sizes := sizesUpTo(least, most, c.MaxShort, c.MaxFrame)
		p.transfer(func(i int) frame {
			f := newFrame(c, w, sizes[i/2%len(sizes)], uint64(i))
			switch {
			case w == byGather && i%2 == 0:
				f.parts = min(c.MaxParts, len(f.payload))
			case i%2 == 0:
				f.Op &^= transport.Bulk
			default:
				f.Op |= transport.Bulk
			}
			return f
		}, 2*len(sizes))
	}
}

// testHeaders sends every op, with the other fields all zeros and all ones.
func testHeaders(p *pair) {
	p.transfer(func(i int) frame {
		f := frame{Header: transport.Header{Op: transport.Op(i)}}
		if i >= 256 {
			f.Aux, f.A, f.B = math.MaxUint16, math.MaxUint64, math.MaxUint64
		}
		return f
	}, 512)
}

func testTraffic(p *pair) {
	const frames = 3000
	p.both(func() error { return p.a.Exchange(1, 2, frames) }, func() error { return p.b.Exchange(2, 1, frames) })
}

func (p *pair) smallFrames(i int) frame { return newFrame(p.a.Caps, bySend, i%100, uint64(i)) }

// few frames fit any link without its peer's help.
const few = 4

func testLateStart(p *pair) {
	must(p, p.a.start())
	must(p, p.a.play(p.smallFrames, few))
	settle(p.a, p.b)
	heard := p.b.expect(p.smallFrames)
	must(p, p.b.start())
	p.both(nil, func() error { return heard.await(few) })
}

// testPlace offers all, some or none of the room that the link asks for. A link
// need not ask, but what it places must come back through Receive.
func testPlace(p *pair) {
	c := p.a.Caps
	all := ways(c)
	frames := func(i int) frame {
		w := all[i%len(all)]
		_, most := w.limits(c)
		f := newFrame(c, w, most-i*7, uint64(i))
		f.Op |= transport.Bulk
		return f
	}
	heard := p.b.expect(frames)
	room := make([]byte, max(c.MaxFrame, c.MaxGather))
	blank := make([]byte, len(room))
	asked, offered := 0, 0
	p.b.OnPlace = func(h transport.Header, n int) []byte {
		if want := heard.next(); h != want.Header || n > len(want.payload) {
			p.b.Errorf("Place(%+v, %d), when %d bytes of %+v are next", h, n, len(want.payload), want.Header)
			return nil
		}
		if asked++; asked%3 == 0 {
			return nil
		}
		offered = max(offered, n)
		return room[:max(n/(asked%3), 1)]
	}
	p.b.OnFrame = func(h transport.Header, payload []byte) bool {
		heard.receive(h, payload)
		if len(payload) > 0 && &payload[0] == &room[0] {
			clear(payload)
		}
		return true
	}
	const n = 24
	p.both(func() error { return p.a.play(frames, n) }, func() error {
		return p.b.Await(func() bool {
			if !bytes.Equal(room[:offered], blank[:offered]) {
				p.b.Errorf("a poll placed bytes that it did not pass to Receive")
			}
			offered = 0
			return heard.whole == n
		})
	})
}

// testPause asks for an end to each poll, which must lose neither frames nor wake-ups.
func testPause(p *pair) {
	const n = 200
	heard := p.b.expect(p.smallFrames)
	inPoll := 0
	p.b.OnFrame = func(h transport.Header, payload []byte) bool {
		inPoll++
		heard.receive(h, payload)
		return false
	}
	p.both(func() error { return p.a.play(p.smallFrames, n) }, func() error {
		return p.b.Await(func() bool {
			// Await may poll twice between two calls: once more as it arms the set.
			if inPoll > 2 {
				p.b.Errorf("%d frames came although each asked for a pause", inPoll)
			}
			inPoll = 0
			return heard.whole == n
		})
	})
}

// largest stands for the most that a way of sending can take.
const largest = math.MaxInt

// fill sends to a peer that does not poll, and returns how many frames went
// before a refusal that no Writable followed.
func (p *pair) fill(frames script) (sent int) {
	p.Helper()
	var scratch []byte
	for bytes := 0; bytes < 256<<20; {
		if f := frames(sent); p.a.offer(f, &scratch) {
			sent++
			bytes += 16 + len(f.payload)
			continue
		}
		seen := p.a.Writables
		p.a.Link.Flush()
		if settle(p.a); p.a.Writables == seen {
			return sent
		}
	}
	p.Fatal("the link buffers without bound")
	return 0
}

// refusal fills the link. The peer's reading must then wake the sleeping sender.
func refusal(w way, size int) func(*pair) {
	return func(p *pair) {
		_, most := w.limits(p.a.Caps)
		if most == 0 {
			p.Skip("the link has no", w)
		}
		first := newFrame(p.a.Caps, w, min(size, most), 0)
		frames := func(i int) frame {
			f := first
			f.A = uint64(i)
			return f
		}
		sent := p.fill(frames)
		heard, seen := p.b.expect(frames), p.a.Writables
		p.both(func() error {
			if err := p.a.Await(func() bool { return p.a.Writables > seen }); err != nil {
				return err
			}
			return p.a.play(func(i int) frame { return frames(sent + i) }, few)
		}, func() error { return heard.await(sent + few) })
		if settle(p.a, p.b); heard.whole != sent+few {
			p.Errorf("%d frames were accepted and %d arrived", sent+few, heard.whole)
		}
	}
}

// testPingPong answers from within Receive, and both sides sleep in between.
func testPingPong(p *pair) {
	const rounds = 500
	var last uint64
	p.a.OnFrame = func(h transport.Header, _ []byte) bool { last = h.A; return true }
	p.b.OnFrame = func(h transport.Header, payload []byte) bool {
		if !p.b.Link.Send(h, payload) {
			p.b.Errorf("an idle link refused frame %d", h.A)
		}
		if p.b.Caps.Batches {
			p.b.Link.Flush()
		}
		return true
	}
	p.both(func() (err error) {
		for i := uint64(1); i <= rounds && err == nil; i++ {
			p.a.Spins = int(i % 50)
			err = errors.Join(p.a.Send(transport.Header{A: i}, nil), p.a.Await(func() bool { return last == i }))
		}
		return err
	}, nil)
}

// testIdle checks that a link which has been used lets its worker sleep.
func testIdle(p *pair) {
	p.transfer(p.a.randomFrames(0), 300)
	settle(p.a, p.b)
	for _, s := range []*Side{p.a, p.b} {
		for wakeups := 0; s.Poll() || s.Sleep(10*time.Millisecond); wakeups++ {
			if wakeups > 100 {
				p.Fatal("an idle link keeps its set awake")
			}
		}
	}
}

// testTick ticks an idle link, and then one whose frames have not been read.
func testTick(p *pair) {
	frames := func(i int) frame { return newFrame(p.a.Caps, bySend, p.a.Caps.MaxFrame, uint64(i)) }
	p.transfer(frames, 20)
	for range 4 {
		p.a.Link.Tick()
		p.b.Link.Tick()
		settle(p.a, p.b)
	}
	must(p, p.a.play(frames, 1))
	for range 4 {
		p.a.Link.Tick()
		p.b.Link.Tick()
	}
	heard := p.b.expect(frames)
	p.both(nil, func() error { return heard.await(1) })
	p.transfer(frames, 20)
}

func (p *pair) checkRefusesAll(s *Side) {
	p.Helper()
	var scratch []byte
	for _, w := range ways(s.Caps) {
		for _, size := range []int{1, s.Caps.MaxFrame} {
			if s.offer(newFrame(s.Caps, w, size, 0), &scratch) {
				p.Errorf("a broken link took %d bytes by %v", size, w)
			}
		}
	}
	s.Link.Flush()
	s.Link.Tick()
	settle(s)
}

func testClose(p *pair) {
	heard := p.b.expect(p.smallFrames)
	must(p, p.a.play(p.smallFrames, few))
	if rdma := p.a.Link.RDMA(); rdma != nil {
		// A device may drop what it has not finished.
		done := p.a.completion()
		rdma.Drain(done)
		p.both(done.await, nil)
	}
	p.a.closeLink()
	p.a.closeLink()
	p.awaitFailure(p.b)
	if heard.whole != few {
		p.Errorf("%d of %d frames came before Fail", heard.whole, few)
	}
	p.checkRefusesAll(p.b)
	p.checkRefusesAll(p.a)
	if p.a.Err != nil {
		p.Errorf("a closed link reported %v", p.a.Err)
	}
}

func testCloseUnstarted(p *pair) {
	p.a.closeLink()
	if err := p.a.start(); !errors.Is(err, transport.ErrClosed) {
		p.Errorf("Start after Close: %v, want ErrClosed", err)
	}
	must(p, p.b.start())
	p.awaitFailure(p.b)
}

// testCloseWhileRefused checks that a sender that waits for room learns of the end.
func testCloseWhileRefused(p *pair) {
	f := newFrame(p.a.Caps, bySend, p.a.Caps.MaxFrame, 0)
	p.fill(func(int) frame { return f })
	p.b.closeLink()
	p.awaitFailure(p.a)
	p.checkRefusesAll(p.a)
}
