package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// regionMappings returns the permissions of a process's mappings of regions, such as "rw-s".
func regionMappings(t testbed.T, pid int) (all []string) {
	maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid))
	testbed.Check(t, err)
	for line := range strings.Lines(string(maps)) {
		if strings.Contains(line, "weft-region") {
			all = append(all, strings.Fields(line)[1])
		}
	}
	return all
}

// borrower receives a few messages, and then opens a key so many times.
var borrower = testbed.NewRole("borrower", func(p *testbed.Peer) {
	for range 3 {
		p.Recv(1)
	}
	p.Say("received")
	key := p.Recv(2)
	// On a busy host, so many round trips would take minutes if they did not overlap.
	const openers = 32
	var all sync.WaitGroup
	for first := range openers {
		all.Go(func() {
			for i := first; i < p.Int(0); i += openers {
				p.Open(key)
			}
		})
	}
	all.Wait()
	p.Say("opened")
	p.Hear()
})

func TestPeerMapsNoMoreThanRightsAllow(t *testing.T) {
	const readOnly, writable = "rw-p", "rw-s" // stores to a private mapping stay in the peer
	for _, c := range []struct {
		access        weft.Access
		opens         int
		sent, withKey string
	}{
		{0, 0, "", ""},
		{weft.RemoteWrite, 1, "", ""},
		{weft.RemoteRead, 1, readOnly, readOnly},
		{weft.RemoteAll, 1, readOnly, writable},
		{weft.RemoteAll, testbed.Shm.Scale(80_000), readOnly, writable},
	} {
		t.Run(fmt.Sprintf("rights %d opened %d times", c.access, c.opens), func(t *testing.T) {
			s, child := borrower.Start(t, testbed.Shm, c.opens)
			region := s.Alloc(64<<20, c.access)
			for range 3 {
				s.Wait(s.E.StartSend(1, weft.Bytes(region.Bytes()[:64<<10]), weft.Sync))
			}
			expect := func(want string) {
				t.Helper()
				var got []string
				if !rig.Eventually(10*promptly, func() bool {
					got = regionMappings(t, child.PID())
					return strings.Count(strings.Join(got, ""), "s") == strings.Count(want, "s") && len(got) == len(want)/len(readOnly)
				}) {
					t.Errorf("the peer has the mappings %q, want %q", got, want)
				}
			}
			child.Expect("received")
			expect(c.sent)
			s.Send(2, region.Key())
			child.Expect("opened")
			expect(c.sent + c.withKey)
		})
	}
}

// Even the owner's user, who can open its descriptors again, cannot write to it.
func TestReadOnlyRegionIsSealed(t *testing.T) {
	s := testbed.NewSide(t, testbed.Shm.Config())
	s.Alloc(1<<20, weft.RemoteRead).Bytes()[0] = 1
	paths, _ := filepath.Glob("/proc/self/fd/*")
	found := 0
	for _, path := range paths {
		if target, _ := os.Readlink(path); !strings.Contains(target, "weft-region") {
			continue
		}
		found++
		f, err := os.OpenFile(path, os.O_RDWR, 0)
		testbed.Check(t, err)
		_, err = unix.Mmap(int(f.Fd()), 0, 1<<20, unix.PROT_WRITE, unix.MAP_SHARED)
		testbed.Want(t, err, unix.EPERM)
		_, err = f.Write([]byte{1})
		testbed.Want(t, err, unix.EPERM)
		f.Close()
	}
	if found != 1 {
		t.Errorf("found %d descriptors of regions", found)
	}
}

func setLimit(p *testbed.Peer, resource int, bytes int64) {
	testbed.Check(p.T, unix.Setrlimit(resource, &unix.Rlimit{Cur: uint64(bytes), Max: uint64(bytes)}))
}

var growingArray = testbed.NewBareRole("growing array", func(p *testbed.Peer) {
	setLimit(p, unix.RLIMIT_AS, rig.Measure().Virtual+2<<30)
	for size := 16 << 20; size < 1500<<20; size += size / 32 {
		region := p.Alloc(size, weft.RemoteAll)
		stale := region.Bytes()
		testbed.Check(p.T, region.Close())
		stale[size-1] = 1 // the region that closed last is always there to touch
	}
	testbed.Check(p.T, p.Alloc(1, 0).Close())
	room := make([]byte, 1<<30) // the Go heap cannot ask for its share
	p.Say(len(room) >> 30)
})

func TestClosedRegionsGiveAddressSpaceBack(t *testing.T) {
	if rig.Race {
		t.Skip("the detector needs address space of its own for the heap")
	}
	child := growingArray.Launch(t, testbed.TCP, "", rig.Options{})
	child.Expect("1")
	child.Wait()
}

var smallFiles = testbed.NewRole("small files", func(p *testbed.Peer) {
	setLimit(p, unix.RLIMIT_FSIZE, 100<<20)
	region := p.Alloc(200<<20, weft.RemoteAll)
	testbed.Fill(region.Bytes()[199<<20:], 1)
	p.Send(1, region.Key())
	p.Hear()
})

func TestRegionLargerThanFileLimit(t *testing.T) {
	s, _ := smallFiles.Start(t, testbed.Shm)
	got := make([]byte, 1<<20)
	testbed.Check(t, s.Open(s.Recv(1)).Get(s.Ctx, 199<<20, got))
	testbed.CheckPattern(t, got, 1)
}
