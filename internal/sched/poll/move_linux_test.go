package poll

import (
	"runtime"
	"testing"
	"unsafe" // for the argument of getcpu

	"golang.org/x/sys/unix"
)

func currentProcessor(t *testing.T) (cpu uint32) {
	if _, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0); errno != 0 {
		t.Fatal(errno)
	}
	return cpu
}

func TestMoveThreadKeepsItsAffinity(t *testing.T) {
	runtime.LockOSThread() // and never unlocked, so the thread ends with the test
	var all, one unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &all))
	one.Set(int(currentProcessor(t)))
	for _, want := range []unix.CPUSet{all, one} {
		must(t, unix.SchedSetaffinity(0, &want))
		const tries = 20
		moves := 0
		for range tries {
			before := currentProcessor(t)
			MoveThread()
			if currentProcessor(t) != before {
				moves++
			}
			var got unix.CPUSet
			if must(t, unix.SchedGetaffinity(0, &got)); got != want {
				t.Fatalf("the thread may use %d processors, and not the %d that it had", got.Count(), want.Count())
			}
		}
		// The kernel may move a thread too, or move it back, but seldom within microseconds.
		if mayMove := want.Count() > 1 && unfiltered(); mayMove != (moves > tries/2) {
			t.Errorf("with %d processors, the thread moved in %d of %d tries", want.Count(), moves, tries)
		}
	}
}

// The kernel is a model here, since a real cpuset needs root and three processors.
func TestMovedThreadFollowsAGrowingCpuset(t *testing.T) {
	for had, want := range map[unix.CPUSet]unix.CPUSet{{0b0111}: {0b1111}, {0b0011}: {0b0011}} {
		cpuset, asked := unix.CPUSet{0b0111}, unix.CPUSet{0b0001}
		get := func(_ int, mask *unix.CPUSet) error {
			*mask = unix.CPUSet{cpuset[0] & asked[0]}
			return nil
		}
		restoreAffinity(had, get, func(_ int, mask *unix.CPUSet) error {
			asked = *mask
			return nil
		})
		cpuset.Set(3)
		if got := cpuset[0] & asked[0]; got != want[0] {
			t.Errorf("a thread that had %04b has %04b, want %04b", had[0], got, want[0])
		}
	}
}
