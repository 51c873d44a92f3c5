package world

import "sync"

func canReceive[T any](c <-chan T) bool {
	if len(c) > 0 {
		return true
	}
	// No task ever blocks in a real send, so this can only find the channel closed.
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// CanReceive is a case of Select.
func CanReceive[T any](c <-chan T) func() bool { return func() bool { return canReceive(c) } }

// CanSend is a case of Select. The channel must have a buffer.
func CanSend[T any](c chan<- T) func() bool {
	if c != nil && cap(c) == 0 {
		Fail("the simulator cannot send on a channel without a buffer")
	}
	return func() bool { return len(c) < cap(c) }
}

// Receivable returns c once a receive from it will not block.
func Receivable[T any](c <-chan T) <-chan T {
	Select(false, CanReceive(c))
	return c
}

// Send stands in for a send statement. The value comes apart, so that it is converted as there.
func Send[T any](c chan<- T) func(T) {
	return func(v T) {
		Select(false, CanSend(c))
		c <- v
	}
}

// Select returns the index of a case that will not block, or -1 for the default.
func Select(hasDefault bool, cases ...func() bool) int {
	Preempt()
	chosen, first := -1, w.rng.IntN(max(len(cases), 1))
	find := func() bool {
		for n := range cases {
			if i := (first + n) % len(cases); cases[i]() {
				chosen = i
				return true
			}
		}
		return hasDefault
	}
	Block(find)
	find()
	return chosen
}

// A Mutex stands in for sync's Mutex and RWMutex.
type Mutex struct {
	locked  bool
	readers int32
}

// Lock is as in package sync.
func (m *Mutex) Lock() {
	if !m.TryLock() {
		Block(func() bool { return !m.locked && m.readers == 0 })
		m.locked = true
	}
}

// TryLock is as in package sync.
func (m *Mutex) TryLock() bool {
	Preempt()
	if m.locked || m.readers > 0 {
		return false
	}
	m.locked = true
	return true
}

// Unlock is as in package sync.
func (m *Mutex) Unlock() {
	if !m.locked {
		panic("unlock of an unlocked mutex")
	}
	m.locked = false
	Preempt()
}

// RLock is as in package sync.
func (m *Mutex) RLock() {
	Preempt()
	if m.locked {
		Block(func() bool { return !m.locked })
	}
	m.readers++
}

// RUnlock is as in package sync.
func (m *Mutex) RUnlock() { m.readers-- }

// A Once stands in for sync's.
type Once struct {
	mu   Mutex
	done bool
}

// Do is as in package sync.
func (o *Once) Do(f func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.done {
		o.done = true
		f()
	}
}

// OnceFunc stands in for sync's.
func OnceFunc(f func()) func() {
	var o Once
	return func() { o.Do(f) }
}

// OnceValue stands in for sync's.
func OnceValue[T any](f func() T) func() T {
	var v T
	do := OnceFunc(func() { v = f() })
	return func() T {
		do()
		return v
	}
}

// A WaitGroup stands in for sync's.
type WaitGroup struct{ n int }

// Add is as in package sync.
func (g *WaitGroup) Add(n int) { g.n += n }

// Done is as in package sync.
func (g *WaitGroup) Done() { g.n-- }

// Wait is as in package sync.
func (g *WaitGroup) Wait() { Block(func() bool { return g.n == 0 }) }

// Go is as in package sync.
func (g *WaitGroup) Go(f func()) {
	g.n++
	Go(func() {
		defer g.Done()
		f()
	})
}

// A Cond stands in for sync's.
type Cond struct {
	L             sync.Locker
	waits, wakens int
}

// NewCond stands in for sync's.
func NewCond(l sync.Locker) *Cond { return &Cond{L: l} }

// Wait is as in package sync.
func (c *Cond) Wait() {
	ticket := c.waits
	c.waits++
	c.L.Unlock()
	Block(func() bool { return c.wakens > ticket })
	c.L.Lock()
}

// Signal is as in package sync.
func (c *Cond) Signal() { c.wakens = min(c.wakens+1, c.waits) }

// Broadcast is as in package sync.
func (c *Cond) Broadcast() { c.wakens = c.waits }

// A Pool stands in for sync's, and so holds any. It keeps nothing from one run to the next.
type Pool struct {
	New    func() any
	idle   []any
	serial uint64
}

// Get is as in package sync.
func (p *Pool) Get() any {
	if last := len(p.idle) - 1; last >= 0 && p.serial == w.serial {
		v := p.idle[last]
		p.idle = p.idle[:last]
		return v
	}
	if p.New == nil {
		return nil
	}
	return p.New()
}

// Put is as in package sync.
func (p *Pool) Put(v any) {
	if p.serial != w.serial {
		p.idle, p.serial = nil, w.serial
	}
	p.idle = append(p.idle, v)
}
