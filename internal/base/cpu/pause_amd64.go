package cpu

import "time"

// slowPause has Pause wait with fences. On many Intel processors the PAUSE
// instruction takes as long as a cache line needs to cross, so a waiter that
// used it would see each message that much later.
var slowPause bool //nolint:unused // Pause reads it, in assembly.

func init() {
	const pauses, longest = 32, 32 * time.Nanosecond
	fastest := time.Hour
	for range 3 {
		start := time.Now()
		for range pauses {
			Pause()
		}
		fastest = min(fastest, time.Since(start))
	}
	slowPause = fastest > pauses*longest
}
