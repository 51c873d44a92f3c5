package faults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A killing is one round: a peer of the survivor dies at a random moment.
type killing struct {
	*testing.T
	tr       testbed.Transport
	survivor *testbed.Server
	rng      *rand.Rand
}

func TestKilledPeer(t *testing.T) {
	type scene struct {
		name string
		play func(killing)
	}
	scenes := []scene{
		{"dialler", killing.dialler},
		{"listener", killing.listener},
		{"closing", killing.closing},
		{"closed-on", killing.closedOn},
	}
	for _, a := range activities {
		for _, h := range halves {
			scenes = append(scenes, scene{fmt.Sprint(a.name, "-", h), func(k killing) { k.during(a.name, h) }})
		}
	}
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		checkFiles(t)
		survivor := testbed.Listen(t, tr)
		far, near := survivor.Connect()
		rng := testbed.Rand(1)
		rng.Shuffle(len(scenes), func(i, j int) { scenes[i], scenes[j] = scenes[j], scenes[i] })
		for round := range form(tr.Scale(len(scenes)), 1000) {
			// The bystander has a receive and a large send under way throughout.
			buf := make([]byte, medium)
			receive := survivor.W.StartRecv(weft.Match{Tag: tagBystander}, weft.Bytes(buf))
			send := near.E.StartSend(tagBystander, weft.Bytes(testbed.Pattern(large, round)))

			s := scenes[round%len(scenes)]
			if !t.Run(s.name, func(t *testing.T) { s.play(killing{t, tr, survivor, rng}) }) {
				return
			}

			far.Expect(tagBystander, large, round)
			far.Send(tagBystander, testbed.Pattern(medium, round))
			testbed.Check(t, intact(weft.WaitAll(near.Ctx, receive, send), buf, round))
		}
	})
}

const tagBystander weft.Tag = 99

// checkFiles fails the test if it leaves anything in /dev/shm or the temporary folder.
func checkFiles(t *testing.T) {
	temporary := t.TempDir()
	t.Setenv("TMPDIR", temporary)
	before, _ := filepath.Glob("/dev/shm/*")
	t.Cleanup(func() {
		var left []string
		// The files of other programs come and go.
		if !rig.Eventually(10*time.Second, func() bool {
			shared, _ := filepath.Glob("/dev/shm/*")
			left, _ = filepath.Glob(filepath.Join(temporary, "*"))
			left = append(left, slices.DeleteFunc(shared, func(name string) bool { return slices.Contains(before, name) })...)
			return len(left) == 0
		}) {
			t.Errorf("left behind: %v", left)
		}
	})
}

func (k killing) kill(victim *rig.Child, within time.Duration) {
	testbed.Pause(testbed.Spread(k.rng, within))
	victim.Kill()
}

// spawn starts a role that dials the survivor.
func (k killing) spawn(r testbed.Role, args ...any) (testbed.Side, *rig.Child) {
	victim := r.Launch(k.T, k.tr, k.survivor.L.Addr().String(), testbed.Args(args...))
	side := k.survivor.Accept()
	side.T = k.T
	k.Cleanup(side.E.Abort)
	return side, victim
}

func (k killing) during(activity string, victimHalf half) {
	side, victim := k.spawn(player, victimHalf, activity)
	s := newSession(side, victimHalf.other())
	defer s.close()
	victim.Expect("ready")
	// These wait for things that never come, and must end too.
	calls := []<-chan error{
		begin(func() error { return s.play(activity) }),
		begin(func() error { _, err := s.E.Recv(s.Ctx, 1000, nil); return err }),
		begin(func() error { return weft.WaitAll(s.Ctx, s.E.StartSend(1000, weft.Bytes(nil), weft.Sync)) }),
	}
	s.advance(k.rng.IntN(2))
	k.kill(victim, 5*time.Millisecond)
	for _, call := range calls {
		testbed.Want(k.T, outcome(k.T, call), weft.ErrPeerLost)
	}

	s.Await(s.E.Done())
	_, openErr := s.E.Open(s.Ctx, s.keys[0])
	for _, err := range []error{s.E.Err(), s.E.Send(s.Ctx, tagData, nil), s.E.Flush(s.Ctx), openErr, s.remotes[0].Put(s.Ctx, 0, s.buf[:8])} {
		testbed.Want(k.T, err, weft.ErrPeerLost)
	}
}

// A redialler spends its life in handshakes.
var redialler = testbed.NewBareRole("redialler", func(p *testbed.Peer) {
	p.Say("ready")
	for {
		p.Dial()
		p.E.Abort()
	}
})

func (k killing) dialler() {
	l, err := k.survivor.W.Listen(anyPort)
	testbed.Check(k.T, err)
	defer l.Close()
	ctx, cancel := context.WithCancel(k.survivor.Ctx)
	defer cancel()
	accepting := begin(func() error {
		for {
			e, err := l.Accept(ctx)
			if err != nil {
				return err
			}
			_, err = e.Recv(k.survivor.Ctx, tagData, nil)
			if e.Abort(); !errors.Is(err, weft.ErrPeerLost) {
				return fmt.Errorf("an accepted endpoint gave %w", err)
			}
		}
	})
	victim := redialler.Launch(k.T, k.tr, l.Addr().String(), rig.Options{})
	victim.Expect("ready")
	k.kill(victim, 10*time.Millisecond)

	// The listener still works.
	e, err := testbed.NewSide(k.T, k.tr.Config()).W.Dial(ctx, l.Addr().String())
	testbed.Check(k.T, err)
	e.Abort()
	cancel()
	testbed.Want(k.T, outcome(k.T, accepting), context.Canceled)
}

// A greeter keeps all who dial.
var greeter = testbed.NewBareRole("greeter", func(p *testbed.Peer) {
	for l := listen(p); ; {
		_, err := l.Accept(p.Ctx)
		testbed.Check(p.T, err)
	}
})

func (k killing) listener() {
	victim := greeter.Launch(k.T, k.tr, anyPort, rig.Options{})
	addr := victim.Hear()
	dialling := begin(func() error {
		for {
			e, err := k.survivor.W.Dial(k.survivor.Ctx, addr)
			if err != nil {
				return err
			}
			e.Abort()
		}
	})
	k.kill(victim, 10*time.Millisecond)
	testbed.Want(k.T, outcome(k.T, dialling), weft.ErrPeerLost, syscall.ECONNREFUSED)
}

const (
	partingMessages = 200
	partingSize     = 1000
)

// part sends what Close then has to deliver.
func part(s testbed.Side) error {
	for i := range partingMessages {
		if err := s.E.Send(s.Ctx, tagData, testbed.Pattern(partingSize, i)); err != nil {
			return err
		}
	}
	return nil
}

// A leaver sends its last messages, and closes when it is told to.
var leaver = testbed.NewRole("leaver", func(p *testbed.Peer) {
	testbed.Check(p.T, part(p.Side))
	p.Say("ready")
	p.Hear()
	testbed.Check(p.T, p.E.Close())
	p.Hear()
})

// closing kills a peer in its Close. The end looks orderly only if all has arrived.
func (k killing) closing() {
	s, victim := k.spawn(leaver)
	receiving := begin(func() error {
		buf := make([]byte, partingSize)
		for i := 0; ; i++ {
			_, err := s.E.Recv(s.Ctx, tagData, buf)
			if errors.Is(err, io.EOF) && i != partingMessages {
				return fmt.Errorf("an orderly end after %d messages", i)
			}
			if err := intact(err, buf, i); err != nil {
				return err
			}
		}
	})
	victim.Expect("ready")
	victim.Say("close")
	k.kill(victim, 500*time.Microsecond)
	testbed.Want(k.T, outcome(k.T, receiving), io.EOF, weft.ErrPeerLost)
}

// closedOn kills a peer while the survivor's Close waits for it.
func (k killing) closedOn() {
	s, victim := k.spawn(stayer)
	testbed.Check(k.T, part(s))
	want := []error{weft.ErrPeerLost, nil}
	if k.rng.IntN(2) == 0 {
		victim.Freeze()
		s.Send(tagData, nil)
		want = want[:1] // That message cannot have been confirmed.
	}
	closing := begin(s.E.Close)
	k.kill(victim, time.Millisecond)
	testbed.Want(k.T, outcome(k.T, closing), want...)
}

// A stayer does nothing.
var stayer = testbed.NewRole("stayer", func(p *testbed.Peer) { p.Hear() })
