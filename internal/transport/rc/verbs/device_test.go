//go:build rdma && cgo && linux

package verbs_test

import (
	"errors"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/verbs"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// best opens the best port. Without one the test is skipped, unless rc was asked for.
func best(t *testing.T) func(rc.Sizes) (rc.Device, error) { return bestWith(t, verbs.Options{}) }

func bestWith(t *testing.T, o verbs.Options) func(rc.Sizes) (rc.Device, error) {
	ports, err := verbs.Ports()
	if err == nil {
		ports, err = verbs.Choose(ports, nil, verbs.AnyGID, 0)
	}
	if err != nil && strings.Contains(os.Getenv("WEFTTEST_TRANSPORTS"), "rc") {
		t.Fatal(err)
	} else if err != nil {
		t.Skip(err)
	}
	// Several tests wait for the device to give a peer up.
	return func(s rc.Sizes) (rc.Device, error) {
		o.Sizes, o.Timeout = s, 15
		return verbs.Open(ports[0], o)
	}
}

func TestConformance(t *testing.T) { rctest.Conform(t, rc.Defaults(), best) }

// These are the ways of adapters that have no shared receive queue, and that may reorder writes.
func TestConformanceWithLess(t *testing.T) {
	rctest.Conform(t, rc.Defaults(), func(t *testing.T) func(rc.Sizes) (rc.Device, error) {
		return bestWith(t, verbs.Options{OwnReceives: true, Ordered: verbs.No})
	})
}

func TestLimitsAreTheDevices(t *testing.T) {
	open := best(t)
	rig.CheckLeaks(t)
	d, err := open(rc.Sizes{SendQueue: math.MaxInt32, Completions: 64, Receives: 8, Inline: math.MaxInt32})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	l := d.Limits()
	t.Logf("%+v", l)
	if l.SendSlots > rc.MaxSendSlots || l.Inline > 256 || l.Completions != 64 || l.Receives != 8 || l.MaxMessage < 1<<16 {
		t.Error("want no more than was asked for, or than the engine can use")
	}
}

func TestReadOnlyMemory(t *testing.T) {
	h := rctest.NewHost(t, rc.Defaults(), best(t))
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(page) //nolint:errcheck // nothing depends on it
	if _, err := h.Register(page, transport.RemoteWrite); !errors.Is(err, unix.EFAULT) {
		t.Errorf("registering it for writing gave %v", err)
	}
}

// A link that closes with a message half received must not take the buffer with it.
func TestReceiveBuffersOutliveLinks(t *testing.T) {
	cfg := rc.Defaults()
	cfg.Receives = 4
	a, b := rctest.NewHost(t, rc.Defaults(), best(t)), rctest.NewHost(t, cfg, best(t))
	payload := make([]byte, transport.MinFrame)
	connect := func() (sender, receiver *transporttest.Side) {
		near, far := rctest.Connect(t, a, b)
		sender, errNear := transporttest.Start(near)
		receiver, errFar := transporttest.Start(far)
		if err := errors.Join(errNear, errFar); err != nil {
			t.Fatal(err)
		}
		receiver.OnFrame = func(transport.Header, []byte) bool { return true }
		return sender, receiver
	}
	for round := range 100 {
		sender, receiver := connect()
		closed := make(chan struct{})
		go func() {
			defer close(closed)
			for start := time.Now(); time.Since(start) < time.Duration(round)*40*time.Microsecond; {
				receiver.Poll()
			}
			receiver.Close()
		}()
		for range 32 {
			sender.Link.Send(transport.Header{}, payload)
			sender.Link.Flush()
		}
		<-closed
		sender.Close()
	}
	sender, receiver := connect()
	defer sender.Close()
	defer receiver.Close()
	rig.Eventually(time.Second, func() bool { return !receiver.Poll() })
	for i := range cfg.Receives {
		var done drained
		sender.Link.Send(transport.Header{}, payload)
		sender.Link.RDMA().Drain(&done)
		if !rig.Eventually(5*time.Second, func() bool { return !sender.Poll() && bool(done) }) {
			t.Fatalf("%d of %d receive buffers are left", i, cfg.Receives)
		}
	}
}

type drained bool

func (d *drained) Complete(_ uint64, err error) { *d = err == nil }
