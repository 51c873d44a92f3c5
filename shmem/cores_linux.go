package shmem

import "golang.org/x/sys/unix"

// usableCores returns a bit for each core that this process may run on, or none if that is unknown.
func usableCores() []uint64 {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set) // On failure it stays empty.
	return elementsOf[uint64](bytesOf(set[:]))
}
