package tcp

import (
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// connected returns two started sockets, and a function that passes one frame between them.
func connected(t *testing.T) (a, b *transporttest.Side, pass func(parts [][]byte)) {
	left, right := loopback(t)
	a, b = transporttest.Begin(t, end(t, left).Link), transporttest.Begin(t, end(t, right).Link)
	missing := 0
	b.OnFrame = func(_ transport.Header, payload []byte) bool { missing -= len(payload); return true }
	return a, b, func(parts [][]byte) {
		h := transport.Header{Op: transport.Bulk}
		missing = len(parts[0])
		if missing <= maxFrame && !a.Link.Send(h, parts[0]) || missing > maxFrame && !a.Link.Gather(h, parts) {
			t.Fatal("an idle link refused a frame")
		}
		for a.Link.Flush(); missing > 0 && b.Err == nil; a.Poll() {
			b.Poll()
		}
	}
}

func TestNoAllocations(t *testing.T) {
	_, _, pass := connected(t)
	for _, size := range []int{8, maxFrame, maxGather} {
		parts := [][]byte{make([]byte, size)}
		if n := testing.AllocsPerRun(50, func() { pass(parts) }); n > 0 {
			t.Errorf("%v allocations for a frame of %d bytes", n, size)
		}
	}
}

func TestIdleLinkGivesBuffersBack(t *testing.T) {
	a, b, pass := connected(t)
	held := func() int { return cap(a.Link.(*link).out) + cap(b.Link.(*link).in) }
	pass([][]byte{make([]byte, maxFrame)})
	busy := held()
	for range 2 {
		a.Link.Tick()
		b.Link.Tick()
		b.Poll()
	}
	if busy < maxFrame || held() > 2*smallBuffer {
		t.Errorf("%d bytes when busy and %d when idle", busy, held())
	}
}

// Among many hot sockets, one that was drained waits for an event before it reads again.
func TestLastFrameComesBeforeAFailedWrite(t *testing.T) {
	a, b, pass := connected(t)
	pass([][]byte{{1}})
	for range 3 {
		idle, far := loopback(t)
		defer far.Close()
		link := end(t, idle).Link
		defer link.Close()
		must(t, link.Start(b.Set, nil))
		_, err := far.Write([]byte{0}) // which keeps it hot for a round
		must(t, err)
	}
	if !b.Set.Blind() {
		t.Error("the set claims that a poll would find all input")
	}
	must(t, a.Send(transport.Header{}, []byte{2}))
	a.Link.Close()
	for deadline := time.Now().Add(time.Minute); b.Link.Send(transport.Header{}, nil) && time.Now().Before(deadline); {
		b.Link.Flush()
	}
	arrived := false
	b.OnFrame = func(transport.Header, []byte) bool { arrived = true; return true }
	if err := b.Await(func() bool { return arrived }); err != nil {
		t.Errorf("the last frame was lost: %v", err)
	}
}
