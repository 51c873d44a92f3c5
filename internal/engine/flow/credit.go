// Package flow is the accounting behind MaxBuffered: which sender may send
// how much before its receives are posted. It has no clocks and does no I/O.
package flow

import (
	"math"
	"sync"
	"sync/atomic"
)

const (
	// Own is the credit that each endpoint has without borrowing.
	Own = 32 << 10
	// Overhead is charged for a message on top of its length: what queueing it takes.
	Overhead = 192

	// maxWindow bounds the unused credit of one sender, unless its path holds more.
	maxWindow = 8 << 20
	// steadyWindow is how far a window grows although its sender has never lacked credit.
	steadyWindow = 1 << 20
	// minGrant keeps a nearly full pool from being handed out in crumbs.
	minGrant = Own / 4
	// crowdedAt is how much may wait for receives before large messages should
	// wait at the sender instead, where they cost no extra copy.
	crowdedAt = 1 << 20
)

// A Pool is one shard's view of the memory that a worker lends to its endpoints.
// The shard's lock guards it and its accounts.
type Pool struct {
	*budget
	held int64
}

// A budget is what the shards share.
type budget struct {
	limit   int64
	lent    atomic.Int64
	lending sync.Mutex // so that two shards do not both lend the same room
}

// NewPool returns a pool that lends at most limit bytes.
func NewPool(limit int64) Pool { return Pool{budget: &budget{limit: limit}} }

// Share returns another shard's view of the same memory.
func (p *Pool) Share() Pool { return Pool{budget: p.budget} }

// Held returns the bytes of this shard's messages that wait for a receive.
func (p *Pool) Held() int64 { return p.held }

// Lent returns the bytes that are held or promised beyond the endpoints' own.
func (p *Pool) Lent() int64 { return p.lent.Load() }

// Roomy reports whether enough is free to be worth offering to those refused.
func (p *Pool) Roomy() bool { return p.limit-p.Lent() >= min(Own, p.limit/2) }

// An Account is the receiver's view of one sender.
// Invariant after each settle: loan == max(0, open+held-Own).
type Account struct {
	pool   *Pool
	open   int64 // granted and not yet used
	window int64 // what open is topped up to
	dueAt  int64 // once it has fallen to this
	reach  int64 // what a long path holds, or zero
	held   int64
	loan   int64
}

// Open returns an account whose sender has Own credit.
func (p *Pool) Open() Account { return Account{pool: p, open: Own, window: Own, dueAt: Own / 2} }

// Spend charges a message that arrived, or credit that was given back. It
// reports false if the sender did not have that much.
func (a *Account) Spend(n int64) bool {
	if uint64(n) > uint64(a.open) {
		return false
	}
	a.open -= n
	return true
}

// Held returns the bytes of the sender's messages that wait for a receive.
func (a *Account) Held() int64 { return a.held }

// Borrowed returns the sender's share of the pool's Lent.
func (a *Account) Borrowed() int64 { return a.loan }

// Due reports whether the sender has used enough for a Grant.
func (a *Account) Due() bool { return a.open <= a.dueAt }

// Hold records memory taken by a message that was paid for.
func (a *Account) Hold(n int64) {
	a.held += n
	a.pool.held += n
}

// TryHold is Hold for a message that was not paid for. It fails if there is no room.
func (a *Account) TryHold(n int64) bool {
	a.pool.lending.Lock()
	defer a.pool.lending.Unlock()
	if n > a.room() {
		return false
	}
	a.Hold(n)
	a.settle()
	return true
}

// Release undoes Hold.
func (a *Account) Release(n int64) {
	a.Hold(-n)
	// Each repayment writes to memory that the shards share, so small ones gather.
	if a.loan > 0 && (a.held == 0 || a.loan-(a.open+a.held-Own) >= minGrant) {
		a.settle()
	}
}

// Crowded reports whether large messages should stay with the sender. A long path
// bunches them, so that some wait although the receiver keeps up.
func (a *Account) Crowded() bool {
	return a.held > min(max(crowdedAt, min(a.reach, a.window)/2), Own+a.pool.limit/4)
}

// TopUp is Grant for a sender that keeps sending. Each grant costs a frame, so
// it widens the window a little while most of the pool is free.
func (a *Account) TopUp() int64 {
	if a.window < min(steadyWindow, a.pool.limit/64) && a.pool.Lent() < a.pool.limit/4 {
		a.setWindow(2 * a.window)
	}
	return a.Grant()
}

// Grant returns new credit for the sender, possibly none.
func (a *Account) Grant() int64 { return a.grant(minGrant) }

// Ask widens the window for a sender that lacked need. It returns new credit,
// and whether the sender has need with it.
func (a *Account) Ask(need int64) (granted int64, enough bool) {
	widest := max(Own, min(maxWindow, a.pool.limit/8), min(a.reach, a.pool.limit/2))
	a.setWindow(min(widest, max(2*a.window, 4*min(need, widest))))
	granted = a.grant(1)
	return granted, a.open >= need
}

func (a *Account) grant(least int64) int64 {
	a.pool.lending.Lock()
	defer a.pool.lending.Unlock()
	n := min(a.window-a.open, a.room())
	if n < least {
		return 0
	}
	a.open += n
	a.settle()
	return n
}

// Narrow ends the borrowing of an idle sender, and reports whether it has
// borrowed credit that it should give back.
func (a *Account) Narrow() bool {
	a.setWindow(Own)
	a.settle()
	return a.open > Own
}

// Close returns the unused credit. What is held stays so until released.
func (a *Account) Close() {
	a.open = 0
	a.setWindow(0)
	a.settle()
}

// room returns how much more the account may have. An eighth of what the others
// leave stays in the pool, so no one sender takes it all.
func (a *Account) room() int64 {
	a.settle()
	left := max(0, a.pool.limit-(a.pool.Lent()-a.loan))
	return min(left-left/8, math.MaxInt64/2) - (a.open + a.held - Own)
}

func (a *Account) settle() {
	if loan := max(0, a.open+a.held-Own); loan != a.loan {
		a.pool.lent.Add(loan - a.loan)
		a.loan = loan
	}
}
