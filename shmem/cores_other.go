//go:build !linux

package shmem

func usableCores() []uint64 { return nil }
