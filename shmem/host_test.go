package shmem_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

func TestPEsDoNotSpinUnderACPUQuota(t *testing.T) {
	for files, spins := range map[string]bool{
		"0::/job/step|job/step/cpu.max=max 100000|job/cpu.max=150000 100000":            false,
		"0::/elsewhere|cpu.max=50000 100000":                                            false,
		"0::/|cpu.max=200000 100000":                                                    true,
		"0::/|cpu.max=max 100000":                                                       true,
		"3:cpu,cpuacct:/a|cpu/a/cpu.cfs_quota_us=100000|cpu/a/cpu.cfs_period_us=100000": false,
		"3:cpu,cpuacct:/a|cpu/a/cpu.cfs_quota_us=-1|cpu/a/cpu.cfs_period_us=100000":     true,
	} {
		parts := strings.Split(files, "|")
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(parts[0] + "\n")}}
		for _, file := range parts[1:] {
			name, text, _ := strings.Cut(file, "=")
			root["sys/fs/cgroup/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		shmem.UseSystem(t, root)
		inProcess(t, 2, func(pe *shmem.PE) { assert(shmem.Spins(pe) == spins, "with %s, spinning is not %v", files, spins) })
	}
}

func TestDeviceAtomicsAsPeopleTypeIt(t *testing.T) {
	for _, text := range []string{"no", `"Off"`, "YES"} {
		t.Setenv("WEFT_DEVICE_ATOMICS", text)
		inProcess(t, 1, func(*shmem.PE) {})
	}
}

func TestSecondCloseWaitsForTheFirst(t *testing.T) {
	var lastHasCome atomic.Bool
	err := shmem.Run(patient(t), 2, weft.Config{}, program(func(pe *shmem.PE) {
		if pe.Rank() == 1 {
			time.Sleep(50 * time.Millisecond)
			lastHasCome.Store(true)
			return
		}
		results := make(chan error)
		for range 2 {
			go func() { results <- pe.Close() }()
		}
		first, waited := <-results, lastHasCome.Load()
		second := <-results
		assert(waited, "Close returned %v before the other PE had called it", first)
		assert((first == nil) != (second == nil) && errors.Is(errors.Join(first, second), weft.ErrClosed), "got %v and %v", first, second)
	}).run)
	if err != nil {
		t.Fatal(err)
	}
}
