package rc_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

func TestKeepaliveFindsADeadPeer(t *testing.T) {
	l := newLab(t, simnic.Options{})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	survivor, dead := l.connect(a, b)
	dead.Close()
	if l.run(a); survivor.err != nil {
		t.Fatalf("an idle link failed: %v", survivor.err)
	}
	for range 5 {
		survivor.Tick()
	}
	if n := stats(a)["posts"]; n != 1 {
		t.Errorf("%d keepalives are under way", n)
	}
	if l.run(a); !errors.Is(survivor.err, transport.ErrPeerLost) {
		t.Errorf("the link reported %v", survivor.err)
	}
}

func TestReceiveBuffersOutliveLinks(t *testing.T) {
	cfg := rc.Defaults()
	cfg.Receives = 2
	l := newLab(t, simnic.Options{LosesOnClose: true})
	a, b := l.host(cfg), l.host(cfg)
	for range 2 * cfg.Receives {
		sender, receiver := l.connect(a, b)
		sender.payload = make([]byte, 1000)
		sender.send(1)
		receiver.Close()
		l.run(a, b)
	}
	sender, receiver := l.connect(a, b)
	sender.send(100)
	if l.run(a, b); receiver.received != 100 {
		t.Errorf("%d frames arrived", receiver.received)
	}
}

func TestEndOfControlConnection(t *testing.T) {
	rig.CheckLeaks(t)
	l := newLab(t, simnic.Options{})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	mine, err := a.PreparePath(0)
	must(t, err)
	theirs, err := b.PreparePath(0)
	must(t, err)
	control, far := net.Pipe()
	near, last := new(app), new(app)
	near.Link, err = mine.Connect(theirs.Address(), control)
	must(t, err)
	last.Link, err = theirs.Connect(mine.Address(), far)
	must(t, errors.Join(err, near.Start(a.Set, near), last.Start(b.Set, last)))

	last.send(100)
	l.run(b)
	last.Close()
	rig.Eventually(10*time.Second, func() bool { return !a.Set.Poll() && near.err != nil })
	if near.received != 100 || !errors.Is(near.err, transport.ErrPeerLost) {
		t.Errorf("%d frames, then %v", near.received, near.err)
	}
}

func TestProve(t *testing.T) {
	l := newLab(t, simnic.Options{Mode: simnic.Delayed})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	prove := func(ctx context.Context, a, b rctest.Host) error {
		end, _ := rctest.Connect(t, a, b)
		return end.Link.(interface{ Prove(context.Context) error }).Prove(ctx)
	}
	must(t, prove(t.Context(), a, b))
	l.Cut(true)
	if err := prove(t.Context(), a, b); err == nil || !strings.Contains(err.Error(), "does not answer") {
		t.Errorf("over a cut network: %v", err)
	}
	silent := newLab(t, simnic.Options{Mode: simnic.Stepped})
	ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := prove(ctx, silent.host(rc.Defaults()), silent.host(rc.Defaults())); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("over a silent network: %v", err)
	}
}

func TestBadAddresses(t *testing.T) {
	a := newLab(t, simnic.Options{}).host(rc.Defaults())
	for name, c := range map[string]struct {
		spoil func([]byte) []byte
		want  error
	}{
		"short":        {func(b []byte) []byte { return b[:5] }, transport.ErrProtocol},
		"no transfers": {func(b []byte) []byte { clear(b[1:5]); return b }, transport.ErrProtocol},
	} {
		pending, err := a.PreparePath(0)
		must(t, err)
		if _, err := pending.Connect(c.spoil(bytes.Clone(pending.Address())), nil); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
	if window := stats(a)["window"]; window != 0 {
		t.Errorf("links with %d frames of window are left", window)
	}
}

// A faultyDevice changes what the engine posts, or fails.
type faultyDevice struct {
	rc.Device
	message []byte // if not nil, is sent in place of each frame
	err     error  // for Poll
}

type faultyPair struct {
	rc.QueuePair
	d *faultyDevice
}

func (l lab) faultyHost() (rctest.Host, *faultyDevice) {
	d := &faultyDevice{Device: l.NewDevice(rc.Defaults().Sizes)}
	return rctest.NewHost(l, rc.Defaults(), func(rc.Sizes) (rc.Device, error) { return d, nil }), d
}

func (d *faultyDevice) NewQueuePair() (rc.QueuePair, error) {
	q, err := d.Device.NewQueuePair()
	return faultyPair{q, d}, err
}

func (d *faultyDevice) Poll(into []rc.Completion) (int, error) {
	n, err := d.Device.Poll(into)
	return n, errors.Join(err, d.err)
}

func (q faultyPair) Post(r *rc.Request) {
	if q.d.message != nil {
		r.Local = q.d.message
	}
	q.QueuePair.Post(r)
}

func TestMalformedMessagesEndOnlyTheirLink(t *testing.T) {
	frame := func(control byte) []byte { return append([]byte{control}, make([]byte, 23)...) }
	for name, message := range map[string][]byte{
		"short frame":          frame(0)[:23],
		"unknown id":           frame(1),
		"both requests":        frame(0x60),
		"unasked grant":        frame(0x80),
		"unasked pure grant":   {0xe0},
		"pure grant with data": frame(0xe0),
	} {
		l := newLab(t, simnic.Options{})
		bad, device := l.faultyHost()
		a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
		sender, victim := l.connect(bad, a)
		other, bystander := l.connect(b, a)
		device.message = message
		sender.send(1)
		device.message = nil
		sender.send(1)
		other.send(1000)
		l.run(bad, a, b)
		if !errors.Is(victim.err, transport.ErrProtocol) || victim.received != 0 || bystander.received != 1000 {
			t.Errorf("%s: %d frames and %v; %d frames on the other link", name, victim.received, victim.err, bystander.received)
		}
	}
}

func TestFailedDeviceEndsEveryLink(t *testing.T) {
	l := newLab(t, simnic.Options{})
	a, device := l.faultyHost()
	b := l.host(rc.Defaults())
	first, _ := l.connect(a, b)
	second, _ := l.connect(a, b)
	var drained result
	first.send(300)
	first.RDMA().Drain(&drained)
	device.err = errors.New("unplugged")
	l.run(a)
	_, prepareErr := a.PreparePath(0)
	for _, err := range []error{first.err, second.err, drained.err, prepareErr} {
		if !errors.Is(err, device.err) {
			t.Errorf("got %v", err)
		}
	}
}

func TestDeviceTooSmall(t *testing.T) {
	l := newLab(t, simnic.Options{MaxMessage: 4096})
	cfg := rc.Defaults()
	if _, err := rc.Open(l.NewDevice(cfg.Sizes), nil, cfg); !errors.As(err, new(*rc.Unusable)) {
		t.Errorf("got %v", err)
	}
}
