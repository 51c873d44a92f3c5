package main

import (
	"bytes"
	"fmt"
	"os"
)

// ticks is the processor time of the whole host since it started.
type ticks struct{ stolen, all float64 }

// readTicks returns zeros where the system does not say.
func readTicks() ticks {
	stat, _ := os.ReadFile("/proc/stat")
	var user, nice, system, idle, iowait, irq, softirq, steal float64
	if _, err := fmt.Fscanf(bytes.NewReader(stat), "cpu %f %f %f %f %f %f %f %f",
		&user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal); err != nil {
		return ticks{}
	}
	return ticks{steal, user + nice + system + idle + iowait + irq + softirq + steal}
}

// stolenSince returns the share of the time since then that a hypervisor gave to others.
func stolenSince(then ticks) float64 {
	now := readTicks()
	return (now.stolen - then.stolen) / max(now.all-then.all, 1)
}
