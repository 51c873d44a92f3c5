package faults

// What a process maps: no more than it may see, and no more than it can afford.

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const mappedSize = 256 << 10 // of a message that is worth a mapping

var confinedReceiver = testbed.NewRole("confined receiver", func(p *testbed.Peer) {
	for range 2 {
		for range 3 {
			p.Expect(1, mappedSize, 1)
		}
		p.Say("received")
		p.Open(p.Recv(2))
		p.Say("opened")
	}
	p.Hear()
})

func TestAMessageShowsNoMoreOfItsRegion(t *testing.T) {
	s, child := testbed.Listen(t, testbed.Shm).Spawn(confinedReceiver, rig.Options{Deny: []string{"process_vm_readv", "process_vm_writev"}})
	region := s.Alloc(4*mappedSize, weft.RemoteRead)
	data := testbed.Fill(region.Bytes()[:mappedSize], 1)
	for _, want := range []int{0, 2} { // With the key, it has one mapping for gets and one for messages.
		for range 3 {
			s.Wait(s.E.StartSend(1, weft.Bytes(data), weft.Sync))
		}
		child.Expect("received")
		if !rig.Eventually(10*promptly, func() bool { return len(regionMappings(t, child.PID())) == want }) {
			t.Errorf("the receiver has the mappings %q, want %d", regionMappings(t, child.PID()), want)
		}
		s.Send(2, region.Key())
		child.Expect("opened")
	}
}

// limitedReceiver has a gigabyte of address space to spare. It receives from regions that are
// larger together, opens them, and then needs some memory itself.
var limitedReceiver = testbed.NewRole("limited receiver", func(p *testbed.Peer) {
	setLimit(p, unix.RLIMIT_AS, rig.Measure().Virtual+1<<30)
	var remotes []*weft.Remote
	got := make([]byte, mappedSize)
	for i := range p.Int(0) {
		p.Expect(1, mappedSize, i)
		remotes = append(remotes, p.Open(p.Recv(2)))
		testbed.Check(p.T, remotes[i].Get(p.Ctx, 0, got))
		testbed.CheckPattern(p.T, got, i)
	}
	room := make([]byte, 256<<20)
	p.Say(len(room)>>20, len(remotes))
})

func TestPeersRegionsLeaveAddressSpace(t *testing.T) {
	if rig.Race {
		t.Skip("the detector needs address space of its own for the heap")
	}
	const regions = 40
	s, child := limitedReceiver.Start(t, testbed.Shm, regions)
	for i := range regions {
		region := s.Alloc(32<<20, weft.RemoteRead)
		s.Send(1, testbed.Fill(region.Bytes()[:mappedSize], i))
		s.Send(2, region.Key())
	}
	child.Expect("256 40")
	child.Wait()
}

func maxMappings(t *testing.T) int {
	text, err := os.ReadFile("/proc/sys/vm/max_map_count")
	testbed.Check(t, err)
	limit, err := strconv.Atoi(strings.TrimSpace(string(text)))
	testbed.Check(t, err)
	return limit
}

var manyEndpoints = testbed.NewBareRole("many endpoints", func(p *testbed.Peer) {
	buf := make([]byte, mappedSize)
	for range p.Int(0) {
		p.Dial()
		for range p.Int(1) {
			_, err := p.E.Recv(p.Ctx, 1, buf)
			testbed.Check(p.T, err)
		}
	}
	p.Say(rig.Measure().Mappings)
	p.Hear()
})

func TestPeersRegionsLeaveMappings(t *testing.T) {
	const regions, usualLimit = 1000, 65530
	endpoints := form(5, 68)
	server := testbed.Listen(t, testbed.Shm)
	sources := make([][]byte, regions)
	for i := range sources {
		sources[i] = server.Alloc(mappedSize, weft.RemoteRead).Bytes()[:form(64<<10, mappedSize)]
	}
	child := manyEndpoints.Launch(t, testbed.Shm, server.L.Addr().String(), testbed.Args(endpoints, regions))
	for range endpoints {
		s := server.Accept()
		for _, data := range sources {
			s.Wait(s.E.StartSend(1, weft.Bytes(data), weft.Sync))
		}
	}
	var got int
	if child.Scan(&got); got > max(usualLimit, maxMappings(t))/16 {
		t.Errorf("the receiver has %d mappings", got)
	}
}
