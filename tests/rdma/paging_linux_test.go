package rdma

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestPagingIsOffUnlessAskedFor(t *testing.T) {
	for setting, want := range map[string]uint64{"": 0, "paging=1": 1} {
		for ports := 1; ports <= 2; ports++ {
			t.Setenv("WEFT_RDMA", setting)
			opt := unforgiving()
			opt.Paging = true
			testbed.SimulatePorts(t, ports, opt)
			a, b := testbed.Pair(t, testbed.SimNIC)
			const size = 128 << 10 // which is not worth pinning
			target := b.Alloc(size, weft.RemoteAll)
			testbed.Check(t, a.Open(target.Key()).Put(a.Ctx, 0, testbed.Pattern(size, 1)))
			a.Flush()
			testbed.CheckPattern(t, target.Bytes(), 1)
			if got := uses(a, "rdma-direct"); got != want {
				t.Errorf("with %q and %d ports, %d puts left the heap in place", setting, ports, got)
			}
		}
	}
}

// An adapter that cannot find a page breaks its connection.
func TestPagingLeavesAFaultToItsOperation(t *testing.T) {
	t.Setenv("WEFT_RDMA", "paging=1")
	opt := unforgiving()
	opt.Paging = true
	testbed.SimulateDevices(t, opt)
	file, err := os.Create(filepath.Join(t.TempDir(), "mapped"))
	testbed.Check(t, err)
	defer file.Close()
	testbed.Check(t, file.Truncate(regionSize/2))
	mapped, err := unix.Mmap(int(file.Fd()), 0, regionSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	testbed.Check(t, err)
	defer func() { testbed.Check(t, unix.Munmap(mapped)) }()

	a, b := testbed.Pair(t, testbed.SimNIC)
	r, halves := a.Open(b.Alloc(regionSize, weft.RemoteAll).Key()), weft.Vector(mapped[:regionSize/2], mapped[regionSize/2:])
	for _, buf := range []weft.Buffer{weft.Bytes(mapped), halves} {
		_, errPut := r.StartPut(0, buf).Wait(a.Ctx)
		_, errGet := r.StartGet(0, buf).Wait(a.Ctx)
		if errPut == nil || errGet == nil || a.E.Err() != nil {
			t.Fatalf("the put gave %v, the get %v, and the endpoint %v", errPut, errGet, a.E.Err())
		}
	}
	roundTrip(a, r, regionSize, 1)
}
