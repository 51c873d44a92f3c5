package poll

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMoveThreadKeepsItsAffinity(t *testing.T) {
	runtime.LockOSThread() // and never unlocked, so the thread ends with the test
	var all, one unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &all))
	for cpu := 0; one.Count() == 0; cpu++ {
		if all.IsSet(cpu) {
			one.Set(cpu)
		}
	}
	for _, want := range []unix.CPUSet{all, one} {
		must(t, unix.SchedSetaffinity(0, &want))
		MoveThread()
		var got unix.CPUSet
		if must(t, unix.SchedGetaffinity(0, &got)); got != want {
			t.Errorf("the thread may use %d processors, and not the %d that it had", got.Count(), want.Count())
		}
	}
}
