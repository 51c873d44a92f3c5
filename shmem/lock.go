package shmem

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/weft-hpc/weft"
)

// A Lock is held by one goroutine of one PE at a time. PEs get it in the order in
// which they asked, and so do the goroutines of a PE, which ask one at a time. As
// with a sync.Mutex, another goroutine of the holding PE may unlock it.
type Lock struct {
	// The PEs form the queue of Mellor-Crummey and Scott, in which each waits on
	// its own memory. A word that names a PE holds its rank plus one.
	words Array[uint32]
	pe    *PE
	home  int // the rank whose wordTail counts

	asking atomic.Int32  // this PE's goroutines, of which one has the turn to be in the queue
	turn   chan struct{} // passes that from one to the next
	freed  chan struct{}
	held   atomic.Bool
}

const (
	wordTail    = iota // the last PE in the queue
	wordNext           // the PE behind this one
	wordGranted        // set by the PE ahead when it unlocks
	lockWords
)

// NewLock returns a lock that is not held. It is collective over the world.
func NewLock(pe *PE) (*Lock, error) {
	a, err := pe.alloc(call{op: opNewLock, size: sizeOf[uint32](), n: lockWords}, nil)
	if err != nil {
		return nil, named("NewLock", err)
	}
	return &Lock{words: Array[uint32]{a: a}, pe: pe, home: a.id % pe.size, turn: make(chan struct{}, 1), freed: make(chan struct{})}, nil
}

// Lock waits for the lock. What earlier holders wrote under it has then arrived.
func (l *Lock) Lock() error {
	err := l.awaitTurn()
	if err == nil {
		_, err = l.settle(true, l.enqueue())
	}
	return named("Lock", err)
}

func (l *Lock) awaitTurn() error {
	if l.asking.Add(1) == 1 {
		return nil
	}
	// One that gives up stays counted, since the lock is then of no more use.
	select {
	case <-l.turn:
		return nil
	case <-l.freed:
		return errLockFreed
	case <-l.pe.ctx.Done():
		return l.pe.err()
	}
}

func (l *Lock) passTurn() {
	if l.asking.Add(-1) > 0 {
		l.turn <- struct{}{}
	}
}

func (l *Lock) enqueue() error {
	ahead, err := Fetch(l.words, l.home, wordTail, weft.Swap, l.me())
	if err != nil || ahead == 0 {
		return err
	}
	if err := l.set(ahead, wordNext, l.me()); err != nil {
		return err
	}
	_, err = l.take(wordGranted)
	return err
}

// TryLock takes the lock if nobody holds it or waits for it, and reports whether it did.
func (l *Lock) TryLock() (bool, error) {
	if !l.asking.CompareAndSwap(0, 1) {
		return false, named("TryLock", l.ended())
	}
	tail, err := CompareAndSwap(l.words, l.home, wordTail, 0, l.me())
	got, err := l.settle(tail == 0, err)
	return got, named("TryLock", err)
}

// settle ends an attempt to get the lock.
func (l *Lock) settle(got bool, err error) (bool, error) {
	if got && err == nil {
		l.held.Store(true)
		return true, nil
	}
	l.passTurn()
	return false, l.reason(err)
}

// Unlock completes this PE's puts and atomics, and passes the lock on. It fails
// if this PE does not hold the lock.
func (l *Lock) Unlock() error {
	if !l.held.Swap(false) {
		return named("Unlock", cmp.Or(l.ended(), errors.New("this PE does not hold the lock")))
	}
	defer l.passTurn()
	return named("Unlock", l.reason(l.dequeue()))
}

func (l *Lock) dequeue() error {
	if err := l.pe.complete(); err != nil {
		return err
	}
	behind, err := Load(l.words, l.pe.rank, wordNext)
	if err != nil {
		return err
	}
	if behind == 0 {
		if tail, err := CompareAndSwap(l.words, l.home, wordTail, l.me(), 0); err != nil || tail == l.me() {
			return err
		}
	}
	// A PE has joined the queue, though it may not have said so yet.
	if behind, err = l.take(wordNext); err != nil {
		return err
	}
	return l.set(behind, wordGranted, 1)
}

// Free ends the lock. It is collective over the world. Later calls fail.
func (l *Lock) Free() error {
	err := l.words.a.free(errLockFreed)
	if err == nil {
		close(l.freed)
	}
	return named("Free", err)
}

func (l *Lock) me() uint32 { return uint32(l.pe.rank) + 1 }

// set writes a word of another PE, which is waiting, so it must not sit in a batch.
func (l *Lock) set(pe uint32, word int, v uint32) error {
	_, err := Fetch(l.words, int(pe)-1, word, weft.Swap, v)
	return err
}

// take waits for one of this PE's words to be set, and clears it for the next time.
func (l *Lock) take(word int) (uint32, error) {
	if _, err := WaitUntil(l.words, word, func(v uint32) bool { return v != 0 }); err != nil {
		return 0, err
	}
	return Fetch(l.words, l.pe.rank, word, weft.Swap, 0)
}

// ended returns why the lock is of no more use, or nil.
func (l *Lock) ended() error { return l.reason(l.words.a.check(l.home, 0, 0)) }

// reason restates the error of an operation on the words for the lock's user.
func (l *Lock) reason(err error) error {
	switch {
	case err == nil:
		return nil
	case l.pe.err() != nil:
		return l.pe.err()
	case errors.Is(err, errFreed):
		return errLockFreed
	}
	return err
}
