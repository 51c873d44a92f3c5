package release

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Both sides run the first scripts here at once, so each version plays each part.

// sizes has one for each protocol.
var sizes = []int{0, 8, 41, 4096, 20_000, 100_000, 1<<20 + 8, 5 << 20}

// layouts returns the same bytes in each layout, and in each kind of memory.
func layouts(s testbed.Side, data []byte) []weft.Buffer {
	shared := s.Alloc(len(data), 0).Bytes()
	copy(shared, data)
	all := []weft.Buffer{weft.Bytes(data), weft.Bytes(shared), weft.Vector(data[:len(data)/3], nil, data[len(data)/3:])}
	if len(data) > 0 && len(data)%8 == 0 {
		block := len(data) / 8
		spaced := make([]byte, 2*len(data))
		for i := range 8 {
			copy(spaced[2*i*block:], data[i*block:][:block])
		}
		all = append(all, weft.Strided(spaced, block, 2*block, 8))
	}
	return all
}

var tags = newScript("tags", func(s testbed.Side) {
	for seed, size := range sizes {
		buffers := layouts(s, testbed.Pattern(size, seed))
		var sends []weft.Request
		for i, b := range buffers {
			flags := []weft.Flag{0, weft.Sync, weft.More, weft.FreeSoon}[(seed+i)%4]
			sends = append(sends, s.E.StartSend(weft.Tag(i), b, flags))
		}
		for i := len(buffers) - 1; i >= 0; i-- {
			s.Expect(weft.Tag(i), size, seed)
		}
		testbed.Check(s.T, weft.WaitAll(s.Ctx, sends...))

		// Now the receive comes first, is scattered and is too short.
		buf := testbed.Poisoned(size / 2)
		recv := s.W.StartRecv(weft.Match{Tag: 0x100, Ignore: 0xff}, weft.Vector(buf[:size/5], buf[size/5:]))
		swap(s, nil)
		s.Wait(s.E.StartSend(0x1ab, buffers[0]))
		status, err := recv.Wait(s.Ctx)
		if size > 0 {
			testbed.Want(s.T, err, weft.ErrTruncated)
		}
		equal(s, "status", status, weft.Status{Tag: 0x1ab, Len: size, From: s.E})
		testbed.CheckPattern(s.T, buf, seed)
	}
})

// flood needs more credit than either side has, and more offers than fit a ring.
var flood = newScript("flood", func(s testbed.Side) {
	sends := make([]weft.Request, 3000)
	for i := range sends {
		sends[i] = s.E.StartSend(1, weft.Bytes(testbed.Pattern(i, i)))
	}
	swap(s, nil)
	for i := range sends {
		s.Expect(1, i, i)
	}
	testbed.Check(s.T, weft.WaitAll(s.Ctx, sends...))
})

var withdrawals = newScript("withdrawals", func(s testbed.Side) {
	ended, cancel := context.WithCancel(s.Ctx)
	cancel()
	big := weft.Bytes(make([]byte, 5<<20))
	withdrawn, discarded := s.E.StartSend(1, big), s.E.StartSend(2, big)
	s.Claim(weft.Match{Tag: 2}).Discard()
	s.Wait(discarded)
	_, err := withdrawn.Wait(ended)
	testbed.Want(s.T, err, context.Canceled)
	s.Flush()
	swap(s, nil)
	s.Send(1, testbed.Pattern(8, 1))
	s.Expect(1, 8, 1)
})

var activeMessages = newScript("active messages", func(s testbed.Side) {
	headerOf := func(i int) []byte { return testbed.Pattern([]int{0, 16, 4096}[i%3], i) }
	var sends []weft.Request
	var lengths []int
	for _, size := range sizes {
		for _, b := range layouts(s, testbed.Pattern(size, size)) {
			sends = append(sends, s.E.StartActive(7, headerOf(len(sends)), b))
			lengths = append(lengths, size)
		}
	}
	kept := make(chan *weft.Message, len(sends))
	s.W.Handle(7, func(m *weft.Message) { kept <- m.Keep() })
	for i, size := range lengths {
		select {
		case m := <-kept:
			equal(s, "status", m.Status, weft.Status{Tag: 7, Len: size, From: s.E})
			equal(s, "whether the header is right", bytes.Equal(m.Header, headerOf(i)), true)
			testbed.CheckPattern(s.T, s.Read(m), size)
		case <-s.Ctx.Done():
			s.T.Fatalf("active message %d did not come", i)
		}
	}
	testbed.Check(s.T, weft.WaitAll(s.Ctx, sends...))
})

var regions = newScript("regions", func(s testbed.Side) {
	const offset = 64
	for _, memory := range []testbed.Memory{testbed.Allocated, testbed.Registered} {
		mine := s.Region(memory, offset+sizes[len(sizes)-1], weft.RemoteAll)
		theirs := s.Open(swap(s, mine.Key()))
		equal(s, "length", theirs.Len(), len(mine.Bytes()))
		_, mapped := theirs.Bytes()
		equal(s, "whether it is mapped", mapped, memory == testbed.Allocated && s.E.Transport() == "shm")
		for seed, size := range sizes {
			for i, b := range layouts(s, testbed.Pattern(size, seed)) {
				s.Wait(theirs.StartPut(offset, b, weft.Flag(i%2)*weft.Sync))
				s.E.Fence()
				swap(s, nil)
				testbed.CheckPattern(s.T, mine.Bytes()[offset:][:size], seed)
				s.Flush()
				back := make([]byte, size)
				s.Wait(theirs.StartGet(offset, weft.Vector(back[:size*i/4], back[size*i/4:])))
				testbed.CheckPattern(s.T, back, seed)
				swap(s, nil)
				clear(mine.Bytes()[offset:][:size])
				swap(s, nil)
			}
		}
		atomics[uint8](s, theirs, 0)
		atomics[uint16](s, theirs, 8)
		atomics[uint32](s, theirs, 16)
		atomics[uint64](s, theirs, 24)

		readOnly := s.Region(memory, 8, weft.RemoteRead)
		_, err := s.Open(swap(s, readOnly.Key())).StartPut(0, weft.Bytes([]byte{1}), weft.Sync).Wait(s.Ctx)
		testbed.Want(s.T, err, weft.ErrAccess)
		testbed.Check(s.T, mine.Close())
		key := swap(s, mine.Key())
		testbed.Want(s.T, theirs.Get(s.Ctx, 0, make([]byte, 8)), weft.ErrAccess)
		_, err = s.E.Open(s.Ctx, key)
		testbed.Want(s.T, err, weft.ErrAccess)
		testbed.Check(s.T, theirs.Close())
	}
})

func atomics[T weft.Integer](s testbed.Side, r *weft.Remote, off int) {
	testbed.Check(s.T, weft.Update(s.Ctx, r, off, weft.Add, T(5)))
	s.E.Fence()
	for _, step := range []struct {
		op           weft.Op
		operand, old T
	}{{weft.Add, 7, 5}, {weft.Or, 3, 12}, {weft.And, 6, 15}, {weft.Xor, 5, 6}, {weft.Swap, 40, 3}} {
		old, err := weft.Fetch(s.Ctx, r, off, step.op, step.operand)
		testbed.Check(s.T, err)
		equal(s, "fetched value", old, step.old)
	}
	_, err := weft.CompareAndSwap(s.Ctx, r, off, T(40), T(41))
	testbed.Check(s.T, err)
	now, err := weft.Load[T](s.Ctx, r, off)
	testbed.Check(s.T, err)
	equal(s, "loaded value", now, 41)
}

var streams = newScript("streams", func(s testbed.Side) {
	conn, data := s.E.Conn(), testbed.Pattern(5<<20, 1) // several windows
	testbed.Check(s.T, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	written := make(chan error, 1)
	go func() {
		var err error
		for rest, rng := data, testbed.Rand(1); len(rest) > 0 && err == nil; {
			var n int
			n, err = conn.Write(rest[:min(len(rest), testbed.Spread(rng, 2<<20))])
			rest = rest[n:]
		}
		if err == nil {
			err = conn.(interface{ CloseWrite() error }).CloseWrite()
		}
		written <- err
	}()
	got, err := io.ReadAll(conn)
	testbed.Check(s.T, err)
	equal(s, "length", len(got), len(data))
	testbed.CheckPattern(s.T, got, 1)
	testbed.Check(s.T, <-written)
})

var closes = newScript("closes", func(s testbed.Side) {
	s.Recv(0)
	s.Send(1, testbed.Pattern(100, 1))
	testbed.Check(s.T, s.E.Close())
})

var seesClose = newScript("sees a close", func(s testbed.Side) {
	s.Send(0, nil)
	s.Await(s.E.Done())
	testbed.Want(s.T, s.E.Err(), io.EOF)
	s.Expect(1, 100, 1)
})

var aborts = newScript("aborts", func(s testbed.Side) {
	s.Recv(0)
	s.E.Abort()
})

var seesAbort = newScript("sees an abort", func(s testbed.Side) {
	s.Send(0, nil)
	s.Await(s.E.Done())
	testbed.Want(s.T, s.E.Err(), weft.ErrPeerLost)
})

// idles outlasts the PeerTimeout of TestKeepalives.
var idles = newScript("idles", func(s testbed.Side) {
	time.Sleep(1200 * time.Millisecond)
	swap(s, nil)
})
