//go:build cuda && linux

package gpu

// Weft beside the application's own use of the driver.

import (
	"errors"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/cuda"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Every other test writes to its regions without waiting for the driver, too.
func TestCopyBeforeRegisterIsSent(t *testing.T) {
	a, b := testbed.Pair(t, testbed.TCP)
	addr, free := foreignAlloc(t, 0, medium)
	defer free()
	on(t, 0, func(f *functions) int32 { return f.write(addr, testbed.Pattern(medium, 1), medium) })
	r, err := cuda.Register(a.W, addr, medium, 0)
	testbed.Check(t, err)
	defer r.Close()
	sent := a.E.StartSend(tagData, r.Spans(weft.Span{Len: medium}))
	b.Expect(tagData, medium, 1)
	a.Wait(sent)
}

var virtualIsRefused = scene("virtual-is-refused", func(s *side) {
	if !s.leads {
		addr, free := virtualAlloc(s.T, 1)
		defer free()
		_, err := cuda.Register(s.W, addr, block, 0)
		testbed.Want(s.T, err, errors.ErrUnsupported)
		s.wantText(err, "CUDA 12.1")
	}
})

func TestOldDriverCannotOrderCopiesToVirtualMemory(t *testing.T) {
	needStandIn(t)
	connect(t, testbed.TCP, "STANDIN_VERSION=12000").play(t, virtualIsRefused, heap, virtual)
}

func TestGraphCaptureIsLeftAlone(t *testing.T) {
	needStandIn(t)
	a, b := testbed.Pair(t, testbed.TCP)
	capturing.set(1)
	defer capturing.set(0)
	r, err := cuda.Alloc(b.W, 0, medium, readWrite)
	testbed.Check(t, err)
	a.Wait(a.Open(r.Key()).StartPut(0, weft.Bytes(data(medium, 0)), weft.Sync))
	testbed.Check(t, r.Close())
	if n := spoiledCaptures.get(); n > 0 {
		t.Errorf("%d calls spoiled the capture", n)
	}
}

// The follower's kernels keep it from closing the leader's handle for over a second.
var busyImporter = scene("busy-importer", func(s *side) {
	m := s.store(medium, readWrite)
	if !s.leads {
		s.Wait(s.startRecv(m.all()))
		holdCloses.set(1)
		s.meet()
		time.Sleep(1200 * time.Millisecond)
		holdCloses.set(0)
		s.meet()
		return
	}
	freed, allocated := freedWhileImported.get(), allocations.get()
	s.Wait(s.E.StartSend(tagData, m.all()))
	s.meet()
	s.close()
	s.meet()
	allocations.await(s.T, func(n int) bool { return n < allocated })
	if freedWhileImported.get() != freed {
		s.T.Fatalf("it was freed while the peer had it open")
	}
})

func TestMemoryOutlivesAPeersHandle(t *testing.T) {
	needStandIn(t)
	playAll(t, across[:1], busyImporter, [][2]place{{gpu0, gpu0}, {part, gpu0}})
}
