//go:build !linux

package shmem

// Only on Linux do PEs share memory, so nothing here needs these.

type process struct{}

func usableCores() []uint64 { return nil }

func currentCore() uint32 { return 0 }

func thisProcess() process { return process{} }

func (process) read([]byte, uintptr) bool { return false }

func pidNamespace() uint64 { return 0 }
