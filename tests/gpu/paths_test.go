//go:build cuda && linux

package gpu

// Which way the bytes take.

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"unsafe" // for the stand-in's memory

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/cuda"
	"github.com/weft-hpc/weft/internal/base/pci"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

const medium = 3 << 20

// threeWays moves the leader's memory to the follower's by a message, a put and the follower's get.
func (s *side) threeWays(m store) {
	s.Send(tagKey, m.Key())
	remote := s.Open(s.Recv(tagKey))
	defer remote.Close()
	for way := range 3 {
		if s.leads {
			m.write(data(m.size, way))
		}
		switch s.meet(); {
		case way == 0 && s.leads:
			s.Wait(s.E.StartSend(tagData, m.all()))
		case way == 0:
			s.Wait(s.startRecv(m.all()))
		case way == 1 && s.leads:
			s.Wait(remote.StartPut(0, m.all(), weft.Sync))
		case way == 2 && !s.leads:
			s.Wait(remote.StartGet(0, m.all()))
		}
		s.meet()
		m.expect(data(m.size, way))
	}
	s.meet()
}

// expectWays plays threeWays, and checks how many of them were staged, and how many went from GPU to GPU.
func (s *side) expectWays(staged, peer int) {
	s.T.Helper()
	stagedBefore, peerBefore := s.counter("gpu_staged_bytes"), s.counter("gpu_peer_bytes")
	s.threeWays(s.store(medium, readWrite))
	if a, b := s.counter("gpu_staged_bytes")-stagedBefore, s.counter("gpu_peer_bytes")-peerBefore; a != staged*medium || b != peer*medium {
		s.T.Fatalf("%d bytes were staged and %d went from GPU to GPU, want %d and %d", a, b, staged*medium, peer*medium)
	}
}

var (
	byHandle   = scene("by-handle", func(s *side) { s.expectWays(0, 3) })
	byPipeline = scene("by-pipeline", func(s *side) { s.expectWays(3, 0) })
)

func TestGPUsOfOneHostCopyDirectly(t *testing.T) {
	playAll(t, across[:1], byHandle, [][2]place{{gpu0, gpu0}, {part, gpu0}, {gpu0, virtual}})
}

func TestPipelineWithoutAHandle(t *testing.T) {
	playAll(t, across[:1], byPipeline, [][2]place{{virtual, gpu0}})
	playAll(t, across[1:], byPipeline, [][2]place{{gpu0, gpu0}})
	needStandIn(t)
	playAll(t, across[:1], byPipeline, [][2]place{{gpu2, gpu0}})
}

// The driver does not open a process's own handles.
func TestTwoWorkersOfOneProcess(t *testing.T) {
	testbed.ForEach(t, across[:1], func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		from, to := (&side{Side: a, place: gpu0}).store(medium, readWrite), (&side{Side: b, place: gpu0}).store(medium, readWrite)
		from.write(data(medium, 0))
		a.Wait(a.Open(to.Key()).StartPut(0, from.all(), weft.Sync))
		to.expect(data(medium, 0))
	})
}

// Two regions lie in one allocation. Each round frees it, and gets its address again.
var reusedAddress = scene("reused-address", func(s *side) {
	const rounds = 3
	if !s.leads {
		m, before := s.store(medium, 0), opens.get()
		for i := range 4 * rounds {
			s.Wait(s.startRecv(m.all()))
			m.expect(noise[i/4+i%2*medium:][:medium])
		}
		if n := opens.get() - before; n != rounds {
			s.T.Fatalf("%d allocations were opened %d times", rounds, n)
		}
		s.meet()
		if n := imports.get(); n != 0 {
			s.T.Fatalf("%d are still open", n)
		}
		return
	}
	before, addresses := freedWhileImported.get(), map[uintptr]bool{}
	for round := range rounds {
		addr, free := foreignAlloc(s.T, 0, 2*medium)
		addresses[addr] = true
		var halves [2]store
		for i := range halves {
			r, err := cuda.Register(s.W, addr+uintptr(i*medium), medium, readWrite)
			testbed.Check(s.T, err)
			halves[i] = store{Region: r, t: s.T, size: medium}
			halves[i].write(noise[round+i*medium:][:medium])
		}
		for i := range 4 {
			s.Wait(s.E.StartSend(tagData, halves[i%2].all()))
		}
		for _, half := range halves {
			testbed.Check(s.T, half.Close())
		}
		free()
	}
	if len(addresses) != 1 || freedWhileImported.get() != before {
		s.T.Fatalf("at %d addresses, %d allocations were freed while the peer had them open", len(addresses), freedWhileImported.get()-before)
	}
	s.meet()
})

func TestHandleIsOpenedOncePerAllocation(t *testing.T) {
	needStandIn(t)
	playAll(t, across[:1], reusedAddress, [][2]place{{gpu0, gpu0}})
}

// viaHandle sends a region's bytes, perhaps after its receiver has opened it, and wants so many to go from GPU to GPU.
func (s *side) viaHandle(access weft.Access, opened bool, want int) {
	m, before := s.store(medium, access), s.counter("gpu_peer_bytes")
	s.Send(tagKey, m.Key())
	if opened {
		defer s.Open(s.Recv(tagKey)).Close()
	} else {
		s.Recv(tagKey)
	}
	s.meet()
	if s.leads {
		m.write(data(medium, 0))
		s.Wait(s.E.StartSend(tagData, m.all()))
	} else {
		s.Wait(s.startRecv(m.all()))
		m.expect(data(medium, 0))
	}
	if n := s.counter("gpu_peer_bytes") - before; n != want {
		s.T.Fatalf("with access %v, opened %v, %d bytes went through a handle", access, opened, n)
	}
	s.meet()
}

var noRights = scene("no-rights", func(s *side) {
	s.viaHandle(weft.RemoteRead, true, 0)
	s.viaHandle(readWrite, false, 0)
	if s.place == part || s.other == part {
		s.viaHandle(readWrite, true, 0)
	} else {
		s.viaHandle(readWrite, true, medium)
	}
})

// A handle opens the whole allocation for writing, which the system does not allow this peer.
func TestNoHandleBeyondRights(t *testing.T) {
	testbed.ForEach(t, across[:1], func(t *testing.T, tr testbed.Transport) {
		s, child := testbed.Listen(t, tr).Spawn(follower, rig.Options{Deny: []string{"process_vm_readv", "process_vm_writev"}})
		pair{s, child}.play(t, noRights, gpu0, gpu0)
		pair{s, child}.play(t, noRights, part, gpu0)
	})
}

var smallPages = scene("small-pages", func(s *side) {
	const count, size = 2000, 1000
	m, spans := s.store(2*count*size, readWrite), pages(count, size, 1)
	if s.leads {
		m.write(data(m.size, 0))
	} else {
		m.poisoned(m.size)
	}
	before := copyCalls.get()
	if s.leads {
		s.Wait(s.E.StartSend(tagData, m.Spans(spans...)))
	} else {
		s.Wait(s.startRecv(m.Spans(spans...)))
		m.expect(scattered(m.size, gathered(data(m.size, 0), spans), spans))
	}
	// At worst each frame is a batch.
	if n := copyCalls.get() - before; n > count/6 && os.Getenv("STANDIN_VERSION") != "11020" {
		s.T.Fatalf("%d pages took %d calls", count, n)
	}
})

func TestSmallPagesAreCopiedInBatches(t *testing.T) {
	needStandIn(t)
	playAll(t, across, smallPages, directions)
	testbed.ForEach(t, across, func(t *testing.T, tr testbed.Transport) {
		connect(t, tr, "STANDIN_VERSION=12080").play(t, smallPages, heap, gpu0)
	})
}

func TestOldDriver(t *testing.T) {
	needStandIn(t)
	testbed.ForEach(t, across, func(t *testing.T, tr testbed.Transport) {
		p := connect(t, tr, "STANDIN_VERSION=11020")
		p.play(t, smallPages, gpu0, gpu0)
		p.play(t, lists, gpu0, gpu0)
	})
}

// Over RDMA only a put into a GPU that needs a flush is staged, and all that a GPU without dma-buf does.
var byAdapter = scene("by-adapter", func(s *side) {
	to, staged := s.other, 0
	if !s.leads {
		to = s.place
	}
	switch {
	case !s.place.onGPU():
	case s.place == gpu2:
		staged = 3
	case to == gpu1:
		staged = 1
	}
	before := flushes.get()
	s.expectWays(staged, 0)
	if n, want := flushes.get()-before, map[place]int{gpu1: 2}[to]; n != want {
		s.T.Fatalf("%d flushes, want %d", n, want)
	}
})

func TestAdapterReachesTheGPU(t *testing.T) {
	needStandIn(t)
	playAll(t, []testbed.Transport{testbed.SimNIC}, byAdapter,
		[][2]place{{gpu0, gpu0}, {heap, gpu0}, {gpu1, heap}, {part, part}, {gpu0, gpu1}, {gpu2, gpu2}})
}

var byReading = scene("by-reading", func(s *side) {
	m, before := s.store(medium, readWrite), s.counter("gpu_staged_bytes")
	if s.leads {
		m.write(data(medium, 0))
		s.Wait(s.E.StartSend(tagData, m.all()))
	} else {
		s.Wait(s.startRecv(m.all()))
		m.expect(data(medium, 0))
	}
	if n := s.counter("gpu_staged_bytes") - before; n > 0 {
		s.T.Fatalf("%d bytes went through the host; the log says why", n)
	}
})

// This is the one that a real GPU and adapter can take.
func TestMessageAvoidsTheHost(t *testing.T) {
	tr := testbed.RC
	if onStandIn {
		tr = testbed.SimNIC
	}
	playAll(t, []testbed.Transport{tr}, byReading, [][2]place{{gpu0, gpu0}})
}

func TestAdapterWithoutDMABuf(t *testing.T) {
	opt := simnic.Options{Mode: simnic.Delayed, Rand: testbed.Rand(0), NoDMABuf: true}
	testbed.SimulateDevices(t, opt)
	connect(t, testbed.SimNIC).play(t, byPipeline, gpu0, gpu0)

	var log bytes.Buffer
	cfg := testbed.SimNIC.Config()
	cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
	a, b := testbed.ListenWith(t, testbed.SimNIC, cfg).Connect()
	a.Open((&side{Side: b, place: gpu0}).store(medium, readWrite).Key())
	testbed.Check(t, errors.Join(a.W.Close(), b.W.Close()))
	if !strings.Contains(log.String(), `WARN msg="GPU memory goes through the host`) {
		t.Errorf("it logged: %s", &log)
	}

	needStandIn(t)
	opt.Rand = testbed.Rand(1)
	opt.PeerMemory = func(addr uint64, n int) []byte { return unsafe.Slice(driver().bytes(addr), n) }
	testbed.SimulateDevices(t, opt)
	p := connect(t, testbed.SimNIC)
	p.play(t, byAdapter, gpu0, gpu0)
	p.play(t, byReading, gpu2, gpu2)
}

var byNearestPort = scene("by-nearest-port", func(s *side) {
	const size = 4 << 20
	m := s.store(size, readWrite)
	if s.leads {
		m.write(data(size, 0))
		s.Wait(s.E.StartSend(tagData, m.all()))
		return
	}
	moved := func(port string) (n uint64) {
		for _, l := range s.E.Lanes() {
			if l.Local == port {
				n += l.Received
			}
		}
		return n
	}
	far, near := moved("sim0:1"), moved("sim1:1")
	s.Wait(s.startRecv(m.all()))
	m.expect(data(size, 0))
	if far, near = moved("sim0:1")-far, moved("sim1:1")-near; far > size/100 || near < size {
		s.T.Fatalf("%d bytes took the far port and %d the near one", far, near)
	}
})

// simulateHost has two ports. The first shares a switch with GPU 1, and the second, under another root complex, with GPU 0.
func simulateHost(t *testing.T, tooFar func(port int, addr uint64) bool) *simnic.Network {
	needStandIn(t)
	devices, err := cuda.Devices()
	testbed.Check(t, err)
	link := func(to string) *fstest.MapFile { return &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(to)} }
	was := pci.Devices
	t.Cleanup(func() { pci.Devices = was })
	pci.Devices = fstest.MapFS{
		"0000:01:00.0":   link("devices/pci0000:80/switch/adapter"),
		devices[1].BusID: link("devices/pci0000:80/switch/gpu"),
		"0000:02:00.0":   link("devices/pci0000:00/switch/adapter"),
		devices[0].BusID: link("devices/pci0000:00/switch/gpu"),
	}
	return testbed.SimulatePorts(t, 2, simnic.Options{Mode: simnic.Delayed, Rand: testbed.Rand(0), Reorders: true, RelaxedOnly: true, TooFar: tooFar})
}

func TestNearestPortIsPreferred(t *testing.T) {
	simulateHost(t, nil)
	p := connect(t, testbed.SimNIC)
	for _, two := range [][2]place{{gpu0, heap}, {heap, gpu0}, {gpu0, gpu0}} {
		p.play(t, byNearestPort, two[0], two[1])
	}
}

func TestGPUsNearDifferentPortsGetALane(t *testing.T) {
	simulateHost(t, nil)
	server, client := testbed.Listen(t, testbed.SimNIC), testbed.NewSide(t, testbed.SimNIC.Config())
	a, b := &side{Side: client, place: gpu0}, &side{Side: server.Side, place: gpu1}
	from, to := a.store(medium, readWrite), b.store(medium, readWrite)
	var err error
	a.E, err = a.W.Dial(a.Ctx, server.L.Addr().String())
	testbed.Check(t, err)
	b.Side = server.Accept()
	from.write(data(medium, 0))
	testbed.Check(t, weft.WaitAll(a.Ctx, a.E.StartSend(tagData, from.all()), b.startRecv(to.all())))
	to.expect(data(medium, 0))
	crossed := func(l weft.Lane) bool { return l.Local == "sim0:1" && l.Remote == "sim1:1" && l.Received >= medium }
	if lanes := b.E.Lanes(); !slices.ContainsFunc(lanes, crossed) || b.counter("gpu_staged_bytes") > 0 {
		t.Errorf("%d bytes were staged, and the lanes are %+v", b.counter("gpu_staged_bytes"), lanes)
	}
}

// These regions are made after the lanes, none of which is near to both.
func TestGPUsThatShareNoLaneAreStaged(t *testing.T) {
	simulateHost(t, nil)
	p := connect(t, testbed.SimNIC)
	for _, name := range []string{byPipeline, messages, putsAndGets, lists} {
		p.play(t, name, gpu1, gpu0)
	}
}

func TestGPUWhosePortHasFailedIsStaged(t *testing.T) {
	network := simulateHost(t, func(port int, _ uint64) bool { return port == 0 })
	p := connect(t, testbed.SimNIC)
	p.play(t, byNearestPort, heap, gpu0)
	network.CutPort(1, true)
	for _, name := range []string{messages, putsAndGets, lists} {
		p.play(t, name, heap, gpu0)
	}
}

func TestRegionOnAGPUOutlivesItsPorts(t *testing.T) {
	network := simulateHost(t, nil)
	a, b := testbed.Pair(t, testbed.SimNIC)
	owner := &side{Side: b, place: gpu0}
	m := owner.store(medium, readWrite)
	remote, src := a.Open(m.Key()), (&side{Side: a, place: heap}).store(medium, 0)
	network.FailPort(1)
	round := 0
	direct := func() bool {
		round++
		before := owner.counter("gpu_staged_bytes")
		src.write(data(medium, round%8))
		a.Wait(remote.StartPut(0, src.all(), weft.Sync))
		m.expect(data(medium, round%8))
		return owner.counter("gpu_staged_bytes") == before
	}
	if !rig.Eventually(testbed.Patience, direct) {
		t.Errorf("the port never served the region again: %+v", a.E.Lanes())
	}
}
