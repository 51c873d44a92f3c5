package flow

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// A peer is an account, and what its sender and its receiver each know.
type peer struct {
	Account
	credit int64   // granted and unspent, by the sender's count
	queued []int64 // messages that wait for a receive
	closed bool
}

func (p *peer) promised() (n int64) {
	for _, size := range p.queued {
		n += size
	}
	return n + p.credit
}

func (p *peer) step(t *testing.T, r *rand.Rand, receives int) {
	size := Overhead + r.Int64N(1<<r.IntN(21))
	switch action := r.IntN(20); {
	case action < receives && len(p.queued) > 0:
		p.Release(p.queued[0])
		p.queued = p.queued[1:]
	case p.closed:
		return
	case action == 19:
		if p.TryHold(size) {
			p.queued = append(p.queued, size)
		}
	case action == 18:
		if excess := p.credit - Own; p.Narrow() != (excess > 0) {
			t.Fatalf("Narrow is wrong with %d of credit", p.credit)
		} else if excess > 0 && p.Spend(excess) {
			p.credit = Own
		}
	case size > p.credit:
		if p.Spend(size) || p.Spend(-1) {
			t.Fatalf("spent %d with %d of credit", size, p.credit)
		}
		granted, enough := p.Ask(size)
		if p.credit += granted; granted < 0 || enough != (p.credit >= size) {
			t.Fatalf("Ask(%d) = %d, %v, which makes %d", size, granted, enough, p.credit)
		}
	case !p.Spend(size):
		t.Fatalf("cannot spend %d with %d of credit", size, p.credit)
	default:
		if p.credit -= size; r.IntN(4) > 0 { // otherwise a receive was waiting
			p.Hold(size)
			p.queued = append(p.queued, size)
		}
	}
	if !p.closed && p.Due() {
		p.credit += p.Grant()
	}
}

func TestLimitsHoldAndEverythingReturns(t *testing.T) {
	limits := []int64{0, 1, 1000, Own, 1 << 20, 64 << 20, math.MaxInt64}
	for seed := range uint64(70) {
		r, limit := rand.New(rand.NewPCG(seed, 0)), limits[seed%7]
		pool := NewPool(limit)
		peers := make([]peer, 1+r.IntN(8))
		for i := range peers {
			peers[i] = peer{Account: pool.Open(), credit: Own}
			peers[i].Lengthen(time.Duration(i%2) * 20 * time.Millisecond)
		}
		for step := range 2000 {
			p := &peers[r.IntN(len(peers))]
			if p.step(t, r, step/500*4); r.IntN(1000) == 0 {
				p.Close()
				p.credit, p.closed = 0, true
			}
			var borrowed, held int64
			for i := range peers {
				borrowed += max(0, peers[i].promised()-Own)
				held += peers[i].promised() - peers[i].credit
			}
			if borrowed > pool.Lent() || pool.Lent() > limit || held != pool.Held() {
				t.Fatalf("seed %d, step %d: %d borrowed and %d held, but the pool of %d counts %d and %d",
					seed, step, borrowed, held, limit, pool.Lent(), pool.Held())
			}
		}
		for i := range peers {
			p := &peers[i]
			for _, size := range p.queued {
				p.Release(size)
			}
			if !p.closed {
				if p.credit += p.Grant(); p.credit < Own/2 {
					t.Fatalf("seed %d: a sender with nothing queued is left with %d", seed, p.credit)
				}
			}
			p.Close()
		}
		if pool.Lent() != 0 || pool.Held() != 0 || !pool.Roomy() {
			t.Fatalf("seed %d: %d lent and %d held in the end", seed, pool.Lent(), pool.Held())
		}
	}
}

// flood sends until the account gets no more credit, and returns how much it holds.
func flood(a *Account) (held int64) {
	const size = 1000
	for {
		if !a.Spend(size) {
			if _, enough := a.Ask(size); !enough {
				return held
			}
			continue
		}
		a.Hold(size)
		held += size
	}
}

func TestOneSenderCannotTakeAll(t *testing.T) {
	const limit = 16 << 20
	pool := NewPool(limit)
	first, second := pool.Open(), pool.Open()
	if first.Crowded() {
		t.Error("an empty account is crowded")
	}
	if held := flood(&first); held < limit/2 || !first.Crowded() {
		t.Errorf("a lone sender got %d of %d; crowded: %v", held, limit, first.Crowded())
	}
	if held := flood(&second); held < limit/16 {
		t.Errorf("the next got only %d", held)
	}
}

func TestHugeNeed(t *testing.T) {
	pool := NewPool(math.MaxInt64)
	for _, need := range []int64{math.MaxInt64, math.MinInt64, -1} {
		a := pool.Open()
		if granted, _ := a.Ask(need); granted < 0 || granted > maxWindow {
			t.Errorf("Ask(%d) granted %d", need, granted)
		}
	}
}
