package shmem_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

// Rank 0 freezes rank 2 and leaves a write to it pending. A quiet that waited for
// that write would never return.
var partialQuiet = declare("partial-quiet", func(pe *shmem.PE) {
	a := get(shmem.Alloc[int64](pe, 4))
	pids := get(shmem.Collect(pe.World(), []int{os.Getpid()}))
	if pe.Rank() == 0 {
		must(a.Get(2, 0, make([]int64, 1))) // Connecting needs its answer.
		freeze(pids[2])
		stuck, free := pe.NewContext(), pe.NewContext()
		must(a.In(stuck).Put(2, 0, []int64{10}))
		must(a.Put(2, 1, []int64{11}))

		got := make([]int64, 3)
		for i, c := range []struct {
			in    *shmem.Context
			quiet func() error
		}{
			{free, func() error { return free.Quiet() }},
			{stuck, func() error { return stuck.Quiet(1) }},
			{nil, func() error { return pe.QuietRank(1) }},
		} {
			must(a.In(c.in).Put(1, i, []int64{int64(i + 1)}))
			must(c.quiet())
			must(a.In(c.in).StartGet(1, i, got[i:i+1]))
			must(c.quiet())
			assert(got[i] == int64(i+1), "case %d got %d", i, got[i])
		}

		fails(a.In(free).Put(1, 4, []int64{1}), weft.ErrAccess, "out of range")
		must(stuck.Quiet(1))
		fails(free.Quiet(), weft.ErrAccess, "out of range")
		fails(free.Quiet(3), weft.ErrAccess, "no rank 3")
		fails(pe.QuietRank(-1), weft.ErrAccess, "no rank -1")
		must(syscall.Kill(pids[2], syscall.SIGCONT))
		must(a.In(stuck).StartGet(1, 2, got[:1]))
		fails(pe.Quiet(), weft.ErrAccess, "out of range")
		assert(got[0] == 3, "Quiet left a context's get at %d", got[0])
	}
	must(pe.Barrier())
	if pe.Rank() == 2 {
		same("the frozen PE's copy", a.Local(), []int64{10, 11, 0, 0})
	}
})

func freeze(pid int) {
	must(syscall.Kill(pid, syscall.SIGSTOP))
	for !strings.Contains(string(get(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))), ") T ") {
		time.Sleep(time.Millisecond)
	}
}

func TestQuietOfAContextOrRankIgnoresTheRest(t *testing.T) {
	inProcesses(t, over("tcp"), 3, partialQuiet)
}
