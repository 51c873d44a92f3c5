package wireup

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
)

// A faultyFabric fails at one step, and counts the queues that are open.
type faultyFabric struct {
	transport.Fabric
	failAt string
	queues atomic.Int32
}

// A faultyQueue is a Pending and then a Link.
type faultyQueue struct {
	transport.Link
	fabric  *faultyFabric
	control net.Conn
}

func (f *faultyFabric) step(name string) error {
	if f.failAt == name {
		return errors.New(name + " failed")
	}
	return nil
}

func (f *faultyFabric) Close() {}

func (f *faultyFabric) PreparePath(int) (transport.Pending, error) {
	if err := f.step("prepare"); err != nil {
		return nil, err
	}
	f.queues.Add(1)
	return &faultyQueue{fabric: f}, nil
}

func (q *faultyQueue) Address() []byte { return []byte("address") }
func (q *faultyQueue) Close()          { q.fabric.queues.Add(-1) }

func (q *faultyQueue) Connect(peer []byte, control net.Conn) (transport.Link, error) {
	if q.control = control; string(peer) != "address" || q.fabric.failAt == "connect" {
		q.Close()
		return nil, errors.New("connect failed")
	}
	return q, nil
}

func (q *faultyQueue) Prove(ctx context.Context) error {
	if q.fabric.failAt == "silence" {
		<-ctx.Done()
		return q.fabric.step("silence")
	}
	return q.fabric.step("prove")
}

func withFabric(t *testing.T, failAt string, transports ...string) *testNode {
	f := &faultyFabric{failAt: failAt}
	t.Cleanup(func() {
		if n := f.queues.Load(); n != 0 {
			t.Errorf("%d queues are left", n)
		}
	})
	n := newNode(t, config.Settings{})
	n.settings.Transports, n.limits.prove = transports, 20*time.Millisecond
	n.device.open = func(string, config.Settings, *poll.Set) (transport.Fabric, error) { return f, f.step("open") }
	return n
}

func TestRDMAFallsBackAtEveryStep(t *testing.T) {
	for _, step := range []string{"open", "prepare", "connect", "prove", "silence"} {
		for side, failAt := range map[string][2]string{"dialler": {step, ""}, "listener": {"", step}, "both": {step, step}} {
			t.Run(step+"/"+side, func(t *testing.T) {
				rig.CheckLeaks(t)
				a, b := withFabric(t, failAt[0], nameRC, nameTCP), withFabric(t, failAt[1], nameRC, nameTCP)
				s := b.serve(t, nil)
				d, l := a.connect(t, s, s.Addr().String())
				if l.link == nil { // it was admitted for rc first
					l = await(t, s.started)
					defer b.closeLink(l.link)
				}
				for _, e := range []end{d, l} {
					if log := e.node.lines.String(); e.peer.Transport != nameTCP || !strings.Contains(log, step+" failed") {
						t.Fatalf("chose %s, and logged:\n%s", e.peer.Transport, log)
					}
				}
				exchange(t, d, l)
			})
		}
	}
}

func TestRDMAWithNothingToFallBackTo(t *testing.T) {
	s := withFabric(t, "prove", nameRC, nameTCP).serve(t, nil)
	wantError(t, withFabric(t, "", nameRC).dialError(s.Addr().String()), nil, "rc: at the peer", "prove failed")
	if await(t, s.started).link != nil {
		t.Fatal("started without a transport")
	}
}

// A connected queue pair would let the peer send frames and reach registered memory.
func TestNoQueuePairIsConnectedBeforeAdmit(t *testing.T) {
	s := withFabric(t, "connect", nameRC).serve(t, func() error { return errors.New("unwelcome") })
	// Had the listener tried to connect first, that failure would be the error.
	wantError(t, withFabric(t, "", nameRC).dialError(s.Addr().String()), transport.ErrAuth, "did not admit")
}

func TestMLX5ConnectsToRC(t *testing.T) {
	s := withFabric(t, "").serve(t, nil)
	d, l := withFabric(t, "", nameTCP, nameMLX5).connect(t, s, s.Addr().String())
	if d.peer.Transport != nameMLX5 || l.peer.Transport != nameRC {
		t.Fatalf("chose %s and %s", d.peer.Transport, l.peer.Transport)
	}
	// The control connection is open, and has nothing left to read.
	d.link.(*faultyQueue).control.Close()
	control := l.link.(*faultyQueue).control
	defer control.Close()
	n, err := control.Read(make([]byte, 1))
	if n != 0 || errors.Is(err, net.ErrClosed) {
		t.Fatalf("the control connection gave %d bytes, %v", n, err)
	}
}
