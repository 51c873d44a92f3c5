package shmem

import (
	"errors"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/base/cpu"
)

// WaitUntil waits until ok is true of element i of this PE's own copy, and returns
// that value. What was ordered before the write of that value, by [Array.PutSignal]
// or [PE.Fence], has then arrived too.
//
// The element is sampled, so a value that is soon overwritten may be missed. ok
// should be quick, and may be called any number of times.
func WaitUntil[T weft.Integer](a Array[T], i int, ok func(T) bool) (T, error) {
	if ok == nil {
		return 0, named("WaitUntil", errNoFunction)
	}
	_, v, err := waitAny(a.a, i, 1, func(_ int, v T) bool { return ok(v) })
	return v, named("WaitUntil", err)
}

// WaitAny is [WaitUntil] for the n elements from i on, where n is at least 1. It
// returns the index in the array and the value of one that satisfies ok, trying
// lower indices first. On failure the index is -1.
func WaitAny[T weft.Integer](a Array[T], i, n int, ok func(i int, v T) bool) (int, T, error) {
	if ok == nil {
		return -1, 0, named("WaitAny", errNoFunction)
	}
	at, v, err := waitAny(a.a, i, n, ok)
	return at, v, named("WaitAny", err)
}

func waitAny[T weft.Integer](a *array, i, n int, ok func(int, T) bool) (at int, v T, err error) {
	if a == nil {
		return -1, 0, errNoArray
	}
	rank := a.pe.rank
	w, err := a.window(rank, i, n)
	if err == nil && n == 0 {
		err = errors.New("there are no elements to wait for")
	}
	if err != nil {
		return -1, 0, err
	}
	found := func() bool {
		for at = i; at < i+n; at++ {
			if v = T(a.apply(w, at, cpu.Load, 0, 0)); ok(at, v) {
				return true
			}
		}
		return a.freed.Load()
	}
	err = a.await(found)
	if err == nil && (a.freed.Load() || w.bell().gone()) {
		err = a.blame(rank, errRevoked)
	}
	if err != nil {
		return -1, 0, err
	}
	return at, v, nil
}

// await returns when ok is true, which a write to this PE's copy makes it.
func (a *array) await(ok func() bool) error {
	pe, h := a.pe, a.windows[a.pe.rank].Load().header()
	alwaysRung := func() bool { return pe.waiter.allMapped && !a.exposed.Load() && h.unrung.Load() == 0 }
	if alwaysRung() {
		done := false
		if err := pe.await(&h.bell, func() bool { done = ok(); return done || !alwaysRung() }); err != nil || done {
			return err
		}
	}
	return pe.awaitUnrung(&h.bell, ok)
}
