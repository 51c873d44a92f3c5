//go:build cuda && linux

package gpu

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/cuda"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var lister = rig.NewRole("lister", func(p *rig.Parent) error {
	_, err := cuda.Devices()
	_, allocErr := cuda.Alloc(nil, 0, 1, 0)
	p.Say(errors.Is(err, errors.ErrUnsupported) && errors.Is(allocErr, errors.ErrUnsupported), err)
	return nil
})

func TestDevices(t *testing.T) {
	devices, err := cuda.Devices()
	testbed.Check(t, err)
	t.Logf("%+v", devices)
	needStandIn(t)
	if want := (cuda.Device{Index: 1, Name: "Stand-in 1", BusID: "0000:1b:00.0", Memory: 1 << 30}); len(devices) != 3 || devices[1] != want {
		t.Errorf("want %+v as the second of three", want)
	}
	for setting, want := range map[string]string{"STANDIN_DEVICES=0": "finds no GPU", builtVariable + "=none": "NVIDIA driver"} {
		// The second variable hides any real GPU.
		got := lister.Start(t, rig.Options{Env: []string{setting, "CUDA_VISIBLE_DEVICES="}}).Hear()
		if !strings.HasPrefix(got, "true") || !strings.Contains(got, want) {
			t.Errorf("with %s: %s", setting, got)
		}
	}
}

func TestBadArguments(t *testing.T) {
	s := &side{Side: testbed.NewSide(t, weft.Config{}), place: gpu0}
	own, freeOwn := foreignAlloc(t, 0, block)
	defer freeOwn()
	mapped, freeMapped := virtualAlloc(t, 2)
	defer freeMapped()
	var managed uintptr
	on(t, 0, func(f *functions) int32 { return f.managed(&managed, block, 1) })
	defer on(t, 0, func(f *functions) int32 { return f.free(managed) })
	freed, free := foreignAlloc(t, 0, block)
	free()
	refused := func(_ *weft.Region, err error) error { return err }
	for _, c := range []struct {
		err  error
		want string
	}{
		{refused(cuda.Alloc(s.W, -1, 1, 0)), "there is no GPU -1"},
		{refused(cuda.Alloc(s.W, 999, 1, 0)), "there is no GPU 999"},
		{refused(cuda.Alloc(s.W, 0, -1, 0)), "negative"},
		{refused(cuda.Alloc(s.W, 0, math.MaxInt, 0)), "bytes of memory"},
		{refused(cuda.Alloc(s.W, 0, 1, weft.RemoteAll)), "RemoteAtomic"},
		{refused(cuda.Alloc(s.W, 0, 1, 64)), "unknown access"},
		{refused(s.store(8, 0).Lease([]weft.Span{{Len: 8}}, weft.RemoteAtomic)), "RemoteAtomic"},
		{refused(cuda.Register(s.W, 0, 1, 0)), "not GPU memory"},
		{refused(cuda.Register(s.W, uintptr(memory.Address(noise)), 1, 0)), "host pointer"},
		{refused(cuda.Register(s.W, managed, 1, 0)), "managed memory"},
		{refused(cuda.Register(s.W, own, -1, 0)), "negative"},
		{refused(cuda.Register(s.W, own+8, block, 0)), fmt.Sprintf("ends after %d bytes", block-8)},
		{refused(cuda.Register(s.W, own, math.MaxInt, 0)), "past its allocation"},
		{refused(cuda.Register(s.W, mapped, 2*block+1, 0)), fmt.Sprintf("ends after %d bytes", 2*block)},
	} {
		s.wantText(c.err, c.want)
	}
	s.close()
	s.wantText(refused(cuda.Register(s.W, freed, 1, 0)), "freed")
	if onStandIn {
		s.wantText(refused(cuda.Alloc(s.W, 0, 1<<30, 0)), "CUDA_ERROR_OUT_OF_MEMORY")
	}
}

func TestRegion(t *testing.T) {
	s := &side{Side: testbed.NewSide(t, weft.Config{}), place: gpu0}
	m := s.store(5000, readWrite)
	m.expect(make([]byte, m.size))
	lease, err := m.Lease([]weft.Span{{Len: 8}}, readWrite)
	testbed.Check(t, err)
	if m.Bytes() != nil || cuda.Pointer(lease) != 0 || cuda.Pointer(s.Alloc(8, 0)) != 0 || cuda.Pointer(s.store(0, 0).Region) == 0 {
		t.Error("a region has the wrong bytes or pointer")
	}
	testbed.Check(t, s.W.Close())
	_, err = cuda.Alloc(s.W, 0, 1, 0)
	testbed.Want(t, err, weft.ErrClosed)
	if onStandIn && allocations.get() != 0 {
		t.Errorf("%d allocations outlive their worker", allocations.get())
	}
}

// inProcess gives f a side on a GPU, and a region of the other side, on the host.
func inProcess(t *testing.T, f func(s *side, m store, host testbed.Side)) {
	needStandIn(t)
	testbed.ForEach(t, across, func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		s := &side{Side: a, place: gpu0}
		defer s.close()
		for _, setting := range []figure{holdCalls, holdCopies, failCopies} {
			defer setting.set(0)
		}
		f(s, s.store(medium, readWrite), b)
	})
}

// eachWay starts every kind of operation that copies to or from m, and gives f
// its request. The peer's half, if there is one, ends when f returns.
func eachWay(s *side, m store, host testbed.Side, size int, f func(name string, start func() weft.Request)) {
	buf := make([]byte, size)
	remote := s.Open(host.Register(buf, readWrite).Key())
	host.W.Handle(1, func(call *weft.Message) { call.StartReply(weft.Bytes(data(size, 0))) })
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	f("put", func() weft.Request { return remote.StartPut(0, m.first(size)) })
	f("get", func() weft.Request { return remote.StartGet(0, m.first(size)) })
	f("call", func() weft.Request { return s.E.StartCall(1, nil, weft.Buffer{}, m.first(size)) })
	var half weft.Request
	f("receive", func() weft.Request {
		half = host.E.StartSend(tagData, weft.Bytes(data(size, 0)))
		return s.startRecv(m.first(size))
	})
	_, _ = half.Wait(ended) // It may have gone either way.
	f("send", func() weft.Request {
		half = host.W.StartRecv(weft.Match{Tag: tagKey}, weft.Bytes(buf))
		return s.E.StartSend(tagKey, m.first(size))
	})
	_, _ = half.Wait(ended)
}

func talk(a, b testbed.Side) {
	for _, size := range []int{8, 1 << 20} {
		for _, two := range [][2]testbed.Side{{a, b}, {b, a}} {
			sent := two[0].E.StartSend(tagMeet, weft.Bytes(testbed.Pattern(size, 1)))
			two[1].Expect(tagMeet, size, 1)
			two[0].Wait(sent)
		}
	}
}

// No call of the driver returns, so one under a lock would stop the endpoint.
func TestStuckDriverHoldsUpNothingElse(t *testing.T) {
	inProcess(t, func(s *side, m store, host testbed.Side) {
		stuck := func(_ string, start func() weft.Request) {
			holdCalls.set(1)
			r := start()
			held.await(s.T, some)
			talk(s.Side, host)
			holdCalls.set(0)
			testbed.Check(s.T, s.result(r))
		}
		remote := host.Open(m.Key())
		for _, size := range []int{8, medium} {
			eachWay(s, m, host, size, stuck)
			stuck("the peer's put", func() weft.Request { return remote.StartPut(0, weft.Bytes(data(size, 0)), weft.Sync) })
			stuck("the peer's get", func() weft.Request { return remote.StartGet(0, weft.Bytes(make([]byte, size))) })
		}
	})
}

// outlastsCopy checks that end does not return while the driver has a copy under way.
func outlastsCopy(s *side, name string, end func()) {
	s.T.Helper()
	queued.await(s.T, some)
	returned := make(chan int)
	go func() {
		end()
		returned <- queued.get()
	}()
	select {
	case <-returned:
		s.T.Fatalf("%s returned during a copy", name)
	case <-time.After(10 * time.Millisecond):
	}
	holdCopies.set(0)
	if n := <-returned; n != 0 {
		s.T.Fatalf("%s returned before %d copies", name, n)
	}
}

func TestCancelWaitsForTheCopy(t *testing.T) {
	inProcess(t, func(s *side, m store, host testbed.Side) {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		for _, size := range []int{8, medium} {
			eachWay(s, m, host, size, func(name string, start func() weft.Request) {
				holdCopies.set(1)
				r := start()
				var err error
				outlastsCopy(s, name, func() { _, err = r.Wait(ended) })
				testbed.Want(s.T, err, nil, context.Canceled)
				talk(s.Side, host)
			})
		}
	})
}

func TestCloseWaitsForTheCopy(t *testing.T) {
	inProcess(t, func(s *side, m store, host testbed.Side) {
		lease, err := m.Lease([]weft.Span{{Len: medium}}, readWrite)
		testbed.Check(s.T, err)
		for _, r := range []*weft.Region{lease, m.Region} {
			remote := host.Open(r.Key())
			holdCopies.set(1)
			put := remote.StartPut(0, weft.Bytes(data(medium, 0)), weft.Sync)
			outlastsCopy(s, "Close", func() { err = r.Close() })
			testbed.Check(s.T, err)
			if r == lease {
				m.poisoned(medium)
			}
			_, err = put.Wait(host.Ctx)
			if testbed.Want(s.T, err, weft.ErrAccess); r == lease {
				m.expect(poison[:medium])
			}
		}
	})
}

// A peer that puts faster than the GPU copies is held back.
func TestStagingIsBounded(t *testing.T) {
	inProcess(t, func(s *side, m store, host testbed.Side) {
		const credit = 8 << 20
		remote := host.Open(m.Key())
		holdCopies.set(1)
		var puts []weft.Request
		for range 10 {
			puts = append(puts, remote.StartPut(0, weft.Bytes(data(medium, 0))))
		}
		rig.Eventually(testbed.Patience, func() bool { return s.counter("gpu_staged_bytes") > credit/2 })
		for range 10 {
			talk(s.Side, host)
		}
		if n := s.counter("gpu_staged_bytes"); n > credit {
			s.T.Fatalf("%d bytes wait for the GPU", n)
		}
		holdCopies.set(0)
		testbed.Check(s.T, weft.WaitAll(host.Ctx, puts...))
		host.Flush()
		m.expect(data(medium, 0))
	})
}

func TestFailedCopyFailsItsOperation(t *testing.T) {
	inProcess(t, func(s *side, m store, host testbed.Side) {
		failCopies.set(1)
		for _, size := range []int{8, medium} {
			remote := host.Open(m.Key())
			eachWay(s, m, host, size, func(_ string, start func() weft.Request) {
				s.wantText(s.result(start()), "CUDA_ERROR_ECC_UNCORRECTABLE")
			})
			s.wantText(remote.Get(host.Ctx, 0, make([]byte, size)), "could not copy")
			s.wantText(s.result(remote.StartPut(0, weft.Bytes(data(size, 0)), weft.Sync)), "could not copy")
			testbed.Check(s.T, remote.Close()) // It takes no write after a refused one.
			remote = host.Open(m.Key())
			testbed.Check(s.T, remote.Put(host.Ctx, 0, data(size, 0)))
			s.wantText(host.E.Flush(host.Ctx), "could not copy")
			testbed.Check(s.T, remote.Close())
			talk(s.Side, host)
		}
	})
}

func TestBufferOfAClosedRegion(t *testing.T) {
	testbed.ForEach(t, everywhere, func(t *testing.T, tr testbed.Transport) {
		a, host := testbed.Pair(t, tr)
		s := &side{Side: a, place: gpu0}
		m := s.store(medium, 0)
		bufs := []weft.Buffer{m.first(8), m.all()}
		s.close()
		remote := s.Open(host.Alloc(medium, readWrite).Key())
		for i, size := range []int{8, medium} {
			testbed.Want(t, s.result(remote.StartPut(0, bufs[i])), weft.ErrClosed)
			testbed.Want(t, s.result(remote.StartGet(0, bufs[i])), weft.ErrClosed)
			host.E.StartSend(tagData, weft.Bytes(data(size, 0)))
			testbed.Want(t, s.result(s.startRecv(bufs[i])), weft.ErrClosed)
			host.W.StartRecv(weft.Match{Tag: tagKey}, weft.Bytes(make([]byte, size)))
			testbed.Want(t, s.result(s.E.StartSend(tagKey, bufs[i])), weft.ErrClosed)
		}
	})
}

func TestMemoryFreedUnderItsRegion(t *testing.T) {
	inProcess(t, func(s *side, _ store, host testbed.Side) {
		addr, free := foreignAlloc(s.T, 0, block)
		r, err := cuda.Register(s.W, addr, block, 0)
		testbed.Check(s.T, err)
		free()
		again, free := foreignAlloc(s.T, 0, block)
		defer free()
		host.Send(tagData, data(8, 0))
		if s.wantText(s.result(s.startRecv(r.Spans(weft.Span{Len: 8}))), "freed while it was registered"); again != addr {
			s.T.Fatalf("the address was not used again")
		}
	})
}

// Each side cancels its half at a random moment, and at once overwrites its
// buffer. A message that is received is whole, and nothing lands late.
var cancelling = scene("cancelling", func(s *side) {
	m, rng := s.store(medium, readWrite), testbed.Rand(len(s.place))
	s.Send(tagKey, m.Key())
	remote := s.Open(s.Recv(tagKey))
	for round := range 24 {
		if s.leads {
			m.write(data(medium, round))
		}
		s.meet()
		var r weft.Request
		switch way := round % 3; {
		case way == 0 && s.leads:
			r = s.E.StartSend(tagData, m.all())
		case way == 0:
			r = s.startRecv(m.all())
		case way == 1 && s.leads:
			r = remote.StartPut(0, m.all())
		case way == 2 && !s.leads:
			r = remote.StartGet(0, m.all())
		default:
			s.meet()
			s.meet()
			continue
		}
		ctx, cancel := context.WithTimeout(s.Ctx, testbed.Spread(rng, 20*time.Millisecond))
		_, err := r.Wait(ctx)
		cancel()
		if testbed.Want(s.T, err, nil, context.DeadlineExceeded, weft.ErrCanceled); err == nil {
			m.expect(data(medium, round))
		}
		m.poisoned(medium)
		s.Flush()
		s.meet()
		if left, ok := s.W.TryClaim(weft.Match{Tag: tagData}); ok {
			left.Discard()
		}
		s.meet()
		m.expect(poison[:medium])
	}
	s.threeWays(m)
})

func TestCancellation(t *testing.T) { playAll(t, everywhere, cancelling, directions) }

// Both sides keep every kind of operation going, until the peer is lost.
var busy = scene("busy", func(s *side) {
	m := s.store(4*medium, readWrite)
	quarter := func(i int) weft.Buffer { return m.Spans(weft.Span{Off: i * medium, Len: medium}) }
	s.Send(tagKey, s.store(2*medium, readWrite).Key())
	remote := s.Open(s.Recv(tagKey))
	for s.E.Err() == nil {
		for _, r := range []weft.Request{
			s.startRecv(quarter(0)), s.E.StartSend(tagData, quarter(1)), remote.StartPut(0, quarter(2), weft.Sync), remote.StartGet(medium, quarter(3)),
		} {
			testbed.Want(s.T, s.result(r), nil, weft.ErrPeerLost)
		}
	}
})

func TestKilledPeer(t *testing.T) {
	rng := testbed.Rand(2)
	for _, two := range directions {
		testbed.ForEach(t, across, func(t *testing.T, tr testbed.Transport) {
			p := connect(t, tr)
			s := p.lead(t, busy, two[0], two[1])
			pause, killed := testbed.Spread(rng, 10*time.Millisecond), make(chan struct{})
			go func() {
				defer close(killed)
				rig.Eventually(testbed.Patience, func() bool { return s.counter("gets") > 0 })
				testbed.Pause(pause)
				p.child.Kill()
			}()
			scenes[busy](s)
			<-killed
			testbed.Want(t, s.E.Err(), weft.ErrPeerLost)
			if s.close(); onStandIn {
				queued.await(t, none)
				imports.await(t, none)
				allocations.await(t, none)
			}
		})
	}
}

// The follower's GPU is stuck on a copy from the leader's, which cannot wait for ever.
var stuckBorrower = scene("stuck-borrower", func(s *side) {
	m := s.store(medium, readWrite)
	if s.leads {
		sent := s.E.StartSend(tagData, m.all())
		s.meet()
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_, err := sent.Wait(ended)
		testbed.Want(s.T, err, context.Canceled)
		testbed.Want(s.T, s.E.Err(), weft.ErrPeerLost)
		return
	}
	holdCopies.set(1)
	received := s.startRecv(m.all())
	queued.await(s.T, some)
	s.meet()
	s.Await(s.E.Done())
	holdCopies.set(0)
	testbed.Want(s.T, s.result(received), weft.ErrCanceled, weft.ErrPeerLost)
})

func TestPeerThatNeverReturnsALending(t *testing.T) {
	needStandIn(t)
	playAll(t, across[:1], stuckBorrower, [][2]place{{gpu0, gpu0}})
}
