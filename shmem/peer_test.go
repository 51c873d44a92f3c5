package shmem_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/shmem"
)

func endpointsOf(pe *shmem.PE) (n int) {
	for name, v := range shmem.WorkerOf(pe).Stats().Gauges {
		if strings.HasPrefix(name, "endpoints{") {
			n += int(v)
		}
	}
	return n
}

// touchAll has both PEs of each pair turn to each other at the same time.
func touchAll(pe *shmem.PE) {
	a := get(shmem.Alloc[int32](pe, 1))
	for k := range pe.Size() {
		must(pe.Barrier())
		get(shmem.Fetch(a, (k-pe.Rank()+pe.Size())%pe.Size(), 0, weft.Add, 1))
	}
	must(pe.Barrier())
	same("contacts", a.Local(), []int32{int32(pe.Size())})
}

var pairs = declare("pairs", func(pe *shmem.PE) {
	touchAll(pe)
	assert(rig.Eventually(time.Minute, func() bool { return endpointsOf(pe) == pe.Size()-1 }),
		"%d endpoints to %d PEs", endpointsOf(pe), pe.Size()-1)
	must(pe.Barrier())
})

func TestTwoPEsShareOneEndpoint(t *testing.T) {
	inProcesses(t, over("tcp"), 12, pairs)
	must(shmem.Run(patient(t), 6, weft.Config{Transports: []string{"tcp"}}, programs[pairs].run))
}

var unconnected = declare("unconnected", func(pe *shmem.PE) {
	before := endpointsOf(pe)
	must(pe.Barrier())
	touchAll(pe)
	blocks := make([]byte, pe.Size()<<16)
	must(shmem.AllToAll(pe.World(), blocks, blocks))
	assert(endpointsOf(pe) <= before, "%d endpoints became %d", before, endpointsOf(pe))
})

func TestPEsOnOneHostNeedNoEndpointsForEachOther(t *testing.T) {
	inProcesses(t, over("shm"), 12, unconnected)
}

func TestWorkerHasOneShardUnlessAskedForMore(t *testing.T) {
	for _, c := range []struct {
		field          int
		variable, want string
	}{{0, "", "1"}, {0, "3", "3"}, {2, "3", "2"}, {0, "auto", "automatic"}} {
		t.Setenv("WEFT_SHARDS", c.variable)
		pe := get(shmem.Init(t.Context(), weft.Config{Shards: c.field}))
		if got := shmem.WorkerOf(pe).Info().Settings["WEFT_SHARDS"]; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
		must(pe.Close())
	}
}

func TestDeviceAtomics(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.SimNIC}, func(t *testing.T, tr testbed.Transport) {
		for _, setting := range []string{"", "off"} {
			t.Setenv("WEFT_DEVICE_ATOMICS", setting)
			must(shmem.Run(patient(t), 3, tr.Config(), program(func(pe *shmem.PE) {
				wide, narrow := get(shmem.Alloc[uint64](pe, 1)), get(shmem.Alloc[uint32](pe, 1))
				assert(shmem.OnDevice(wide) == (setting == "") && !shmem.OnDevice(narrow), "with %q: %v", setting, shmem.OnDevice(wide))
				contend(pe)
			}).run))
		}
	})
	t.Setenv("WEFT_DEVICE_ATOMICS", "maybe")
	fails(shmem.Run(patient(t), 2, weft.Config{}, programs[brief].run), nil, `WEFT_DEVICE_ATOMICS: "maybe"`)
}

// contend has the owner of a counter add to it along with the others, and then wait for the total.
func contend(pe *shmem.PE) {
	each := rounds(400)
	a := get(shmem.Alloc[uint64](pe, 1))
	for i := range each {
		switch i % 3 {
		case 0:
			must(shmem.Update(a, 0, 0, weft.Add, 1))
		case 1:
			get(shmem.Fetch(a, 0, 0, weft.Add, 1))
		default:
			for old := uint64(0); ; {
				seen := get(shmem.CompareAndSwap(a, 0, 0, old, old+1))
				if seen == old {
					break
				}
				old = seen
			}
		}
	}
	must(pe.Quiet())
	total := uint64(each * pe.Size())
	if pe.Rank() == 0 {
		get(shmem.WaitUntil(a, 0, func(v uint64) bool { return v >= total }))
	}
	must(pe.Barrier())
	same(fmt.Sprint("the counter, seen from rank ", pe.Rank()), []uint64{get(shmem.Load(a, 0, 0))}, []uint64{total})
}
