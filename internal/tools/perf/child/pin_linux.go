package child

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// CPUs lists the cores on which this process may run.
func CPUs() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, fmt.Errorf("list the usable cores: %w", err)
	}
	var cpus []int
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

// PinThread confines the calling thread to one core.
func PinThread(cpu int) error {
	var one unix.CPUSet
	one.Set(cpu)
	return unix.SchedSetaffinity(0, &one)
}

// startPinned forks from a thread confined to the core, whose mask the child inherits.
func startPinned(cmd *exec.Cmd, cpu int) error {
	usable, err := CPUs()
	if err != nil {
		return err
	}
	if !slices.Contains(usable, cpu) {
		return fmt.Errorf("cannot pin to core %d: this process may use %v", cpu, usable)
	}
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		var before unix.CPUSet
		err := unix.SchedGetaffinity(0, &before)
		if err == nil {
			err = PinThread(cpu)
		}
		if err != nil {
			result <- fmt.Errorf("pin to core %d: %w", cpu, err)
			return
		}
		err = cmd.Start()
		// A thread that stays confined stays locked, and so ends with this goroutine.
		if unix.SchedSetaffinity(0, &before) == nil {
			runtime.UnlockOSThread()
		}
		result <- err
	}()
	return <-result
}
