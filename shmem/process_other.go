//go:build !linux

package shmem

// Only on Linux do PEs share memory, so nothing here needs these.

func usableCores() []uint64 { return nil }

func currentCore() uint32 { return 0 }

func pidNamespace() uint64 { return 0 }
