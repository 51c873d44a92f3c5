package main

import (
	"fmt"
	"log"
	"syscall"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

var figures = map[string]func(*shmem.PE) float64{"first-contact": firstContact, "waiting": waiting}

// once prints rank 0's value of a figure.
func once(pe *shmem.PE, name string) {
	measure := figures[name]
	if measure == nil {
		log.Fatalf("there is no figure %q", name)
	}
	check(pe.Barrier())
	if figure := measure(pe); pe.Rank() == 0 {
		fmt.Println(figure)
	}
}

// firstContact returns the nanoseconds in which all PEs make their first array, and each adds to every copy.
func firstContact(pe *shmem.PE) float64 {
	start := time.Now()
	word, err := shmem.Alloc[int64](pe, 1)
	check(err)
	for k := range pe.Size() {
		_, err := shmem.Fetch(word, (pe.Rank()+k)%pe.Size(), 0, weft.Add, 1)
		check(err)
	}
	check(pe.Barrier())
	took := time.Since(start)
	if word.Local()[0] != int64(pe.Size()) {
		log.Fatal("wrong count")
	}
	return float64(took)
}

// waiting returns the cores that all PEs use together, while rank 0 is late for a barrier.
func waiting(pe *shmem.PE) float64 {
	const late = 2 * time.Second
	before := cpuTime()
	if pe.Rank() == 0 {
		time.Sleep(late)
	}
	check(pe.Barrier())
	used := []time.Duration{cpuTime() - before}
	check(shmem.Reduce(pe.World(), used, shmem.Sum))
	return float64(used[0]) / float64(late)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
