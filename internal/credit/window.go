package credit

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
