package faults

import (
	"errors"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// meet connects a bare role. Given port 0 it listens, says where, and accepts.
func meet(p *testbed.Peer) *weft.Listener {
	if _, port, _ := net.SplitHostPort(p.Addr); port != "0" {
		p.Dial()
		return nil
	}
	l := listen(p)
	var err error
	p.E, err = l.Accept(p.Ctx)
	testbed.Check(p.T, err)
	return l
}

func listen(p *testbed.Peer) *weft.Listener {
	l, err := p.W.Listen(p.Addr)
	testbed.Check(p.T, err)
	p.Say(l.Addr())
	return l
}

const anyPort = "127.0.0.1:0"

// A player takes a half of an activity. It says "ready", and in the end "done"
// or "lost". Meanwhile it obeys:
//
//	advance N    say "ok" after N more rounds
//	deny CALL... make system calls fail, and say "ok"
//	stop         agree with the peer on a last round
var player = testbed.NewBareRole("player", func(p *testbed.Peer) {
	meet(p)
	s := newSession(p.Side, half(p.Args[0]))
	p.Say("ready")
	go obey(p, s)
	err := s.play(p.Args[1])
	if errors.Is(err, weft.ErrPeerLost) {
		p.Say("lost")
		return
	}
	testbed.Check(p.T, err)
	p.Say("done")
})

func obey(p *testbed.Peer, s *session) {
	for line := range p.Lines() {
		switch words := strings.Fields(line); words[0] {
		case "advance":
			n, err := strconv.Atoi(words[1])
			testbed.Check(p.T, err)
			s.advance(n)
			p.Say("ok")
		case "deny":
			testbed.Check(p.T, rig.Deny(words[1:]...))
			p.Say("ok")
		case "stop":
			s.stop.Store(true)
		}
	}
}

// advance waits for n more rounds, unless the endpoint ends.
func (s *session) advance(n int) {
	goal := s.done.Load() + int64(n)
	rig.Eventually(time.Hour, func() bool { return s.done.Load() >= goal || s.E.Err() != nil || s.Ctx.Err() != nil })
}

// A seat says how one of two roles starts.
type seat struct {
	tr testbed.Transport
	rig.Options
}

func (s seat) with(args ...any) seat {
	s.Args = testbed.Args(args...).Args
	return s
}

// A duo is two roles that are connected to each other. The first listens.
type duo [2]*rig.Child

func startDuo(t *testing.T, r testbed.Role, addr string, a, b seat) duo {
	t.Helper()
	first := r.Launch(t, a.tr, addr, a.Options)
	d := duo{first, r.Launch(t, b.tr, first.Hear(), b.Options)}
	d.expect("ready")
	return d
}

// startPlayers starts a leader and a follower.
func startPlayers(t *testing.T, addr, activity string, a, b seat) duo {
	t.Helper()
	return startDuo(t, player, addr, a.with(lead, activity), b.with(follow, activity))
}

func (d duo) say(words ...any) {
	for _, c := range d {
		c.Say(words...)
	}
}

func (d duo) expect(line string) {
	for _, c := range d {
		c.Expect(line)
	}
}

func (d duo) wait() {
	for _, c := range d {
		c.Wait()
	}
}

func (d duo) advance(rounds int) {
	d[0].Say("advance", rounds)
	d[0].Expect("ok")
}

// finish has players go through every activity once more, and then stop.
func (d duo) finish() {
	d.advance(len(activities) + 1)
	d.say("stop")
	d.expect("done")
	d.wait()
}

// An idler leaves its endpoint alone until it is lost, or until it is told to
// show that it works.
var idler = testbed.NewBareRole("idler", func(p *testbed.Peer) {
	meet(p)
	p.Say("ready")
	select {
	case <-p.E.Done():
		testbed.Want(p.T, p.E.Err(), weft.ErrPeerLost)
		p.Say("lost")
	case <-p.Lines():
		p.Send(tagData, testbed.Pattern(8, 1))
		p.Expect(tagData, 8, 1)
		p.Say("done")
	}
})

// finishIdling shows that idlers are still connected.
func (d duo) finishIdling() {
	d.say("go")
	d.expect("done")
	d.wait()
}

// across lists the transports whose peers are processes.
func across() []testbed.Transport {
	return testbed.Selected(testbed.Shm, testbed.TCP, testbed.TLS, testbed.RC)
}
