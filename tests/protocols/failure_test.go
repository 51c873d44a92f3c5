package protocols_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	link "github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

var errInjected = errors.New("injected failure")

// A fuse blows at a chosen call.
type fuse struct {
	left   atomic.Int64 // calls until then; negative once it has blown, or if it is not set
	blown  atomic.Bool
	sticky atomic.Bool // later calls fail too
}

func (f *fuse) set(calls int) { f.left.Store(int64(calls) + 1) }

func (f *fuse) blows() bool {
	if f.left.Add(-1) == 0 {
		f.blown.Store(true)
		return true
	}
	return f.sticky.Load() && f.blown.Load()
}

// faults is what the simulated devices of one test share.
type faults struct {
	register, doorbell fuse
	getAlign           int
	pinned, ever       atomic.Int64 // registrations, as the devices count them
	misaligned         atomic.Int64 // reads
}

// inject gives the test faulty devices, and fails it if memory stays registered.
func inject(t *testing.T, f *faults) *faults {
	network := testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Delayed, Rand: testbed.Rand(0)})
	t.Cleanup(wireup.ReplaceDevices(func(s rc.Sizes) (rc.Device, error) { return faultyDevice{network.NewDevice(s), f}, nil }))
	t.Cleanup(func() {
		if n := f.pinned.Load(); n != 0 {
			t.Errorf("%d registrations outlived their workers", n)
		}
	})
	return f
}

type faultyDevice struct {
	rc.Device
	*faults
}

func (d faultyDevice) Limits() rc.Limits {
	limits := d.Device.Limits()
	limits.GetAlign = d.getAlign
	return limits
}

func (d faultyDevice) Register(b []byte, rights link.Rights) (rc.Memory, error) {
	if d.register.blows() {
		return nil, errInjected
	}
	m, err := d.Device.Register(b, rights)
	if err != nil {
		return nil, err
	}
	d.pinned.Add(1)
	d.ever.Add(1)
	return pinnedMemory{m, d.faults}, nil
}

func (d faultyDevice) NewQueuePair() (rc.QueuePair, error) {
	qp, err := d.Device.NewQueuePair()
	return faultyPair{qp, d.faults}, err
}

type pinnedMemory struct {
	rc.Memory
	*faults
}

func (m pinnedMemory) Close() {
	m.pinned.Add(-1)
	m.Memory.Close()
}

type faultyPair struct {
	rc.QueuePair
	*faults
}

func (p faultyPair) Post(r *rc.Request) {
	if r.Op == rc.Read && r.Remote.Addr%uint64(max(p.getAlign, 1)) != 0 {
		p.misaligned.Add(1)
	}
	p.QueuePair.Post(r)
}

func (p faultyPair) Ring() error {
	err := p.QueuePair.Ring()
	if p.doorbell.blows() {
		return errInjected
	}
	return err
}

func onSimNIC(t *testing.T, f func(*testing.T, transport)) {
	testbed.ForEach(t, []transport{testbed.SimNIC}, f)
}

// atEachCall runs f with a fuse that blows one call later each time, until it no longer does.
func atEachCall(t *testing.T, f func(t *testing.T, calls int) (blown bool)) {
	for calls, blown := 0, true; blown; calls++ {
		blown = false
		t.Run("call", func(t *testing.T) { blown = f(t, calls) })
	}
}

func TestFailedRegistrationFallsBackOnCopying(t *testing.T) {
	onSimNIC(t, func(t *testing.T, tr transport) {
		failed := map[string]bool{}
		forEachUse(t, tr, func(t *testing.T, u use) {
			for _, sticky := range []bool{false, true} {
				atEachCall(t, func(t *testing.T, calls int) bool {
					f := inject(t, new(faults))
					a, b := testbed.Pair(t, tr)
					start, finish := u.prepare(a, b)
					f.register.sticky.Store(sticky)
					f.register.set(calls)
					req := start()
					check(t, finish())
					check(t, weft.WaitAll(a.Ctx, req))
					checkIdle(a, b)
					failed[u.protocol] = failed[u.protocol] || f.register.blown.Load()
					return f.register.blown.Load()
				})
			}
		})
		for protocol, was := range failed {
			if registers := protocol == "eager-get" || protocol == "rndv-get" || protocol == "rdma-direct"; was != registers {
				t.Errorf("%s registered memory: %v, want %v", protocol, was, registers)
			}
		}
	})
}

func TestDeviceFailureAtEachStepLeaksNothing(t *testing.T) {
	onSimNIC(t, func(t *testing.T, tr transport) {
		forEachUse(t, tr, func(t *testing.T, u use) {
			atEachCall(t, func(t *testing.T, calls int) bool {
				f := inject(t, new(faults))
				a, b := testbed.Pair(t, tr)
				start, finish := u.prepare(a, b)
				f.doorbell.set(calls)
				req := start()
				err := errors.Join(finish(), weft.WaitAll(a.Ctx, req))
				if testbed.Want(t, err, nil, weft.ErrPeerLost); err != nil && !f.doorbell.blown.Load() {
					t.Errorf("it failed by itself: %v", err)
				}
				checkIdle(a, b)
				return f.doorbell.blown.Load()
			})
		})
	})
}

func TestInterruptedTransfersLeakNothing(t *testing.T) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	interruptions := map[string]func(a, b side, send, receive weft.Request){
		"send cancelled":    func(_, _ side, send, _ weft.Request) { _, _ = send.Wait(ended) },
		"receive cancelled": func(_, _ side, _, receive weft.Request) { _, _ = receive.Wait(ended) },
		"sender aborts":     func(a, _ side, _, _ weft.Request) { a.E.Abort() },
		"receiver aborts":   func(_, b side, _, _ weft.Request) { b.E.Abort() },
	}
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		forEachUse(t, tr, func(t *testing.T, u use) {
			if u.operation != "send" {
				return
			}
			rng, server := testbed.Rand(streamOf(t)), testbed.Listen(t, tr)
			a := testbed.NewSide(t, tr.Config())
			src, dst := lay(u.shape, a.Alloc(arenaSize, weft.RemoteRead).Bytes()).fill(1), lay(contiguous(u.shape.size), nil)
			if u.protocol != "rndv-mapped" {
				src = lay(u.shape, nil).fill(1)
			}
			for _, interrupt := range interruptions {
				for round := range 4 {
					var err error
					a.E, err = a.W.Dial(a.Ctx, server.L.Addr().String())
					check(t, err)
					b := server.Accept()
					send := a.E.StartSend(tagData, src.buffer)
					var receive weft.Request
					if round > 0 {
						receive = b.W.StartRecv(weft.Match{Tag: tagData, From: b.E}, dst.buffer)
					}
					testbed.Pause(testbed.Spread(rng, 300*time.Microsecond))
					interrupt(a, b, send, receive)
					_ = weft.WaitAll(ended, send, receive) // Any outcome is allowed.
					a.E.Abort()
					b.E.Close()
					checkIdle(a, b)
				}
			}
		})
	})
}

func TestRunningOutOfFragmentsAndTickets(t *testing.T) {
	for _, c := range []struct {
		protocol string
		shape    shape
		sends    int
	}{
		{"eager-get", strided(64, 80, 100), 20},
		{"rndv-split", contiguous(5 * kib), 1100},
	} {
		prefer(t, c.protocol)
		testbed.ForEach(t, []transport{testbed.Shm}, func(t *testing.T, tr transport) {
			tr.MaxBuffered = 1 // so that an eager get has to wait
			a, b := testbed.Pair(t, tr)
			src := lay(c.shape, nil).fill(1)
			var reqs []weft.Request
			for range c.sends {
				reqs = append(reqs, a.E.StartSend(tagData, src.buffer))
			}
			rig.Eventually(testbed.Patience, func() bool { return uses(a, c.protocol)+uses(a, "rndv-pipeline") == uint64(c.sends) })
			if uses(a, c.protocol) == 0 || uses(a, "rndv-pipeline") == 0 {
				t.Errorf("%d went by %s and %d by the pipeline; want both", uses(a, c.protocol), c.protocol, uses(a, "rndv-pipeline"))
			}
			for range c.sends {
				b.Expect(tagData, c.shape.size, 1)
			}
			check(t, weft.WaitAll(a.Ctx, reqs...))
			checkIdle(a, b)
			if got := counted(a, "protocol_uses", func() { transfer(a, b, src, lay(c.shape, nil)) }); got != c.protocol {
				t.Errorf("afterwards it went by %q, want %s again", got, c.protocol)
			}
		})
	}
}

func TestEagerGetCopiesWhatIsNotAligned(t *testing.T) {
	const align = 64
	prefer(t, "eager-get")
	onSimNIC(t, func(t *testing.T, tr transport) {
		f := inject(t, &faults{getAlign: align})
		a, b := testbed.Pair(t, tr)
		arena := a.Alloc(arenaSize, weft.RemoteRead).Bytes()
		for _, size := range []int{20 * kib, 200 * kib} {
			for shift, want := range map[int]string{align - guard: "in-place", align - guard + 8: "fragment"} {
				src := lay(contiguous(size), arena[shift:])
				if got := counted(a, "preparations", func() { transfer(a, b, src, lay(src.shape, nil)) }); got != want {
					t.Errorf("%d bytes at %d were prepared as %q, want %q", size, shift+guard, got, want)
				}
			}
		}
		// Too long for a fragment, so no get can carry it.
		transfer(a, b, lay(contiguous(mib+1), arena[1:]), lay(contiguous(mib+1), nil))
		if n := f.misaligned.Load(); n != 0 {
			t.Errorf("the device was given %d misaligned reads", n)
		}
		checkIdle(a, b)
	})
}

func TestRegionsAndFragmentsAreRegisteredOnce(t *testing.T) {
	prefer(t, "eager-get")
	onSimNIC(t, func(t *testing.T, tr transport) {
		f := inject(t, new(faults))
		a, b := testbed.Pair(t, tr)
		arena := a.Region(testbed.Registered, arenaSize, 0).Bytes()
		for _, s := range []shape{contiguous(20 * kib), strided(64, 80, 100)} {
			transfer(a, b, lay(s, arena), lay(s, nil))
			before := f.ever.Load()
			for shift := range 5 {
				transfer(a, b, lay(s, arena[shift*kib:]), lay(contiguous(s.size), nil))
			}
			if n := f.ever.Load() - before; n != 0 {
				t.Errorf("sending %s again made %d registrations", s.name, n)
			}
		}
	})
}
