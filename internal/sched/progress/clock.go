package progress

import "time"

// slowdown divides the time that passes. Only the count of instructions changes
// it, in a copy of this file, because callgrind slows a program down.
const slowdown = 1

// Now returns the age of the loop's group. It needs no lock.
func (l *Loop) Now() time.Duration { return time.Since(l.group.born) / slowdown }
