package transporttest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"unsafe" // to align a buffer

	"github.com/weft-hpc/weft/internal/transport"
)

// A completion implements [transport.Completion].
type completion struct {
	side *Side
	done bool
	old  uint64
	err  error
}

func (s *Side) completion() *completion { return &completion{side: s} }

func (c *completion) Complete(old uint64, err error) {
	if c.done || !c.side.polling {
		c.side.Errorf("an operation completed twice, or outside a poll and Close")
	}
	c.done, c.old, c.err = true, old, err
}

func (c *completion) await() error {
	err := c.side.Await(func() bool { return c.done })
	return errors.Join(err, c.err)
}

// do starts an operation on side a, waits until it has taken effect and returns its result.
func (p *pair) do(start func(done transport.Completion) bool) uint64 {
	p.Helper()
	c := p.a.completion()
	p.both(func() error {
		if err := p.a.Retry(func() bool { return start(c) }); err != nil {
			return err
		}
		return errors.Join(c.await(), p.a.drain())
	}, nil)
	return c.old
}

func (p *pair) rdma() transport.RDMA {
	if p.a.Link.RDMA() == nil {
		p.Skip("the link has no RDMA")
	}
	return p.a.Link.RDMA()
}

const (
	allRights = transport.RemoteRead | transport.RemoteWrite | transport.RemoteAtomic
	// maxProbe stands in for a larger MaxTransfer, since few users may pin more.
	maxProbe = 1 << 20
)

// register returns n bytes that start on a page. They stay registered until the test ends.
func (p *pair) register(s *Side, n int, rights transport.Rights) ([]byte, transport.Registration) {
	p.Helper()
	const page = 4096
	b := make([]byte, n+page)
	b = b[-uintptr(unsafe.Pointer(&b[0]))%page:][:n:n]
	r, err := s.Link.RDMA().Fabric().Register(b, rights)
	must(p, err)
	once := &registration{Registration: r}
	p.Cleanup(once.Close)
	return b, once
}

type registration struct {
	transport.Registration
	closed bool
}

func (r *registration) Close() {
	if !r.closed {
		r.closed = true
		r.Registration.Close()
	}
}

// local returns registered memory of side a, with the link's own kind of Registration.
func (p *pair) local(n int) ([]byte, transport.Registration) {
	b, r := p.register(p.a, n, transport.LocalWrite)
	return b, r.(*registration).Registration
}

// eachTransfer calls f for sizes up to each limit, with a local buffer that is
// registered or bounced, and a remote one that is aligned no better than align.
// Both are zero, and f must leave them equal to want.
func (p *pair) eachTransfer(align int, f func(local, remote, want []byte, key transport.Registration, at transport.Target)) {
	c := p.a.Caps
	most := min(c.MaxTransfer, maxProbe)
	here, key := p.local(most + 2)
	there, exposed := p.register(p.b, most+2*align, allRights)
	for _, n := range sizesUpTo(1, most, c.MaxShort, c.MaxBounce) {
		for _, key := range []transport.Registration{key, nil} {
			if key == nil && n > c.MaxBounce {
				continue
			}
			local, remote, want := here[1:1+n], there[align:align+n], Pattern(uint64(n), n)
			f(local, remote, want, key, exposed.Target(remote))
			if !bytes.Equal(local, want) || !bytes.Equal(remote, want) {
				p.Fatalf("%d bytes, registered %v: wrong bytes", n, key != nil)
			}
			clear(local)
			clear(remote)
			if !isZero(here[:n+2]) || !isZero(there[:n+2*align]) {
				p.Fatalf("%d bytes, registered %v: a neighbouring byte changed", n, key != nil)
			}
		}
	}
}

func testPut(p *pair) {
	rdma := p.rdma()
	p.eachTransfer(1, func(local, _, want []byte, key transport.Registration, at transport.Target) {
		p.do(func(done transport.Completion) bool {
			copy(local, want)
			ok := rdma.Put(local, key, at, done)
			if key == nil {
				clear(local) // it has been copied
			}
			return ok
		})
		if key == nil {
			copy(local, want)
		}
	})
}

func testGet(p *pair) {
	rdma := p.rdma()
	p.eachTransfer(p.a.Caps.GetAlign, func(local, remote, want []byte, key transport.Registration, at transport.Target) {
		copy(remote, want)
		p.do(func(done transport.Completion) bool { return rdma.Get(local, key, at, done) })
	})
}

func testAtomics(p *pair) {
	rdma := p.rdma()
	if !p.a.Caps.Atomics {
		p.Skip("the link has no atomics")
	}
	words, exposed := p.register(p.b, 24, allRights)
	word, at := words[8:16], exposed.Target(words[8:16])
	binary.NativeEndian.PutUint64(word, 0x01020304050607ff)
	for _, step := range []struct {
		op                      transport.AtomicOp
		operand, compare, after uint64
	}{
		{transport.FetchAdd, 1, 0, 0x0102030405060800},
		{transport.CompareSwap, 5, 0x0008060504030201, 0x0102030405060800},
		{transport.CompareSwap, 5, 0x0102030405060800, 5},
		{transport.FetchAdd, math.MaxUint64 - 4, 0, 0},
	} {
		before := binary.NativeEndian.Uint64(word)
		old := p.do(func(done transport.Completion) bool {
			return rdma.Atomic(step.op, at, step.operand, step.compare, done)
		})
		if after := binary.NativeEndian.Uint64(word); old != before || after != step.after {
			p.Fatalf("%#x on %#x: returned %#x and left %#x", step, before, old, after)
		}
	}

	adds := p.burst(2000, func(_ int, done transport.Completion) bool { return rdma.Atomic(transport.FetchAdd, at, 1, 0, done) })
	for i, c := range adds {
		if c.old != uint64(i) {
			p.Fatalf("addition %d found %d", i, c.old)
		}
	}
	if !isZero(words[:8]) || !isZero(words[16:]) {
		p.Error("a neighbouring word changed")
	}
}

// burst starts n operations, more than a link takes at once, and then a drain,
// by whose end each must have completed.
func (p *pair) burst(n int, start func(i int, done transport.Completion) bool) []completion {
	p.Helper()
	all := make([]completion, n)
	p.both(func() error {
		for i := range all {
			all[i].side = p.a
			if err := p.a.Retry(func() bool { return start(i, &all[i]) }); err != nil {
				return err
			}
		}
		if err := p.a.drain(); err != nil {
			return err
		}
		for i, c := range all {
			if !c.done || c.err != nil {
				return fmt.Errorf("operation %d after a drain: done %v, error %w", i, c.done, c.err)
			}
		}
		return nil
	}, nil)
	return all
}

func (s *Side) drain() error {
	c := s.completion()
	s.Link.RDMA().Drain(c)
	return c.await()
}

// testFence checks that a put is in place when a later frame arrives, and does
// not overtake an earlier get.
func testFence(p *pair) {
	rdma := p.rdma()
	n := min(p.a.Caps.MaxTransfer, 64<<10)
	here, key := p.local(2 * n)
	there, exposed := p.register(p.b, n, allRights)
	got, put, at := here[:n], here[n:], exposed.Target(there)
	for round := range uint64(20) {
		before, arrived := bytes.Clone(there), false
		copy(put, Pattern(round, n))
		p.b.OnFrame = func(transport.Header, []byte) bool {
			if arrived = true; !bytes.Equal(there, Pattern(round, n)) {
				p.b.Errorf("a frame overtook a fenced put")
			}
			return true
		}
		p.both(func() error {
			err := p.a.Retry(func() bool { return rdma.Get(got, key, at, p.a.completion()) })
			rdma.Fence()
			err = errors.Join(err, p.a.Retry(func() bool { return rdma.Put(put, key, at, p.a.completion()) }))
			rdma.Fence()
			return errors.Join(err, p.a.Send(transport.Header{}, nil), p.a.drain())
		}, func() error { return p.b.Await(func() bool { return arrived }) })
		if !bytes.Equal(got, before) {
			p.Fatal("a fenced put overtook a get")
		}
	}
}

func testDrain(p *pair) {
	rdma := p.rdma()
	p.both(p.a.drain, nil) // with nothing to wait for
	const n = 2000
	size := min(p.a.Caps.MaxBounce, 200)
	if size == 0 {
		return
	}
	there, exposed := p.register(p.b, n*size, allRights)
	want := Pattern(1, n*size)
	put := func(i int, done transport.Completion) bool {
		return rdma.Put(want[i*size:][:size], nil, exposed.Target(there[i*size:][:size]), done)
	}
	p.burst(n, put)
	if !bytes.Equal(there, want) {
		p.Fatal("puts are missing after a drain")
	}
	clear(there)
	p.both(func() (err error) {
		for i := 0; i < n && err == nil; i++ {
			err = p.a.Retry(func() bool { return put(i, nil) })
		}
		return errors.Join(err, p.a.drain())
	}, nil)
	if !bytes.Equal(there, want) {
		p.Fatal("puts without a completion are missing after a drain")
	}
}

// checkPutFails checks that a put to memory it may not write breaks the link.
func (p *pair) checkPutFails(there []byte, at transport.Target) {
	p.Helper()
	rdma, done := p.rdma(), p.a.completion()
	src, key := p.local(len(there))
	copy(src, Pattern(0, len(src)))
	p.both(func() error {
		if err := p.a.Retry(func() bool { return rdma.Put(src, key, at, done) }); err != nil {
			return err
		}
		return p.a.Await(func() bool { return p.a.Err != nil })
	}, nil)
	if settle(p.a); !done.done || done.err == nil || !isZero(there) {
		p.Errorf("a forbidden put: done %v, error %v, memory untouched %v", done.done, done.err, isZero(there))
	}
	if rdma.Put(src, key, at, p.a.completion()) || rdma.Get(src, key, at, p.a.completion()) {
		p.Error("a broken link took an operation")
	}
	p.checkRefusesAll(p.a)
	drained := p.a.completion()
	rdma.Drain(drained)
	if settle(p.a); drained.err == nil {
		p.Errorf("Drain on a broken link: done %v, without an error", drained.done)
	}
}

func testRights(p *pair) {
	p.rdma()
	there, exposed := p.register(p.b, 64, transport.RemoteRead)
	p.checkPutFails(there, exposed.Target(there))
}

func testDeregistered(p *pair) {
	p.rdma()
	there, exposed := p.register(p.b, 64, allRights)
	at := exposed.Target(there)
	exposed.Close()
	p.checkPutFails(there, at)
}

// testCloseCompletes closes a link that has as many operations as it will take.
func testCloseCompletes(p *pair) {
	rdma := p.rdma()
	dst, key := p.local(64)
	there, exposed := p.register(p.b, 64, allRights)
	started := []*completion{p.a.completion()}
	for len(started) < 1<<16 && rdma.Get(dst, key, exposed.Target(there), started[len(started)-1]) {
		started = append(started, p.a.completion())
	}
	rdma.Drain(started[len(started)-1])
	p.a.closeLink()
	for i, c := range started {
		if !c.done {
			p.Fatalf("operation %d of %d is still open after Close", i, len(started))
		}
	}
	settle(p.a) // none may complete again
}
