package flow

import "time"

// fastestPath is in bytes for each microsecond: 200 Gbit/s.
const fastestPath = 25_000

// Lengthen lets the window grow to what a path with this round trip may hold, up
// to half of the pool.
func (a *Account) Lengthen(roundTrip time.Duration) {
	a.reach = fastestPath * roundTrip.Microseconds()
}

// setWindow has a wide window on a long path topped up early, since the sender has
// used much more of it than has arrived.
func (a *Account) setWindow(n int64) {
	if a.window, a.dueAt = n, n/2; a.reach > 0 && n > steadyWindow {
		a.dueAt = n - n/16
	}
}

// Widen lends up to want more bytes to a stream's window that has borrowed has
// already, and returns how many. A stream gets at most half of the pool, and
// messages always keep a quarter.
func (p *Pool) Widen(has, want int64) int64 {
	p.lending.Lock()
	defer p.lending.Unlock()
	n := max(0, min(want, p.limit/2-has, p.limit-p.limit/4-p.Lent()))
	p.lent.Add(n)
	return n
}

// Repay takes back what Widen has lent.
func (p *Pool) Repay(n int64) { p.lent.Add(-n) }
