package shmem

import (
	"fmt"
	"sync"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/base/cpu"
)

// Load atomically reads element i of a rank's copy.
func Load[T weft.Integer](a Array[T], rank, i int) (v T, err error) {
	w, err := a.a.window(rank, i, 1)
	switch {
	case err != nil:
	case w.base == nil:
		var remote *weft.Remote
		if remote, err = a.a.atomicRemote(w, rank); err == nil {
			v, err = loadRemotely[T](a.a, remote, i)
		}
		err = a.a.blame(rank, err)
	default:
		v = T(a.a.apply(w, i, cpu.Load, 0, 0))
		err = a.a.read(w, rank)
		a.a.pe.looked(rank)
	}
	return v, named("Load", err)
}

// Fetch atomically applies op with v to element i of a rank's copy, and returns
// what the element held before. Sums wrap around.
func Fetch[T weft.Integer](a Array[T], rank, i int, op weft.Op, v T) (old T, err error) {
	w, err := a.a.atomicWindow(rank, i, op)
	switch {
	case err != nil:
	case w.base == nil || a.a.onDevice:
		old, err = fetchRemotely(a.a, w, rank, i, op, v)
	default:
		old = T(a.a.apply(w, i, cpuOps[op], uint64(v), 0))
		err = a.a.changed(w, rank)
		a.a.pe.looked(rank)
	}
	return old, named("Fetch", err)
}

// Update is [Fetch] without the old value. Like a put, it may take effect after
// it has returned: see [PE.Fence] and [PE.Quiet].
func Update[T weft.Integer](a Array[T], rank, i int, op weft.Op, v T) error {
	w, err := a.a.atomicWindow(rank, i, op)
	switch {
	case err != nil:
	case w.base == nil:
		var remote *weft.Remote
		if remote, err = a.a.atomicRemote(w, rank); err == nil {
			err = weft.Update(a.a.pe.ctx, remote, a.a.offset(i), op, v)
		}
		err = a.a.sent(a.c, w, rank, err)
	case a.a.onDevice:
		// It has to be complete, or a later store through the mapping would pass any fence.
		_, err = fetchRemotely(a.a, w, rank, i, op, v)
	default:
		a.a.apply(w, i, cpuOps[op], uint64(v), 0)
		err = a.a.changed(w, rank)
	}
	if err != nil {
		return a.a.unanswered(a.c, "Update", err)
	}
	return nil
}

// CompareAndSwap atomically sets element i of a rank's copy to v if it holds want.
// It returns what the element held before, so it succeeded if that is want.
func CompareAndSwap[T weft.Integer](a Array[T], rank, i int, want, v T) (old T, err error) {
	w, err := a.a.window(rank, i, 1)
	switch {
	case err != nil:
	case w.base == nil || a.a.onDevice:
		var remote *weft.Remote
		if remote, err = a.a.atomicRemote(w, rank); err == nil {
			old, err = fetched(a.a.pe, func(old *T) weft.Request { return weft.StartCompareAndSwap(remote, a.a.offset(i), want, v, old) })
		}
		err = a.a.answered(w, rank, err)
	default:
		old = T(a.a.apply(w, i, cpu.CompareSwap, uint64(v), uint64(want)))
		err = a.a.changed(w, rank)
		a.a.pe.looked(rank)
	}
	return old, named("CompareAndSwap", err)
}

func fetchRemotely[T weft.Integer](a *array, w *window, rank, i int, op weft.Op, v T) (old T, err error) {
	remote, err := a.atomicRemote(w, rank)
	if err == nil {
		old, err = fetched(a.pe, func(old *T) weft.Request { return weft.StartFetch(remote, a.offset(i), op, v, old) })
	}
	return old, a.answered(w, rank, err)
}

func loadRemotely[T weft.Integer](a *array, remote *weft.Remote, i int) (T, error) {
	if a.onDevice {
		return weft.Load[T](a.pe.ctx, remote, a.offset(i))
	}
	return fetched(a.pe, func(old *T) weft.Request { return weft.StartFetch(remote, a.offset(i), weft.Add, 0, old) })
}

// words spares an atomic allocating the place for its result. A pool holds any.
var words = sync.Pool{New: func() any { return new([1]uint64) }}

// fetched returns the result of the atomic that start starts.
func fetched[T weft.Integer](pe *PE, start func(old *T) weft.Request) (T, error) {
	word := words.Get().(*[1]uint64)
	defer words.Put(word)
	old := &elementsOf[T](bytesOf(word[:]))[0]
	if err := pe.wait(start(old)); err != nil {
		return 0, err
	}
	return *old, nil
}

// atomicRemote begins an atomic through an endpoint.
func (a *array) atomicRemote(w *window, rank int) (remote *weft.Remote, err error) {
	if remote = w.remote; a.onDevice {
		remote, err = a.deviceRemote(w, rank)
	}
	if err == nil {
		a.pe.order(rank)
	}
	return remote, err
}

// answered ends an atomic through an endpoint that has taken effect.
func (a *array) answered(w *window, rank int, err error) error {
	if err != nil || w.base == nil {
		return a.blame(rank, err)
	}
	return a.changed(w, rank)
}

var cpuOps = [...]cpu.Op{weft.Add: cpu.Add, weft.And: cpu.And, weft.Or: cpu.Or, weft.Xor: cpu.Xor, weft.Swap: cpu.Swap}

func (a *array) atomicWindow(rank, i int, op weft.Op) (*window, error) {
	if int(op) >= len(cpuOps) {
		return nil, fmt.Errorf("%d is not an atomic operation", op)
	}
	return a.window(rank, i, 1)
}

// apply performs an atomic through a mapping. The owner's processor also performs
// those that arrive as messages, so the two kinds are atomic against each other.
func (a *array) apply(w *window, i int, op cpu.Op, v, want uint64) uint64 {
	cpu.RaceRelease()
	old := cpu.Atomic(a.address(w, i), a.size, op, v, want)
	cpu.RaceAcquire()
	return old
}
