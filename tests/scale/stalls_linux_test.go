package scale

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

var echo = testbed.NewRole("echo", func(p *testbed.Peer) { echoOn(p.Side) })

// The kernel takes long to free a large region. No peer waits for that.
func TestClosingLargeRegionStallsNobody(t *testing.T) {
	comparesTimes(t)
	const size = 512 * mib
	touch := func(b []byte) {
		for i := 0; i < len(b); i += 4096 {
			b[i] = 1
		}
	}
	plain, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANON)
	testbed.Check(t, err)
	touch(plain)
	freeing := cost(func() { testbed.Check(t, unix.Munmap(plain)) })

	s, _ := echo.Start(t, testbed.Shm)
	atBest(t, func() (string, bool) {
		region := s.Alloc(size, weft.RemoteAll)
		touch(region.Bytes())
		var over atomic.Bool
		go func() {
			region.Close()
			time.Sleep(freeing) // It may go on after Close has returned.
			over.Store(true)
		}()
		var longest time.Duration
		for last := time.Now(); !over.Load(); last = time.Now() {
			roundTrip(s)
			longest = max(longest, time.Since(last))
		}
		return compare("the longest round trip, against freeing as much memory", longest, freeing, 0.4)
	})
}

// A holdUp keeps the next of some calls from returning.
type holdUp struct {
	armed            atomic.Bool
	entered, release chan struct{}
}

func newHoldUp() *holdUp { return &holdUp{entered: make(chan struct{}), release: make(chan struct{})} }

func (h *holdUp) pass() {
	if h.armed.Swap(false) {
		close(h.entered)
		<-h.release
	}
}

// A slowDevice takes as long as the test likes to pin memory or to connect.
type slowDevice struct {
	rc.Device
	pinning, connecting *holdUp
}

const pinned = 16 * mib

func (d slowDevice) Register(b []byte, rights transport.Rights) (rc.Memory, error) {
	if len(b) == pinned {
		d.pinning.pass()
	}
	return d.Device.Register(b, rights)
}

func (d slowDevice) NewQueuePair() (rc.QueuePair, error) {
	qp, err := d.Device.NewQueuePair()
	return slowQueuePair{qp, d.connecting}, err
}

type slowQueuePair struct {
	rc.QueuePair
	connecting *holdUp
}

func (qp slowQueuePair) Connect(peer []byte, path int) error {
	qp.connecting.pass()
	return qp.QueuePair.Connect(peer, path)
}

// A device's calls go through the kernel, and pinning takes longer the more it pins.
func TestSlowDeviceCallsStallNobody(t *testing.T) {
	t.Setenv("WEFT_SHARDS", "1")
	for _, name := range []string{"register", "send", "connect"} {
		t.Run(name, func(t *testing.T) {
			network := testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Delayed})
			device := slowDevice{pinning: newHoldUp(), connecting: newHoldUp()}
			restore := wireup.ReplaceDevices(func(sizes rc.Sizes) (opened rc.Device, err error) {
				device.Device, err = network.Open(sizes)
				return device, err
			})
			slow := testbed.Listen(t, testbed.SimNIC)
			slow.Register(make([]byte, 16), weft.RemoteAll|weft.DeviceAtomics) // which opens its device
			restore()
			bystander, serving := slow.Connect()
			receiver, sender := slow.Connect()
			newcomer := testbed.NewSide(t, testbed.SimNIC.Config())

			var running sync.WaitGroup
			defer running.Wait()
			hold := device.pinning
			if name == "connect" {
				hold = device.connecting
			}
			defer close(hold.release)
			hold.armed.Store(true)
			running.Go(func() {
				var err error
				switch memory := make([]byte, pinned); name {
				case "register":
					var region *weft.Region
					if region, err = slow.W.Register(memory, weft.RemoteAll); err == nil {
						_, err = receiver.E.Open(slow.Ctx, region.Key())
					}
				case "send":
					err = weft.WaitAll(slow.Ctx, receiver.W.StartRecv(anyMessage, weft.Bytes(make([]byte, pinned))), sender.E.StartSend(1, weft.Bytes(memory)))
				case "connect":
					_, err = newcomer.W.Dial(slow.Ctx, slow.L.Addr().String())
				}
				if err != nil {
					t.Error(err)
				}
			})
			slow.Await(hold.entered)

			running.Go(func() { _ = serving.E.Send(slow.Ctx, 1, nil) }) // The receive tells whether it went.
			ctx, cancel := context.WithTimeout(slow.Ctx, 3*time.Second)
			defer cancel()
			if _, err := bystander.E.Recv(ctx, 1, nil); err != nil {
				t.Errorf("another peer waits for the device: %v", err)
			}
		})
	}
}
