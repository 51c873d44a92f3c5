package bond

import "time"

// A Clock is a bond's only source of time, so that a simulator can replace it.
type Clock interface {
	// Now returns the time since any fixed moment.
	Now() time.Duration
	// AfterFunc is like [time.AfterFunc]. The function needs no lock, and never blocks.
	AfterFunc(d time.Duration, f func()) Timer
}

// A Timer has the methods of a [time.Timer]. A bond ignores their results.
type Timer interface {
	Reset(d time.Duration) bool
	Stop() bool
}

type systemClock struct{}

var epoch = time.Now()

func (systemClock) Now() time.Duration { return time.Since(epoch) }

func (systemClock) AfterFunc(d time.Duration, f func()) Timer { return time.AfterFunc(d, f) }
