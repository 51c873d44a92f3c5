package shmem

import (
	"fmt"
	"math"
	"sync/atomic"
	"unsafe" // elements lie in mapped memory

	"github.com/weft-hpc/weft"
)

// An Array is symmetric: every PE has a copy of the same length, and can read and
// write all the others. T may be any type without pointers, and so without
// slices, strings, maps or interfaces. Elements travel as their bytes, so all PEs
// must lay T out alike.
//
// An Array is a small handle; copies of it refer to the same memory.
type Array[T any] struct {
	a *array
	c *Context // nil for none
}

// An array is an Array without its type.
type array struct {
	pe       *PE
	windows  []atomic.Pointer[window] // those of segment
	freed    atomic.Bool
	exposed  atomic.Bool // Local has been called, so other goroutines may store to it unseen
	n        int         // elements
	size     int         // of one
	onDevice bool        // RDMA devices do its atomics
	extent
	segment *segment
	id      int
}

// maxArray is far beyond any memory, and leaves room to round up.
const maxArray = math.MaxInt / 2

// Alloc returns an array of n zeroed elements on every PE. It is collective over
// the world, and every PE must ask for the same length and size of element. The
// heap grows as needed; if it cannot on one PE, Alloc fails on all.
//
// Once Alloc returns, every PE's copy may be used.
func Alloc[T any](pe *PE, n int) (Array[T], error) {
	a, err := pe.alloc(call{op: opAlloc, size: sizeOf[T](), n: n}, checkType[T]())
	return Array[T]{a: a}, named("Alloc", err)
}

func (pe *PE) alloc(c call, problem error) (a *array, err error) {
	if problem == nil && (c.n < 0 || c.n > maxArray/max(c.size, 1)) {
		problem = fmt.Errorf("cannot allocate %d elements of %d bytes", c.n, c.size)
	}
	err = pe.world.collective(func() error {
		if problem != nil {
			return pe.world.agree(c, problem)
		}
		size := (max(c.n*c.size, 1) + grain - 1) &^ (grain - 1)
		// Memory is zeroed before the PEs meet, since puts may follow at once.
		s, e := pe.heap.take(size)
		if err := pe.world.agree(c, nil); err != nil {
			if s != nil {
				s.give(e)
			}
			return err
		}
		if s == nil {
			if err := pe.grow(size); err != nil {
				return err
			}
			s, e = pe.heap.take(size)
		}
		pe.heap.arrays++
		a = pe.newArray(s, e, c.n, c.size, pe.heap.arrays)
		return nil
	})
	return a, err
}

func (pe *PE) newArray(s *segment, e extent, n, size, id int) *array {
	onDevice := s.deviceKeys != nil && size == deviceWord
	return &array{pe: pe, windows: s.windows, onDevice: onDevice, n: n, size: size, extent: e, segment: s, id: id}
}

// Free gives the array's memory back. It is collective over the world, and first
// completes every PE's operations. Afterwards calls on the array fail, and slices
// from [Array.Local] and [Array.Direct] must not be used.
func (a Array[T]) Free() error { return named("Free", a.a.free(errFreed)) }

func (a *array) free(twice error) error {
	if a == nil {
		return errNoArray
	}
	world := a.pe.world
	return world.collective(func() error {
		var problem error
		if a.freed.Load() {
			problem = twice
		}
		if err := world.synchronize(call{op: opFree, n: a.id}, problem); err != nil {
			return err
		}
		a.freed.Store(true)
		a.pe.waiter.wakeAll()
		a.segment.give(a.extent)
		a.pe.heap.shrink(a.segment)
		return nil
	})
}

// Local returns this PE's own copy, or nil once the array is freed or the PE
// closed. What another PE writes shows in it after a barrier, a lock, or a wait
// for something that was ordered after the write.
func (a Array[T]) Local() []T {
	if a.a == nil || a.a.freed.Load() || a.a.pe.closed.Load() {
		return nil
	}
	if !a.a.exposed.Load() {
		a.a.exposed.Store(true)
		a.a.pe.waiter.wakeAll()
	}
	return a.through(a.a.windows[a.a.pe.rank].Load(), 0, a.a.n)
}

// Direct returns a rank's copy as a slice, if it is mapped here: as a rule, those
// of the members of [PE.Host] are. Stores to it count as puts, except that a PE
// asleep in [WaitUntil] takes up to a millisecond to notice them.
func (a Array[T]) Direct(rank int) ([]T, bool) {
	if a.a.check(rank, 0, 0) != nil || a.a.pe.hosts[rank] != a.a.pe.hosts[a.a.pe.rank] {
		return nil, false
	}
	w, err := a.a.window(rank, 0, 0)
	if err != nil || w.base == nil {
		return nil, false
	}
	if unrung := &w.header().unrung; unrung.Load() == 0 {
		unrung.Store(1)
		a.a.pe.ring(w.bell(), rank)
	}
	return a.through(w, 0, a.a.n), true
}

// through returns the n elements from i on in a mapped window.
func (a Array[T]) through(w *window, i, n int) []T {
	return unsafe.Slice((*T)(a.a.address(w, i)), n)
}

func (a *array) offset(i int) int { return a.off + i*a.size }

func (a *array) address(w *window, i int) unsafe.Pointer { return unsafe.Add(w.base, a.offset(i)) }

// window checks an access to the n elements from i on, and returns the way to them.
func (a *array) window(rank, i, n int) (*window, error) {
	if w := a.opened(rank, i, n); w != nil && a.pe.ctx.Err() == nil {
		return w, nil
	}
	if err := a.check(rank, i, n); err != nil {
		return nil, err
	}
	w, err := a.pe.open(a.segment, rank)
	return w, a.blame(rank, err)
}

// opened is the part of window that inlines. It gives nil unless the window is
// open and the access is good, and leaves it to the caller to see that the job goes on.
func (a *array) opened(rank, i, n int) *window {
	if a != nil && uint(rank) < uint(len(a.windows)) && a.holds(i, n) && !a.freed.Load() {
		return a.windows[rank].Load()
	}
	return nil
}

func (a *array) holds(i, n int) bool { return uint(i) <= uint(a.n) && uint(n) <= uint(a.n-i) }

func (a *array) check(rank, i, n int) error {
	switch {
	case a == nil:
		return errNoArray
	case a.pe.err() != nil:
		return a.pe.err()
	case a.freed.Load():
		return errFreed
	case rank < 0 || rank >= a.pe.size:
		return a.pe.noRank(rank)
	case a.holds(i, n):
		return nil
	case n == 1:
		return errorOf(weft.ErrAccess, "index %d is out of range for an array of %d", i, a.n)
	}
	return errorOf(weft.ErrAccess, "%d elements from index %d are out of range for an array of %d", n, i, a.n)
}

func (pe *PE) noRank(rank int) error {
	return errorOf(weft.ErrAccess, "there is no rank %d in a job of %d", rank, pe.size)
}

// blame is that of the PE, unless another goroutine freed the array under the operation.
func (a *array) blame(rank int, err error) error {
	if err != nil && a.freed.Load() {
		return errFreed
	}
	return a.pe.blame(rank, err)
}

// read ends a load through a mapping.
func (a *array) read(w *window, rank int) error {
	if w.bell().gone() {
		return a.blame(rank, errRevoked)
	}
	return nil
}

// changed ends a store or an atomic through a mapping. It is small enough to inline.
func (a *array) changed(w *window, rank int) error {
	if w.bell().Load() == bellQuiet {
		return nil
	}
	return a.wake(w, rank)
}

func (a *array) wake(w *window, rank int) error {
	a.pe.ring(w.bell(), rank)
	return a.read(w, rank)
}

// pending returns where operations in c wait to be completed.
func (a *array) pending(c *Context) *pending {
	if c == nil {
		return &a.pe.outstanding.loose
	}
	return &c.pending
}

// sent ends a put or an update through an endpoint.
func (a *array) sent(c *Context, w *window, rank int, err error) error {
	if err != nil {
		return a.blame(rank, err)
	}
	p := a.pending(c)
	t, urgent := p.target(a.pe, rank), &a.pe.peers[rank].urgent
	if urgent.Load() {
		// The worker would hold it back as part of a burst, until this PE waits or a timer fires.
		urgent.Store(false)
		push(a.pe.worker)
		p.flagged(a.pe, t)
	} else {
		p.wrote(a.pe, t)
	}
	if w.ep.Transport() == "shm" {
		// This segment could not be mapped, but the rank's others may be, and a
		// store to one of them would pass any fence.
		return p.complete(a.pe, []int{rank})
	}
	return nil
}

// unanswered names the error of an operation without a reply, and keeps it for Quiet.
func (a *array) unanswered(c *Context, name string, err error) error {
	if err = named(name, err); err != nil && a != nil {
		a.pe.outstanding.failure.remember(err)
		a.pending(c).failure.remember(err)
	}
	return err
}
