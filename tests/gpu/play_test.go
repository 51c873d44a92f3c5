//go:build cuda && linux

package gpu

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/cuda"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A place is a way to come by memory.
type place string

const (
	heap    place = "heap"
	shared  place = "shared"
	gpu0    place = "gpu0"
	gpu1    place = "gpu1"    // on the stand-in, it needs a flush
	gpu2    place = "gpu2"    // and this one has no dma-buf and reaches no other
	part    place = "part"    // of another library's allocation, at an odd offset
	virtual place = "virtual" // which has no handle
)

func (p place) onGPU() bool { return p != heap && p != shared }

const readWrite = weft.RemoteRead | weft.RemoteWrite

// A store is a region, which a test can read and write wherever it is.
type store struct {
	*weft.Region
	t      testbed.T
	size   int
	device int
}

func (m store) all() weft.Buffer { return m.first(m.size) }

func (m store) first(n int) weft.Buffer { return m.Spans(weft.Span{Len: n}) }

func (m store) write(b []byte) {
	if m.Bytes() != nil {
		copy(m.Bytes(), b)
	} else if len(b) > 0 {
		on(m.t, m.device, func(f *functions) int32 { return f.write(cuda.Pointer(m.Region), b, len(b)) })
	}
}

func (m store) read(n int) []byte {
	b := make([]byte, n)
	if m.Bytes() != nil {
		copy(b, m.Bytes())
	} else if n > 0 {
		on(m.t, m.device, func(f *functions) int32 { return f.read(b, cuda.Pointer(m.Region), n) })
	}
	return b
}

// expect checks the first bytes.
func (m store) expect(want []byte) {
	m.t.Helper()
	if got := m.read(len(want)); !bytes.Equal(got, want) {
		i := 0
		for got[i] == want[i] {
			i++
		}
		m.t.Fatalf("byte %d of %d is %#x, want %#x", i, len(want), got[i], want[i])
	}
}

// A side is one of the two that play a scene.
type side struct {
	testbed.Side
	leads        bool
	place, other place
	cleanups     []func()
}

func (s *side) close() {
	for _, f := range slices.Backward(s.cleanups) {
		f()
	}
	s.cleanups = nil
}

// store returns memory in the side's place.
func (s *side) store(size int, access weft.Access) store {
	m, free := store{t: s.T, size: size}, func() {}
	var (
		addr uintptr
		err  error
	)
	switch s.place {
	case heap:
		m.Region = s.Register(make([]byte, size), access)
	case shared:
		m.Region = s.Alloc(size, access)
	case part:
		addr, free = foreignAlloc(s.T, 0, size+block)
		m.Region, err = cuda.Register(s.W, addr+12345, size, access)
	case virtual:
		addr, free = virtualAlloc(s.T, size/block+1)
		m.Region, err = cuda.Register(s.W, addr, size, access)
	default:
		devices, _ := cuda.Devices() // without any, Alloc says why
		m.device = min(int(s.place[len("gpu")]-'0'), len(devices)-1)
		m.Region, err = cuda.Alloc(s.W, m.device, size, access)
	}
	testbed.Check(s.T, err)
	s.cleanups = append(s.cleanups, free, func() { testbed.Want(s.T, m.Close(), nil, weft.ErrClosed) })
	return m
}

const (
	tagData weft.Tag = iota + 1
	tagKey
	tagMeet
)

// meet returns once the other side has come as far.
func (s *side) meet() {
	s.Send(tagMeet, nil)
	s.Recv(tagMeet)
}

func (s *side) startRecv(buf weft.Buffer) weft.Request {
	return s.W.StartRecv(weft.Match{Tag: tagData, From: s.E}, buf)
}

func (s *side) result(r weft.Request) error {
	_, err := r.Wait(s.Ctx)
	return err
}

func (s *side) counter(name string) int {
	return int(s.W.Stats().Counters[fmt.Sprintf("%s{transport=%q}", name, s.E.Transport())])
}

func (s *side) wantText(err error, text string) {
	s.T.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		s.T.Fatalf("got %v, want an error with %q", err, text)
	}
}

// scenes are what both sides run at once.
var scenes = map[string]func(*side){}

func scene(name string, play func(*side)) string {
	scenes[name] = play
	return name
}

// The follower plays the scenes that it is told to, and says when each has ended.
var follower = testbed.NewRole("follower", func(p *testbed.Peer) {
	for line := range p.Lines() {
		words := strings.Fields(line)
		s := &side{Side: p.Side, place: place(words[1]), other: place(words[2])}
		scenes[words[0]](s)
		s.close()
		p.Say("ended")
	}
})

type pair struct {
	testbed.Side
	child *rig.Child
}

func connect(t *testing.T, tr testbed.Transport, env ...string) pair {
	s, child := testbed.Listen(t, tr).Spawn(follower, rig.Options{Env: env})
	return pair{s, child}
}

// lead has the follower begin a scene, and returns this side.
func (p pair) lead(t *testing.T, name string, mine, theirs place) *side {
	p.child.Say(name, theirs, mine)
	s := &side{Side: p.Side, leads: true, place: mine, other: theirs}
	s.T = t
	return s
}

func (p pair) play(t *testing.T, name string, mine, theirs place) {
	t.Helper()
	t.Log(name, "led from", mine, "to", theirs)
	s := p.lead(t, name, mine, theirs)
	defer s.close()
	scenes[name](s)
	p.child.Expect("ended")
}

var (
	across     = []testbed.Transport{testbed.Shm, testbed.TCP}
	everywhere = []testbed.Transport{testbed.Shm, testbed.TCP, testbed.SimNIC, testbed.RC}

	directions = [][2]place{{heap, gpu0}, {gpu0, heap}, {gpu0, gpu1}}
)

// playAll plays a scene between each two places.
func playAll(t *testing.T, transports []testbed.Transport, name string, places [][2]place) {
	testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) {
		p := connect(t, tr)
		for _, two := range places {
			p.play(t, name, two[0], two[1])
		}
	})
}
