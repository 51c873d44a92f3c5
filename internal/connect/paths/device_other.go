//go:build !linux

package paths

import "syscall"

// bind leaves the device to the routes on this system.
func bind(syscall.RawConn, string) error { return nil }

func lendsARP(string) bool { return false }

func filtersStrictly(string) bool { return false }

func arrivedBy(syscall.RawConn, string) bool { return true }
