//go:build !linux

package shmem

import "time"

// Here no memory is shared, so only a job of one sleeps on a bell, and it just looks again soon.

func (*bell) sleep(uint32, time.Duration) { time.Sleep(firstSleep) }

func (*bell) wake() {}
