package rc_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

func (l lab) hostOn(port int) rctest.Host {
	return rctest.NewHost(l, rc.Defaults(), func(s rc.Sizes) (rc.Device, error) { return l.OpenPort(port, s) })
}

func TestOnePortIsCutOrStalled(t *testing.T) {
	l := newLab(t, simnic.Options{})
	hosts := []rctest.Host{l.hostOn(0), l.hostOn(0), l.hostOn(1), l.hostOn(1)}
	good, goodPeer := l.connect(hosts[0], hosts[1])
	bad, badPeer := l.connect(hosts[2], hosts[3])
	step := func(what string, wantGood, wantBad int) {
		good.send(10)
		bad.send(10)
		if l.run(hosts...); goodPeer.received != wantGood || badPeer.received != wantBad {
			t.Fatalf("%s: %d and %d frames, want %d and %d", what, goodPeer.received, badPeer.received, wantGood, wantBad)
		}
	}
	l.StallPort(1, true)
	step("stalled", 10, 0)
	l.StallPort(1, false)
	step("restored", 20, 20)
	l.CutPort(1, true)
	step("cut", 30, 20)
	if _, err := hosts[2].PreparePath(0); err == nil || !strings.Contains(err.Error(), "is down") || !errors.Is(bad.err, transport.ErrPeerLost) {
		t.Errorf("on a port that is down, the link has %v and a new one %v", bad.err, err)
	}
	l.CutPort(1, false)
	l.run(hosts...)
	bad, badPeer = l.connect(hosts[2], hosts[3])
	if step("up again", 40, 10); stats(hosts[2])["port_downs"] != 1 {
		t.Errorf("counters %v", stats(hosts[2]))
	}
}

func TestFatalEventEndsIdleLinks(t *testing.T) {
	l := newLab(t, simnic.Options{})
	a := l.hostOn(1)
	idle, _ := l.connect(a, l.hostOn(0))
	l.FailPort(1)
	if l.run(a); !errors.Is(idle.err, transport.ErrPeerLost) || a.Err() == nil {
		t.Errorf("the link has %v, and the fabric %v", idle.err, a.Err())
	}
}

func TestRefusedAccessEndsTheIdleOwnersLink(t *testing.T) {
	l := newLab(t, simnic.Options{AllowBadAccess: true})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	sender, owner := l.connect(a, b)
	sender.RDMA().Put([]byte{1}, nil, transport.Target{Addr: 8, Key: 1}, nil)
	if l.run(a, b); !errors.Is(owner.err, transport.ErrPeerLost) {
		t.Errorf("got %v", owner.err)
	}
}

// The network reports a queue pair that is closed too soon; one that never reports must not hang Close.
func TestCloseAwaitsTheLastRequest(t *testing.T) {
	for _, after := range []time.Duration{200 * time.Microsecond, -1} {
		// A busy machine can hold the event back beyond the bound, but not every time.
		var violation error
		for range 20 {
			l := lab{t, simnic.New(simnic.Options{LastRequestAfter: after})}
			near, far := l.connect(l.host(rc.Defaults()), l.host(rc.Defaults()))
			near.Close()
			far.Close()
			if violation = l.Violation(); violation == nil {
				break
			}
		}
		must(t, violation)
	}
}

func TestSlowCallsHoldNoLock(t *testing.T) {
	l := newLab(t, simnic.Options{})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	sender, receiver := l.connect(a, b)
	theirs, err := b.PreparePath(1)
	must(t, err)
	entered, resume, ended := make(chan struct{}), make(chan struct{}), make(chan error)
	defer l.Slow(nil)
	l.Slow(func(int) {
		entered <- struct{}{}
		<-resume
	})
	go func() {
		r, err := a.Register(make([]byte, 64), 0)
		if err == nil {
			r.Close()
			var mine transport.Pending
			if mine, err = a.PreparePath(1); err == nil {
				_, err = mine.Connect(theirs.Address(), nil)
			}
		}
		ended <- err
	}()
	for call := range 3 { // two registrations and the connection
		<-entered
		if !a.Set.Mu.TryLock() {
			t.Fatalf("slow call %d holds the lock", call)
		}
		sender.send(100)
		l.run(a, b)
		a.Set.Mu.Unlock()
		resume <- struct{}{}
	}
	if err := <-ended; err != nil || receiver.received != 300 {
		t.Errorf("%d frames arrived meanwhile; %v", receiver.received, err)
	}
}

func TestLostPeersAreTornDownOneAtATime(t *testing.T) {
	const lost = 50
	l := newLab(t, simnic.Options{})
	a, b := l.hostOn(0), l.hostOn(0)
	sender, receiver := l.connect(b, a)
	far := l.hostOn(1)
	var doomed []*app
	for range lost {
		near, _ := l.connect(a, far)
		doomed = append(doomed, near)
	}
	l.CutPort(1, true)
	for _, near := range doomed {
		near.send(1)
	}
	l.run()
	sender.send(1)
	l.run(b)
	for polls := 1; receiver.received == 0; polls++ {
		if a.Set.Poll(); stats(a)["links_failed"] > polls || polls > lost/4 {
			t.Fatalf("%d polls destroyed %d queue pairs, and a healthy peer waits", polls, stats(a)["links_failed"])
		}
	}
	if l.run(a); stats(a)["links_failed"] != lost || !errors.Is(doomed[lost-1].err, transport.ErrPeerLost) {
		t.Errorf("the last link has %v; %v", doomed[lost-1].err, stats(a))
	}
}

func TestOwnReceivesBoundTheLinks(t *testing.T) {
	l := newLab(t, simnic.Options{PairReceives: 128})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	first, _ := l.connect(a, b)
	l.connect(a, b)
	if _, err := a.PreparePath(0); err == nil || !strings.Contains(err.Error(), "raise receives") {
		t.Errorf("a third link: %v", err)
	}
	first.Close()
	_, err := a.PreparePath(0)
	must(t, err)
}

func TestTrace(t *testing.T) {
	var text bytes.Buffer
	l := newLab(t, simnic.Options{})
	a := rctest.NewHost(t, rc.Defaults(), func(s rc.Sizes) (rc.Device, error) {
		return rc.Traced(l.NewDevice(s), slog.New(slog.NewTextHandler(&text, nil))), nil
	})
	b := l.host(rc.Defaults())
	near, far := l.connect(a, b)
	there, exposed := l.register(b, 8)
	near.RDMA().Put([]byte("secret"), nil, exposed.Target(there), new(result))
	far.send(1)
	l.run(a, b)
	for _, want := range []string{`op=write flags=signaled,inline bytes=6`, `"rdma doorbell" qp=`, `seq=0 status=success`, `bytes=24 status=success`} {
		if !strings.Contains(text.String(), want) {
			t.Errorf("no %s in:\n%s", want, &text)
		}
	}
	if strings.Contains(text.String(), "secret") || strings.Contains(text.String(), fmt.Sprintf("%x", exposed.Target(there).Addr)) {
		t.Errorf("the trace shows data or a whole address:\n%s", &text)
	}
}
