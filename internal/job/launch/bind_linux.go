package launch

import (
	"cmp"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// places are the sets of processors that ranks take in turn. Without any, ranks are not bound.
type places []unix.CPUSet

// findPlaces divides the processors that this thread may use into units.
func findPlaces(unit Unit) (places, error) {
	if unit == "" {
		return nil, nil
	}
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	return divide(allowed, unit, func(cpu int) string {
		// Where the kernel does not say, each processor counts as a core.
		siblings, _ := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
		return string(siblings)
	}), nil
}

// divide makes one place of the processors for which coreOf gives the same name, if unit is Core.
func divide(allowed unix.CPUSet, unit Unit, coreOf func(cpu int) string) (all places) {
	byCore := make(map[string]int)
	for cpu := 0; allowed.Count() > 0; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		allowed.Clear(cpu)
		core := coreOf(cpu)
		if _, seen := byCore[core]; !seen || core == "" || unit != Core {
			byCore[core], all = len(all), append(all, unix.CPUSet{})
		}
		all[byCore[core]].Set(cpu)
	}
	return all
}

// within runs start on this thread, which must be locked, while that is bound to the
// rank's place. So the process is bound before its runtime counts the processors.
func (all places) within(rank int, start func() error) error {
	if len(all) == 0 {
		return start()
	}
	var before unix.CPUSet
	if err := cmp.Or(unix.SchedGetaffinity(0, &before), unix.SchedSetaffinity(0, &all[rank%len(all)])); err != nil {
		return os.NewSyscallError("sched_setaffinity", err)
	}
	return cmp.Or(start(), os.NewSyscallError("sched_setaffinity", unix.SchedSetaffinity(0, &before)))
}
